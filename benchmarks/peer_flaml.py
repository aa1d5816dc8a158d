"""`learned` beside FLAML's default search, on the same folds of the real tables and on one core.

    python benchmarks/peer_flaml.py [--trials N] [CASE...]

FLAML gets the features that a user's own estimator gets. Where ranpilot reads earlier rows of an MCS log,
it also gets the two previous targets and the change in each measurement. Times cover fitting and deciding
in all folds; imports, compiling and reading are left out on both sides.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, peer_python, print_table, run_peer, time_call

from ranpilot.evaluate.trials import run_trials
from ranpilot.workflows.runs import task_run

REQUIREMENTS = ["flaml==2.8.0", "xgboost-cpu", "lightgbm", "pandas", "scikit-learn<1.10"]
TRACTOR = {"target": "label", "group": "session", "series": "file", "ignore": "slice_id,slice_prb"}
CASES = {
    "nemo": ("mcs", "mcs/logs/sutd_nemo/*.csv", {}),
    "nemo-no-history": ("mcs", "mcs/logs/sutd_nemo/*.csv", {"history": False}),
    "gnettrack": ("mcs", "mcs/logs/ucc_gnettrack/*.csv", {}),
    "gnettrack-no-history": ("mcs", "mcs/logs/ucc_gnettrack/*.csv", {"history": False}),
    "service-kpi": ("service", "service/service_kpi_kqi_165.csv", {}),
    "service-stream": ("service", "service/tractor_trial7_kpi.csv.gz", TRACTOR | {"window_s": 16}),
}


def peer_features(study):
    """Return what FLAML sees of each unit."""
    if not (hasattr(study, "log") and study.log.history):
        return study.features
    link = study.rows.link[study.scored]
    targets = pd.Series(study.labels, dtype=float).groupby(link)
    changes = pd.DataFrame(study.features).groupby(link).diff()
    return np.column_stack([study.features, targets.shift(1), targets.shift(2), changes])


def run_flaml(study, ordered, trials):
    """Return FLAML's headline score and CPU seconds."""
    arrays = {"X": peer_features(study), "y": study.labels}
    for number, fold in enumerate(study.split.folds):
        inner = study.inner(fold.train, 4)[0]
        parts = {"fit": fold.train[inner.train], "validation": fold.train[inner.test], "test": fold.test}
        arrays |= {f"{name}{number}": units for name, units in parts.items()}
    kind = (
        {"task": "regression", "metric": "mae"}
        if ordered
        else {"task": "classification", "metric": "accuracy"}
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "folds.npz"
        np.savez(path, **arrays)
        job = kind | {"path": str(path), "n_folds": len(study.split.folds), "trials": trials}
        answer = run_peer(peer_python("flaml", REQUIREMENTS), "flaml_search.py", job)
    decided = np.round(answer["predicted"]).clip(0, len(study.classes) - 1).astype(int)
    outcome = study.outcome({"decision": study.classes[decided]}, np.arange(len(decided)))
    return study.measure(study.tally(outcome))[study.headline], answer["cpu_s"]


def run_case(name, trials):
    """Return one row of the table."""
    task, pattern, options = CASES[name]
    spec, verb, run = task_run("compare", task, sorted(DATA.glob(pattern)), options | {"jobs": 1})

    def prepared():
        study = spec.resolve(verb.entry)(run.files, run.settings)
        return study, next(recipe for recipe in study.recipes() if recipe.name == "learned")

    with run.cores():
        prepared()[1].fit(prepared()[0].split.folds[0].train)  # loads the libraries and kernels
        study, recipe = prepared()
        ours = time_call(lambda: run_trials(study, [recipe])[0]["learned"])
    score = study.measure(study.tally(ours.value.outcome))[study.headline]
    peer_score, peer_s = run_flaml(study, task == "mcs", trials)
    return [
        name,
        study.headline,
        f"{score:.3f}",
        f"{peer_score:.3f}",
        ours.cpu_s,
        peer_s,
        peer_s / ours.cpu_s,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--trials", type=int, default=30, help="FLAML's trials in each fold")
    arguments = parser.parse_args()
    print_table(
        f"learned beside FLAML 2.8.0 with {arguments.trials} trials a fold",
        ["Table", "Metric", "learned", "FLAML", "learned, CPU-s", "FLAML, CPU-s", "Time ratio"],
        [run_case(name, arguments.trials) for name in arguments.cases or CASES],
    )
