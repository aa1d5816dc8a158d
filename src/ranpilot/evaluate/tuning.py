"""Grid and random search, for rules and learners alike. Callers pass training data only."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

from ranpilot.core.parallel import run_all
from ranpilot.core.random import stream

Candidate = TypeVar("Candidate")


def grid(
    axes: Mapping[str, Sequence[Any]], *, most: int | None = None, seed: int = 0
) -> list[dict[str, Any]]:
    """Return every combination of the axes, or a random search of `most` of them, in the grid's order."""
    settings = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if most is None or most >= len(settings):
        return settings
    return [settings[index] for index in sorted(stream(seed, "search").choice(len(settings), most, False))]


def best(candidates: Sequence[Candidate], score: Callable[[Candidate], float]) -> Candidate:
    """Return the candidate with the highest score. NaN rules one out, and the first wins a tie."""
    if len(candidates) == 1:
        return candidates[0]
    scores = [-math.inf if math.isnan(value) else value for value in run_all(score, candidates)]
    return candidates[scores.index(max(scores))]
