"""Trains the ranker by policy iteration, and tunes its margins.

A choice never changes the channel. So one pass backwards through a training trip gives the worth of *every*
heard cell at every step: the bits to come, less a price for each handover. The first net learns the worth
to a vehicle that knows the future. Each later one learns the worth under the net before it, which is what
a real vehicle can collect.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ranpilot.core.arrays import Bools, Columns, Floats, Ints, concatenate
from ranpilot.core.parallel import run_all
from ranpilot.core.random import seed_for, stream
from ranpilot.core.settings import Effort, by_effort
from ranpilot.learn import dense
from ranpilot.learn.mlp import MlpRegressor
from ranpilot.radio.units import to_db
from ranpilot.tasks.cell.brain import N_BLIND_FEATURES, N_FEATURES
from ranpilot.tasks.cell.drives import Drives
from ranpilot.tasks.cell.loop import NO_CELL
from ranpilot.tasks.cell.metrics import OUTAGE_EFFICIENCY
from ranpilot.tasks.cell.oracle import TripCells
from ranpilot.tasks.cell.policies import CellPolicy
from ranpilot.tasks.cell.ranker import ARRIVING, GEOMETRY, STAYING
from ranpilot.tasks.cell.recording import Seen, record, watch_trip

_PRICE_S = {False: 0.17, True: 0.33}
_HOLD_S = 0.4
_OUTAGE_COST = 4.0
_TUNING_SHARE = 0.3
_BLIND_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How much to spend on one net."""

    n_steps: int
    n_rows: int
    epochs: Sequence[int]
    hidden: Sequence[int]


@dataclass(frozen=True, eq=False)
class Choices:
    """A net's view of a trip: the heard cells (steps, 8), the best of them, and the gain of leaving each for it."""

    cells: Ints
    target: Ints
    gain: Floats
    familiar: Bools

    @classmethod
    def of(cls, policy: CellPolicy, seen: Seen) -> "Choices":
        """Do for a whole trip at once what `ranker.rank` does for one report."""
        brain, worth = policy.brain, np.empty((*seen.cells.shape, 2), dtype=np.float32)
        familiar = seen.familiar
        for steps, net, sizes in (
            (~familiar, brain.net, brain.sizes),
            (familiar, brain.memory_net, brain.memory_sizes),
        ):
            if steps.any():
                worth[steps] = _outputs(net, sizes, seen.features[steps])
        arriving = np.where(seen.cells == NO_CELL, -np.inf, worth[..., ARRIVING])
        best = arriving.argmax(axis=1, keepdims=True)
        gain = np.take_along_axis(arriving, best, axis=1) - worth[..., STAYING]
        np.put_along_axis(gain, best, -np.inf, axis=1)
        return cls(seen.cells, np.take_along_axis(seen.cells, best, axis=1)[:, 0], gain, familiar)

    def at(self, margin: float, memory_margin: float) -> tuple[Ints, Ints, Bools]:
        """Return the arguments of `Drives.follow` for some margins."""
        return self.cells, self.target, self.gain > np.where(self.familiar, memory_margin, margin)[:, None]


def _outputs(net: Floats, sizes: Ints, features: Floats) -> Floats:
    values = features.reshape(-1, N_FEATURES)[:, : sizes[0]]
    for layer, (weights, bias) in enumerate(zip(*dense.unpack(net, sizes), strict=True)):
        values = (np.maximum(values, 0, out=values) if layer else values) @ weights
        values += bias
    return values.reshape(*features.shape[:2], -1)


