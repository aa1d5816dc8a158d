"""What the benchmarks share: peers' environments, timing, and the table that they print."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("RANPILOT_DATA", ROOT.parent / "shared" / "data"))
ENVIRONMENTS = Path(os.environ.get("RANPILOT_PEERS", Path.home() / ".cache" / "ranpilot-peers"))
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
RANPILOT = (sys.executable, "-m", "ranpilot")


@dataclass(frozen=True)
class Timed:
    """What one piece of work cost, and what it returned or printed."""

    wall_s: float
    cpu_s: float
    peak_mb: float
    value: Any


def peer_python(name: str, requirements: Sequence[str]) -> Path:
    """Return the interpreter of a peer's own environment, which is made on first use."""
    folder = ENVIRONMENTS / name
    python, installed = folder / "bin" / "python", folder / "installed.json"
    if not installed.is_file() or json.loads(installed.read_text()) != list(requirements):
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        installed.write_text(json.dumps(list(requirements)))
    return python


def run_peer(python: Path, script: str, arguments: Any = None, env: Mapping[str, str] | None = None) -> Any:
    """Run `benchmarks/peers/SCRIPT` with one JSON argument, and return the JSON on its last line."""
    command = [python, Path(__file__).parent / "peers" / script, json.dumps(arguments)]
    return json.loads(time_command(command, {**ONE_THREAD, **(env or {})}).value.splitlines()[-1])


def run_sionna_rt(script: str, arguments: Any) -> Any:
    """Run a script in Sionna RT's environment, which needs LLVM 19 or later."""
    llvm = os.environ.get("DRJIT_LIBLLVM_PATH") or next(Path("/usr/lib").glob("*/libLLVM-19.so*"), None)
    if not llvm:
        sys.exit("LLVM 19 was not found; install libllvm19, or set DRJIT_LIBLLVM_PATH")
    python = peer_python("sionna-rt", ["sionna-rt==2.2.0"])
    return run_peer(python, script, arguments, {"DRJIT_LIBLLVM_PATH": str(llvm)})


def time_command(command: Sequence[Any], env: Mapping[str, str] | None = None) -> Timed:
    """Run a command to its end. The value is its standard output."""
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, env=os.environ | dict(env or {})
    ) as child:
        printed = child.stdout.read() if child.stdout else b""
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    cpu_s = usage.ru_utime + usage.ru_stime
    return Timed(time.perf_counter() - started, cpu_s, usage.ru_maxrss / 1024, printed.decode())


def time_call(work: Callable[[], Any], repeats: int = 1) -> Timed:
    """Call a function in this process, and return its quickest run. Memory is not measured."""
    runs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        value = work()
        runs.append(Timed(time.perf_counter() - wall, time.process_time() - cpu, float("nan"), value))
    return min(runs, key=lambda run: run.cpu_s)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(_cell, cells)) + " |", flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
