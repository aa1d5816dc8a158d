"""The compiled step of `learned`: forecast the SINR's distribution, then weigh each MCS's expected goodput.

1. Five averages of the CQI compete, and a blend of those that have lately predicted best is the anchor.
2. A Kalman filter learns the reports' bias from how each ACK departs from the forecast that it answers.
3. A small net turns the recent reports and ACKs into quantiles of the SINR around the anchor.
4. The MCS with the most expected bits, less a price on failure, is sent. The price holds the BLER target.
"""

import math

import numpy as np

from ranpilot.core.arrays import Floats
from ranpilot.core.jit import inner_kernel
from ranpilot.learn.dense import RELU, forward
from ranpilot.tasks.mcs.loop.layout import (
    AGE_SLOTS,
    AIM,
    LAG,
    LEVEL_DB,
    N_REPORTS,
    OFFSET_DB,
    OWN,
    PERIOD_SLOTS,
    Tables,
)
from ranpilot.tasks.mcs.loop.rules import MOST_OFFSET_DB, average, supported

QUANTILES = np.array([0.004, 0.015, 0.04, 0.08, 0.14, 0.24, 0.45, 0.8])
N_QUANTILES = len(QUANTILES)
_REPORT_WEIGHTS = np.array([1.0, 0.5, 0.2, 0.07, 0.025])
_ACK_WEIGHTS = np.array([1.0, 0.4, 0.12, 0.03, 0.008])
_N_AVERAGES, _N_EARLIER = len(_REPORT_WEIGHTS), 4

# The state after the shared part. The ring holds the last `lag` forecasts, each followed by its MCS.
_SPREAD_DB, _CERTAINTY_GAINED, _LOG_PRICE, _N_STEPS, _ACKED_DB, _ECHO = range(OWN, OWN + 6)
_MEANS = OWN + 6
_ERRORS = _MEANS + _N_AVERAGES
_SURPRISES = _ERRORS + _N_AVERAGES
_EARLIER = _SURPRISES + _N_AVERAGES
_RING = _EARLIER + _N_EARLIER
_RING_WIDTH = N_QUANTILES + 1

ANCHOR_FEATURE, SPREAD_FEATURE = 0, 1
N_FEATURES = 9 + 3 * _N_AVERAGES + _N_EARLIER
ANCHOR_SCALE_DB, SPREAD_SCALE_DB = 10.0, 3.0
_BIAS_VARIANCE = 5.0


def state_size(lag: int) -> int:
    """Return how many numbers one link's state holds."""
    return _RING + lag * _RING_WIDTH


def in_spreads(features: Floats, sinr_db: Floats) -> Floats:
    """Return what the net should have forecast from features of shape (rows, N_FEATURES)."""
    anchor_db = (features[:, ANCHOR_FEATURE] + 1) * ANCHOR_SCALE_DB
    return (sinr_db - anchor_db) / ((features[:, SPREAD_FEATURE] + 1) * SPREAD_SCALE_DB)


@inner_kernel
def take_report(state: Floats, report_db: float) -> None:
    """Score and move the averages, and blend them into the level."""
    if state[N_REPORTS] <= 1:
        for index in range(_N_AVERAGES):
            state[_MEANS + index], state[_ERRORS + index] = report_db, 9.0
        for index in range(_N_EARLIER):
            state[_EARLIER + index] = report_db
    slow_db = state[_MEANS + _N_AVERAGES - 1]
    average(state, _ECHO, (report_db - slow_db) * (state[_EARLIER] - slow_db), 0.015)
    for index in range(_N_EARLIER - 1, 0, -1):
        state[_EARLIER + index] = state[_EARLIER + index - 1]
    state[_EARLIER] = state[_MEANS]
    least = math.inf
    for index in range(_N_AVERAGES):
        if state[N_REPORTS] > 1:
            average(state, _ERRORS + index, (report_db - state[_MEANS + index]) ** 2 + 0.5, 0.02)
        average(state, _MEANS + index, report_db, _REPORT_WEIGHTS[index])
        least = min(least, state[_ERRORS + index])
    total, blend_db = 0.0, 0.0
    for index in range(_N_AVERAGES):
        trust = (least / state[_ERRORS + index]) ** 12
        total += trust
        blend_db += trust * state[_MEANS + index]
    state[LEVEL_DB], state[_SPREAD_DB] = blend_db / total, math.sqrt(least)


@inner_kernel
def _failure(state: Floats, start: int, snr50_db: float) -> tuple[float, float]:
    """Return the chance that the SINR lies below a threshold, and its density there, from a kept forecast."""
    above = 1
    while above < N_QUANTILES - 1 and state[start + above] < snr50_db:
        above += 1
    low_db, gap_db = state[start + above - 1], state[start + above] - state[start + above - 1]
    density = (QUANTILES[above] - QUANTILES[above - 1]) / gap_db
    if snr50_db < low_db:  # an exponential tail through the two lowest quantiles
        rate = math.log(QUANTILES[1] / QUANTILES[0]) / gap_db
        chance = QUANTILES[0] * math.exp(rate * (snr50_db - low_db))
        return chance, chance * rate
    return min(QUANTILES[above - 1] + density * (snr50_db - low_db), 0.98), density


