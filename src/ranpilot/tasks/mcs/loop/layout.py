"""Where things stand in the arrays that the compiled policies share."""

from typing import NamedTuple

from ranpilot.core.arrays import Floats, Ints

METHODS = ("oracle", "illa", "olla", "stepping", "thompson", "classifier", "forecast")
ORACLE, ILLA, OLLA, STEPPING, THOMPSON, CLASSIFIER, FORECAST = range(len(METHODS))

KNOBS = {
    "bler_aim": 0.1,
    "step_db": 0.3,
    "start_db": -3.0,
    "weight": 1.0,
    "window_slots": 100.0,
    "window_weight": 1.0,
    "cap_db": 0.0,
    "width_db": 1.0,
    "drift_db": 0.03,
    "lag": 4.0,
    "period_slots": 5.0,
}
"""A policy's settings in their order, each with the value that it has before tuning."""
AIM, STEP_DB, START_DB, WEIGHT, WINDOW_SLOTS, WINDOW_WEIGHT, CAP_DB, WIDTH_DB, DRIFT_DB, LAG, PERIOD_SLOTS = (
    range(len(KNOBS))
)

# One link's state starts with these, all 0 at first. Each method keeps what else it needs from OWN on.
LAST_SLOT, LAST_MCS, AGE_SLOTS, N_REPORTS, BLIND_MCS, LEVEL_DB, OFFSET_DB, OWN = range(8)
N_CQI = 16
MISSING = -1


class Tables(NamedTuple):
    """What a policy knows besides its knobs.

    Attributes
    ----------
    needed_db, snr50_db, efficiency : of shape (n_mcs,)
        The SINR at which each MCS meets the BLER target, that at which half fail, and its bits a symbol.
    cqi_db : of shape (16,)
        The SINR that each CQI stands for.
    weights, sizes
        The forecasting net, as in `ranpilot.learn.dense`; or a classifier's answers and their shape.
    """

    method: int
    needed_db: Floats
    snr50_db: Floats
    efficiency: Floats
    cqi_db: Floats
    weights: Floats
    sizes: Ints
