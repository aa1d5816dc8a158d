"""Runs an ONNX graph. This is the only module that imports ONNX Runtime."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranpilot.core.arrays import Array
from ranpilot.core.errors import ModelError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when the library loads

import onnx
import onnxruntime

_STANDARD_DOMAINS = ("", "ai.onnx.ml")
_CELLS_A_BATCH = 2**18
_MOST_ROWS_A_BATCH = 2048


class Predictor:
    """A graph with one float32 input of shape (rows, features), ready to run on one thread.

    It is safe to call from several threads at once. A graph that is damaged, refers to other files or
    uses operators outside the ONNX standard raises `ModelError` before ONNX Runtime sees it.
    """

    def __init__(self, onnx: bytes) -> None:
        graph = _checked_graph(onnx)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(
                onnx, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
            (source,) = self._session.get_inputs()
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"The ONNX graph cannot be loaded: {error}") from None
        self._input = source.name
        self._outputs = [self._session.get_outputs()[0].name]
        # The widest constant, such as the stored rows of a kNN, sets the memory that one row needs.
        widest = max((size for tensor in graph.initializer for size in tensor.dims), default=1)
        self._batch = min(max(_CELLS_A_BATCH // max(widest, 1), 8), _MOST_ROWS_A_BATCH)

    def __call__(self, X: ArrayLike) -> Array:
        """Return the graph's first output for rows of shape (rows, features)."""
        rows = np.asarray(X)
        if len(rows) <= self._batch:
            return self._run(rows)
        first = self._run(rows[: self._batch])
        values = np.empty((len(rows), *first.shape[1:]), dtype=first.dtype)
        values[: self._batch] = first
        for start in range(self._batch, len(rows), self._batch):
            values[start : start + self._batch] = self._run(rows[start : start + self._batch])
        return values

    def _run(self, rows: Array) -> Array:
        try:
            return self._session.run(self._outputs, {self._input: np.ascontiguousarray(rows, np.float32)})[0]
        except Exception as error:
            raise ModelError(f"The ONNX graph fails on rows of shape {rows.shape}: {error}") from None


def _checked_graph(content: bytes) -> onnx.GraphProto:
    try:
        model = onnx.ModelProto.FromString(content)
    except Exception:
        raise ModelError("The ONNX graph is damaged; save or copy the model again.") from None
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise ModelError(f"The ONNX graph keeps {part.name!r} in another file, which is never read.")
        if isinstance(part, onnx.NodeProto) and not (
            part.domain in _STANDARD_DOMAINS and onnx.defs.has(part.op_type, part.domain)
        ):
            name = f"{part.domain}.{part.op_type}".lstrip(".")
            raise ModelError(f"The ONNX graph uses {name!r}, which is not a standard operator.")
    return model.graph


def _parts(message: Any) -> Iterator[Any]:
    """Yield a protobuf message and every message inside it, at any depth."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in value if field.is_repeated else (value,):
                yield from _parts(inner)
