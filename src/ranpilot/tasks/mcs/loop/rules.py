"""The compiled steps of the rules, of Thompson sampling and of the paper's classifiers.

Each takes what has just arrived (`MISSING` where nothing has), updates one link's state and returns an MCS.
"""

import math

from ranpilot.core.arrays import Floats
from ranpilot.core.jit import inline_kernel, keyed_normal
from ranpilot.tasks.mcs.loop.layout import (
    AIM,
    CAP_DB,
    DRIFT_DB,
    LEVEL_DB,
    N_CQI,
    N_REPORTS,
    OFFSET_DB,
    OWN,
    START_DB,
    STEP_DB,
    WIDTH_DB,
    WINDOW_SLOTS,
    WINDOW_WEIGHT,
    Tables,
)

STATE_SIZE = OWN + 6
MOST_OFFSET_DB = 25.0
CELLS = (N_CQI, 2 * N_CQI - 1, 6)
"""A classifier's inputs: the latest CQI, the mean CQI in halves, and the mean change of CQI in halves."""

_WAITED_SLOTS, _N_HEARD, _N_FAILED, _BLER, _HELD_MCS, _STARTED = range(OWN, STATE_SIZE)
_BELIEF_DB, _CERTAINTY_GAINED, _N_DRAWS = range(OWN, OWN + 3)
_LAST_CQI, _MEAN_CQI, _MEAN_CHANGE = range(OWN, OWN + 3)
_PRIOR_VARIANCE = 9.0


@inline_kernel
def supported(needed_db: Floats, sinr_db: float) -> int:
    """Return the highest MCS whose need an SINR meets, or else 0. The needs rise with the MCS."""
    n_met = 0
    for index in range(len(needed_db)):
        n_met += needed_db[index] <= sinr_db
    return max(n_met - 1, 0)


@inline_kernel
def clamped(value: float, top: int) -> int:
    """Return the whole part of a number within 0 to `top`. It is safe as an index, even from NaN."""
    return top if value >= top else int(value) if value > 0 else 0


@inline_kernel
def average(state: Floats, place: int, value: float, weight: float) -> None:
    """Move an exponential average on by a report. It is a plain mean while that weighs the report more."""
    state[place] += max(weight, 1 / state[N_REPORTS]) * (value - state[place])


@inline_kernel
def _outer_loop(knobs: Floats, state: Floats, n_mcs: int, ack: int, ack_mcs: int) -> float:
    """Return the offset, which a NACK lowers by a step and an ACK raises so that BLER settles at the aim."""
    if ack == 0 and ack_mcs > 0:
        state[OFFSET_DB] = max(state[OFFSET_DB] - knobs[STEP_DB], -MOST_OFFSET_DB)
    elif ack == 1 and ack_mcs < n_mcs - 1:
        rise_db = knobs[STEP_DB] * knobs[AIM] / (1 - knobs[AIM])
        state[OFFSET_DB] = min(state[OFFSET_DB] + rise_db, MOST_OFFSET_DB)
    return knobs[START_DB] + state[OFFSET_DB]


@inline_kernel
def olla(tables: Tables, knobs: Floats, state: Floats, ack: int, ack_mcs: int) -> int:
    """Choose by the reported level plus the outer loop's offset."""
    offset_db = _outer_loop(knobs, state, len(tables.needed_db), ack, ack_mcs)
    return supported(tables.needed_db, state[LEVEL_DB] + offset_db)


@inline_kernel
def stepping(tables: Tables, knobs: Floats, state: Floats, elapsed: float, ack: int) -> int:
    """Move by one MCS a window: down above 1.5 times the aim, up below half of it. The CQI sets a ceiling.

    This is OpenAirInterface's rule, reconstructed. It starts from the first CQI, where theirs starts at MCS 9.
    """
    ceiling = supported(tables.needed_db, state[LEVEL_DB] + knobs[CAP_DB])
    if not state[_STARTED]:
        state[_STARTED], state[_BLER] = 1, knobs[AIM]
        state[_HELD_MCS] = supported(tables.needed_db, state[LEVEL_DB] + knobs[START_DB])
    state[_WAITED_SLOTS] += elapsed
    state[_N_HEARD] += ack >= 0
    state[_N_FAILED] += ack == 0
    if state[_WAITED_SLOTS] >= knobs[WINDOW_SLOTS] and state[_N_HEARD] > 0:
        state[_BLER] += knobs[WINDOW_WEIGHT] * (state[_N_FAILED] / state[_N_HEARD] - state[_BLER])
        move = int(state[_BLER] < 0.5 * knobs[AIM]) - int(state[_BLER] > 1.5 * knobs[AIM])
        state[_HELD_MCS] = max(min(state[_HELD_MCS], ceiling) + move, 0)
        state[_WAITED_SLOTS] = state[_N_HEARD] = state[_N_FAILED] = 0
    return clamped(state[_HELD_MCS], ceiling)


@inline_kernel
def thompson(tables: Tables, knobs: Floats, state: Floats, elapsed: float, ack: int, ack_mcs: int) -> int:
    """Keep one Gaussian belief in the SINR's distance from the reports, and choose by a draw from it.

    This is latent Thompson sampling (Saxena, Tullberg and Jaldén), reconstructed. Success is logistic in
    the margin, with a width that stands for fading too fast to follow. An outer loop holds the target.
    """
    width_db = knobs[WIDTH_DB]
    variance = min(
        _PRIOR_VARIANCE - state[_CERTAINTY_GAINED] + elapsed * knobs[DRIFT_DB] ** 2, _PRIOR_VARIANCE
    )
    if ack >= 0:
        margin_db = state[LEVEL_DB] + state[_BELIEF_DB] - tables.snr50_db[ack_mcs]
        success = 1 / (1 + math.exp(-margin_db / width_db))
        variance /= 1 + variance * success * (1 - success) / width_db**2
        moved_db = state[_BELIEF_DB] + variance * (ack - success) / width_db
        state[_BELIEF_DB] = min(max(moved_db, -MOST_OFFSET_DB), MOST_OFFSET_DB)
    state[_CERTAINTY_GAINED] = _PRIOR_VARIANCE - variance
    state[_N_DRAWS] += 1
    drawn_db = state[_BELIEF_DB] + math.sqrt(variance) * keyed_normal(0, int(state[_N_DRAWS]), 0)
    safety_db = width_db * math.log(1 / knobs[AIM] - 1)
    offset_db = _outer_loop(knobs, state, len(tables.needed_db), ack, ack_mcs)
    return supported(tables.snr50_db, state[LEVEL_DB] + drawn_db - safety_db + offset_db)


@inline_kernel
def classify(tables: Tables, state: Floats, units: Floats, cqi: int) -> None:
    """Look up a classifier's MCS for a new report, and take the SINR that it needs as the level."""
    if state[N_REPORTS] > 1:
        average(state, _MEAN_CHANGE, abs(cqi - state[_LAST_CQI]), 0.04)
    average(state, _MEAN_CQI, cqi, 0.04)
    state[_LAST_CQI] = cqi
    mean = clamped(2 * state[_MEAN_CQI] + 0.5, CELLS[1] - 1)
    change = clamped(2 * state[_MEAN_CHANGE], CELLS[2] - 1)
    units[0], units[1], units[2] = cqi, mean, change
    state[LEVEL_DB] = tables.weights[(cqi * CELLS[1] + mean) * CELLS[2] + change]