class Trainer:
    """Trains rankers on some trips, of which 30% are kept aside to tune the margins on."""

    def __init__(self, drives: Drives, trips: Ints, effort: Effort, seed: int) -> None:
        self.drives, self.effort, self.seed = drives, effort, seed
        self.trips = stream(seed, "ranker").permutation(trips)
        self.tuning_trips = drives.first_few(self.trips[: max(1, round(_TUNING_SHARE * len(trips)))], 500_000)
        self.fitting_trips = self.trips[len(self.tuning_trips) :] if len(trips) > 1 else self.trips
        best = [drives.trace.efficiency[drives.span(trip)][::50, 0] for trip in trips]
        self._efficiency = max(float(np.concatenate(best).mean()), 0.1)

    def price(self, remembering: bool) -> float:
        """Return the price of a handover in bit/Hz: what the strongest cell delivers in a moment."""
        return self._efficiency * _PRICE_S[remembering]

    def without_memory(self) -> CellPolicy:
        """Return the ranker that goes by signal and geometry alone, with its margin yet to be tuned."""
        knobs = {
            "noise_dbm": self.drives.noise_dbm,
            "interference_db": float(to_db(self.drives.channel.leak_lin)),
        }
        untrained, sizes = dense.pack([np.zeros((N_BLIND_FEATURES, 2))], [np.zeros(2)])
        arrays = self.drives.known_cells | {"net": untrained, "sizes": sizes}
        policy = CellPolicy.of("ranker", {}, arrays, geographic=self.drives.geographic).designed(**knobs)
        plan = by_effort(
            self.effort,
            Plan(n_steps=80_000, n_rows=100_000, epochs=(3, 4), hidden=(24, 16)),
            Plan(n_steps=300_000, n_rows=300_000, epochs=(3, 6), hidden=(32, 16)),
            Plan(n_steps=900_000, n_rows=900_000, epochs=(3, 6, 12), hidden=(48, 24)),
        )
        return self._iterate(policy, plan, remembering=False)

    def with_memory(self, blind: CellPolicy) -> CellPolicy:
        """Return a ranker that remembers all the trips, and acts as `blind` where it finds nothing."""
        memory, scale = record(self.drives, self.trips, self.price(True))
        untrained, sizes = dense.pack([np.zeros((N_FEATURES, 2))], [np.zeros(2)])
        arrays = blind.arrays | memory | {"memory_net": untrained, "memory_sizes": sizes}
        plan = by_effort(
            self.effort,
            Plan(n_steps=80_000, n_rows=150_000, epochs=(3, 6), hidden=(32, 16)),
            Plan(n_steps=600_000, n_rows=600_000, epochs=(3, 4, 8), hidden=(48, 24)),
            Plan(n_steps=1_500_000, n_rows=1_500_000, epochs=(3, 4, 8, 16), hidden=(64, 32)),
        )
        return self._iterate(
            replace(blind, arrays=arrays).designed(memory_scale=scale), plan, remembering=True
        )

    def _iterate(self, policy: CellPolicy, plan: Plan, *, remembering: bool) -> CellPolicy:
        trips = self.drives.first_few(self.fitting_trips, plan.n_steps)
        share = plan.n_rows / (4 * np.diff(self.drives.starts)[trips].sum())
        prefix = "memory_" if remembering else ""
        for number, epochs in enumerate(plan.epochs):
            examples = concatenate(
                run_all(lambda trip: self._examples(policy, trip, number, share, remembering), trips)  # noqa: B023
            )
            if len(examples["worth"]) == 0:
                break
            net = MlpRegressor(
                hidden_layer_sizes=plan.hidden,
                learning_rate=0.004,
                schedule="cosine",
                batch_size=256,
                max_epochs=min(max(epochs, round(epochs * plan.n_rows / len(examples["worth"]) / 2)), 50),
                random_state=seed_for(self.seed, "net", number),
            ).fit(examples["features"], examples["worth"])
            arrays = policy.arrays | {f"{prefix}net": net.parameters_, f"{prefix}sizes": net.sizes_}
            policy = replace(policy, arrays=arrays).designed(
                error=float(np.sqrt(net.curves_["loss"][-1])) + 1e-6
            )
        return policy

    def _examples(
        self, policy: CellPolicy, trip: int, number: int, share: float, remembering: bool
    ) -> Columns:
        """Return a sample of a trip's heard cells, each with its features and its two worths."""
        drives, generator = self.drives, stream(self.seed, "examples", number, trip)
        seen, cells = watch_trip(drives, policy.brain, trip), TripCells.of(drives, trip)
        rate = cells.table(drives.trace.efficiency[drives.span(trip)])
        avoidable = (rate < OUTAGE_EFFICIENCY) & (rate.max(axis=1, keepdims=True) >= OUTAGE_EFFICIENCY)
        price = self.price(remembering)
        choices = Choices.of(policy, seen).at(price, price) if number else None
        worths = cells.worth(rate - np.float32(_OUTAGE_COST) * avoidable, price, _HOLD_S, choices)

        chance = share * np.array([1, 1, 1, 0.4, 0.2, 0.15, 0.15, 0.1])  # weak cells are seldom in question
        wanted = (generator.random(seen.cells.shape) < chance) & (seen.cells != NO_CELL)
        wanted[cells.time_s > cells.time_s[-1] - 1 - cells.interruption_s] = False
        step, row = np.nonzero(wanted & seen.familiar[:, None] if remembering else wanted)
        features = seen.features[step, row, : N_FEATURES if remembering else N_BLIND_FEATURES]
        features[generator.random(len(step)) < (0 if remembering else _BLIND_SHARE), GEOMETRY] = 0
        column = cells.column_of[seen.cells[step, row]]
        return {"features": features, "worth": np.column_stack([worth[step, column] for worth in worths])}
