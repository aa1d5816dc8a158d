"""Draws curves, bars and shaded grids."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

from ranpilot.core.arrays import Floats
from ranpilot.core.figures import Bars, Lines, Matrix, Series
from ranpilot.report.sheet import (
    LINE,
    SIZE,
    Box,
    Scale,
    Sheet,
    numbered,
    numeric_scale,
    shorten,
    text_width,
    widest,
    wrap,
)
from ranpilot.report.style import INK, MUTED, Look, Looks, series_looks
from ranpilot.report.text import decimals_for, number

MOST_VECTOR_POINTS = 1500
"""Anything with more points is embedded as pixels, which keeps the page small."""
MOST_WRITTEN_VALUES = 40
HEIGHT = 220


def draw_lines(sheet: Sheet, figure: Lines, policies: Looks) -> None:
    """Draw curves with their intervals, the reference lines and a legend."""
    curves = [_curve(series, figure) for series in figure.series]
    x_marks = _floats([value for value, _ in figure.x_marks], figure.log_x)
    y_marks = _floats([value for value, _ in figure.y_marks], figure.log_y)
    if not any(np.isfinite(curve[0] + curve[1]).any() for curve in curves):
        sheet.say_empty()
        return
    all_x = np.concatenate([x_marks, *(curve[0] for curve in curves)])
    all_y = np.concatenate([y_marks, *(curve[1:].ravel() for curve in curves)])
    x = numeric_scale(all_x, int(sheet.width / 58), log=figure.log_x, pad=0.03)
    y = numeric_scale(all_y, 7, log=figure.log_y, pad=0.05)
    if figure.x_marks:  # Their labels stand above the curves.
        y = replace(y, high=y.high + 0.05 * (y.high - y.low))
    axes, box = sheet.plot(x, y, figure.x_label, figure.y_label, height=HEIGHT, grid="xy")
    looks = series_looks([series.name for series in figure.series], policies)
    keys = [
        (series.name, _draw_curve(axes, curve, series.style, look))
        for series, curve, look in zip(figure.series, curves, looks, strict=True)
    ]

    reference: dict[str, Any] = {"color": MUTED, "linewidth": 0.9, "linestyle": (0, (3, 2)), "zorder": 1}
    axes.vlines(x_marks, y.low, y.high, **reference)
    axes.hlines(y_marks, x.low, x.high, **reference)
    taken: list[Box] = []
    for value, (_, label) in zip(x_marks, figure.x_marks, strict=True):
        at = box.left + x.share(value) * (box.right - box.left)
        sheet.tag(label, [(at, box.top + row * LINE) for row in range(1, 8)], box, taken, gap=3)
    for value, (_, label) in zip(y_marks, figure.y_marks, strict=True):
        at = box.bottom - y.share(value) * (box.bottom - box.top)
        sheet.tag(label, [(side, at) for side in np.linspace(box.right, box.left, 5)], box, taken, gap=3)
    sheet.legend(keys)


def _floats(values: ArrayLike, log: bool = False) -> Floats:
    """Return values as they are placed on an axis; those that have no place are NaN."""
    placed = np.asarray(values, dtype=float)
    if log:
        placed = np.log10(np.where(placed > 0, placed, np.nan))
    return np.where(np.isfinite(placed), placed, np.nan)


def _with_interval(series: Series, log: bool = False) -> Floats:
    """Return the values, low ends and high ends, of shape (3, n)."""
    y = _floats(series.y, log)
    ends = [
        np.full_like(y, np.nan) if end is None else _floats(end, log) for end in (series.low, series.high)
    ]
    return np.stack([y, *ends])


def _curve(series: Series, figure: Lines) -> Floats:
    x = np.arange(np.size(series.y)) if series.x is None else series.x
    return np.vstack([_floats(x, figure.log_x), _with_interval(series, figure.log_y)])


def _draw_curve(axes: Axes, curve: Floats, style: str, look: Look) -> dict[str, Any]:
    """Draw one series and return the style of its legend entry."""
    x, y, low, high = curve
    heavy = len(x) > MOST_VECTOR_POINTS
    key: dict[str, Any] = {"color": look.colour, "linewidth": 1.6}
    if style in ("marked", "points") or len(x) == 1:
        key |= {"marker": look.marker, "markersize": 6, "markeredgecolor": "white", "markeredgewidth": 0.5}
    dashes = {"marked": (), "dashed": (2.5, 2.0)}.get(style, look.dashes)
    key["linestyle"] = "none" if style == "points" else (0, dashes) if dashes else "solid"

    drawn: dict[str, Any] = key | {"rasterized": heavy, "zorder": 3}
    if style != "points":
        drawn |= {"markevery": 1 if len(x) <= 24 else len(x) // 12, "linewidth": 1.6 if len(x) < 300 else 1.1}
    elif len(x) > 200:
        drawn |= {"markersize": 2 if heavy else 3.5, "markeredgewidth": 0, "alpha": 0.6, "zorder": 2}
    axes.plot(x, y, drawstyle="steps-post" if style == "steps" else "default", **drawn)

    if np.isfinite(low + high).any():
        shade: dict[str, Any] = {"color": look.colour, "rasterized": heavy}
        if style == "points" or len(x) == 1:
            axes.vlines(x, low, high, linewidth=1.1, **shade)
        else:
            step = "post" if style == "steps" else None
            axes.fill_between(x, low, high, step=step, alpha=0.14, linewidth=0, **shade)  # type: ignore[arg-type]
    return key


def draw_bars(sheet: Sheet, figure: Bars, policies: Looks) -> None:
    """Draw bars: upright where the categories are numbers or their names fit, lying down otherwise."""
    n_categories, n_series = len(figure.categories), len(figure.series)
    bars = np.array([_with_interval(series) for series in figure.series]).reshape(n_series, 3, n_categories)
    if not np.isfinite(bars[:, 0]).any():
        sheet.say_empty()
        return
    labels = [shorten(name, sheet.width) for name in figure.categories]
    upright = numbered(labels) or (widest(labels) + 8) * n_categories < sheet.width - 50
    slot = (sheet.width - 50) / n_categories if upright else max(10 * n_series + 10, 22)
    if not upright:
        room = min(0.36 * sheet.width, 200)
        labels = ["\n".join(wrap(name, room)) for name in figure.categories]
        slot = min(max(slot, 30 if any("\n" in label for label in labels) else 0), 1500 / n_categories)
    thickness = min(0.76 / n_series, 44 / slot)
    written = [number(value) for value in bars[:, 0].ravel()]
    fits = thickness * slot >= (widest(written) * 0.87 + 2 if upright else 10)
    write = fits and len(written) <= MOST_WRITTEN_VALUES

    reach = np.append(bars.ravel(), 0.0)
    low, high = np.nanmin(reach), np.nanmax(reach)
    spare = (0.09 if upright else 0.18) if write else 0.04
    above = high > 0 or (write and not np.all(bars[:, 0] < 0))  # "0" and "n/a" are written above the base
    ends = np.array([low - spare * (high - low) * (low < 0), high + spare * (high - low) * above])
    values = numeric_scale(ends, 6, pad=0)
    if upright:
        names = Scale(-0.5, n_categories - 0.5, range(n_categories), labels)
        axes, _ = sheet.plot(
            names, values, figure.category_label, figure.value_label, height=HEIGHT, grid="y"
        )
    else:
        names = Scale(n_categories - 0.5, -0.5, range(n_categories), labels)
        height = slot * n_categories
        axes, _ = sheet.plot(
            values, names, figure.value_label, figure.category_label, height=height, grid="x"
        )

    looks = series_looks([series.name for series in figure.series], policies)
    keys = []
    for index, (series, look) in enumerate(zip(figure.series, looks, strict=True)):
        places = np.arange(n_categories) + (index - (n_series - 1) / 2) * thickness
        named = policies if n_series == 1 else {}
        colours = [named.get(name, look).colour for name in figure.categories]
        _draw_bar_set(axes, places, bars[index], thickness, colours, upright=upright, write=write)
        if n_series > 1:
            key: dict[str, Any] = {
                "color": look.colour,
                "marker": look.marker,
                "linestyle": "none",
                "markersize": 8,
            }
            keys.append((series.name, key))
            tips = (places, bars[index, 0]) if upright else (bars[index, 0], places)
            size = min(0.62 * thickness * slot, 5.5)
            axes.plot(*tips, look.marker, color=look.colour, markersize=size, markerfacecolor="white")
    sheet.legend(keys)


def _draw_bar_set(
    axes: Axes,
    places: Floats,
    bars: Floats,
    thickness: float,
    colours: list[str],
    *,
    upright: bool,
    write: bool,
) -> None:
    value, low, high = bars
    across = places[:, None] + 0.46 * thickness * np.array([-1, -1, 1, 1])
    along = np.nan_to_num(value)[:, None] * np.array([0, 1, 1, 0])
    corners = np.stack([across, along] if upright else [along, across], axis=-1)
    axes.add_collection(PolyCollection(list(corners), facecolors=colours, linewidths=0), autolim=False)
    if np.isfinite(low + high).any():
        (axes.vlines if upright else axes.hlines)(places, low, high, color=INK, linewidth=1)
    if not write:
        return
    for place, bar in zip(places, np.nan_to_num(bars.T, nan=0.0), strict=True):
        tip, gap = (bar.min(), -5) if bar[0] < 0 else (bar.max(), 5)
        align: dict[str, Any] = (
            {"xy": (place, tip), "xytext": (0, gap), "ha": "center", "va": "bottom" if gap > 0 else "top"}
            if upright
            else {
                "xy": (tip, place),
                "xytext": (gap, 0),
                "ha": "left" if gap > 0 else "right",
                "va": "center",
            }
        )
        shown = number(value[places == place][0])
        axes.annotate(shown, textcoords="offset points", size=10, color=MUTED, **align)


def draw_matrix(sheet: Sheet, figure: Matrix) -> None:
    """Draw a shaded grid, with its values written in where there is room."""
    n_rows, n_columns = len(figure.rows), len(figure.columns)
    values = _floats(figure.values).reshape(n_rows, n_columns)
    known = values[np.isfinite(values)]
    if not known.size:
        sheet.say_empty()
        return
    largest = float(np.abs(known).max()) or 1.0
    low, high = (-largest, largest) if figure.diverging else (min(known.min(), 0), known.max() or 1.0)
    colours = colormaps["RdBu_r" if figure.diverging else "Blues"].with_extremes(bad="#eceef1")
    shades = colours(Normalize(low, high)(values), bytes=True)

    rows = [shorten(name, min(0.36 * sheet.width, 200)) for name in figure.rows]
    columns = [shorten(name, 148) for name in figure.columns]
    room = sheet.width - widest(rows) - 15
    cell_width = min(room / n_columns, max(64, 520 / max(n_rows, n_columns)), 640 / n_columns)
    cell_height = min(max(cell_width, 0 if numbered(rows) else 13), 30, 900 / n_rows)
    left = widest(rows) + 9 + (room - cell_width * n_columns) / 2
    sheet.paragraph(
        figure.row_label, max(min(left - widest(rows) - 6, left - text_width(figure.row_label)), 1)
    )
    box = Box(left, sheet.bottom + 6, left + cell_width * n_columns, sheet.bottom + 6 + cell_height * n_rows)
    x = Scale(-0.5, n_columns - 0.5, range(n_columns), columns)
    y = Scale(n_rows - 0.5, -0.5, range(n_rows), rows)
    axes = sheet.panel(box, x, y)
    axes.imshow(shades, extent=(x.low, x.high, y.low, y.high), aspect="auto", interpolation="none")
    sheet.label_left(box, y)
    sheet.label_below(box, x, upright=widest(columns) + 4 > cell_width and not numbered(columns))
    sheet.paragraph(figure.column_label, widest(rows) + 9, centred=True)

    decimals = (
        0 if np.all(known == np.round(known)) else max(decimals_for(largest * 1.001) - (largest < 1), 0)
    )
    cells = np.argwhere(np.abs(values) >= 0.5 * 10.0**-decimals)
    written = [number(values[row, column], decimals) for row, column in cells[:200]]
    size = min(SIZE * (cell_width - 3) / (widest(written) or 1), cell_height - 4, 10.5)
    if len(cells) <= 200 and size >= 8:
        for (row, column), text in zip(cells, written, strict=True):
            dark = shades[row, column, :3] @ [0.3, 0.59, 0.11] < 135
            at = (box.left + (column + 0.5) * cell_width, box.top + (row + 0.5) * cell_height)
            sheet.text(*at, text, ha="center", size=size, color="white" if dark else INK)
    sheet.colour_bar(colours, low, high, figure.value_label)
