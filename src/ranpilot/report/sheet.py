"""A Matplotlib figure that is laid out by arithmetic, from the top down, in points.

Matplotlib's ticks, legends and layout engines draw a figure several times to measure it. Here labels are
measured from the font's own table and placed once, which is several times quicker.
"""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.ft2font import LoadFlags
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from ranpilot.core.arrays import Floats
from ranpilot.report.style import GRID, INK, MUTED
from ranpilot.report.text import minus, number, printable

FONT = "DejaVu Sans"
SIZE = 11.5
LINE = 15.0
MOST_KEYS = 40
"""Legend entries beyond this many are only counted."""


class Box(NamedTuple):
    """A rectangle in points from the sheet's top left corner."""

    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "Box") -> bool:
        """Return whether two boxes share any area."""
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def holds(self, other: "Box") -> bool:
        """Return whether another box lies inside this one, give or take its own padding."""
        across = self.left <= other.left and other.right <= self.right
        return across and self.top - 6 <= other.top and other.bottom <= self.bottom


@cache
def _advance(character: str) -> float:
    font = get_font(findfont(FONT))
    if not font.get_char_index(ord(character)):
        return 1.15  # The browser takes it from another font; ideographs are one em wide.
    font.set_size(100, 72)
    return font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 65536 / 100


def text_width(text: str, size: float = SIZE) -> float:
    """Return the width of one line; the fonts that browsers substitute are narrower."""
    return size * sum(map(_advance, text))


def widest(texts: Sequence[str]) -> float:
    """Return the width of the longest line."""
    return max((text_width(line) for text in texts for line in text.split("\n")), default=0.0)


def shorten(text: object, width: float) -> str:
    """Return one line that fits, cut in the middle, as names often differ only at the end."""
    whole = line = " ".join(printable(text).split())
    keep = min(len(whole), int(width / 3))
    while keep > 2 and text_width(line) > width:
        keep -= 1
        line = whole[: keep - keep // 2] + "…" + whole[-(keep // 2) :]
    return line


def wrap(text: object, width: float, most_lines: int = 2) -> list[str]:
    """Return the lines of a label that fit a width."""
    whole = " ".join(printable(text).split())
    if text_width(whole) <= width:
        return [whole] if whole else []
    lines = textwrap.wrap(whole, max(int(0.93 * len(whole) * width / text_width(whole)), 1))
    lines[most_lines - 1 :] = [" ".join(lines[most_lines - 1 :])]
    return [shorten(line, width) for line in lines if line]


@dataclass(frozen=True)
class Scale:
    """An axis's ends and its labelled ticks; on a logarithmic one, positions are exponents."""

    low: float
    high: float
    ticks: Sequence[float] = ()
    labels: Sequence[str] = ()

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)


def numeric_scale(values: Floats, n_ticks: int, *, log: bool = False, pad: float = 0.04) -> Scale:
    """Return an axis with round ticks that holds every finite value."""
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    low, high = low - pad * (high - low), high + pad * (high - low)
    if log:
        ticks = _log_ticks(low, high, n_ticks)
        return Scale(low, high, [math.log10(tick) for tick in ticks], [_short(tick) for tick in ticks])
    ticks = _round_ticks(low, high, n_ticks, whole=bool(np.all(values == np.round(values))))
    if max(abs(low), abs(high)) >= 1e5 or high - low < 1e-5:
        return Scale(low, high, ticks, [_short(tick) for tick in ticks])
    decimals = max(math.ceil(-math.log10(ticks[1] - ticks[0]) - 1e-6), 0) if len(ticks) > 1 else None
    return Scale(low, high, ticks, [number(tick, decimals) for tick in ticks])


def _round_ticks(low: float, high: float, n_ticks: int, *, whole: bool = False) -> list[float]:
    ticks = MaxNLocator(n_ticks, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)
    return [float(tick) for tick in ticks if low <= tick <= high]


def _log_ticks(low: float, high: float, n_ticks: int) -> list[float]:
    if high - low < 0.8:
        return _round_ticks(10**low, 10**high, n_ticks)
    steps = (1, 2, 5) if 3 * (high - low) <= n_ticks + 1 else (1, 3) if high - low < 2.5 else (1,)
    powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / n_ticks))
    return [
        step * 10.0**power for power in powers for step in steps if low <= power + math.log10(step) <= high
    ]


