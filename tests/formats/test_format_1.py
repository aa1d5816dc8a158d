"""What a release stored must open in every later one. The folders in `1/` are never regenerated.

Each holds a small run on simulated data: its `results.json` and `model/`, some input rows, and the answers that the
model gave to them when it was saved.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import ranpilot
from ranpilot.core.findings import RESULTS_FORMAT, Findings
from ranpilot.core.notes import DataNotes
from ranpilot.tasks.registry import task_names

RUNS = sorted((Path(__file__).parent / "1").iterdir())
every_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)


def test_every_task_has_a_stored_run():
    assert {json.loads((run / "results.json").read_bytes())["task"] for run in RUNS} == set(task_names())


@every_run
def test_a_stored_model_decides_as_it_did(run):
    stored = pd.read_csv(run / "answers.csv", dtype={"decision": str})
    answers = ranpilot.predict(run / "model", run / "rows.csv")
    assert set(stored) <= set(answers)
    assert answers["fallback"].tolist() == stored["fallback"].tolist()
    # Processors round float32 differently, which can turn a near tie.
    assert (answers["decision"].astype(str) == stored["decision"]).mean() >= 0.98


@every_run
def test_stored_results_have_the_keys_of_todays_and_match_their_model(run):
    stored = json.loads((run / "results.json").read_bytes())
    today = Findings(verdict="", data=DataNotes()).as_json()
    assert stored["format"] == RESULTS_FORMAT, "a new format needs a migration, tested here"
    assert set(stored) <= set(today) and set(stored["data"]) <= set(today["data"])
    model = ranpilot.load(run)
    assert model.scores == stored["policies"][stored["saved"]]["metrics"]
