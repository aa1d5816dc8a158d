"""Draws a plan: a raster, streets, buildings and markers, with a scale bar."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.transforms import Bbox, BboxTransform

from ranpilot.core.arrays import Array
from ranpilot.core.figures import Bounds, Map, Points, Raster
from ranpilot.report.charts import MOST_VECTOR_POINTS
from ranpilot.report.sheet import MOST_KEYS, Box, Scale, Sheet
from ranpilot.report.style import COLOURS, INK, MARKERS
from ranpilot.report.text import number

MOST_HEIGHT = 660
MOST_VECTOR_CORNERS = 15_000
MOST_LABELS = 60
_PLAIN_MARKERS: dict[str, dict[str, Any]] = {
    "dot": {"marker": "o", "markersize": 4, "markeredgewidth": 0, "color": COLOURS[0]},
    "site": {
        "marker": "^",
        "markersize": 10,
        "markeredgecolor": INK,
        "markeredgewidth": 1.2,
        "color": "white",
    },
    "event": {
        "marker": "X",
        "markersize": 8,
        "markeredgecolor": "white",
        "markeredgewidth": 0.7,
        "color": INK,
    },
}


class _Keys:
    """What the legend and the colour bars under a map must explain."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, dict[str, Any]]] = []
        self.ramps: list[tuple[str, float, float, str]] = []

    def shade(self, values: Array, ramp: str, label: str, limits: tuple[float, float] | None = None) -> Array:
        """Return the colours of values as RGBA bytes, clear for NaN, and note their scale."""
        known = values[np.isfinite(values)]
        low, high = limits or ((float(known.min()), float(known.max())) if known.size else (0.0, 1.0))
        low, high = (low, high) if low < high else (low - 1, low + 1)
        self.ramps.append((ramp, low, high, label))
        return colormaps[ramp](Normalize(low, high)(values), bytes=True)


def draw_map(sheet: Sheet, figure: Map) -> None:
    """Draw a map, north up and true to scale."""
    shaded = figure.raster and np.isfinite(figure.raster.values).any()
    if not (
        shaded or len(figure.buildings) or len(figure.streets) or any(len(p.xy_m) for p in figure.points)
    ):
        sheet.say_empty()
        return
    west, south, east, north = figure.bounds or _extent(figure)
    points_per_m = min((sheet.width - 2) / (east - west), MOST_HEIGHT / (north - south))
    width, height = (east - west) * points_per_m, (north - south) * points_per_m
    left = (sheet.width - width) / 2
    box = Box(left, sheet.bottom + 2, left + width, sheet.bottom + 2 + height)
    axes = sheet.panel(box, Scale(west, east), Scale(south, north))
    axes.fill([west, east, east, west], [south, south, north, north], color="#f6f7f8", zorder=-1)

    keys = _Keys()
    buildings, streets = _one_path(figure.buildings), _one_path(figure.streets)
    if figure.raster:
        shades = _raster_shades(figure.raster, points_per_m, keys)
        shades = _reach_walls(shades, buildings, figure.raster.bounds)
        edges = (*figure.raster.bounds[::2], *figure.raster.bounds[1::2])
        axes.imshow(shades, extent=edges, origin="lower", aspect="auto", interpolation="none")
    street = {"edgecolor": "white", "alpha": 0.35} if figure.raster else {"edgecolor": "#b9c0c9"}
    _draw_path(axes, streets, fill=False, linewidth=0.7, **street)
    outline = 0.3 if len(figure.buildings) < 3000 else 0
    _draw_path(axes, buildings, facecolor="#d9dde2", edgecolor="#9aa3ae", linewidth=outline)
    for points in figure.points:
        _draw_points(axes, points, keys)

    taken = [_draw_scale_bar(sheet, box, points_per_m)]
    labelled: list[tuple[str, tuple[float, float]]] = []
    for points in sorted(figure.points, key=lambda points: points.marker != "site"):
        at = (np.reshape(points.xy_m, (-1, 2)) - [west, north]) * [points_per_m, -points_per_m] + box[:2]
        at_labels = [(label, (x, y)) for label, (x, y) in zip(points.labels, at, strict=False) if label]
        labelled += [(label, (x, y)) for label, (x, y) in at_labels if box.overlaps(Box(x, y, x, y))]
    taken += [Box(x - 4, y - 3, x + 4, y + 3) for _, (x, y) in labelled[:MOST_LABELS]]
    for label, anchor in labelled[:MOST_LABELS]:
        sheet.tag(label, [anchor], box, taken, gap=7)
    for ramp, low, high, label in keys.ramps:
        sheet.colour_bar(colormaps[ramp], low, high, label)
    sheet.legend(keys.entries)


def _extent(figure: Map) -> Bounds:
    if figure.raster:
        return figure.raster.bounds
    parts = [*figure.buildings, *figure.streets, *(np.reshape(p.xy_m, (-1, 2)) for p in figure.points)]
    xy_m = np.concatenate([np.empty((0, 2)), *parts])
    xy_m = xy_m[np.isfinite(xy_m).all(axis=1)]
    low, high = (xy_m.min(axis=0), xy_m.max(axis=0)) if len(xy_m) else (np.zeros(2), np.zeros(2))
    longest_m = max((high - low).max(), 10.0)
    half_m = np.maximum(high - low, 0.3 * longest_m) / 2 + 0.04 * longest_m
    (west, south), (east, north) = (low + high) / 2 - half_m, (low + high) / 2 + half_m
    return west, south, east, north


