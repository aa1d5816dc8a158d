"""Buildings as prisms on flat ground: a footprint and one height each."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import shapely

from ranpilot.core.arrays import Array
from ranpilot.core.figures import Bounds

CLEARANCE_M = 0.4
"""Footprints grow by this much before they are joined, so slits twice as wide count as closed."""
_POINTS_AT_ONCE = 200_000
_SMALLEST_AREA_M2 = 1.0
_STRAIGHT_WITHIN_M = 0.05


def ring_edges(polygons: Array) -> tuple[Array, Array, Array]:
    """Return the edges of polygons as rows of x0, y0, x1, y1, with the ring and the polygon of each.

    Edges follow each other round a ring, with the inside on their left.
    """
    rings, polygon = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    xy_m, ring = shapely.get_coordinates(rings, return_index=True)
    joined = ring[1:] == ring[:-1]
    ring = ring[1:][joined]
    return np.hstack([xy_m[:-1], xy_m[1:]])[joined], ring, polygon[ring]


def simple_parts(geometries: Array, kind: shapely.GeometryType) -> tuple[Array, Array]:
    """Return the parts of one kind within any geometries, and the index of the geometry of each."""
    members, owner = shapely.get_parts(geometries, return_index=True)
    parts, member = shapely.get_parts(members, return_index=True)
    wanted = (shapely.get_type_id(parts) == kind) & ~shapely.is_empty(parts)
    return parts[wanted], owner[member[wanted]]


@dataclass(frozen=True, eq=False)
class Buildings:
    """Valid Shapely polygons in metres, which may touch, overlap and have courtyards.

    Attributes
    ----------
    footprints, height_m, guessed
        Each of shape (n,); `guessed` marks heights that the source did not give.
    """

    footprints: Array = field(default_factory=lambda: np.empty(0, dtype=object))
    height_m: Array = field(default_factory=lambda: np.empty(0))
    guessed: Array = field(default_factory=lambda: np.empty(0, dtype=bool))

    @classmethod
    def repaired(cls, geometries: Array, height_m: Array, guessed: Array | None = None) -> "Buildings":
        """Return buildings from any polygons: invalid ones are mended, and specks and idle vertices go."""
        mended = shapely.make_valid(shapely.force_2d(geometries), method="structure", keep_collapsed=False)
        parts, owner = simple_parts(mended, shapely.GeometryType.POLYGON)
        large = shapely.area(parts) >= _SMALLEST_AREA_M2
        guessed = np.zeros(len(geometries), dtype=bool) if guessed is None else guessed
        footprints = shapely.simplify(parts[large], _STRAIGHT_WITHIN_M)
        return cls(footprints, np.asarray(height_m, dtype=np.float64)[owner[large]], guessed[owner[large]])

    def __len__(self) -> int:
        return len(self.footprints)

    def take(self, index: Array) -> "Buildings":
        """Return some of the buildings."""
        return Buildings(self.footprints[index], self.height_m[index], self.guessed[index])

    def within(self, bounds: Bounds) -> "Buildings":
        """Return the buildings that reach into a box."""
        index = np.sort(self.tree.query(shapely.box(*bounds)))
        return self if len(index) == len(self) else self.take(index)

    @cached_property
    def tree(self) -> shapely.STRtree:
        """A spatial index of the footprints."""
        return shapely.STRtree(self.footprints)

    @cached_property
    def blocks(self) -> Array:
        """Polygons of adjoining footprints, grown by `CLEARANCE_M`: the outline that a street path follows."""
        grown = shapely.buffer(self.footprints, CLEARANCE_M, join_style="mitre", mitre_limit=2.0)
        joined = shapely.get_parts(shapely.disjoint_subset_union_all(grown))
        return shapely.simplify(joined, 0.75 * CLEARANCE_M)

    @property
    def bounds(self) -> Bounds:
        """The box around all footprints."""
        west, south, east, north = shapely.total_bounds(self.footprints).tolist()
        return west, south, east, north

    def index_at(self, xy_m: Array) -> Array:
        """Return the tallest building over each of n points of shape (n, 2), or -1 outdoors."""
        index = np.full(len(xy_m), -1)
        order = np.argsort(self.height_m, kind="stable")
        for first in range(0, len(xy_m) if len(self) else 0, _POINTS_AT_ONCE):
            points = shapely.STRtree(shapely.points(xy_m[first : first + _POINTS_AT_ONCE]))
            building, point = points.query(self.footprints[order], "intersects")
            np.maximum.at(index, first + point, building)
        return np.append(order, -1)[index]

    def roof_m(self, xy_m: Array) -> Array:
        """Return the height of the roof over each point, or 0 outdoors."""
        return np.append(self.height_m, 0.0)[self.index_at(xy_m)]

    def step_outside(self, xy_m: Array) -> tuple[Array, Array]:
        """Return the points with those indoors moved just outside the nearest open wall, and their depth."""
        moved_m, depth_m = np.array(xy_m, dtype=np.float64), np.zeros(len(xy_m))
        indoors = self.index_at(moved_m) >= 0
        if indoors.any():
            outline = shapely.linestrings(ring_edges(self.blocks)[0].reshape(-1, 2, 2))
            points = shapely.points(moved_m[indoors])
            ways_out = shapely.shortest_line(outline[shapely.STRtree(outline).nearest(points)], points)
            moved_m[indoors] = shapely.get_coordinates(ways_out)[::2]
            depth_m[indoors] = np.maximum(shapely.length(ways_out) - CLEARANCE_M, 0.01)
        return moved_m, depth_m

    def walls(self) -> tuple[Array, Array]:
        """Return every wall as a row of x0, y0, x1, y1 with the building on its left, and its height."""
        edges, _, building = ring_edges(self.footprints)
        return edges, self.height_m[building]

    def rings(self) -> list[Array]:
        """Return every outline, of shape (n, 2): anticlockwise round a building, clockwise round a yard."""
        rings = shapely.get_rings(shapely.orient_polygons(self.footprints))
        return [shapely.get_coordinates(ring) for ring in rings]
