"""The built-in city: an old town inside a ring road, gridded quarters, an avenue, squares and towers."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shapely
from shapely import LineString, Polygon, affinity

from ranpilot.city.buildings import Buildings, simple_parts
from ranpilot.city.frame import Frame
from ranpilot.city.model import City
from ranpilot.city.placement import Placement, rooftop_sites, street_sites
from ranpilot.city.streets import Streets
from ranpilot.core.arrays import Array
from ranpilot.core.notes import DataNotes
from ranpilot.core.random import stream

WIDTH_M, DEPTH_M = 1000.0, 750.0
_STOREY_M = 3.2
_FAR_M = 2000.0
_POLYGON = shapely.GeometryType.POLYGON


@dataclass(frozen=True)
class _Road:
    line: LineString
    width_m: float


def generate_city(seed: int = 0, placement: Placement = "rooftop") -> City:
    """Return a city of 1,000 by 750 m in local metres, with three rooftop sites or with small cells."""
    buildings, streets = _layout(seed)
    sites = rooftop_sites(buildings) if placement == "rooftop" else street_sites(streets, buildings)
    remark = (
        f"The city is generated from seed {seed}: {WIDTH_M:,.0f} by {DEPTH_M:,.0f} m, {len(buildings):,} "
        f"buildings and {len(sites)} {placement} sites."
    )
    notes = DataNotes(
        sources=["the built-in city"], simulated=True, unit="sites", rows_read=len(sites), remarks=[remark]
    )
    return City(frame=Frame(), buildings=buildings, streets=streets, sites=sites, notes=notes)


@lru_cache(maxsize=2)
def _layout(seed: int) -> tuple[Buildings, Streets]:
    rng = stream(seed, "city")
    centre_m = np.array([WIDTH_M, DEPTH_M]) * rng.uniform(0.44, 0.56, 2)
    roads, old_town = _main_roads(rng, centre_m)
    for quarter in _enclosed(roads):
        is_old = old_town.contains(quarter.point_on_surface())
        roads += _lanes(rng, quarter) if is_old else _grid(rng, quarter)
    plots = _enclosed(roads)
    streets = Streets.from_lines(shapely.get_exterior_ring(plots))

    paved = [road.line.buffer(road.width_m / 2, cap_style="flat") for road in roads]
    paved = shapely.union_all([*paved, shapely.Point(centre_m).buffer(48, quad_segs=4)])
    blocks, _ = simple_parts(shapely.difference(plots, paved), _POLYGON)
    blocks, _ = simple_parts(_without_spikes(blocks), _POLYGON)
    blocks = blocks[shapely.area(blocks) > 250]

    centres_m = shapely.get_coordinates(shapely.centroid(blocks))
    large = np.flatnonzero(shapely.area(blocks) > 2500)
    from_centre = large[np.argsort(np.hypot(*(centres_m[large] - centre_m).T))]
    church, squares = from_centre[1], rng.choice(from_centre[2 : 3 * len(large) // 4], 3, replace=False)
    business_m = centre_m + rng.choice([-1, 1], 2) * [310, 190]
    towers = large[np.argsort(np.hypot(*(centres_m[large] - business_m).T))[:5]]

    built: list[tuple[Polygon, float]] = []
    for index, block in enumerate(blocks):
        if index == church:
            built += _landmark(block, base_share=0.5, base_m=22.0, top_share=0.16, top_m=62.0)
        elif index in towers:
            top_m = _STOREY_M * rng.integers(16, 34)
            built += _landmark(block, base_share=0.85, base_m=3 * _STOREY_M, top_share=0.45, top_m=top_m)
        elif index not in squares:
            built += _houses(rng, block, storeys=4 if old_town.contains(block) else int(rng.integers(5, 8)))
    footprints, heights_m = zip(*built, strict=True)
    return Buildings.repaired(np.array(footprints), np.array(heights_m).round(1)), streets


def _direction(angle: Array | float) -> Array:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def _main_roads(rng: np.random.Generator, centre_m: Array) -> tuple[list[_Road], Polygon]:
    """Return the edge of town, the ring, an avenue and the roads that leave the centre; and the old town."""
    town = shapely.box(0, 0, WIDTH_M, DEPTH_M)
    turns = np.linspace(0, 2 * np.pi, 11, endpoint=False) + rng.uniform(-0.12, 0.12, 11)
    old_town = Polygon(centre_m + _direction(turns) * [245, 195] * rng.uniform(0.93, 1.07, (11, 1)))
    heading = rng.choice([-1, 1]) * rng.uniform(0.25, 0.45)
    avenue = LineString(centre_m + np.outer([-_FAR_M, _FAR_M], _direction(heading)))
    roads = [_Road(town.exterior, 14.0), _Road(old_town.exterior, 24.0), _Road(_clip(avenue, town), 32.0)]
    for side in (-1, 1):
        turn = heading + side * rng.uniform(1.3, 1.8)
        gate_m = centre_m + 200 * _direction(turn)
        radial = LineString([centre_m - _direction(turn), gate_m, gate_m + _FAR_M * _direction(turn + 0.2)])
        roads.append(_Road(_clip(radial, town), 18.0))
    return roads, old_town


def _clip(line: LineString, area: Polygon) -> LineString:
    """Return the part of a line within an area, a little too long so that it surely meets the border."""
    return line.intersection(area.buffer(0.2, join_style="mitre"))


def _enclosed(roads: list[_Road]) -> Array:
    network = shapely.union_all([road.line for road in roads])
    pieces = shapely.get_parts(shapely.polygonize(shapely.get_parts(network)))
    return pieces[shapely.area(pieces) > 1]


def _long_axis(area: Polygon) -> float:
    sides_m = np.diff(shapely.get_coordinates(shapely.oriented_envelope(area))[:3], axis=0)
    east_m, north_m = sides_m[np.hypot(*sides_m.T).argmax()]
    return float(np.arctan2(north_m, east_m) % np.pi)


def _across(area: Polygon, point_m: Array, heading: float) -> LineString:
    return _clip(LineString(point_m + np.outer([-_FAR_M, _FAR_M], _direction(heading))), area)


def _lanes(rng: np.random.Generator, area: Polygon) -> list[_Road]:
    """Halve an area again and again, each time a little askew, as an old town grew."""
    if area.area < rng.uniform(5500, 9500):
        return []
    point_m = shapely.get_coordinates(area.centroid)[0] + rng.uniform(-10, 10, 2)
    lane = _Road(_across(area, point_m, _long_axis(area) + rng.normal(np.pi / 2, 0.14)), rng.uniform(9, 13))
    halves = _enclosed([_Road(area.exterior, 0.0), lane])
    return [lane, *(road for half in halves for road in _lanes(rng, half))] if len(halves) > 1 else []


def _grid(rng: np.random.Generator, area: Polygon) -> list[_Road]:
    """Cross a quarter with two sets of unevenly spaced streets."""
    heading = _long_axis(area) + rng.uniform(-0.25, 0.25)
    middle_m = shapely.get_coordinates(area.centroid)[0]
    roads = []
    for turn, spacing_m in ((heading, (68, 95)), (heading + np.pi / 2, (90, 140))):
        for offset_m in np.cumsum(rng.uniform(*spacing_m, 16)) - 8 * np.mean(spacing_m):
            line = _across(area, middle_m + offset_m * _direction(turn + np.pi / 2), turn)
            if line.length > 70:
                roads.append(_Road(line, rng.uniform(13, 19)))
    return roads


def _without_spikes(blocks: Array) -> Array:
    shrunk = shapely.buffer(blocks, -5.0, join_style="mitre")
    return shapely.simplify(shapely.buffer(shrunk, 5.0, join_style="mitre", mitre_limit=1.5), 0.5)


def _houses(rng: np.random.Generator, block: Polygon, storeys: int) -> list[tuple[Polygon, float]]:
    """Line a block with houses that share walls round a courtyard, leaving a few gaps."""
    depth_m = rng.uniform(12, 17)
    yard = block.buffer(-depth_m, join_style="mitre")
    terrace = block.difference(yard) if yard.area > 120 else block
    n_houses = max(2, round(block.length / rng.uniform(26, 40)))
    shares = (np.arange(n_houses) + rng.uniform(0.2, 0.8, n_houses)) / n_houses
    doors = shapely.multipoints(shapely.line_interpolate_point(block.exterior, shares, normalized=True))
    lots = shapely.get_parts(shapely.voronoi_polygons(doors, extend_to=block, ordered=True))
    heights_m = _STOREY_M * (storeys + rng.integers(-1, 3, n_houses)) + rng.uniform(0, 1.5, n_houses)
    standing = rng.random(n_houses) > 0.06
    return list(zip(shapely.intersection(lots, terrace)[standing], heights_m[standing], strict=True))


def _landmark(
    block: Polygon, *, base_share: float, base_m: float, top_share: float, top_m: float
) -> list[tuple[Polygon, float]]:
    """Return a free-standing base with a tower on it; shares are of the block's width."""
    base = affinity.scale(block, base_share, base_share, origin="centroid")
    top = affinity.scale(shapely.oriented_envelope(block), top_share, top_share, origin=block.centroid)
    return [(base, base_m), (top.intersection(base), top_m)]
