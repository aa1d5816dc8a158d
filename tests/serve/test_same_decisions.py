"""For every task: the library, `predict` and both protocols give the decisions that were scored."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton

import ranpilot
from ranpilot.tasks.registry import task_names

NAMES = ["service", "service-window", "mcs-log", "mcs", "beam", "beam-history", "cell", "nbiot"]
MISSING = 2147483647.0
every_case = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(scope="module")
def everything(case, start_server):
    with start_server(*(f"{name}={case(name).folder}" for name in NAMES)) as server:
        yield server


def scored(case):
    """Return three recordings as named columns, each row's recording, and the scored decisions."""
    replay, model = case.replay, case.model
    keep = np.flatnonzero(replay.link < (3 if model.roles.series else 1))
    rows = {spec.name: replay.rows[spec.name][keep] for spec in model.inputs}
    link = replay.link[keep]
    rows |= {name: np.array([f"link {n}" for n in link], dtype=object) for name in model.roles.series[:1]}
    return rows, link, replay.decision[keep].tolist()


def pieces(rows, link):
    """Yield the first recording's start in pieces of growing length, never parting rows of one time."""
    n_rows = int(np.sum(link == 0))
    time = rows.get("time", np.arange(len(link)))[:n_rows]
    allowed = np.append(np.flatnonzero(np.diff(time, prepend=-1) != 0), n_rows)
    for start, stop in pairwise(
        allowed[[n for n in (0, 1, 2, 3, 5, 6, 9, 10, 20, 21, 50) if n < len(allowed)]]
    ):
        yield slice(start, stop), {name: values[start:stop] for name, values in rows.items()}


def plain(values):
    return [None if value != value else value for value in values.tolist()]


def by_library(server, name, model, rows, state):
    answer, state = model.step(rows, state)
    return answer["decision"].tolist(), state


def by_v1(server, name, model, rows, state):
    instances = [dict(zip(rows, row, strict=True)) for row in zip(*map(plain, rows.values()), strict=True)]
    status, reply = server.call(f"/v1/models/{name}:predict", {"instances": instances, "state": state})
    assert status == 200, reply
    return [row["decision"] for row in reply["predictions"]], reply.get("state")


def by_v2_json(server, name, model, rows, state):
    inputs = [
        {"name": key, "shape": values.shape, "datatype": "BYTES" if values.dtype == object else "FP64"}
        | {"data": plain(values.ravel())}
        for key, values in rows.items()
    ]
    status, reply = server.call(f"/v2/models/{name}/infer", {"inputs": inputs + ([state] if state else [])})
    assert status == 200, reply
    outputs = {tensor["name"]: tensor for tensor in reply["outputs"]}
    return outputs["decision"]["data"], outputs.get("state")


def by_tritonclient(server, name, model, rows, state):
    inputs = []
    for key, values in (rows | ({} if state is None else {"state": state})).items():
        is_text = values.dtype == object
        inputs.append(triton.InferInput(key, list(values.shape), "BYTES" if is_text else "FP64"))
        inputs[-1].set_data_from_numpy(
            values if is_text else np.nan_to_num(values.astype(float), nan=MISSING)
        )
    with triton.InferenceServerClient(server.address) as client:
        reply = client.infer(name, inputs)
    decisions = [
        value.decode() if isinstance(value, bytes) else value for value in reply.as_numpy("decision").tolist()
    ]
    return decisions, reply.as_numpy("state")


every_way = pytest.mark.parametrize("ask", [by_library, by_v1, by_v2_json, by_tritonclient])


def test_every_task_has_a_case(case):
    assert sorted(case.names) == sorted(NAMES)
    assert {case(name).model.task for name in NAMES} == set(task_names())


@every_case
def test_predict_repeats_the_scored_decisions(case, name, tmp_path):
    rows, _, decisions = scored(case(name))
    assert len(set(decisions)) > 1
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    assert ranpilot.predict(case(name).folder, tmp_path / "rows.csv")["decision"].tolist() == decisions
    assert case(name).model.decide(rows)["decision"].tolist() == decisions


@every_case
@every_way
def test_one_request_repeats_them(case, everything, name, ask):
    everything.call("/")
    rows, _, decisions = scored(case(name))
    assert ask(everything, name, case(name).model, rows, None)[0] == decisions


@every_case
@every_way
def test_pieces_with_the_state_carried_repeat_them(case, everything, name, ask):
    everything.call("/")
    rows, link, decisions = scored(case(name))
    state = None
    for place, piece in pieces(rows, link):
        decided, state = ask(everything, name, case(name).model, piece, state)
        assert decided == decisions[place]


@every_case
def test_any_state_and_extreme_values_get_an_answer_or_a_refusal(case, everything, name):
    width = case(name).model.state_size
    rows, link, _ = scored(case(name))
    piece = list(pieces(rows, link))[-1][1]
    random = np.random.default_rng(0)
    extremes = [0, 1, -1, 0.5, 7, 1e6, -1e6, 1e18, -1e18, 1e200, 1e300, 3e300, -3e300]
    everything.call("/")
    for turn in range(30):
        sent = {
            key: random.choice(extremes, values.shape) if turn % 2 and values.dtype != object else values
            for key, values in piece.items()
        }
        instances = [
            dict(zip(sent, row, strict=True)) for row in zip(*map(plain, sent.values()), strict=True)
        ]
        state = [[1, *random.choice(extremes, width)]] if width else None
        status, reply = everything.call(
            f"/v1/models/{name}:predict", {"instances": instances, "state": state}
        )
        assert status in (200, 400), reply


def test_serving_imports_no_library_that_trains_or_draws(case):
    code = (
        "import sys, ranpilot.serve.server as s\n"
        "s.build_app(s.named_models(sys.argv[1:]))\n"
        "print(*{'sklearn', 'jax', 'matplotlib', 'lightgbm', 'pandas'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, *(f"{name}={case(name).folder}" for name in NAMES)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == ""
