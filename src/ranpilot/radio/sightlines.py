"""The convex corners of a city, and what each of them sees in the ground plane.

From each corner, beams of directions are swept outwards through the strips of a square grid, and every
wall that they meet is cut out of them. The answer is exact, and the work follows what is visible, not
the size of the city.
"""

import math
from dataclasses import dataclass

import numpy as np

from ranpilot.city.buildings import Buildings, ring_edges
from ranpilot.core.arrays import Array
from ranpilot.core.errors import InputError
from ranpilot.core.jit import kernel
from ranpilot.core.parallel import run_all

LONGEST_LEG_M = 1000.0
MOST_SIGHTLINES = 150_000_000
_CELL_M = 16.0
_MOST_CELLS_A_SIDE = 2048
_SMALLEST_TURN = 0.02  # sine; a smaller turn is no corner
_OVERHANG = math.radians(40)
_CORNERS_A_PIECE = 256
_THINNEST_BEAM = 1e-9


@dataclass(frozen=True, eq=False)
class Sightlines:
    """Targets, of which the first `n_corners` are corners; corner i sees `seen[starts[i]:starts[i + 1]]`."""

    xy_m: Array
    n_corners: int
    starts: Array
    seen: Array


def convex_corners(buildings: Buildings) -> tuple[Array, Array]:
    """Return the corners of shape (n, 2), and the two wedges of each as angles from and to, (n, 2, 2).

    A path that bends round a corner leaves between the continuation of one wall and the other wall. As
    corners stand a little off the building, each wedge overhangs its wall, which then trims it.
    """
    edges, ring, _ = ring_edges(buildings.blocks)
    following = np.arange(len(ring)) + 1
    last = following == np.searchsorted(ring, ring, side="right")
    following[last] = np.searchsorted(ring, ring[last])
    arriving = np.arctan2(edges[:, 3] - edges[:, 1], edges[:, 2] - edges[:, 0])
    turn = (arriving[following] - arriving) % (2 * np.pi)
    convex = (turn > _SMALLEST_TURN) & (turn < np.pi)
    arriving, leaving = arriving[convex], (arriving + turn)[convex]
    wedges = np.array([[arriving, leaving + _OVERHANG], [arriving + np.pi - _OVERHANG, leaving + np.pi]])
    return edges[convex, 2:], np.ascontiguousarray(wedges.transpose(2, 0, 1))


