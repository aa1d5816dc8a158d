"""The errors that ranpilot raises on purpose; the command prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class RanpilotError(Exception):
    """A problem that the user can fix. The message names the place, the value and the remedy."""


class InputError(RanpilotError, ValueError):
    """A file, table or setting cannot be used."""


class ModelError(RanpilotError):
    """A model folder is damaged, or does not decide as the scored policy did."""


class OutputError(RanpilotError):
    """A result cannot be written where it was asked for."""


def choices(wanted: str, known: Iterable[str], *, most: int = 30) -> str:
    """Return the remedy for an unknown name: the closest known one, then the list."""
    names = [str(name) for name in known]
    close = get_close_matches(wanted, names, n=1)
    listed = ", ".join(names[:most]) + (", …" if len(names) > most else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listed}."
