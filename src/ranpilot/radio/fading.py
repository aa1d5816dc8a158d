"""Rayleigh fading with the Doppler spectrum of Clarke and Jakes, and the effective SINR of several branches.

Each branch is a sum of waves of equal power that arrive from evenly spread angles with random phases, so
its autocorrelation is J0(2π · Doppler · lag). Any stretch of it follows from a key and a slot number, which
lets a simulator stream it.
"""

import math

import numpy as np

from ranpilot.core.arrays import Floats
from ranpilot.core.jit import kernel, keyed_uniform
from ranpilot.radio.units import SPEED_OF_LIGHT_MPS

N_WAVES = 32


def doppler_hz(speed_mps: Floats, carrier_hz: float) -> Floats:
    """Return the largest Doppler shift at a speed."""
    return speed_mps * carrier_hz / SPEED_OF_LIGHT_MPS


@kernel
def add_fading_power(
    key: int, link: int, branch: int, turns_per_slot: float, first_slot: int, power_lin: Floats
) -> None:
    """Add one branch's power, whose mean is 1, to consecutive slots.

    Parameters
    ----------
    key, link, branch
        What the waves are drawn from; any two branches are independent.
    turns_per_slot
        The Doppler shift times the length of a slot.
    power_lin : of shape (slots,)
        A few thousand slots at most, as the waves turn in single precision.
    """
    waves = np.empty((4, N_WAVES), dtype=np.float32)
    real, imaginary, cosine, sine = waves[0], waves[1], waves[2], waves[3]
    first_draw = branch * (N_WAVES + 1)
    spin = keyed_uniform(key, link, first_draw + N_WAVES)
    for wave in range(N_WAVES):
        turn = 2 * math.pi * turns_per_slot * math.cos(math.pi * (wave + spin) / N_WAVES)
        phase = 2 * math.pi * keyed_uniform(key, link, first_draw + wave) + turn * first_slot
        real[wave], imaginary[wave] = math.cos(phase), math.sin(phase)
        cosine[wave], sine[wave] = math.cos(turn), math.sin(turn)
    for slot in range(len(power_lin)):
        in_phase, quadrature = np.float32(0), np.float32(0)
        for index in range(waves.shape[1]):
            x, y = real[index], imaginary[index]
            in_phase += x
            quadrature += y
            real[index] = x * cosine[index] - y * sine[index]
            imaginary[index] = x * sine[index] + y * cosine[index]
        power_lin[slot] += (in_phase * in_phase + quadrature * quadrature) / N_WAVES


@kernel
def fade(
    key: int,
    link: int,
    turns_per_slot: float,
    first_slot: int,
    n_subbands: int,
    n_antennas: int,
    sinr_lin: Floats,
) -> None:
    """Turn mean SINRs of consecutive slots into effective SINRs under fading, in place.

    Sub-bands and antennas fade independently. A sub-band has the mean power of its antennas, and the
    effective SINR is that of a flat channel with the same capacity: exp(mean of ln(1 + SINR)) - 1.
    """
    product = np.ones(len(sinr_lin))
    for subband in range(n_subbands):
        power_lin = np.zeros(len(sinr_lin))
        for antenna in range(n_antennas):
            add_fading_power(key, link, subband * n_antennas + antenna, turns_per_slot, first_slot, power_lin)
        for slot in range(len(sinr_lin)):
            product[slot] *= 1 + sinr_lin[slot] * power_lin[slot] / n_antennas
    root = n_subbands
    while root % 2 == 0:  # square roots vectorise, and powers do not
        root //= 2
        for slot in range(len(product)):
            product[slot] = math.sqrt(product[slot])
    if root > 1:
        for slot in range(len(product)):
            product[slot] **= 1 / root
    for slot in range(len(sinr_lin)):
        sinr_lin[slot] = max(product[slot] - 1, 1e-9)
