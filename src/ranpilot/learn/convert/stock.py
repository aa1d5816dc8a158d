"""Any other scikit-learn estimator, through skl2onnx."""

import threading
from typing import Any

from sklearn.base import is_classifier

from ranpilot.core.errors import ModelError
from ranpilot.learn.graph import OPSETS, Graph

_ONE_AT_A_TIME = threading.Lock()  # skl2onnx keeps its converters' state in globals


def add_stock(graph: Graph, x: str, estimator: Any) -> str:
    """Add a transformer's output, a regressor's values, or a classifier's probabilities or margins."""
    classifier = is_classifier(estimator)
    with _ONE_AT_A_TIME:
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import FloatTensorType

        try:
            model = convert_sklearn(
                estimator,
                name="stock",
                initial_types=[("rows", FloatTensorType([None, estimator.n_features_in_]))],
                target_opset=dict(OPSETS),
                options={id(estimator): {"zipmap": False}} if classifier else None,
            )
        except Exception as error:  # converters raise errors of many kinds
            reason = str(error).partition("\n")[0][:200]
            raise ModelError(f"{type(estimator).__name__} cannot be written as ONNX: {reason}") from None
    output = graph.embed(model.SerializeToString(), x, output=1 if classifier else 0)
    return graph.cast(graph.op("Flatten", output), "float32")
