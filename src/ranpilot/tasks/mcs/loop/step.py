"""The one step that makes every policy's decisions, in the simulator and from a feedback table."""

import numpy as np

from ranpilot.core.arrays import Bools, Floats, Ints
from ranpilot.core.jit import inline_kernel, step_kernel
from ranpilot.tasks.mcs.loop import rules
from ranpilot.tasks.mcs.loop.forecast import forecast, take_report
from ranpilot.tasks.mcs.loop.layout import (
    AGE_SLOTS,
    AIM,
    BLIND_MCS,
    CLASSIFIER,
    FORECAST,
    ILLA,
    LAST_MCS,
    LAST_SLOT,
    LEVEL_DB,
    MISSING,
    N_CQI,
    N_REPORTS,
    PERIOD_SLOTS,
    STEPPING,
    THOMPSON,
    WEIGHT,
    Tables,
)

STALE_PERIODS = 40
_LARGEST_STATE = 1e15


@inline_kernel
def is_blind(knobs: Floats, state: Floats) -> bool:
    """Say whether a link has had no CQI yet, or none for a long time."""
    return state[N_REPORTS] < 1 or state[AGE_SLOTS] > STALE_PERIODS * knobs[PERIOD_SLOTS]


@inline_kernel
def decide(
    tables: Tables, knobs: Floats, state: Floats, units: Floats, slot: float, cqi: int, ack: int, ack_mcs: int
) -> int:
    """Take in what has arrived for one link, and return the MCS for this slot.

    `cqi`, `ack` and `ack_mcs` are valid or `MISSING`. `units` is float32 work space. Without CQI, every
    policy steps down one MCS on a NACK and creeps up on ACKs.
    """
    method, top = tables.method, len(tables.needed_db) - 1
    elapsed = slot - state[LAST_SLOT] if slot >= state[LAST_SLOT] else 1.0
    state[LAST_SLOT] = slot
    state[AGE_SLOTS] += elapsed
    if cqi >= 0:
        state[N_REPORTS] += 1
        state[AGE_SLOTS] = 0
        if method == FORECAST:
            take_report(state, tables.cqi_db[cqi])
        elif method == CLASSIFIER:
            rules.classify(tables, state, units, cqi)
        else:
            rules.average(state, LEVEL_DB, tables.cqi_db[cqi], knobs[WEIGHT])
    sent = ack_mcs if ack_mcs >= 0 else rules.clamped(state[LAST_MCS], top)
    if is_blind(knobs, state):
        if ack >= 0:
            move = knobs[AIM] / (1 - knobs[AIM]) if ack else -1.0
            state[BLIND_MCS] = min(max(state[BLIND_MCS] + move, 0.0), top + 0.5)
        state[LAST_MCS] = mcs = rules.clamped(state[BLIND_MCS], top)
        return mcs
    if method == FORECAST:
        mcs = forecast(tables, knobs, state, units, elapsed, ack, ack_mcs)
    elif method == ILLA:
        mcs = rules.supported(tables.needed_db, state[LEVEL_DB])
    elif method == STEPPING:
        mcs = rules.stepping(tables, knobs, state, elapsed, ack)
    elif method == THOMPSON:
        mcs = rules.thompson(tables, knobs, state, elapsed, ack, sent)
    else:
        mcs = rules.olla(tables, knobs, state, ack, sent)
    state[LAST_MCS] = state[BLIND_MCS] = mcs
    return mcs


@inline_kernel
def _whole(value: float, count: int) -> int:
    """Return the nearest of 0 to `count - 1`, or `MISSING` for NaN and for a value outside them."""
    return int(value + 0.5) if 0 <= value <= count - 1 else MISSING


@inline_kernel
def _restart_if_broken(state: Floats) -> bool:
    """Put a state that holds NaN or an absurd number back to its start, and say whether it did."""
    broken = False
    for value in state:
        broken |= not abs(value) < _LARGEST_STATE
    if broken:
        for index in range(len(state)):
            state[index] = 0
    return broken


@step_kernel
def decide_rows(
    tables: Tables,
    knobs: Floats,
    tuning: Ints,
    rows: Floats,
    link: Ints,
    state: Floats,
    units: Floats,
    decision: Ints,
    fallback: Bools,
) -> None:
    """Decide for a feedback table, whose values and state may be anything.

    Parameters
    ----------
    knobs : of shape (tunings, knobs)
    tuning : of shape (rows,), each row's row of `knobs`
    rows : of shape (4, rows), the slot, CQI, ACK and the ACK's MCS, with NaN for missing
    decision, fallback : of shape (rows,), filled in
    """
    for row in range(len(link)):
        own, setting = state[link[row]], knobs[tuning[row]]
        broken = _restart_if_broken(own)
        slot = rows[0, row] if 0 <= rows[0, row] < _LARGEST_STATE else own[LAST_SLOT] + 1
        cqi, ack = _whole(rows[1, row], N_CQI), _whole(rows[2, row], 2)
        ack_mcs = _whole(rows[3, row], len(tables.needed_db))
        decision[row] = decide(tables, setting, own, units, slot, cqi, ack, ack_mcs)
        ignored = False
        for column, value in enumerate((cqi, ack, ack_mcs)):
            ignored |= value == MISSING and not np.isnan(rows[column + 1, row])
        fallback[row] = broken or ignored or is_blind(setting, own)
