"""The closed loop's policies as data around the one compiled step."""

from functools import cached_property

import numpy as np

from ranpilot.core.arrays import Columns, Floats, Ints
from ranpilot.core.errors import ModelError
from ranpilot.core.policy import Input, Policy
from ranpilot.learn.dense import check_net
from ranpilot.tasks.mcs.loop import forecast, rules
from ranpilot.tasks.mcs.loop.layout import AIM, CLASSIFIER, FORECAST, KNOBS, LAG, METHODS, N_CQI, Tables
from ranpilot.tasks.mcs.loop.step import decide_rows

FEEDBACK = tuple(Input(name=name, optional=True) for name in ("slot", "cqi", "ack", "ack_mcs"))
CASE = (Input(name="speed_mps", unit="mps", optional=True), Input(name="diverse", optional=True))
"""What a policy that was tuned for several cases reads, to pick the nearest."""
_MOST_LAG = 1000


class LinkPolicy(Policy):
    """Any built-in policy of the closed loop.

    `parameters` holds the `method` and its knobs. Under `cases` may follow the knobs that differ for each
    speed and fading; a row that names no case gets the plain knobs, their medians, and counts as a fallback.
    """

    @cached_property
    def tables(self) -> Tables:
        """The arrays of the compiled step, checked, as it checks no index itself."""
        try:
            method = METHODS.index(self.parameters["method"])
            vectors = [
                np.array(self.arrays[name], dtype=np.float64)
                for name in ("needed_db", "snr50_db", "efficiency", "cqi_db")
            ]
        except (KeyError, ValueError) as error:
            raise ModelError(f"The saved link policy is damaged ({error}).") from None
        weights = self.arrays.get("weights", np.empty(0, dtype=np.float32))
        sizes = self.arrays.get("sizes", np.array([len(rules.CELLS)]))
        n_mcs = max(vectors[0].size, 1)
        fits = [vector.shape for vector in vectors] == [(n_mcs,)] * 3 + [(N_CQI,)]
        if method == FORECAST:
            check_net(weights, sizes, n_inputs=forecast.N_FEATURES, n_outputs=forecast.N_QUANTILES)
        elif "sizes" in self.arrays or (method == CLASSIFIER and weights.shape != (np.prod(rules.CELLS),)):
            fits = False
        if not fits:
            raise ModelError("The saved link policy is damaged: its tables have the wrong shapes.")
        needed_db, snr50_db, efficiency, cqi_db = vectors
        return Tables(
            method, needed_db, snr50_db, efficiency, cqi_db, weights.astype(np.float32), sizes.copy()
        )

    @cached_property
    def knobs(self) -> Floats:
        """The plain knobs, then those of each case, of shape (1 + cases, knobs)."""
        plain = KNOBS | self.parameters
        try:
            rows = [plain, *(plain | case for case in self.parameters.get("cases", ()))]
            knobs = np.array([[row[name] for name in KNOBS] for row in rows], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ModelError(f"The saved link policy is damaged ({error}).") from None
        lag, aim = knobs[:, LAG], knobs[:, AIM]
        if not np.all((lag == lag[0]) & (lag >= 1) & (lag <= _MOST_LAG) & (aim > 0) & (aim < 1)):
            raise ModelError("The saved link policy is damaged: its lag or its BLER aim is impossible.")
        return knobs

    def tuning(self, rows: Columns, n_rows: int) -> Ints:
        """Return each row's row of `knobs`: the case of its fading, if there is one, nearest in speed."""
        if len(self.knobs) == 1:
            return np.zeros(n_rows, dtype=np.int64)
        speeds_mps, diverse = self._cases
        gaps = np.abs(np.log1p(np.abs(rows["speed_mps"]))[:, None] - np.log1p(speeds_mps))
        gaps += 100 * np.abs(np.nan_to_num(rows["diverse"], nan=1.0)[:, None] - diverse)
        return np.where(np.isnan(rows["speed_mps"]), 0, 1 + gaps.argmin(axis=1))

    def work_space(self) -> Floats:
        """Return the `units` that the step needs."""
        return np.zeros(self._n_units, dtype=np.float32)

    def first_state(self) -> Floats:
        """Return zeros."""
        learned = self.tables.method == FORECAST
        return np.zeros(forecast.state_size(int(self.knobs[0, LAG])) if learned else rules.STATE_SIZE)

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Return the MCS for each row's slot, given what arrived in it."""
        n_rows = len(link)
        feedback = np.array([rows[spec.name] for spec in FEEDBACK], dtype=np.float64)
        tuning = self.tuning(rows, n_rows)
        decision, fallback = np.empty(n_rows, dtype=np.int64), np.empty(n_rows, dtype=bool)
        link, units = np.array(link, dtype=np.int64), self.work_space()
        decide_rows(self.tables, self.knobs, tuning, feedback, link, state, units, decision, fallback)
        if len(self.knobs) > 1:
            fallback |= tuning == 0
        return {"decision": decision, "fallback": fallback}

    @cached_property
    def _n_units(self) -> int:
        return int(self.tables.sizes.sum())

    @cached_property
    def _cases(self) -> tuple[Floats, Floats]:
        cases = self.parameters["cases"]
        speeds_mps = np.array([case["speed_kmh"] / 3.6 for case in cases])
        return speeds_mps, np.array([case["fading"] == "diverse" for case in cases], dtype=np.float64)
