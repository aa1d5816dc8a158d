"""Keeps what JAX compiles on disk, so that a second run does not compile it again."""

import os
from pathlib import Path

import jax


def keep_compiled() -> None:
    """Turn JAX's disk cache on, in the user's cache folder, unless they have set one up or it is read-only."""
    if jax.config.jax_compilation_cache_dir:
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111  (never raises)
    if os.access(home if home.exists() else home.parent, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(home / "ranpilot" / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
