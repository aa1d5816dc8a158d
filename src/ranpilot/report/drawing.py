"""Turns one figure into SVG for a page."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

from ranpilot.core.figures import Bars, Figure, Lines, Map, Matrix
from ranpilot.report.charts import draw_bars, draw_lines, draw_matrix
from ranpilot.report.maps import draw_map
from ranpilot.report.sheet import FONT, Sheet
from ranpilot.report.style import Looks

NARROW, WIDE = 410, 860
"""The widths, in points, of figures that sit two abreast and of those that take the page."""


def svg(figure: Figure, policies: Looks, width: float) -> str:
    """Return a figure as an `<svg>` element, whose labels are text for the browser to set."""
    # Ids are hashes of content and salt. A shown figure must not share its clip paths with a hidden one.
    with _own_settings(salt=ascii((figure.title, figure.wide, width))):
        sheet = Sheet(width)
        _draw(sheet, figure, policies)
        stream = io.StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        sheet.finish().savefig(stream, format="svg", dpi=130, metadata=metadata)
    document = stream.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])


def _draw(sheet: Sheet, figure: Figure, policies: Looks) -> None:
    match figure:
        case Lines():
            draw_lines(sheet, figure, policies)
        case Bars():
            draw_bars(sheet, figure, policies)
        case Matrix():
            draw_matrix(sheet, figure)
        case Map():
            draw_map(sheet, figure)
        case _:
            raise TypeError(f"A {type(figure).__name__} is not a picture.")


@contextmanager
def _own_settings(salt: str) -> Iterator[None]:
    """Keep the user's Matplotlib settings out of our figures, and ours out of theirs."""
    defaults: dict[Any, Any] = {
        key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"
    }
    ours: dict[Any, Any] = {
        "font.family": FONT,
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": salt,
        "agg.path.chunksize": 2000,
    }
    with matplotlib.rc_context(defaults | ours), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
