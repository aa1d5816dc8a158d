"""Tunes the ranker's margins: the fewest handovers that safely keep tuned A3's throughput and outage."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ranpilot.core.arrays import Columns, Ints, concatenate
from ranpilot.core.parallel import run_all
from ranpilot.evaluate.intervals import Jackknife
from ranpilot.tasks.cell.drives import Drives
from ranpilot.tasks.cell.learning import Choices
from ranpilot.tasks.cell.metrics import METRICS, measure, outcome_of, totals_of
from ranpilot.tasks.cell.policies import CellPolicy
from ranpilot.tasks.cell.recording import watch_trip

MOST_LOSS = 0.005
"""The share of tuned A3's throughput that a policy may lose and still be recommended."""
_FACTORS = np.geomspace(0.1, 3.0, 36)
_MOST_BELOW_OWN_BEST = 0.007
_MORE_OUTAGE = 0.002
_CLEAR_GAIN, _MORE_OUTAGE_WITH_GAIN = 0.02, 0.8
_SAFETY = 1.4  # the trips to come vary as much as those tuned on


def with_margin(policy: CellPolicy, margin: float) -> CellPolicy:
    """Return a ranker with another margin: for familiar routes if it has route memory, else for all."""
    name = "memory_margin" if len(policy.brain.squares) else "margin"
    return replace(policy, parameters=policy.parameters | {name: float(f"{margin:.3g}")})


def outcomes_of(drives: Drives, policies: Sequence[CellPolicy], trips: Ints) -> list[Columns]:
    """Return the outcomes of rankers that differ only in their margins. The nets run once."""

    def drive(trip: int) -> list[Columns]:
        choices = Choices.of(policies[0], watch_trip(drives, policies[0].brain, trip))
        margins = [(policy.brain.knobs.margin, policy.brain.knobs.memory_margin) for policy in policies]
        return [
            outcome_of(drives, np.array([trip]), [drives.follow(trip, *choices.at(*pair))])
            for pair in margins
        ]

    return [concatenate(parts) for parts in zip(*run_all(drive, trips), strict=True)]


def tune_margin(drives: Drives, policy: CellPolicy, price: float, trips: Ints, rival: Columns) -> CellPolicy:
    """Return the ranker with the margin of fewest handovers that is safe; failing any, of highest throughput.

    A margin is safe if, with room for chance, it keeps 99.5% of the throughput of `rival` (an outcome on the same
    trips) and adds at most 0.2 points of outage, or 80% more outage for a clear gain in throughput. It must also
    come within 0.7% of the ranker's own best throughput, so that a real gain is not traded away.
    """
    policies = [with_margin(policy, price * factor) for factor in _FACTORS]
    scores = [
        Jackknife.of(outcome, trips, totals_of, measure) for outcome in outcomes_of(drives, policies, trips)
    ]
    rule = Jackknife.of(rival, trips, totals_of, measure)
    best = max(range(len(scores)), key=lambda index: (scores[index].values["throughput_bps"], index))

    def is_safe(score: Jackknife) -> bool:
        difference = score.less(rule, METRICS)
        gain, outage = difference["throughput_bps"], difference["outage_share"]
        least_gain_bps = gain.value - _SAFETY * np.nan_to_num(gain.value - gain.low)
        most_outage = outage.value + _SAFETY * np.nan_to_num(outage.high - outage.value)
        allowed_outage = _MORE_OUTAGE
        if gain.value > _CLEAR_GAIN * rule.values["throughput_bps"]:
            allowed_outage = max(_MORE_OUTAGE, _MORE_OUTAGE_WITH_GAIN * rule.values["outage_share"])
        return (
            least_gain_bps >= -MOST_LOSS * rule.values["throughput_bps"]
            and most_outage <= allowed_outage
            and score.values["throughput_bps"]
            >= (1 - _MOST_BELOW_OWN_BEST) * scores[best].values["throughput_bps"]
        )

    safe = [index for index, score in enumerate(scores) if is_safe(score)]
    return policies[min(safe, key=lambda index: scores[index].values["handovers_per_min"], default=best)]
