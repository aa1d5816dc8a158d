"""Keeps compiled kernels on disk for as long as every source that went into them is unchanged.

Numba's own cache watches only a kernel's file. It would go on running the old copy of a callee or a constant
that an update changed in another file.
"""

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, with files that are named after the sources of the kernel's module and of its imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        module = function.__module__
        digest = _digest(Path(inspect.getfile(function)).parents[module.count(".")], module)
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{digest}", digest)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Keep a compiled kernel, if the disk has room for it."""
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


@functools.cache
def _digest(root: Path, module: str) -> str:
    reached = [module]
    for name in reached:
        reached += [imported for imported in _source(root, name)[1] if imported not in reached]
    return hashlib.sha256("".join(_source(root, name)[0] for name in reached).encode()).hexdigest()[:16]


@functools.cache
def _source(root: Path, module: str) -> tuple[str, list[str]]:
    """Return a module's text and what it imports with `from`; nothing where the name is no file under `root`."""
    path = root.joinpath(*module.split(".")).with_suffix(".py")
    text = path.read_text("utf-8") if path.is_file() else ""
    return text, [
        imported
        for parent, names in _FROM_IMPORT.findall(text)
        if parent.partition(".")[0] == module.partition(".")[0]
        for imported in (parent, *(f"{parent}.{name}" for name in re.findall(r"\b[a-z]\w*", names)))
    ]