def _short(value: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return minus(f"{value / size:.10g}{letter}")
    return minus(f"{value:z.10g}")


class Sheet:
    """A drawing of fixed width that grows downwards; `bottom` is where the next part goes."""

    def __init__(self, width: float) -> None:
        self.width = width
        self.bottom = 0.0
        self.figure = Figure(dpi=72)
        self._to_inches = Affine2D()
        self._points = self._to_inches + self.figure.dpi_scale_trans
        self._panels: list[tuple[Axes, Box]] = []

    def text(
        self, x: float, y: float, text: str, *, ha: str = "left", size: float = SIZE, **style: Any
    ) -> None:
        """Write text whose lines are centred on the height `y`."""
        style = {"color": MUTED, "zorder": 3, **style, "size": size, "ha": ha, "rotation_mode": "anchor"}
        lines = text.split("\n")
        for index, line in enumerate(lines):
            drop = 0.35 * size + (index - (len(lines) - 1) / 2) * (LINE - 2)
            at = (x + drop, y) if style.get("rotation") else (x, y + drop)
            self.figure.add_artist(Text(*at, line, transform=self._points, **style))

    def line(self, x: Sequence[float], y: Sequence[float], **style: Any) -> None:
        """Draw a line or markers on the sheet itself."""
        self.figure.add_artist(Line2D(x, y, transform=self._points, **style))

    def paragraph(self, text: str, left: float = 1, *, centred: bool = False) -> None:
        """Add a label of up to two lines below what is there."""
        x, ha = ((left + self.width) / 2, "center") if centred else (left, "left")
        for line in wrap(text, self.width - left - 2):
            self.text(x, self.bottom + LINE / 2 + 1, line, ha=ha, color=INK)
            self.bottom += LINE

    def say_empty(self) -> None:
        """Stand in for a figure that has nothing to show."""
        self.paragraph("No data")

    def tag(
        self, text: str, anchors: Sequence[tuple[float, float]], within: Box, taken: list[Box], *, gap: float
    ) -> None:
        """Write a label at the first free corner of an anchor, and add it to `taken`; else leave it out."""
        label = shorten(text, 0.5 * (within.right - within.left))
        width = text_width(label, 10.5) + 4
        for (x, y), (above, after) in product(anchors if label else (), product((True, False), repeat=2)):
            left, top = x + gap if after else x - gap - width, y - gap / 2 - LINE if above else y + gap / 2
            box = Box(left, top, left + width, top + LINE)
            if within.holds(box) and not any(box.overlaps(other) for other in taken):
                plate = {"facecolor": "white", "alpha": 0.88, "linewidth": 0, "boxstyle": "round,pad=0.18"}
                self.text(
                    left + width / 2, top + LINE / 2, label, ha="center", size=10.5, color=INK, bbox=plate
                )
                taken.append(box)
                return

    def panel(self, box: Box, x: Scale, y: Scale) -> Axes:
        """Return bare axes that fill a box."""
        axes = self.figure.add_axes((0, 0, 1, 1), xlim=(x.low, x.high), ylim=(y.low, y.high))
        axes.set_axis_off()
        self._panels.append((axes, box))
        self.bottom = max(self.bottom, box.bottom)
        return axes

    def plot(
        self, x: Scale, y: Scale, x_label: str, y_label: str, *, height: float, grid: str
    ) -> tuple[Axes, Box]:
        """Add labelled axes across the sheet, with grid lines at the ticks of "x", "y" or "xy"."""
        self.paragraph(y_label)
        left = max(widest(y.labels) + 9, widest(x.labels[:1]) / 2 if "x" in grid else 0)
        overhang = (
            widest(x.labels[-1:]) / 2 - (1 - x.share(x.ticks[-1])) * (self.width - left) if x.ticks else 0
        )
        box = Box(left, self.bottom + 9, self.width - max(overhang + 3, 6), self.bottom + 9 + height)
        axes = self.panel(box, x, y)
        if "x" in grid:
            axes.vlines(x.ticks, y.low, y.high, color=GRID, linewidth=0.8, zorder=0)
        if "y" in grid:
            axes.hlines(y.ticks, x.low, x.high, color=GRID, linewidth=0.8, zorder=0)
        self.line([box.left, box.right], [box.bottom] * 2, color="#aab2bd", linewidth=0.8)
        self.label_left(box, y)
        self.label_below(box, x)
        self.paragraph(x_label, left, centred=True)
        return axes, box

    def label_left(self, box: Box, y: Scale) -> None:
        """Write tick labels beside a box."""
        heights = [box.bottom - y.share(tick) * (box.bottom - box.top) for tick in y.ticks]
        size = _stacked_size(heights, y.labels)
        for height, label in _thinned(heights, y.labels, size + 1):
            self.text(box.left - 6, height, label, ha="right", size=size)

    def label_below(self, box: Box, x: Scale, *, upright: bool = False) -> None:
        """Write tick labels under a box."""
        places = [box.left + x.share(tick) * (box.right - box.left) for tick in x.ticks]
        if upright:
            size = _stacked_size(places, x.labels)
            for place, label in _thinned(places, x.labels, size + 1):
                self.text(place, box.bottom + 5, label, ha="right", rotation=90, size=size)
            self.bottom = box.bottom + widest(x.labels) * size / SIZE + 9
            return
        for place, label in _thinned(places, x.labels, widest(x.labels) + 4):
            half = text_width(label) / 2 + 1
            self.text(min(max(place, half), self.width - half), box.bottom + 11, label, ha="center")
        self.bottom = box.bottom + 20

    def legend(self, entries: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        """Add names, each after a sample in its `Line2D` style, flowing into as many rows as they need."""
        entries = [entry for entry in entries if entry[0]]
        if len(entries) > MOST_KEYS:
            entries[MOST_KEYS:] = [(f"and {len(entries) - MOST_KEYS:,} more", {"linestyle": "none"})]
        self.bottom += 5 if entries else 0
        x = math.inf
        for name, style in entries:
            label = shorten(name, self.width - 34)
            sample = 12 if style.get("linestyle") == "none" else 26
            if x + sample + 5 + text_width(label) > self.width:
                x, self.bottom = 2, self.bottom + LINE + 2
            y = self.bottom - LINE / 2
            self.line([x, x + sample / 2, x + sample], [y] * 3, **{**style, "markevery": [1]})
            self.text(x + sample + 5, y, label, color=INK)
            x += sample + 15 + text_width(label)

    def colour_bar(self, colours: Colormap, low: float, high: float, label: str) -> None:
        """Add a horizontal key of a colour scale."""
        margin = max((self.width - 300) / 2, 30)
        box = Box(margin, self.bottom + 10, self.width - margin, self.bottom + 19)
        scale = numeric_scale(np.array([low, high]), 6, pad=0)
        axes = self.panel(box, scale, Scale(0, 1))
        ramp = colours(np.linspace(0, 1, 256)[None], bytes=True)
        axes.imshow(ramp, extent=(scale.low, scale.high, 0, 1), aspect="auto", interpolation="none")
        self.label_below(box, scale)
        self.paragraph(label, centred=True)

    def finish(self) -> Figure:
        """Fix the height and return the figure."""
        width, height = self.width, self.bottom + 4
        self.figure.set_size_inches(width / 72, height / 72)
        self._to_inches.translate(0, -height).scale(1 / 72, -1 / 72)
        for axes, (left, top, right, bottom) in self._panels:
            corner = (left / width, 1 - bottom / height)
            axes.set_position((*corner, (right - left) / width, (bottom - top) / height))
        return self.figure


def numbered(labels: Sequence[str]) -> bool:
    """Return whether labels count things, so that a reader can fill in those that are skipped."""
    matches = [re.fullmatch(r"(\D{0,6}?)[-−]?[\d.,]{1,7}", label) for label in labels]
    return all(matches) and len({match[1] for match in matches if match}) <= 1


def _gap(places: Sequence[float]) -> float:
    return float(np.abs(np.diff(places)).min(initial=1000))


def _stacked_size(places: Sequence[float], labels: Sequence[str]) -> float:
    """Return the size of stacked labels: names shrink before any is skipped."""
    return SIZE if numbered(labels) else min(max(_gap(places) - 1.5, 7), SIZE)


def _thinned(places: Sequence[float], labels: Sequence[str], room: float) -> list[tuple[float, str]]:
    """Return the labels with their places, skipping evenly where they would touch."""
    return list(zip(places, labels, strict=True))[:: math.ceil(room / _gap(places))]
