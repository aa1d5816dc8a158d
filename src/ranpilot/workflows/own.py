"""Finds the policies that a user adds to a comparison."""

import sys
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ranpilot.core.errors import InputError


def own_policies(entries: Sequence[Any], *, taken: Collection[str]) -> dict[str, Any]:
    """Return objects by name, from "module:Name" texts, objects, classes or (name, object) pairs."""
    found: dict[str, Any] = {}
    for entry in entries:
        if isinstance(entry, str):
            name, own = entry.partition(":")[2], _imported(entry)
        elif isinstance(entry, tuple):
            name, own = str(entry[0]), entry[1]
        else:
            name, own = (entry if isinstance(entry, type) else type(entry)).__name__, entry
        if name in taken or name in found:
            raise InputError(f"Two policies are named {name!r}. Name yours with policy={{'name': object}}.")
        found[name] = own
    return found


def _imported(entry: str) -> Any:
    module, _, name = entry.partition(":")
    if not (module and name):
        raise InputError(f"--policy is {entry!r}; write it as module:Name, such as my_policies:Cautious.")
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise InputError(
            f"--policy {entry} cannot be loaded: {error}. Run in the folder of its module."
        ) from error
    finally:
        sys.path.remove(folder)
