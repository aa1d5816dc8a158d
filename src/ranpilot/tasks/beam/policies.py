"""How each beam policy decides. All answer with `decision`, `candidates` and `top_beams`."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ranpilot.core.arrays import Array, Bools, Columns, Floats, Ints
from ranpilot.core.policy import Policy, earlier_rows, matrix
from ranpilot.tasks.beam.lists import MOST_CANDIDATES, N_RANKED, as_text, grow_lists, ranking
from ranpilot.tasks.beam.view import View, best_beam

if TYPE_CHECKING:
    from ranpilot.learn.runtime import Predictor

_LARGEST_FEATURE = 1e9


class BeamPolicy(Policy):
    """A policy whose parameter `view` says what it reads."""

    @cached_property
    def view(self) -> View:
        """The columns and the geometry."""
        return View(**self.parameters["view"])


class Constant(BeamPolicy):
    """Always the same beams, and the base of the other rules.

    A rule looks its answer up in the array `ranking`, of shape (keys + 1, beams), and lists the first
    `n_candidates`. The last row, the best beams overall, serves where there is no key.
    """

    def key(self, rows: Columns, link: Ints, state: Floats) -> Array:
        """Return each row's place in `ranking`, or NaN."""
        return np.zeros(len(link))

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Look up each row's beams."""
        key = self.key(rows, link, state)
        known = (key >= 0) & (key < len(self.arrays["ranking"]) - 1)
        index = np.where(known, key, -1).astype(np.int64)
        return {name: values[index] for name, values in self._answers.items()} | {"fallback": ~known}

    @cached_property
    def _answers(self) -> Columns:
        beams = self.arrays["ranking"].astype(np.int64) + self.view.first_beam
        return {
            "decision": beams[:, 0],
            "candidates": as_text(beams[:, : self.parameters["n_candidates"]]),
            "top_beams": as_text(beams[:, :N_RANKED]),
        }


class PositionLookup(Constant):
    """The beams that did best in the row's square of the map. The array `squares` holds each one's key."""

    def key(self, rows: Columns, link: Ints, state: Floats) -> Array:
        """Return the key of the nearest square."""
        squares = self.arrays["squares"]
        place = (self.view.street_metres(rows) - self.arrays["corner_m"]) / self.parameters["square_m"]
        along, across = np.nan_to_num(place).clip(0, np.array(squares.shape) - 1).astype(np.int64).T
        return np.where(np.isnan(place[:, 0]), np.nan, squares[along, across])


class StrongestProbe(Constant):
    """The strongest measured beam, then those that are most often best when it is."""

    def key(self, rows: Columns, link: Ints, state: Floats) -> Array:
        """Return which probe is strongest, of those that have a value."""
        powers_db = np.fmax(matrix(rows, self.view.measured), -np.inf)
        return np.where(powers_db.max(axis=1) > -np.inf, powers_db.argmax(axis=1), np.nan)


class LastBeam(Constant):
    """The best beam of the link's last whole sweep, then those that most often follow it."""

    def first_state(self) -> Floats:
        """Know no beam."""
        return np.full(1, np.nan)

    def key(self, rows: Columns, link: Ints, state: Floats) -> Array:
        """Return the beam that was best before each row."""
        best = best_beam(self.view.gaps_db(rows))
        if (missing := np.isnan(best)).any():
            newest = np.maximum.accumulate(np.where(missing, 0, np.arange(len(link))))
            best = np.where((link[newest] == link) & ~missing[newest], best[newest], state[link, 0])
        return earlier_rows(best[:, None], link, state)[:, 0, 0]


class Classifier(BeamPolicy):
    """An ONNX graph that gives the chance of each beam in the array `classes`. It lists a fixed number."""

    def first_state(self) -> Floats:
        """Know no earlier row."""
        return np.full(self.view.plain_state_size, np.nan)

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Rank the beams by their chances."""
        with np.errstate(all="ignore"):
            chances, unusable = self._chances(self.view.plain(rows, link, state))
        beams = self._numbers[ranking(chances, chances.argmax(axis=1), N_RANKED)]
        return {
            "decision": beams[:, 0],
            "confidence": chances.max(axis=1).astype(np.float64).round(4),
            "fallback": unusable,
            "candidates": as_text(beams[:, : self.parameters["n_candidates"]]),
            "top_beams": as_text(beams),
        }

    def _chances(self, features: Floats) -> tuple[Floats, Bools]:
        unusable = ~(np.abs(features).max(axis=1) < _LARGEST_FEATURE)
        features[unusable] = 0
        return self._predictor(features), unusable

    @cached_property
    def _numbers(self) -> Ints:
        return self.arrays["classes"].astype(np.int64) + self.view.first_beam

    @cached_property
    def _predictor(self) -> "Predictor":
        from ranpilot.learn.runtime import Predictor

        return Predictor(self.onnx or b"")


class Selector(Classifier):
    """`learned`: the beam of least expected cost, and a calibrated list.

    The array `costs` holds, at [j, b], what choosing beam b costs when beam j is the best; `covers` is that
    of `grow_lists`. Both are absent without beam powers. `reliability` maps the first beam's claimed chance
    of being within the margin to the chance seen on held-out groups.
    """

    def first_state(self) -> Floats:
        """Know no earlier row."""
        return np.full(self.view.state_size, np.nan)

    def step(self, rows: Columns, link: Ints, state: Floats) -> Columns:
        """Choose a beam and size the list."""
        with np.errstate(all="ignore"):
            chances, unusable = self._chances(self.view.blocks(rows, link, state).joined())
        ranked, listed, gains = choose(chances, self.arrays, self.parameters["least_gain"])
        lengths = 1 + (gains[:, 1:] > 0).sum(axis=1)
        return {
            "decision": self._numbers[ranked[:, 0]],
            "confidence": np.interp(gains[:, 0], *self.arrays["reliability"]).round(4),
            "fallback": unusable,
            "candidates": as_text(self._numbers[listed[:, : lengths.max()]], lengths),
            "top_beams": as_text(self._numbers[ranked[:, :N_RANKED]]),
        }


def choose(chances: Floats, arrays: Columns, least_gain: float) -> tuple[Ints, Ints, Floats]:
    """Return a `Selector`'s ranking, with the lists and gains of `grow_lists`."""
    first = (chances @ arrays["costs"]).argmin(axis=1) if "costs" in arrays else chances.argmax(axis=1)
    ranked = ranking(chances, first, MOST_CANDIDATES)
    return ranked, *grow_lists(chances, ranked, arrays.get("covers"), least_gain)
