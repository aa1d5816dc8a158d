"""Vehicles' trips: cut from recorded fixes, or generated along streets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ranpilot.city.streets import Streets
from ranpilot.core.arrays import Array, Bools, Floats
from ranpilot.core.notes import DataNotes
from ranpilot.core.random import stream

LONGEST_GAP_S = 90.0
SHORTEST_TRIP_S = 5.0
FASTEST_MPS = 70.0
_GPS_SLACK_M = 10.0

_ACCELERATION_MPS2 = 2.0
_TURN_MPS = 4.0
_CREEP_MPS = 0.5
_STOP_SHARE = 0.25
_STOP_S = (5.0, 30.0)
_STOP_LINE_M = 8.0
_DEPARTURE_GAP_S = 4.0


@dataclass(frozen=True, eq=False)
class Trip:
    """An unbroken drive: rising times of shape (n,), and positions of shape (n, 2)."""

    vehicle: str
    time_s: Floats
    xy_m: Floats

    @property
    def duration_s(self) -> float:
        """The time from the first fix to the last."""
        return float(self.time_s[-1] - self.time_s[0])

    @property
    def travelled_m(self) -> Floats:
        """The distance driven up to each fix."""
        return np.append(0.0, np.hypot(*np.diff(self.xy_m, axis=0).T).cumsum())

    def at(self, time_s: Floats) -> "Trip":
        """Return the trip at other times, moving in a straight line between fixes."""
        xy_m = np.column_stack([np.interp(time_s, self.time_s, axis) for axis in self.xy_m.T])
        return Trip(self.vehicle, time_s, xy_m)

    def resampled(self, step_s: float, longest_s: float = np.inf) -> "Trip":
        """Return the trip in even steps, of which at most `longest_s` are kept."""
        n_steps = int(min(self.duration_s, longest_s) / step_s + 1e-4)
        return self.at(self.time_s[0] + step_s * np.arange(n_steps + 1))

    def at_speed(self, speed_mps: float) -> "Trip":
        """Return the same route, driven at one speed without stops. A parked vehicle stays as it is."""
        travelled_m, moved = np.unique(self.travelled_m, return_index=True)
        if len(moved) < 2:
            return self
        return Trip(self.vehicle, self.time_s[0] + travelled_m / speed_mps, self.xy_m[moved])

    def pieces(self, longest_s: float) -> list["Trip"]:
        """Cut the trip into equally long pieces of at most `longest_s`."""
        cuts_s = np.linspace(self.time_s[0], self.time_s[-1], int(np.ceil(self.duration_s / longest_s)) + 1)
        inner = zip(pairwise(cuts_s), pairwise(np.searchsorted(self.time_s, cuts_s)), strict=True)
        return [self.at(np.union1d(ends_s, self.time_s[first:last])) for ends_s, (first, last) in inner]


def cut_trips(vehicle: Array, time_s: Floats, xy_m: Floats, notes: DataNotes) -> list[Trip]:
    """Sort fixes into trips, which end at a gap of over 90 s or a jump. `notes` counts what is dropped.

    A lone fix that lies off the route by more than a vehicle could drive is dropped, and the trip goes on.
    """
    names, code = np.unique(vehicle, return_inverse=True)
    index = np.lexsort((xy_m[:, 1], xy_m[:, 0], time_s, code))

    def drop(wrong: Bools, reason: str) -> Array:
        notes.drop(reason, int(wrong.sum()))
        return index[~wrong]

    def same_vehicle() -> Bools:
        return np.diff(code[index]) == 0

    def jumps() -> Bools:
        reach_m = FASTEST_MPS * np.diff(time_s[index]) + _GPS_SLACK_M
        return same_vehicle() & (np.hypot(*np.diff(xy_m[index], axis=0).T) > reach_m)

    index = drop(np.isnan(time_s[index]), "no time")
    index = drop(~np.isfinite(xy_m[index].sum(axis=1)), "no position")
    if not len(index):
        return []
    index = drop(np.append(False, same_vehicle() & (np.diff(time_s[index]) == 0)), "repeated time")
    index = drop(np.append(False, jumps()) & np.append(jumps(), False), "GPS jump")
    if jumps().any():
        notes.remarks.append(f"Trips are cut at GPS jumps: moves faster than {FASTEST_MPS:g} m/s.")
    ends = ~same_vehicle() | jumps() | (np.diff(time_s[index]) > LONGEST_GAP_S)
    trips = []
    for rows in np.split(index, np.flatnonzero(ends) + 1):
        if time_s[rows[-1]] - time_s[rows[0]] >= SHORTEST_TRIP_S:
            trips.append(Trip(str(names[code[rows[0]]]), time_s[rows], xy_m[rows]))
        else:
            notes.drop(f"under {SHORTEST_TRIP_S:g} s between gaps or GPS jumps", len(rows))
    return trips


def generate_trips(
    streets: Streets, n_trips: int, *, duration_s: float, speed_mps: float, seed: int
) -> list[Trip]:
    """Return trips along shortest routes between random places, one starting every 4 s.

    Each driver cruises within 10% of `speed_mps`, slows for turns, and stops at a quarter of the junctions.
    """
    trips = []
    for number in range(n_trips):
        generator = stream(seed, "trip", number)
        cruise_mps = speed_mps * generator.uniform(0.9, 1.1)
        nodes = _route(streets, cruise_mps * duration_s + 1, generator)
        time_s, xy_m = _drive(streets.xy_m[nodes], streets.is_junction[nodes], cruise_mps, generator)
        trips.append(Trip(str(number), time_s + number * _DEPARTURE_GAP_S, xy_m).resampled(0.5, duration_s))
    return trips


def _route(streets: Streets, length_m: float, generator: np.random.Generator) -> Sequence[int]:
    """Return the nodes of a route of at least this length, by way of random nodes."""

    def onward(node: int) -> Iterator[int]:
        while True:
            leg = streets.route(node, int(generator.integers(len(streets.xy_m))))
            yield from leg[1:]
            node = leg[-1]

    nodes = [int(generator.integers(len(streets.xy_m)))]
    for node in onward(nodes[0]):
        length_m -= np.hypot(*(streets.xy_m[node] - streets.xy_m[nodes[-1]]))
        nodes.append(node)
        if length_m < 0:
            break
    return nodes


def _drive(
    nodes_m: Floats, is_junction: Bools, cruise_mps: float, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the time and position at every metre of a route."""
    legs_m = np.diff(nodes_m, axis=0)
    node_m = np.append(0.0, np.hypot(*legs_m.T).cumsum())
    along_m = np.arange(np.ceil(node_m[-1]) + 1)
    limit_mps, wait_s = np.full(len(along_m), cruise_mps), np.zeros(len(along_m))

    sharp = np.cos(np.diff(np.arctan2(*legs_m.T))) < np.cos(np.pi / 4)
    limit_mps[node_m[1:-1][sharp].astype(int)] = min(_TURN_MPS, cruise_mps)
    stopping = is_junction & (generator.random(len(node_m)) < _STOP_SHARE) & (node_m > _STOP_LINE_M)
    stops = (node_m[stopping] - _STOP_LINE_M).astype(int)
    limit_mps[stops], wait_s[stops] = min(_CREEP_MPS, cruise_mps), generator.uniform(*_STOP_S, len(stops))

    # At a constant acceleration, the squared speed changes in proportion to the distance.
    ramp = 2 * _ACCELERATION_MPS2 * along_m
    speeding_up = np.minimum.accumulate(limit_mps**2 - ramp) + ramp
    braking = np.minimum.accumulate((limit_mps**2 + ramp)[::-1])[::-1] - ramp
    speed_mps = np.sqrt(np.minimum(speeding_up, braking))
    time_s = np.append(0.0, 2 / (speed_mps[1:] + speed_mps[:-1])).cumsum() + wait_s.cumsum()

    time_s, along_m = np.insert(time_s, stops, (time_s - wait_s)[stops]), np.insert(along_m, stops, stops)
    return time_s, np.column_stack([np.interp(along_m, node_m, axis) for axis in nodes_m.T])
