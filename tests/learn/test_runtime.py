import subprocess
import sys

import numpy as np
import onnx
import pytest

from ranpilot.core.errors import ModelError
from ranpilot.learn.graph import Graph
from ranpilot.learn.runtime import Predictor
from ranpilot.learn.screening import FIELDS


def doubling():
    graph = Graph(2)
    return graph.finish(graph.dense(graph.input, 2 * np.eye(2), [0, 0]))


@pytest.mark.parametrize("n_rows", [0, 1, 2048, 5000])
def test_batches_keep_every_row_in_order(n_rows):
    X = np.arange(2 * n_rows).reshape(2, n_rows).T
    np.testing.assert_array_equal(Predictor(doubling())(X), 2 * X)


def test_graphs_embed_behind_preprocessing():
    graph = Graph(3)
    front = graph.op("Sub", graph.columns(graph.input, [2, 0]), 1.0)
    once = graph.embed(doubling(), front)
    content = graph.finish(graph.mean([once, graph.embed(doubling(), once)], [3, 1]))
    onnx.checker.check_model(content, full_check=True)
    assert Predictor(content)([[3, 0, 5]]).tolist() == [[10, 5]]


def test_weights_in_another_file_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load_from_string(doubling())
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    with pytest.raises(ModelError, match="another file"):
        Predictor((tmp_path / "model.onnx").read_bytes())


def test_the_screen_knows_every_way_from_a_graph_to_a_tensor():
    for message, fields in FIELDS.items():
        real = getattr(onnx, message).DESCRIPTOR.fields
        assert {(name, number) for name, (number, _) in fields.items()} <= {(f.name, f.number) for f in real}
        assert {f.name for f in real if f.message_type and f.message_type.name in FIELDS} <= set(fields)


def test_operators_outside_the_standard_are_refused():
    model = onnx.load_from_string(doubling())
    model.graph.node[0].domain, model.graph.node[0].op_type = "com.microsoft", "Gelu"
    with pytest.raises(ModelError, match="not a standard operator"):
        Predictor(model.SerializeToString())


@pytest.mark.parametrize("content", [b"", b"not a model", doubling()[:60]])
def test_a_damaged_graph_is_refused(content):
    with pytest.raises(ModelError):
        Predictor(content)


def test_rows_of_the_wrong_width_are_refused():
    with pytest.raises(ModelError, match=r"shape \(1, 3\)"):
        Predictor(doubling())([[1, 2, 3]])


def test_running_a_graph_imports_no_training_library():
    code = "import sys, ranpilot.learn.runtime; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"sklearn", "pandas", "jax", "numba", "lightgbm", "scipy", "onnx"} & set(loaded.stdout.split())
