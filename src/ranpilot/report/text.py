"""Numbers and users' text, as people read them."""

import json
import math
import re
from typing import Any

from ranpilot.core.findings import json_data

# Controls, direction overrides, lone surrogates (from undecodable file names) and non-characters.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Return text with a replacement mark for each character that a page cannot show."""
    return _UNPRINTABLE.sub("\ufffd", str(text))


def minus(text: str) -> str:
    """Return a formatted number with a real minus sign."""
    return re.sub(r"^-", "−", text)


def decimals_for(largest: float) -> int:
    """Return the decimals that give a number three significant digits."""
    return max(2 - math.floor(math.log10(largest)), 0) if largest > 0 else 0


def number(value: float, decimals: int | None = None) -> str:
    """Return a number with three significant digits, or the given decimals; whole numbers in full."""
    if not math.isfinite(value):
        return "n/a"
    if value and not 1e-5 <= abs(value) < 1e13 and decimals is None:
        return minus(f"{value:.3g}")
    if decimals is None:
        decimals = 0 if value == int(value) else decimals_for(abs(value))
    return minus(f"{value:z,.{decimals}f}")


def plain(value: Any) -> str:
    """Return a setting or parameter as text, exact enough to copy."""
    value = json_data(value)
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.10g}" if abs(value) >= 1000 else f"{value:.5g}"
    return json.dumps(value, ensure_ascii=False, default=str)
