"""Compiled kernels are reused by a later process, but never once their sources have changed."""

import subprocess
import sys

CALLER = """
from ranpilot.core.jit import kernel
from toy.steps import (
    scaled,
)

@kernel
def total(x):
    return scaled(x) + 1
"""
CALLEE = """
from ranpilot.core.jit import kernel
from toy import constants

@kernel
def scaled(x):
    return constants.FACTOR * x
"""


def run(folder):
    script = "from toy.caller import total; print(total(10), sum(total.stats.cache_hits.values()))"
    return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=folder, text=True).split()


def test_a_kernel_follows_a_change_two_imports_away(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    (package / "caller.py").write_text(CALLER)
    (package / "steps.py").write_text(CALLEE)
    (package / "constants.py").write_text("FACTOR = 2")
    assert run(tmp_path) == ["21", "0"]
    assert run(tmp_path) == ["21", "1"]
    (package / "constants.py").write_text("FACTOR = 3")
    assert run(tmp_path) == ["31", "0"]
