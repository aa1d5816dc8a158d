"""Users' estimators and policy classes join a comparison on equal terms."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import ranpilot
from ranpilot import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
RULES_ONLY = {"policies": "majority", "rows": 90, "jobs": 1}
LOOPS = {
    "mcs": ("CqiWithOffset", "olla", {"speed_kmh": 3, "fading": "diverse", "links": 4, "slots": 1000}),
    "cell": ("Hysteresis", "a3", {"vehicles": 12, "duration_s": 30}),
    "nbiot": ("ByCoverage", "static", {"devices": 20, "duration_s": 600, "runs": 2}),
}


class Commonest:
    def fit(self, X, y):
        names, counts = np.unique(y, return_counts=True)
        self.name = names[counts.argmax()]

    def predict(self, X):
        return np.full(len(X), self.name)


class Contrary(GaussianNB):
    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmin(axis=1)]


def saved(result, folder):
    result.files["model"](folder / "model")
    return ranpilot.load(folder / "model")


def log():
    random = np.random.default_rng(0)
    sinr_db = random.uniform(0, 25, 600)
    mcs = np.round(sinr_db + random.normal(size=600)).clip(0, 27)
    sinr_db[::50] = np.nan
    return pd.DataFrame({"drive": np.arange(600) // 100, "sinr_db": sinr_db, "mcs": mcs})


def test_a_class_meets_the_same_splits_and_stays_code():
    table = ranpilot.simulate("service", rows=90)
    table = pd.concat([table, table[table["service"] == table["service"][0]].assign(latency_ms=range(10))])
    result = ranpilot.compare(
        "service", table, policy=Commonest, keep="Commonest", policies="majority", jobs=1
    )
    scores = result.findings.policies
    assert scores["Commonest"].metrics["accuracy"] == scores["majority"].metrics["accuracy"]
    assert result.findings.saved == "ranges" and "code of your own" in result.findings.caveats[-1]


def test_a_saved_classifier_decides_as_scikit_learn_does(tmp_path):
    table = ranpilot.simulate("service", rows=90)
    own = {"policy": {"tree": DecisionTreeClassifier()}, "keep": "tree", "policies": "majority"}
    model = saved(ranpilot.compare("service", table, **own, jobs=1), tmp_path)
    names, new = [spec.name for spec in model.inputs], ranpilot.simulate("service", rows=200, seed=1)
    tree = DecisionTreeClassifier(random_state=0).fit(table[names], table["service"])
    answer = model.decide(new)
    assert model.name == "tree" and answer["fallback"].mean() < 0.2
    assert (answer["decision"] == tree.predict(new[names]))[~answer["fallback"]].all()


def test_a_regressor_is_saved_too_and_missing_values_are_filled_for_it(tmp_path):
    own = {"line": LinearRegression(), "bayes": GaussianNB()}
    result = ranpilot.compare("mcs", log(), policy=own, keep="line", policies="lookup", history=False, jobs=1)
    filled = log().fillna(log().median())
    line = np.polyfit(filled["sinr_db"], filled["mcs"], 1)
    sinr_db = np.array([2.2, 10.1, 19.8])
    decided = saved(result, tmp_path).decide({"sinr_db": sinr_db})["decision"]
    assert decided.tolist() == np.round(np.polyval(line, sinr_db)).tolist()
    assert result.table.loc["bayes", "mae_steps"] < 2


def test_a_beam_classifier_is_saved(tmp_path):
    own = {"policy": {"tree": DecisionTreeClassifier()}, "keep": "tree", "policies": "constant"}
    table = ranpilot.simulate("beam", episodes=4, scenes=6)
    result = ranpilot.compare("beam", table, **own, effort="quick", jobs=1)
    powers = table.filter(regex=r"^power_db_\d+$").to_numpy()
    # An unpruned tree knows its training rows by heart.
    assert (saved(result, tmp_path).decide(table)["decision"] == powers.argmax(axis=1)).mean() > 0.95


def test_an_estimator_with_its_own_predict_is_scored_by_it():
    result = ranpilot.compare("service", policy=Contrary, keep="Contrary", **RULES_ONLY)
    assert result.table.loc["Contrary", "accuracy"] < 0.05 and result.findings.saved == "ranges"


def test_an_unseeded_estimator_gets_the_runs_seed():
    forest = RandomForestClassifier(2, max_depth=2)
    first, second = (ranpilot.compare("service", policy=forest, **RULES_ONLY).table for _ in range(2))
    assert first.equals(second) and forest.random_state is None


@pytest.mark.parametrize("task", LOOPS)
def test_the_example_classes_join_their_closed_loops(task):
    name, rule, small = LOOPS[task]
    own = f"{EXAMPLES / 'own_policy.py'}:{name}"
    result = ranpilot.compare(task, policy=own, policies=rule, effort="quick", jobs=1, **small)
    key = "throughput_bps" if task == "cell" else "goodput_bps"
    assert result.table.loc[name, key] > 0.5 * result.table.loc[rule, key]


@pytest.mark.parametrize(
    ("file", "name"), [("own_estimator.py", "forest"), ("own_policy.py", "CqiWithOffset")]
)
def test_the_examples_run_as_scripts(file, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(EXAMPLES / file, run_name="__main__")["result"].table.loc[name, "kind"] == "learned"


BROKEN = """
class Divides:
    def fit(self, X, y=None): pass
    def predict(self, X): return 1 / 0
    decide = predict
class Needy:
    def __init__(self, depth): pass
class TooHigh:
    def decide(self, observation): return 0 * observation["slot"] + 99
"""


@pytest.mark.parametrize(
    ("task", "entry", "message"),
    [
        (
            "service",
            "broken_policies:Divides",
            r"policy Divides failed: ZeroDivisionError.*broken_policies.py, line 4",
        ),
        ("mcs", "broken_policies:Divides", r"policy Divides failed: ZeroDivisionError.*line 4"),
        ("mcs", "broken_policies:TooHigh", r"policy TooHigh failed: The action for link 0 is 99"),
        ("service", "broken_policies:TooHigh", r"needs the methods fit\(X, y\) and predict"),
        ("service", "broken_policies:Needy", r"policy Needy failed: TypeError.*depth"),
        ("service", "broken_policies:Absent", "defines nothing named 'Absent'"),
        ("service", "no_such_module:Name", "Run in the folder of its module"),
        ("service", "raises.py:Name", r"KeyError.*raises.py, line 1"),
        ("service", "Divides", "write it as module:Name"),
    ],
)
def test_a_faulty_policy_is_named(task, entry, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("broken_policies.py").write_text(BROKEN)
    Path("raises.py").write_text("{}[0]")
    small = (
        RULES_ONLY
        if task == "service"
        else {**LOOPS[task][2], "policies": "olla", "effort": "quick", "jobs": 1}
    )
    with pytest.raises(InputError, match=message):
        ranpilot.compare(task, policy=entry, **small)
