"""Block error rate of NR's LDPC codes on an AWGN channel, for a first transmission.

The model is the finite-blocklength normal approximation (Polyanskiy, Poor and Verdú, 2010), moved by
a gap that was fitted to simulated LDPC curves with Gray QAM, exact LLRs and 20 decoder iterations.
Those curves cover code blocks of 100 to 8,448 bits and reach about 0.4% BLER; anything lower is an
extrapolation. A real receiver needs more SINR: subtract its loss first.

One code block fails with probability Q((sinr_db - snr50_db) / sigma_db), so a simulator needs only the
two numbers of `waterfall` for each MCS.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri

from ranpilot.core.arrays import Array
from ranpilot.radio.nr import Blocks, Schemes
from ranpilot.radio.units import to_db

_GAP_DB = np.array([1.002, 1.452, 1.902, 2.058])  # QPSK, 16QAM, 64QAM, 256QAM


def waterfall(schemes: Schemes, code_block_bits: ArrayLike) -> tuple[Array, Array]:
    """Return the SINR at which half of the code blocks fail, and the curve's width, both in dB."""
    bits = np.asarray(code_block_bits, dtype=np.float64)
    rate = schemes.code_rate
    gap_db = _GAP_DB[schemes.qm // 2 - 1] - 1.830 * rate + 2.117 * rate**2 + 2.869 / np.sqrt(bits)
    shannon_lin = 2.0**schemes.efficiency - 1
    spread_nats = np.sqrt((1 - (1 + shannon_lin) ** -2) * schemes.efficiency / bits)
    db_per_nat = 10 / np.log(10) * (1 + shannon_lin) / shannon_lin
    return to_db(shannon_lin) + gap_db, spread_nats * db_per_nat


def block_error_rate(
    sinr_db: ArrayLike, schemes: Schemes, code_block_bits: ArrayLike, n_code_blocks: ArrayLike = 1
) -> Array:
    """Return the chance that a transport block fails. `sinr_db` broadcasts against shape (n_schemes,)."""
    snr50_db, sigma_db = waterfall(schemes, code_block_bits)
    return -np.expm1(np.multiply(n_code_blocks, log_ndtr(np.subtract(sinr_db, snr50_db) / sigma_db)))


def required_sinr_db(
    bler: ArrayLike, schemes: Schemes, code_block_bits: ArrayLike, n_code_blocks: ArrayLike = 1
) -> Array:
    """Return the SINR at which a transport block fails with probability `bler`, for each scheme."""
    snr50_db, sigma_db = waterfall(schemes, code_block_bits)
    code_block_bler = -np.expm1(np.log1p(np.negative(bler)) / n_code_blocks)
    return snr50_db - sigma_db * ndtri(code_block_bler)


def mcs_thresholds_db(blocks: Blocks, bler: float = 0.1) -> Array:
    """Return the SINR that each MCS of an allocation needs, of shape (n_mcs,)."""
    return required_sinr_db(bler, blocks.schemes, blocks.code_block_bits, blocks.n_code_blocks)


def highest_mcs(sinr_db: ArrayLike, thresholds_db: Array) -> Array:
    """Return the highest index whose threshold is met, or -1 where none is."""
    rising_db = np.minimum.accumulate(thresholds_db[::-1])[::-1]
    return np.searchsorted(rising_db, sinr_db, side="right") - 1
