"""Holds a user's own estimator or policy object while it is compared."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from ranpilot.core.policy import Policy


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnPolicy(Policy):
    """A user's object. It is code, not data, so it is scored but never saved."""

    own: Any


def fresh(own: Any) -> Any:
    """Return an unused copy of a user's object, or a new instance of their class."""
    return own() if isinstance(own, type) else deepcopy(own)
