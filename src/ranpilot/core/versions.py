"""The versions that every result and model records."""

import platform
from functools import cache
from importlib.metadata import version

_PACKAGES = (
    "ranpilot",
    "numpy",
    "scipy",
    "numba",
    "pandas",
    "scikit-learn",
    "lightgbm",
    "jax",
    "onnxruntime",
)


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that can change a score."""
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