@inner_kernel
def _take_ack(tables: Tables, knobs: Floats, state: Floats, start: int, ack: int, ack_mcs: int) -> None:
    """Compare an ACK with the forecast at `start`, and correct the bias and the price by the surprise."""
    sent = ack_mcs if ack_mcs >= 0 else min(max(int(state[start + N_QUANTILES]), 0), len(tables.snr50_db) - 1)
    chance, density = _failure(state, start, tables.snr50_db[sent])
    surprise = chance - (ack == 0)
    for index in range(_N_AVERAGES):
        state[_SURPRISES + index] += _ACK_WEIGHTS[index] * (surprise - state[_SURPRISES + index])
    state[_ACKED_DB] = tables.snr50_db[sent]
    state[_LOG_PRICE] -= knobs[12] * surprise
    # Fisher scoring, tempered because neighbouring ACKs share their fading.
    slope = knobs[9] * density / (chance * (1 - chance) + 0.005)
    variance = _BIAS_VARIANCE - state[_CERTAINTY_GAINED]
    variance /= 1 + variance * slope * density
    moved_db = state[OFFSET_DB] + min(max(variance * slope * surprise, -1.5), 1.5)
    state[OFFSET_DB] = min(max(moved_db, -MOST_OFFSET_DB), MOST_OFFSET_DB)
    state[_CERTAINTY_GAINED] = _BIAS_VARIANCE - variance


@inner_kernel
def _describe(knobs: Floats, state: Floats, units: Floats) -> None:
    """Write the net's inputs. Most are in units of the spread, so that one net serves every channel."""
    level_db, per_db = state[LEVEL_DB], 1 / state[_SPREAD_DB]
    anchor_db = level_db + state[OFFSET_DB]
    units[ANCHOR_FEATURE] = anchor_db / ANCHOR_SCALE_DB - 1
    units[SPREAD_FEATURE] = state[_SPREAD_DB] / SPREAD_SCALE_DB - 1
    units[2] = state[OFFSET_DB] / 4
    units[3] = 3 / math.sqrt(state[N_REPORTS] + 1)
    units[4] = math.sqrt(_BIAS_VARIANCE - state[_CERTAINTY_GAINED])
    units[5] = 2 * min(state[AGE_SLOTS] / knobs[PERIOD_SLOTS], 1.0) - 1
    units[6] = state[AGE_SLOTS] == 0
    units[7] = min(max((state[_ACKED_DB] - anchor_db) * per_db, -4.0), 3.0) + 1
    units[8] = min(max(2 * state[_ECHO] * per_db**2, -1.5), 1.5)
    for index in range(_N_AVERAGES):
        units[9 + index] = min(max((state[_MEANS + index] - level_db) * per_db, -5.0), 5.0)
        units[9 + _N_AVERAGES + index] = 4 * (1 - state[_SPREAD_DB] ** 2 / state[_ERRORS + index]) - 1
        units[9 + 2 * _N_AVERAGES + index] = state[_SURPRISES + index] * _SURPRISE_SCALES[index]
    for index in range(_N_EARLIER):
        units[9 + 3 * _N_AVERAGES + index] = min(
            max((state[_EARLIER + index] - level_db) * per_db, -5.0), 5.0
        )


_SURPRISE_SCALES = 3 / np.sqrt(_ACK_WEIGHTS)


@inner_kernel
def _choose(tables: Tables, knobs: Floats, state: Floats, start: int) -> int:
    """Return the MCS that is worth most under the forecast at `start`, and steer the price by its risk."""
    boldest = supported(tables.snr50_db, state[start + N_QUANTILES - 2])
    price = math.exp(state[_LOG_PRICE] + 1) - knobs[11] * tables.efficiency[boldest]
    best, most, risk = boldest, -math.inf, 0.0
    for mcs in range(boldest, -1, -1):
        efficiency = tables.efficiency[mcs]
        if efficiency + 0.01 < most:
            break
        chance = _failure(state, start, tables.snr50_db[mcs])[0]
        worth = efficiency * (1 - chance) - price * chance
        if worth > most:
            best, most, risk = mcs, worth, chance
    excess = risk - knobs[AIM]
    if best == 0:
        excess = min(excess, knobs[14])
    if best == len(tables.snr50_db) - 1:
        excess = max(excess, 0.0)
    gain = knobs[12] + knobs[13] / (state[_N_STEPS] + 30)
    state[_LOG_PRICE] = min(max(state[_LOG_PRICE] + gain * excess * 0.1 / knobs[AIM], -4.0), 5.0)
    return best


@inner_kernel
def forecast(
    tables: Tables, knobs: Floats, state: Floats, units: Floats, elapsed: float, ack: int, ack_mcs: int
) -> int:
    """Take in an ACK, forecast this slot and choose. The net's inputs stay at the start of `units`."""
    lag = int(knobs[LAG])
    start = _RING + int(state[_N_STEPS]) % lag * _RING_WIDTH
    state[_CERTAINTY_GAINED] = max(state[_CERTAINTY_GAINED] - knobs[10] * elapsed, 0.0)
    if ack >= 0 and state[_N_STEPS] >= lag:
        _take_ack(tables, knobs, state, start, ack, ack_mcs)
    _describe(knobs, state, units)
    first = forward(tables.weights, tables.sizes, RELU, units)
    anchor_db, below_db = state[LEVEL_DB] + state[OFFSET_DB], -math.inf
    for index in range(N_QUANTILES):
        below_db = max(anchor_db + state[_SPREAD_DB] * units[first + index], below_db + 0.02)
        state[start + index] = below_db
    mcs = _choose(tables, knobs, state, start)
    state[start + N_QUANTILES] = mcs
    state[_N_STEPS] += 1
    return mcs
