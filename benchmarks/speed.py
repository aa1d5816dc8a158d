"""Times every verb of every task, by command and by library, on a small input and on ten times the usual one.

    python benchmarks/speed.py [--peers] [--sizes small,usual,large] [CASE...]

Each run is a process of its own, on a seed that nothing was tuned on. A command's time includes start-up and
writing its files; a library call's is taken inside the process, before anything is saved. Run it twice after
installing: the first run compiles. `--peers` goes on to run every `peer_*.py`, each peer in its own environment.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import RANPILOT, print_table, time_command

SEED = 2718
SIZES = {  # what sets the size of a built-in scenario: small, usual, ten times the usual
    "service": {"rows": (90, 450, 4500)},
    "mcs": {"slots": (400, 4000, 40_000)},
    "beam": {"episodes": (6, 40, 400)},
    "cell": {"vehicles": (20, 200, 2000)},
    "nbiot": {"duration_s": (600, 3600, 36_000), "runs": (4, 20, 20)},
    "map": {"pixel_m": (20, 5, 1.58)},
}
TABLES = SIZES | {  # the same for `simulate`, where it differs
    "mcs": SIZES["map"],
    "cell": {"vehicles": (10, 40, 400)},
    "nbiot": {"duration_s": SIZES["nbiot"]["duration_s"]},
}
STEPS = ("small", "usual", "large")
IN_PROCESS = """
import json, sys, time, ranpilot
verb, arguments, options = json.loads(sys.argv[1])
call = getattr(ranpilot, verb)
started = time.perf_counter()
call(*arguments, **options)
print(time.perf_counter() - started)
"""


def sized(sizes, step):
    """Return the options of one size."""
    return {name: values[STEPS.index(step)] for name, values in sizes.items()} | {"seed": SEED}


def both_ways(verb, arguments, options, output):
    """Return the command's wall time, CPU time and peak memory, and the library call's wall time."""
    arguments = list(map(str, arguments))
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    command = time_command([*RANPILOT, verb, *arguments, *flags, "-o", output, "--force"])
    library = time_command([sys.executable, "-c", IN_PROCESS, json.dumps([verb, arguments, options])])
    return [command.wall_s, command.cpu_s, command.peak_mb, float(library.value)]


def task_rows(task, step, folder):
    """Yield a row for each verb of a task."""
    table, run = folder / f"{task}.parquet", folder / task
    kept = sized(SIZES[task], step) | {"keep": "learned"}
    yield [f"compare {task}", step, *both_ways("compare", [task], kept, run)]
    yield [f"simulate {task}", step, *both_ways("simulate", [task], sized(TABLES[task], step), table)]
    if task == "mcs":  # its table is a log, which has a comparison and a model of its own
        yield ["compare mcs TABLE", step, *both_ways("compare", [task, table], {"keep": "learned"}, run)]
    yield [
        f"predict, {task}",
        step,
        *both_ways("predict", [run / "model", table], {}, folder / "answers.csv"),
    ]
    if step != "large":
        effort = {"effort": "quick" if step == "small" else "standard", "seed": SEED}
        yield [f"reproduce {task}", step, *both_ways("reproduce", [task], effort, folder / "reproduced")]


def case_rows(case, steps, folder):
    """Return the rows of a task, of the map, or of the demo."""
    if case == "demo":
        helped = time_command([*RANPILOT, "compare", "mcs", "--help"])
        return [
            ["--help", "", helped.wall_s, helped.cpu_s, helped.peak_mb, ""],
            ["demo", "usual", *both_ways("demo", [], {"seed": SEED}, folder / case)],
        ]
    if case == "map":
        return [
            ["map", step, *both_ways("map", [], sized(SIZES[case], step), folder / case)] for step in steps
        ]
    return sorted((row for step in steps for row in task_rows(case, step, folder)), key=lambda row: row[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join([*SIZES, "demo"]))
    parser.add_argument("--sizes", default="small,large", help=", ".join(STEPS))
    parser.add_argument("--peers", action="store_true", help="also run the peers side by side")
    given = parser.parse_args()
    header = ["Verb", "Input", "Command, s", "CPU-s", "Peak MB", "Library, s"]
    for name in given.cases or [*SIZES, "demo"]:
        with tempfile.TemporaryDirectory() as scratch:
            print_table(name, header, case_rows(name, given.sizes.split(","), Path(scratch)))
    for script in sorted(Path(__file__).parent.glob("peer_*.py")) if given.peers else ():
        subprocess.run([sys.executable, script], check=True)