def _raster_shades(raster: Raster, points_per_m: float, keys: _Keys) -> Array:
    """Return RGBA bytes, with no more pixels than a screen can show."""
    west, _, east, _ = raster.bounds
    n_rows, n_columns = raster.values.shape
    kept = min(1.5 * (east - west) * points_per_m / n_columns, 1.0)
    rows, columns = (_evenly(count, math.ceil(count * kept)) for count in (n_rows, n_columns))
    values = raster.values[np.ix_(rows, columns)].astype(float)
    if raster.classes:
        colours = [COLOURS[index % len(COLOURS)] for index in range(len(raster.classes))]
        table = (255 * to_rgba_array([*colours, "none"])).astype(np.uint8)
        known = (values >= 0) & (values < len(colours))
        shades = table[np.where(known, values, -1).astype(int)]
        patch = {"marker": "s", "markersize": 10, "linestyle": "none"}
        if len(colours) <= 2 * len(COLOURS):
            keys.entries += [
                (name, patch | {"color": c}) for name, c in zip(raster.classes, colours, strict=True)
            ]
        else:
            keys.entries.append(
                (f"{raster.label}: {len(colours):,} in all; colours repeat", patch | {"marker": ""})
            )
        return shades
    return keys.shade(values, "viridis", raster.label, raster.limits)


def _evenly(count: int, kept: int) -> Array:
    return ((np.arange(kept) + 0.5) * count / kept).astype(int)


def _reach_walls(shades: Array, buildings: Path, bounds: Bounds) -> Array:
    """Give each clear pixel under a building a neighbour's colour, so that walls are not ragged."""
    n_rows, n_columns = shades.shape[:2]
    canvas = RendererAgg(n_columns, n_rows, 72)
    pen = canvas.new_gc()
    pen.set_linewidth(0)
    pen.set_snap(False)
    canvas.draw_path(pen, buildings, BboxTransform(Bbox.from_extents(*bounds), canvas.bbox), (0, 0, 0, 1))
    indoors = np.asarray(canvas.buffer_rgba())[::-1, :, 3] > 0
    padded = np.pad(shades, ((1, 1), (1, 1), (0, 0)))
    for row, column in ((0, 1), (2, 1), (1, 0), (1, 2), (0, 0), (0, 2), (2, 0), (2, 2)):
        clear = indoors & (shades[..., 3] == 0)
        shades[clear] = padded[row : row + n_rows, column : column + n_columns][clear]
    return shades


def _one_path(lines: Sequence[Array]) -> Path:
    """Join lines or rings, as one path is drawn far more quickly than a patch for each."""
    vertices = np.concatenate([np.empty((0, 2)), *lines])
    starts = np.cumsum([0, *map(len, lines)])
    codes = np.full(len(vertices), Path.LINETO)
    codes[starts[starts < len(vertices)]] = Path.MOVETO
    return Path(vertices, codes)


def _draw_path(axes: Axes, path: Path, **style: Any) -> None:
    if len(path):
        axes.add_artist(PathPatch(path, rasterized=len(path) > MOST_VECTOR_CORNERS, snap=False, **style))


def _draw_points(axes: Axes, points: Points, keys: _Keys) -> None:
    xy_m = np.reshape(points.xy_m, (-1, 2))
    key: dict[str, Any] = _PLAIN_MARKERS[points.marker] | {"linestyle": "none"}
    shrink = 1.0 if len(xy_m) <= (5000 if points.marker == "dot" else 30) else 0.6
    drawn: dict[str, Any] = {
        "markersize": key["markersize"] * shrink,
        "rasterized": len(xy_m) > MOST_VECTOR_POINTS,
    }
    drawn["zorder"] = 3 if points.marker == "dot" else 4
    key["markersize"] = max(key["markersize"], 7)
    if points.values is None:
        if points.marker == "dot":
            key["color"] = COLOURS[len(keys.entries) % len(COLOURS)]
        axes.plot(*xy_m.T, **key | drawn)
        keys.entries.append((points.name, key))
    elif points.categorical:
        names, index = np.unique(points.values, return_inverse=True)
        n_looks = min(len(names), len(COLOURS) * len(MARKERS))
        for look in range(n_looks):
            own: dict[str, Any] = key | {"color": COLOURS[look % len(COLOURS)]}
            if points.marker != "site":
                own["marker"] = MARKERS[look % len(MARKERS)]
            axes.plot(*xy_m[index % n_looks == look].T, **own | drawn)
            name = names[look]
            if n_looks <= MOST_KEYS and points.name:
                keys.entries.append((name if isinstance(name, str) else f"{points.name} {number(name)}", own))
    else:
        shades = keys.shade(np.asarray(points.values, dtype=float), "cividis", points.name)
        size = drawn.pop("markersize") ** 2
        axes.scatter(
            xy_m[:, 0], xy_m[:, 1], s=size, c=shades / 255, marker=key["marker"], linewidths=0, **drawn
        )


def _draw_scale_bar(sheet: Sheet, box: Box, points_per_m: float) -> Box:
    """Draw a bar of a round length in the lower left corner, and return the room that it takes."""
    most_m = min(110, 0.4 * (box.right - box.left)) / points_per_m
    power = 10.0 ** math.floor(math.log10(most_m))
    length_m = max(step * power for step in (1, 2, 5) if step * power <= most_m)
    left, right, y = box.left + 14, box.left + 14 + length_m * points_per_m, box.bottom - 13
    plate = {"color": "white", "linewidth": 26, "solid_capstyle": "butt"}
    sheet.line([left - 7, right + 7], [y - 7] * 2, **plate)
    sheet.line([left, left, right, right], [y - 4, y, y, y - 4], color=INK, linewidth=1.1)
    label = f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"
    sheet.text((left + right) / 2, y - 10, label, ha="center", size=10.5, color=INK)
    return Box(left - 7, y - 20, right + 7, y + 6)
