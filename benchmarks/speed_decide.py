"""What one decision costs in each task: warm, beside scikit-learn, and from a cold start.

A decision is one row of arrays; for `cell` it is one report, a row for each heard cell. Where a policy's
graph was written from one fitted scikit-learn pipeline, that very pipeline's `predict` is timed too.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from harness import ONE_THREAD, print_table, time_call, time_command

import ranpilot
from ranpilot.learn import export

COLD = """
import json, sys, ranpilot
ranpilot.load(sys.argv[1]).decide(json.loads(sys.argv[2]))
print(*sorted({"numba", "sklearn", "jax", "matplotlib", "pandas"} & set(sys.modules)))
"""


def stream(task, **options):
    """Return a simulated table as recordings of fifty rows, one a second."""
    table = ranpilot.simulate(task, **options)
    if task == "service":
        table = table.sort_values("service", kind="stable")
    table = table.drop(columns="block", errors="ignore")[:: 1 + len(table) // 4000]
    place = np.arange(len(table))
    return table.assign(recording=place // 50, time=place % 50)


# Name: task, table, options, and the policies that come from one scikit-learn pipeline.
CASES = {
    "service": ("service", None, {}, ["learned", "paper-pca-svm"]),
    "service, window": ("service", lambda: stream("service", rows=2700), {"window_s": 16}, []),
    "mcs, radio map": ("mcs", lambda: stream("mcs"), {"history": False}, ["paper-mlp2", "paper-forest"]),
    "mcs, log": ("mcs", lambda: stream("mcs"), {}, []),
    "mcs, closed loop": ("mcs", None, {"links": 4, "slots": 1000}, []),
    "beam": ("beam", None, {"episodes": 12}, ["paper-voting4"]),
    "cell": ("cell", None, {"vehicles": 40, "duration_s": 60}, []),
    "nbiot": ("nbiot", None, {"devices": 20, "duration_s": 600, "runs": 2}, []),
}


def train(case, policy, folder, effort):
    """Save a policy, and return a row that it met in scoring, and the last pipeline that was exported."""
    task, table, options, _ = CASES[case]
    with mock.patch.object(export, "add_estimator", wraps=export.add_estimator) as exported:
        result = ranpilot.compare(
            task, table and table(), policies=policy, keep=policy, effort=effort, jobs=1, **options
        )
    result.files["model"](folder)
    replay = result.files["model"].args[1]
    at = np.flatnonzero(replay.link == 0)[-1:]
    if task == "cell":
        at = np.flatnonzero((replay.link == 0) & (replay.rows["time"] == replay.rows["time"][at]))
    row = {spec.name: replay.rows[spec.name][at] for spec in result.model.inputs}
    return row, exported.call_args and exported.call_args.args[2]


def microseconds(work, n_calls):
    """Return a call's CPU time in the quickest of many short runs."""

    def run():
        for _ in range(n_calls):
            work()

    return time_call(run, repeats=100).cpu_s / n_calls * 1e6


def measure(case, policy, folder, effort):
    row, pipeline = train(case, policy, folder, effort)
    model = ranpilot.load(folder)
    ours = microseconds(lambda: model.decide(row), 30)
    peer = ["", ""]
    if policy in CASES[case][3]:
        features = np.ones((1, pipeline.n_features_in_))
        theirs = microseconds(lambda: pipeline.predict(features), 3)
        peer = [theirs, theirs / ours]
    command = [
        sys.executable,
        "-c",
        COLD,
        folder,
        json.dumps({name: values.tolist() for name, values in row.items()}),
    ]
    cold = min((time_command(command, ONE_THREAD) for _ in range(2)), key=lambda run: run.cpu_s)
    return [case, policy, ours, *peer, cold.wall_s, cold.cpu_s, cold.value.strip() or "none"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of: {'; '.join(CASES)}")
    parser.add_argument("--effort", default="standard", choices=["quick", "standard"])
    parser.add_argument("--models", type=Path, help="a new folder in which to leave the models")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.models or Path(scratch)
        root.mkdir(exist_ok=True)
        for case in arguments.cases:
            for policy in dict.fromkeys(["learned", *CASES[case][3]]):
                folder = root / f"{case.replace(', ', '-').replace(' ', '-')}-{policy}"
                rows.append(measure(case, policy, folder, arguments.effort))
    header = ["Task", "Policy", "decide, µs", "scikit-learn, µs", "Times quicker"]
    print_table("One decision", [*header, "Load and decide, s", "CPU-s", "Large imports"], rows)


if __name__ == "__main__":
    main()
