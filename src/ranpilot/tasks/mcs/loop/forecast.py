"""The compiled step of `learned`: forecast the SINR's distribution, then weigh each MCS's expected goodput.

1. Five averages of the CQI compete, and a blend of those that have lately predicted best is the anchor.
2. A Kalman filter learns the reports' bias from how each ACK departs from the forecast that it answers.
3. A small net turns the recent reports and ACKs into quantiles of the SINR around the anchor.
4. The MCS with the most expected bits, less a price on failure, is sent. The price holds the BLER target.
"""

import math

import numpy as np

from ranpilot.core.arrays import Floats
from ranpilot.core.jit import inline_kernel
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
from ranpilot.tasks.mcs.loop.rules import MOST_OFFSET_DB, average, clamped, supported

QUANTILES = np.array([0.004, 0.015, 0.04, 0.08, 0.14, 0.24, 0.45, 0.8])
N_QUANTILES = len(QUANTILES)
_GROWTH = np.diff(np.log(QUANTILES))
_REPORT_WEIGHTS = np.array([1.0, 0.5, 0.2, 0.07, 0.025])
_ACK_WEIGHTS = np.array([1.0, 0.4, 0.12, 0.03, 0.008])
_SURPRISE_SCALES = 3 / np.sqrt(_ACK_WEIGHTS)
_N_AVERAGES, _N_RECENT, _N_ECHOES = len(_REPORT_WEIGHTS), 4, 2
_N_REPORT_FEATURES = 2 * _N_AVERAGES + 2 * _N_RECENT + _N_ECHOES
_N_SLOT_FEATURES = 7
N_FEATURES = _N_SLOT_FEATURES + _N_AVERAGES + _N_REPORT_FEATURES
ANCHOR_FEATURE, SPREAD_FEATURE = 0, 1
ANCHOR_SCALE_DB, SPREAD_SCALE_DB = 10.0, 3.0

# The state after the shared part. The ring holds the last `lag` forecasts, each followed by its MCS.
_SPREAD_DB, _CERTAINTY_GAINED, _LOG_PRICE, _N_STEPS, _ACKED_DB, _MEAN_LIN, _POWER = range(OWN, OWN + 7)
_MEANS = OWN + 7
_ERRORS = _MEANS + _N_AVERAGES
_SURPRISES = _ERRORS + _N_AVERAGES
_RECENT = _SURPRISES + _N_AVERAGES
_ECHOES = _RECENT + _N_RECENT
_REPORT_FEATURES = _ECHOES + _N_ECHOES
_RING = _REPORT_FEATURES + _N_REPORT_FEATURES
_RING_WIDTH = N_QUANTILES + 1

_BIAS_VARIANCE, _BIAS_DRIFT = 5.0, 1e-4  # in dB² at first, and in dB² a slot
_ACK_TRUST = 0.3  # neighbouring ACKs share their fading, so each tells less than an independent one would
_FIRST_PRICE = 0.27  # divided by the aim, the bits a symbol that a failure costs at first
_PRICE_GAIN, _EARLY_PRICE_GAIN = 0.0016, 3.0
_LOG_PRICES = (-7.0, 3.5)
_DARING_LOG_PRICE = -3.0  # below it, MCS that will probably fail are tried too; a steady channel needs that
_NEPERS_PER_DB = math.log(10) / 20


def state_size(lag: int) -> int:
    """Return how many numbers one link's state holds."""
    return _RING + lag * _RING_WIDTH


def in_spreads(features: Floats, sinr_db: Floats) -> Floats:
    """Return what the net should have forecast from features of shape (rows, N_FEATURES)."""
    anchor_db = (features[:, ANCHOR_FEATURE] + 1) * ANCHOR_SCALE_DB
    return (sinr_db - anchor_db) / ((features[:, SPREAD_FEATURE] + 1) * SPREAD_SCALE_DB)