def find_sightlines(buildings: Buildings, walls: Array, points_m: Array) -> Sightlines:
    """Return the corners and points that each corner sees past the walls, up to `LONGEST_LEG_M` away."""
    corners_m, wedges = convex_corners(buildings)
    xy_m = np.vstack([corners_m, points_m])
    everything_m = np.vstack([xy_m, walls.reshape(-1, 2)])
    origin_m, extent_m = everything_m.min(axis=0), np.ptp(everything_m, axis=0)
    cell_m = max(_CELL_M, extent_m.max() / _MOST_CELLS_A_SIDE)
    n_cells = (extent_m // cell_m).astype(np.int64) + 2
    targets = (xy_m - origin_m) / cell_m
    segments = (walls - np.tile(origin_m, 2)) / cell_m
    grid = (*_index_cells(np.tile(targets, 2), n_cells), *_index_cells(segments, n_cells), n_cells)
    counts: list[int] = []

    def look(first: int) -> tuple[Array, Array]:
        piece = wedges[first : first + _CORNERS_A_PIECE]
        n_seen, seen = _look(first, piece, targets, segments, grid, int(LONGEST_LEG_M / cell_m) + 1)
        counts.append(len(seen))
        if sum(counts) > MOST_SIGHTLINES:
            raise InputError(
                f"The {len(corners_m):,} building corners have more than {MOST_SIGHTLINES:,} lines of sight to "
                f"the {len(points_m):,} points, the limit. Give a larger --pixel-m or smaller --bounds."
            )
        return n_seen, seen

    pieces = run_all(look, range(0, len(corners_m), _CORNERS_A_PIECE), label="Lines of sight")
    starts = np.cumsum(np.concatenate([[0], *(n_seen for n_seen, _ in pieces)]))
    seen = np.concatenate([np.empty(0, np.int32), *(seen for _, seen in pieces)])
    return Sightlines(xy_m, len(corners_m), starts, seen)


def spans(first: Array, counts: Array) -> tuple[Array, Array]:
    """Return `first[i]`, `first[i] + 1`, … with `counts[i]` members for every i, and the i of each."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(owner)) + (first - np.cumsum(counts) + counts)[owner], owner


def _index_cells(segments: Array, n_cells: Array) -> tuple[Array, Array]:
    """Return the segments whose box touches each cell, as the starts and members of runs."""
    low = np.minimum(segments[:, :2], segments[:, 2:]).astype(np.int64)
    size = np.maximum(segments[:, :2], segments[:, 2:]).astype(np.int64) - low + 1
    column, segment = spans(low[:, 0], size[:, 0])
    row, entry = spans(low[segment, 1], size[segment, 1])
    cell = column[entry] * n_cells[1] + row
    order = np.argsort(cell, kind="stable")
    return np.searchsorted(cell[order], np.arange(n_cells.prod() + 1)), segment[entry][order]


@kernel
def _look(
    first: int, wedges: Array, targets: Array, walls: Array, grid: tuple[Array, ...], n_strips: int
) -> tuple[Array, Array]:
    """Return how many targets each of some corners sees, and those targets; lengths are in cells."""
    n_seen = np.zeros(len(wedges), np.int64)
    seen = np.empty(1 << 16, np.int32)
    beams = np.empty((2, len(walls) + 2, 2))
    shadows = np.empty((len(grid[3]) + 1, 3))
    count = n_seen[0]  # a zero that is no literal, for which `_sweep` would be compiled a second time
    for index in range(len(wedges)):
        before = count
        for part in range(8):
            side, quarter = part // 4, part % 4
            # The wedge as angles from the quarter's axis: east, north, west or south.
            width = wedges[index, side, 1] - wedges[index, side, 0]
            low = (wedges[index, side, 0] - quarter * math.pi / 2 + 7 * math.pi / 4) % (2 * math.pi)
            low -= 7 * math.pi / 4
            low, high = max(low, -math.pi / 4), min(low + width, math.pi / 4)
            if low >= high:
                continue
            if count + len(targets) > len(seen):
                larger = np.empty(2 * (count + len(targets)), np.int32)
                for entry in range(count):
                    larger[entry] = seen[entry]
                seen = larger
            mirror = 1.0 if quarter == 0 or quarter == 3 else -1.0
            beams[0, 0, 0] = min(mirror * math.tan(low), mirror * math.tan(high)) - 1e-7
            beams[0, 0, 1] = max(mirror * math.tan(low), mirror * math.tan(high)) + 1e-7
            count = _sweep(
                first + index, quarter, targets, walls, grid, n_strips, beams, shadows, seen, count
            )
        n_seen[index] = count - before
    return n_seen, seen[:count].copy()


@kernel
def _sweep(
    corner: int,
    quarter: int,
    targets: Array,
    walls: Array,
    grid: tuple[Array, ...],
    n_strips: int,
    beams: Array,
    shadows: Array,
    seen: Array,
    count: int,
) -> int:
    """Follow `beams[0, 0]`, a range of slopes, outwards from a corner, and append what it lights to `seen`."""
    target_starts, target_members, wall_starts, wall_members, n_cells = grid
    along, across = quarter % 2, 1 - quarter % 2
    step = 1 if quarter < 2 else -1
    u_corner, v_corner = targets[corner, along], targets[corner, across]
    n_beams = 1
    for taken in range(n_strips):
        strip = int(u_corner) + step * taken
        if n_beams == 0 or not 0 <= strip < n_cells[along]:
            break
        far = strip + 1 - u_corner if step > 0 else u_corner - strip
        near = max(far - 1, 1e-9)
        now, n_next = taken % 2, 0
        for beam in range(n_beams):
            low, high = beams[now, beam, 0], beams[now, beam, 1]
            first_row = max(int(v_corner + min(low * near, low * far)), 0)
            last_row = min(int(v_corner + max(high * near, high * far)), n_cells[across] - 1)

            # The slopes that each wall covers within this strip, sorted by where they start.
            n_shadows = 0
            for row in range(first_row, last_row + 1):
                cell = strip * n_cells[1] + row if along == 0 else row * n_cells[1] + strip
                for entry in range(wall_starts[cell], wall_starts[cell + 1]):
                    wall = wall_members[entry]
                    if _is_behind(walls, wall, targets, corner):
                        continue
                    u0, u1 = (
                        step * (walls[wall, along] - u_corner),
                        step * (walls[wall, along + 2] - u_corner),
                    )
                    v0, v1 = walls[wall, across] - v_corner, walls[wall, across + 2] - v_corner
                    start, end = _slopes(u0, v0, u1, v1, near, far)
                    if start < high and end > low:
                        place = n_shadows
                        while place > 0 and shadows[place - 1, 0] > start:
                            for part in range(3):
                                shadows[place, part] = shadows[place - 1, part]
                            place -= 1
                        shadows[place, 0], shadows[place, 1], shadows[place, 2] = start, end, wall
                        n_shadows += 1

            for row in range(first_row, last_row + 1):
                cell = strip * n_cells[1] + row if along == 0 else row * n_cells[1] + strip
                for entry in range(target_starts[cell], target_starts[cell + 1]):
                    target = target_members[entry]
                    u, v = step * (targets[target, along] - u_corner), targets[target, across] - v_corner
                    lit = low * u <= v < high * u and u > 0
                    for shadow in range(n_shadows if lit else 0):
                        covered = shadows[shadow, 0] * u <= v <= shadows[shadow, 1] * u
                        if covered and _is_behind(walls, int(shadows[shadow, 2]), targets, target):
                            lit = False
                            break
                    if lit:
                        seen[count] = target
                        count += 1

            shadows[n_shadows, 0], shadows[n_shadows, 1] = high, high
            for shadow in range(n_shadows + 1):
                if shadows[shadow, 0] - low > _THINNEST_BEAM:
                    beams[1 - now, n_next, 0], beams[1 - now, n_next, 1] = low, shadows[shadow, 0]
                    n_next += 1
                low = max(low, shadows[shadow, 1])
        n_beams = n_next
    return count


@kernel
def _is_behind(walls: Array, wall: int, targets: Array, target: int) -> bool:
    """Return whether a target is on the building's side of a wall's line."""
    x0, y0, x1, y1 = walls[wall, 0], walls[wall, 1], walls[wall, 2], walls[wall, 3]
    return (x1 - x0) * (targets[target, 1] - y0) > (y1 - y0) * (targets[target, 0] - x0)


@kernel
def _slopes(u0: float, v0: float, u1: float, v1: float, near: float, far: float) -> tuple[float, float]:
    """Return the range of v/u over the part of a segment with u from `near` to `far`; it may be empty."""
    if max(u0, u1) < near or min(u0, u1) > far:
        return math.inf, -math.inf
    u_start, u_end = min(max(u0, near), far), min(max(u1, near), far)
    rise = 0.0 if u0 == u1 else (v1 - v0) / (u1 - u0)
    start, end = (v0 + rise * (u_start - u0)) / u_start, (v1 + rise * (u_end - u1)) / u_end
    return min(start, end), max(start, end)
