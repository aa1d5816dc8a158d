import itertools

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod
from scipy.sparse.csgraph import connected_components

from ranpilot.city.buildings import Buildings
from ranpilot.city.frame import Frame
from ranpilot.city.generated import generate_city
from ranpilot.city.placement import settle_sites
from ranpilot.city.sites import Sites
from ranpilot.city.streets import Streets
from ranpilot.core.errors import InputError

PAIR = Buildings.repaired(np.array([shapely.box(0, 0, 20, 40), shapely.box(20, 0, 40, 40)]), [20, 30])


@settings(max_examples=12)
@given(st.integers(0, 2**32 - 1))
def test_every_seed_gives_a_usable_city(seed):
    city = generate_city(seed)
    buildings, streets = city.buildings, city.streets
    assert shapely.is_valid(buildings.footprints).all()
    assert 0.25 < shapely.area(buildings.blocks).sum() / 750_000 < 0.55
    assert buildings.height_m.min() < 15 and buildings.height_m.max() > 50
    assert connected_components(streets.graph, connection="strong")[0] == 1
    assert not buildings.tree.query(shapely.linestrings(streets.xy_m[streets.links]), "intersects").size
    assert city.sites.height_m - buildings.roof_m(city.sites.xy_m) == pytest.approx([6, 6, 6], abs=0.06)
    poles = generate_city(seed, "street").sites
    assert len(poles) > 40 and (buildings.index_at(poles.xy_m) < 0).all()


def test_a_seed_fixes_the_city():
    first, *_, again = (generate_city(seed) for seed in (5, 6, 7, 5))
    assert first.buildings is not again.buildings
    assert shapely.equals_exact(first.buildings.footprints, again.buildings.footprints).all()
    assert not np.array_equal(first.sites.xy_m, generate_city(6).sites.xy_m)


@given(st.floats(-179.9, 179.9), st.floats(-75, 75), st.floats(0, 360))
def test_a_frame_keeps_distances_and_bearings_anywhere(lon, lat, bearing_deg):
    ends = np.array([(lon, lat), Geod(ellps="WGS84").fwd(lon, lat, bearing_deg, 1000)[:2]])
    frame = Frame.around(ends[:1])
    xy_m = frame.to_metres(ends)
    east_m, north_m = xy_m[1] - xy_m[0]
    assert np.hypot(east_m, north_m) == pytest.approx(1000, rel=0.0015)  # UTM's scale error
    turn_deg = np.degrees(np.arctan2(east_m, north_m)) - frame.true_north_deg(xy_m[:1]) - bearing_deg
    assert (turn_deg + 180) % 360 - 180 == pytest.approx(0, abs=0.01)
    assert np.column_stack(frame.to_lat_lon(xy_m))[:, ::-1] == pytest.approx(ends, abs=1e-8)


@pytest.mark.parametrize(
    ("xy", "crs", "epsg"),
    [
        ((385e3, 6672e3), "EPSG:3067", 3067),
        ((2776e3, 8438e3), "EPSG:3857", 32635),
        ((988e3, 212e3), "EPSG:2263", 32618),
    ],
)
def test_only_true_metres_are_kept_as_the_frame(xy, crs, epsg):
    assert Frame.around(np.array([xy]), crs).epsg == epsg


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), min_size=4, max_size=12))
def test_any_ring_is_repaired_and_any_point_can_step_outside(ring):
    buildings = Buildings.repaired(np.array([shapely.Polygon(ring)]), [10])
    assert shapely.is_valid(buildings.footprints).all()
    points_m = np.random.default_rng(0).uniform(0, 60, (60, 2))
    moved_m, depth_m = buildings.step_outside(points_m)
    assert (buildings.index_at(moved_m) < 0).all()
    assert ((depth_m > 0) == (buildings.index_at(points_m) >= 0)).all()


def test_the_tallest_of_overlapping_roofs_counts():
    tower = Buildings.repaired(np.array([shapely.box(5, 5, 9, 9), shapely.box(0, 0, 20, 20)]), [50, 10])
    assert tower.roof_m(np.array([[7, 7], [15, 15], [30, 30]])).tolist() == [50, 10, 0]


def test_a_pole_just_inside_a_wall_moves_out_and_a_site_without_a_height_climbs():
    sites = Sites.at([(2.9, 20), (30, 20), (-9, 0), (10, 20)], height_m=[8, np.nan, np.nan, 21])
    settled, remarks = settle_sites(sites, PAIR, "street")
    assert settled.xy_m == pytest.approx(np.array([(-0.4, 20), (30, 20), (-9, 0), (10, 20)]))
    assert settled.height_m.tolist() == [8, 36, 10, 21]
    assert "moved outside: S1." in remarks[-1]


def test_a_party_wall_is_no_way_out():
    with pytest.raises(InputError, match=r"S1 is 19.0 m inside a building and below its roof"):
        settle_sites(Sites.at([(19, 20)], height_m=8), PAIR, "street")


def test_routes_obey_one_way_streets_and_dead_ends_are_dropped():
    corners = [(0, 0), (100, 0), (100, 100), (0, 100), (0, 0)]
    lines = shapely.linestrings([*itertools.pairwise(corners), ((0, 0), (-50, 0)), ((500, 0), (600, 0))])
    streets = Streets.from_lines(lines, one_way=np.array([1, 0, 0, 0, 1, 0]))
    node = {tuple(xy_m): index for index, xy_m in enumerate(streets.xy_m)}
    assert (len(node), streets.total_m) == (4, 400)
    assert len(streets.route(node[0, 0], node[100, 0])) == 2
    assert len(streets.route(node[100, 0], node[0, 0])) == 4