@inline_kernel
def take_report(state: Floats, report_db: float) -> None:
    """Score and move the averages, blend them into the level, and describe the reports."""
    if state[N_REPORTS] <= 1:
        for index in range(_N_AVERAGES):
            state[_MEANS + index], state[_ERRORS + index] = report_db, 9.0
        for index in range(_N_RECENT):
            state[_RECENT + index] = report_db
    # How much a report echoes the two before it tells the speed.
    slow_db = state[_MEANS + _N_AVERAGES - 1]
    average(state, _POWER, (report_db - slow_db) ** 2, 0.003)
    for index in range(_N_ECHOES):
        average(state, _ECHOES + index, (report_db - slow_db) * (state[_RECENT + index] - slow_db), 0.003)
    for index in range(_N_RECENT - 1, 0, -1):
        state[_RECENT + index] = state[_RECENT + index - 1]
    state[_RECENT] = report_db
    average(state, _MEAN_LIN, math.exp(2 * _NEPERS_PER_DB * report_db), 0.035)
    least = math.inf
    for index in range(_N_AVERAGES):
        if state[N_REPORTS] > 1:
            average(state, _ERRORS + index, (report_db - state[_MEANS + index]) ** 2 + 0.5, 0.015)
        average(state, _MEANS + index, report_db, _REPORT_WEIGHTS[index])
        least = min(least, state[_ERRORS + index])
    total, blend_db = 0.0, 0.0
    for index in range(_N_AVERAGES):
        trust = (least / state[_ERRORS + index]) ** 12
        total += trust
        blend_db += trust * state[_MEANS + index]
    state[LEVEL_DB], state[_SPREAD_DB] = blend_db / total, math.sqrt(least)
    _describe_reports(state)


@inline_kernel
def _describe_reports(state: Floats) -> None:
    """Keep the net's inputs that change only with a report. Distances are in spreads, to suit every channel."""
    level_db, per_db, place = state[LEVEL_DB], 1 / state[_SPREAD_DB], _REPORT_FEATURES
    mean_power_db = math.log(state[_MEAN_LIN]) / (2 * _NEPERS_PER_DB)
    for index in range(_N_AVERAGES):
        mean_db = state[_MEANS + index] if index else mean_power_db  # the first average is a recent report
        state[place] = min(max((mean_db - level_db) * per_db, -5.0), 5.0)
        state[place + 1] = 4 * (1 - state[_SPREAD_DB] ** 2 / state[_ERRORS + index]) - 1
        place += 2
    for index in range(_N_RECENT):
        report_db = state[_RECENT + index]
        state[place] = min(max((report_db - level_db) * per_db, -5.0), 5.0)
        state[place + 1] = 2 * min(math.exp(_NEPERS_PER_DB * (report_db - mean_power_db)), 3.0) - 2
        place += 2
    for index in range(_N_ECHOES):
        state[place + index] = 4 * min(max(state[_ECHOES + index] / (state[_POWER] + 0.5), -0.5), 1.0) - 1


@inline_kernel
def _failure(state: Floats, start: int, snr50_db: float) -> tuple[float, float]:
    """Return the chance that the SINR lies below a threshold, and its density there, from a kept forecast."""
    above = 1
    while above < N_QUANTILES - 1 and state[start + above] < snr50_db:
        above += 1
    # The chance grows exponentially from one quantile to the next, as it does in Rayleigh fading.
    low_db = state[start + above - 1]
    rate = _GROWTH[above - 1] / (state[start + above] - low_db)
    chance = QUANTILES[above - 1] * math.exp(rate * (snr50_db - low_db))
    return (chance, chance * rate) if chance < 0.98 else (0.98, 0.02 * rate)


@inline_kernel
def _steer_price(knobs: Floats, state: Floats, risk: float, surprise: float) -> None:
    """Move the price by a block's fate, and at first also by its forecast risk, which is far less noisy."""
    move = _PRICE_GAIN * ((risk - surprise) / knobs[AIM] - 1)
    move += _EARLY_PRICE_GAIN / (state[_N_STEPS] + 30) * (risk / knobs[AIM] - 1)
    state[_LOG_PRICE] = min(max(state[_LOG_PRICE] + move, _LOG_PRICES[0]), _LOG_PRICES[1])


