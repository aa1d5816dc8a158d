"""Decibels, thermal noise and free-space loss."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ranpilot.core.arrays import Array

SPEED_OF_LIGHT_MPS = 299_792_458.0
THERMAL_NOISE_DBM_PER_HZ = -174.0
"""Noise density at 290 K."""


def to_db(ratio_lin: ArrayLike) -> Array:
    """Return a power ratio in dB, or milliwatts in dBm. Zero gives minus infinity."""
    with np.errstate(divide="ignore"):
        return 10 * np.log10(ratio_lin)


def from_db(ratio_db: ArrayLike) -> Array:
    """Return dB as a power ratio, or dBm in milliwatts."""
    return np.exp(np.asarray(ratio_db) * (math.log(10) / 10))


def noise_dbm(bandwidth_hz: float, noise_figure_db: float = 0.0) -> float:
    """Return the noise power of a receiver."""
    return THERMAL_NOISE_DBM_PER_HZ + 10 * math.log10(bandwidth_hz) + noise_figure_db


def free_space_loss_db(distance_m: ArrayLike, *, carrier_hz: ArrayLike) -> Array:
    """Return the Friis loss between isotropic antennas (far field only).

    Examples
    --------
    >>> round(float(free_space_loss_db(100, carrier_hz=28e9)), 1)
    101.4
    """
    return 20 * np.log10(4 * np.pi * np.multiply(distance_m, carrier_hz) / SPEED_OF_LIGHT_MPS)
