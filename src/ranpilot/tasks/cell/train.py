"""Fits the rules and the paper's net on training trips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ranpilot.core.arrays import Floats, Ints
from ranpilot.core.parallel import run_all
from ranpilot.core.random import seed_for, stream
from ranpilot.core.settings import Effort, by_effort
from ranpilot.evaluate.tuning import grid
from ranpilot.learn import dense
from ranpilot.learn.graph import Graph
from ranpilot.learn.mlp import MlpClassifier
from ranpilot.tasks.cell.drives import Drives
from ranpilot.tasks.cell.metrics import play, values_of
from ranpilot.tasks.cell.policies import CellPolicy
from ranpilot.tasks.cell.recording import motion_of

A3_AXES = {
    "filter_coefficient": (0, 4, 8, 11),
    "hysteresis_db": (0, 1, 2, 3, 4, 6, 8, 10, 12, 15),
    "time_to_trigger_ms": (0, 100, 320, 640, 1280, 2560, 5120),
}
"""Values that TS 38.331 allows for filterCoefficient, hysteresis and timeToTrigger."""
PAPER_ROWS = 48_864
_LINK_LOST_DB = -22.0
_MOVING_MPS = 0.5
_NEVER = -1e9


def a3(drives: Drives, **settings: float) -> CellPolicy:
    """Return event A3. It also leaves at once a cell that is 22 dB under the noise."""
    return CellPolicy.of("a3", settings).designed(weakest_dbm=drives.noise_dbm + _LINK_LOST_DB)


def frontier(values: Sequence[Mapping[str, float]]) -> list[int]:
    """Return, by rising handover rate, the settings that no other beats in both handovers and throughput."""
    order = sorted(
        range(len(values)), key=lambda i: (values[i]["handovers_per_min"], -values[i]["throughput_bps"])
    )
    kept = order[:1]
    for index in order:
        if values[index]["throughput_bps"] > values[kept[-1]]["throughput_bps"]:
            kept.append(index)
    return kept


def tune_a3(drives: Drives, trips: Ints, effort: Effort, seed: int) -> tuple[CellPolicy, list[CellPolicy]]:
    """Return the A3 setting of highest throughput, and the settings that trade it best against handovers.

    All 280 settings drive a few trips, the best 30 more, and the best 6 all of them.
    """
    trips, spend = stream(seed, "a3").permutation(trips), by_effort(effort, 0.25, 1.0, 4.0)
    candidates, traded = [a3(drives, **settings) for settings in grid(A3_AXES)], list[CellPolicy]()
    for n_steps, n_kept in ((40_000, 30), (200_000, 6), (1_200_000, 1)):
        values = values_of_each(drives, candidates, drives.first_few(trips, spend * n_steps))
        traded = traded or [candidates[index] for index in frontier(values)]
        order = np.lexsort([[-value[key] * sign for value in values] for key, sign in _A3_MERIT])
        candidates = [candidates[index] for index in order[:n_kept]]
    return candidates[0], traded


_A3_MERIT = (("handovers_per_min", -1), ("throughput_bps", 1))


def values_of_each(drives: Drives, policies: Sequence[CellPolicy], trips: Ints) -> list[Mapping[str, float]]:
    """Return each policy's metrics on some trips, with every vehicle alone in its cell."""
    return run_all(lambda policy: values_of(play(drives, policy, trips)), policies)


def disk_policy(drives: Drives, method: str, knobs: Mapping[str, float]) -> CellPolicy:
    """Return a policy that stays until the vehicle leaves its cell's disk."""
    return CellPolicy.of(method, knobs, drives.known_cells, geographic=drives.geographic)


@dataclass(frozen=True, eq=False)
class DwellRows:
    """The paper's table: x, y, azimuth and speed of shape (rows, 4), the cell of longest dwell, and the trip."""

    inputs: Floats
    label: Ints
    trip: Ints