@inline_kernel
def _take_ack(tables: Tables, knobs: Floats, state: Floats, start: int, ack: int, ack_mcs: int) -> None:
    """Compare an ACK with the forecast at `start`, and correct the bias and the price by the surprise."""
    top = len(tables.snr50_db) - 1
    own = clamped(state[start + N_QUANTILES], top)
    sent = ack_mcs if ack_mcs >= 0 else own
    chance, density = _failure(state, start, tables.snr50_db[sent])
    surprise = chance - (ack == 0)
    for index in range(_N_AVERAGES):
        state[_SURPRISES + index] += _ACK_WEIGHTS[index] * (surprise - state[_SURPRISES + index])
    state[_ACKED_DB] = tables.snr50_db[sent]
    # In another scheduler's log the block may have had another MCS. The price answers for our own choice.
    risk = chance if own == sent else _failure(state, start, tables.snr50_db[own])[0]
    if own < top or risk > knobs[AIM] or ack == 0:
        _steer_price(knobs, state, risk, surprise)
    slope = _ACK_TRUST * density / (chance * (1 - chance) + 0.005)
    variance = _BIAS_VARIANCE - state[_CERTAINTY_GAINED]
    variance /= 1 + variance * slope * density
    moved_db = state[OFFSET_DB] + min(max(variance * slope * surprise, -1.5), 1.5)
    state[OFFSET_DB] = min(max(moved_db, -MOST_OFFSET_DB), MOST_OFFSET_DB)
    state[_CERTAINTY_GAINED] = _BIAS_VARIANCE - variance


@inline_kernel
def _describe(knobs: Floats, state: Floats, units: Floats) -> None:
    """Write the net's inputs."""
    anchor_db = state[LEVEL_DB] + state[OFFSET_DB]
    units[ANCHOR_FEATURE] = anchor_db / ANCHOR_SCALE_DB - 1
    units[SPREAD_FEATURE] = state[_SPREAD_DB] / SPREAD_SCALE_DB - 1
    units[2] = state[OFFSET_DB] / 4
    units[3] = math.sqrt(_BIAS_VARIANCE - state[_CERTAINTY_GAINED])
    units[4] = 2 * min(state[AGE_SLOTS] / knobs[PERIOD_SLOTS], 1.0) - 1
    units[5] = 6 / math.sqrt(state[N_REPORTS] + 8)
    units[6] = min(max((state[_ACKED_DB] - anchor_db) / state[_SPREAD_DB], -4.0), 3.0) + 1
    for index in range(_N_AVERAGES):
        units[_N_SLOT_FEATURES + index] = state[_SURPRISES + index] * _SURPRISE_SCALES[index]
    for index in range(_N_REPORT_FEATURES):
        units[_N_SLOT_FEATURES + _N_AVERAGES + index] = state[_REPORT_FEATURES + index]


@inline_kernel
def _choose(tables: Tables, knobs: Floats, state: Floats, start: int) -> int:
    """Return the MCS that is worth most under the forecast at `start`."""
    daring_db = 0.4 * max(_DARING_LOG_PRICE - state[_LOG_PRICE], 0.0)
    boldest = supported(tables.snr50_db, state[start + N_QUANTILES - 2] + daring_db)
    # The price may be negative: where the most goodput comes at a lower BLER, the aim still has to be met.
    price = math.exp(state[_LOG_PRICE]) * _FIRST_PRICE / knobs[AIM] - tables.efficiency[boldest]
    best, most = boldest, -math.inf
    for mcs in range(boldest, -1, -1):
        efficiency = tables.efficiency[mcs]
        if efficiency + 0.01 < most:
            break
        chance = _failure(state, start, tables.snr50_db[mcs])[0]
        worth = efficiency * (1 - chance) - price * chance
        if worth > most:
            best, most = mcs, worth
    return best


@inline_kernel
def forecast(
    tables: Tables, knobs: Floats, state: Floats, units: Floats, elapsed: float, ack: int, ack_mcs: int
) -> int:
    """Take in an ACK, forecast this slot and choose. The net's inputs stay at the start of `units`."""
    lag = int(knobs[LAG])
    start = _RING + int(state[_N_STEPS]) % lag * _RING_WIDTH
    state[_CERTAINTY_GAINED] = max(state[_CERTAINTY_GAINED] - _BIAS_DRIFT * elapsed, 0.0)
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
