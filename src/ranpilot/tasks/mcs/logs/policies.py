"""How policies decide on a table. A decision is an index: an MCS or a CQI, as the target was."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ranpilot.core.arrays import Columns, Floats, Ints
from ranpilot.core.policy import Policy, matrix

if TYPE_CHECKING:
    from ranpilot.learn.runtime import Predictor

N_INDICES = 32
"""The MCS field of a grant has five bits."""


def as_index(values: Floats) -> Ints:
    """Round logged values, which may be means over a report, to indices. A missing one becomes 0."""
    return np.floor(np.fmin(np.fmax(values, 0), N_INDICES - 1) + 0.5).astype(np.int64)


@dataclass(frozen=True, kw_only=True, eq=False)
class TablePolicy(Policy):
    """A policy that chooses among the rising `classes` that it saw in training."""

    def looked_up(self, rows: Columns) -> Ints:
        """Return the position in `classes` that the thresholds give; the usual one where nothing was measured."""
        measured = rows[self.parameters["measurement"]]
        position = self.arrays["thresholds"].searchsorted(measured, side="right")
        position[np.isnan(measured)] = self.parameters["usual_position"]
        return position

    def decision(self, position: Ints) -> Ints:
        """Return the class at each position; one beyond either end gives the class at that end."""
        return self.arrays["classes"].take(position, mode="clip")

    @cached_property
    def predictor(self) -> "Predictor":
        """The learned part, ready to run."""
        from ranpilot.learn.runtime import Predictor

        return Predictor(self.onnx or b"")


class Lookup(TablePolicy):
    """A rising table from one measurement to the index."""

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Look each row up."""
        missing = np.isnan(rows[self.parameters["measurement"]])
        return {"decision": self.decision(self.looked_up(rows)), "fallback": missing}


class LastValue(Policy):
    """Repeats the latest earlier value of the target, which is its only input."""

    def first_state(self) -> Floats:
        """Return the latest value: none yet."""
        return np.full(1, np.nan)

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Repeat each link's latest value; the backup answers until there is one."""
        values, carried = rows[self.inputs[0].name], state[link, 0]
        latest = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(link))))
        after = np.where((latest >= 0) & (link[latest] == link), values[latest], carried)
        carried[1:] = np.where(link[1:] == link[:-1], after[:-1], carried[1:])
        state[link, 0] = after  # of a link's rows, the last is written last
        return {"decision": as_index(carried), "fallback": np.isnan(carried)}


class Classifier(TablePolicy):
    """One of the paper's classifiers: its graph maps the inputs to a score for each class."""

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Choose the class with the highest score."""
        scores = self.predictor(matrix(rows, [spec.name for spec in self.inputs]))
        return {"decision": self.decision(scores.argmax(axis=1)), "confidence": scores.max(axis=1)}


class Correction(TablePolicy):
    """Moves the lookup's answer by a learned number of classes.

    Its graph maps the features to the median move and the chance that exactly this move is right. It needs
    no backup: on an unfamiliar row it does not move, which is the rule's answer.
    """

    def features(self, rows: Columns, link: Ints, state: Floats) -> Floats:
        """Return an array of shape (rows, features). The first is the position to move from, or NaN.

        Beyond either end of `classes`, positions go on by one for each index.
        """
        names = self.parameters["features"]
        return np.array([self.looked_up(rows), *(rows[name] for name in names)], dtype=np.float64).T

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Add the predicted move to the starting position."""
        features = self.features(rows, link, state)
        start = features[:, 0]
        top = len(self.arrays["classes"]) - 1
        fallback = ~(np.abs(2 * start - top) <= top) | self.unfamiliar(rows, len(link))
        n_fallbacks = np.count_nonzero(fallback)
        answer = self.predictor(features) if n_fallbacks < len(link) else np.zeros((len(link), 2), np.float32)
        move, confidence = answer[:, 0], answer[:, 1]
        if n_fallbacks:
            start = np.where(np.abs(start) < N_INDICES, start, self.looked_up(rows))
            move[fallback], confidence[fallback] = 0, np.nan
        decision = self.decision((start + move).astype(np.int64))
        if n_fallbacks:
            decision = as_index(decision + start - start.clip(0, top))
        return {"decision": decision, "confidence": confidence, "fallback": fallback}