def dwell_rows(drives: Drives, trips: Ints, radius_m: float, seed: int) -> DwellRows:
    """Label moving vehicles, about once a second, with the cell of the longest chord (the paper's equation 2).

    Labels are places in `Drives.known_cells`. As in the paper, there are at most 48,864 rows.
    """
    motion = np.concatenate(run_all(lambda trip: motion_of(drives, trip), trips))
    steps = np.concatenate([np.arange(drives.starts[trip], drives.starts[trip + 1]) for trip in trips])
    place, cell_xy = drives.trace.place[steps], drives.known_cells["cell_xy"]
    placed = np.flatnonzero(np.isfinite(cell_xy[:, 0]))
    new_second = np.diff(np.floor(drives.trace.time_s[steps]), prepend=np.nan) != 0
    rows = np.flatnonzero(new_second & (motion[:, 2] > _MOVING_MPS) & np.isfinite(place[:, 0]))
    rows = stream(seed, "dwell rows").permutation(rows)[: 2 * PAPER_ROWS]
    label = np.full(len(rows), -1)
    cells = KDTree(cell_xy[placed])
    for start in range(0, len(rows), 4096):
        some = rows[start : start + 4096]
        pairs = KDTree(place[some, :2]).sparse_distance_matrix(
            cells, radius_m / place[some, 2].min(), output_type="ndarray"
        )
        row, cell = some[pairs["i"]], placed[pairs["j"]]
        offset_m = (cell_xy[cell] - place[row, :2]) * place[row, 2:]
        along_m, beyond_m2 = (offset_m * motion[row, :2]).sum(axis=1), (offset_m**2).sum(axis=1) - radius_m**2
        chord_m = along_m + np.sqrt(np.maximum(along_m**2 - beyond_m2, 0))
        inside = np.flatnonzero(beyond_m2 <= 0)
        longest_first = inside[np.argsort(-chord_m[inside], kind="stable")]
        labelled, first = np.unique(pairs["i"][longest_first], return_index=True)
        label[start + labelled] = cell[longest_first[first]]
    rows, label = rows[label >= 0][:PAPER_ROWS], label[label >= 0][:PAPER_ROWS]
    azimuth_deg = np.degrees(np.arctan2(motion[rows, 0], motion[rows, 1])) % 360
    trip = np.searchsorted(drives.starts, steps[rows], side="right") - 1
    return DwellRows(np.column_stack([place[rows, :2], azimuth_deg, motion[rows, 2]]), label, trip)


@dataclass(frozen=True, eq=False)
class Ann:
    """A fitted ANN-CS, with the centre and spread of its inputs."""

    net: MlpClassifier
    scaling: Floats

    @classmethod
    def fit(
        cls,
        inputs: Floats,
        label: Ints,
        *,
        work: float,
        seed: int,
        hidden: Sequence[int] = (10,),
        validation: tuple[Floats, Ints] | None = None,
    ) -> "Ann":
        """Train tanh layers by Adam on cross-entropy, for about `work` passes of a row through a weight."""
        scaling = np.array([inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 1e-3)])
        sizes = np.array([4, *hidden, len(np.unique(label))])
        row_work = (sizes[:-1] + 30) @ sizes[1:]  # an activation costs about as much as 30 weights
        net = MlpClassifier(
            hidden_layer_sizes=hidden,
            activation="tanh",
            learning_rate=0.05 if len(hidden) == 1 else 0.006,
            schedule="cosine",
            alpha=0.0,
            batch_size=256,
            max_epochs=int(np.clip(work / row_work / len(label), 5, 1000)),
            patience=1000,
            random_state=seed_for(seed, "ann"),
        )
        held = validation and ((validation[0] - scaling[0]) / scaling[1], validation[1])
        return cls(net.fit((inputs - scaling[0]) / scaling[1], label, validation=held), scaling)

    def predict(self, inputs: Floats) -> Ints:
        """Return the cell of the highest output, in range or not."""
        pieces = np.array_split((inputs - self.scaling[0]) / self.scaling[1], 1 + len(inputs) // 2048)
        return np.concatenate([self.net.predict(piece) for piece in pieces])

    def policy(self, drives: Drives, knobs: Mapping[str, float]) -> CellPolicy:
        """Return the disk policy that takes the candidate of the highest output."""
        n_cells = len(drives.cell_names)
        last, last_bias = np.zeros((len(self.net.coefs_[-1]), n_cells)), np.full(n_cells, _NEVER)
        last[:, self.net.classes_], last_bias[self.net.classes_] = (
            self.net.coefs_[-1],
            self.net.intercepts_[-1],
        )
        net, sizes = dense.pack([*self.net.coefs_[:-1], last], [*self.net.intercepts_[:-1], last_bias])
        arrays = drives.known_cells | {"net": net, "sizes": sizes, "scaling": self.scaling}
        return CellPolicy.of(
            "ann", knobs, arrays, geographic=drives.geographic, onnx=net_as_onnx(net, sizes, "tanh")
        )


def paper_ann(
    drives: Drives, trips: Ints, knobs: Mapping[str, float], effort: Effort, seed: int
) -> CellPolicy:
    """Return ANN-CS. Where no vehicle moves inside a disk there is nothing to learn, and it takes the strongest."""
    rows = dwell_rows(drives, trips, knobs["radius_m"], seed)
    if len(rows.label) == 0:
        return disk_policy(drives, "sticky", knobs)
    work = by_effort(effort, 3e9, 6e10, 3e11)
    return Ann.fit(rows.inputs, rows.label, work=work, seed=seed).policy(drives, knobs)


def net_as_onnx(net: Floats, sizes: Ints, activation: str) -> bytes:
    """Return a net of `ranpilot.learn.dense` as a graph from its inputs to its outputs."""
    graph = Graph(int(sizes[0]))
    values = graph.input
    for layer, (weights, bias) in enumerate(zip(*dense.unpack(net, sizes), strict=True), start=2):
        values = graph.dense(values, weights, bias, activation if layer < len(sizes) else "identity")
    return graph.finish(values)
