import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from ranpilot.city.generated import generate_city
from ranpilot.city.trips import Trip, cut_trips, generate_trips
from ranpilot.core.notes import DataNotes


def straight(n=30):
    time_s = np.arange(n, dtype=float)
    return np.full(n, "car"), time_s, np.column_stack([10 * time_s, np.zeros(n)])


def cut(vehicle, time_s, xy_m):
    notes = DataNotes(rows_read=len(time_s))
    return cut_trips(vehicle, time_s, xy_m, notes), notes


def test_a_lone_gps_jump_is_dropped_and_the_trip_goes_on():
    vehicle, time_s, xy_m = straight()
    xy_m[12, 1] = 5000
    (trip,), notes = cut(vehicle, time_s, xy_m)
    assert notes.dropped == {"GPS jump": 1}
    assert trip.at(np.array([12.0])).xy_m.tolist() == [[120, 0]]


@pytest.mark.parametrize(("later_s", "further_m"), [(200, 0), (0, 3000)])
def test_a_gap_or_a_lasting_jump_ends_the_trip(later_s, further_m):
    vehicle, time_s, xy_m = straight()
    time_s[20:] += later_s
    xy_m[20:, 1] += further_m
    trips, _ = cut(vehicle, time_s, xy_m)
    assert [trip.duration_s for trip in trips] == [19, 9]


@given(st.integers(0, 10_000))
def test_every_fix_is_used_or_counted_whatever_the_order(seed):
    generator = np.random.default_rng(seed)
    vehicle, time_s = generator.choice(["a", "b"], 80), generator.integers(0, 300, 80).astype(float)
    xy_m = generator.normal(0, 60, (80, 2))
    xy_m[generator.random(80) < 0.1] = np.nan
    trips, notes = cut(vehicle, time_s, xy_m)
    order = generator.permutation(80)
    shuffled, _ = cut(vehicle[order], time_s[order], xy_m[order])
    assert sum(len(trip.time_s) for trip in trips) == notes.rows_used
    assert [trip.xy_m.tolist() for trip in trips] == [trip.xy_m.tolist() for trip in shuffled]
    assert all((np.diff(trip.time_s) > 0).all() for trip in trips)


def test_pieces_and_another_speed_keep_the_route():
    trip = Trip("car", *straight(101)[1:])
    assert [piece.duration_s for piece in trip.pieces(30)] == [25] * 4
    assert trip.pieces(30)[1].xy_m[[0, -1], 0].tolist() == [250, 500]
    assert trip.at_speed(20).duration_s == 50


def test_generated_trips_keep_to_the_streets_and_turn_and_stop():
    streets = generate_city(0, "street").streets
    trips = generate_trips(streets, 8, duration_s=200, speed_mps=15, seed=1)
    network = shapely.multilinestrings(streets.xy_m[streets.links])
    speeds_mps = np.concatenate([np.diff(trip.travelled_m) / np.diff(trip.time_s) for trip in trips])
    assert [trip.duration_s for trip in trips] == pytest.approx([200] * 8)
    assert max(shapely.distance(shapely.points(trip.xy_m), network).max() for trip in trips) < 0.6
    assert 13.5 < speeds_mps.max() < 16.6  # drivers cruise within 10%
    assert 0.05 < (speeds_mps == 0).mean() < 0.6
    assert all(np.ptp(trip.xy_m, axis=0).min() > 20 for trip in trips)
