"""A user's fitted estimator as a policy that can be saved."""

from typing import Any

import numpy as np

from ranpilot.core.arrays import Ints
from ranpilot.core.policy import Policy
from ranpilot.learn.foreign import class_scores, regression
from ranpilot.learn.graph import Graph
from ranpilot.tasks.mcs.logs.data import Log
from ranpilot.tasks.mcs.logs.policies import N_INDICES, Classifier, Correction
from ranpilot.tasks.mcs.logs.train import fit_lookup


def own_policy(estimator: Any, log: Log, units: Ints) -> Policy:
    """Return a classifier like the paper's, or a regressor as a move up from index 0, backed by the lookup."""
    X, inputs, lookup = log.features[units], log.inputs(units), fit_lookup(log, units)
    if hasattr(estimator, "classes_"):
        classes = lookup.arrays["classes"]
        return Classifier(
            inputs=inputs,
            parameters={"classes": classes.tolist()},
            arrays={"classes": classes},
            onnx=class_scores(estimator, X, classes),
            onnx_runs_alone=True,
            backup=lookup,
        )
    graph = Graph(1 + X.shape[1])
    value = graph.embed(regression(estimator, X), graph.columns(graph.input, 1 + np.arange(X.shape[1])))
    move = graph.op("Clip", graph.op("Round", value), 0.0, N_INDICES - 1.0)
    return Correction(
        inputs=inputs,
        parameters={"measurement": log.names[0], "usual_position": 0, "features": list(log.names)},
        arrays={"classes": np.arange(N_INDICES), "thresholds": np.empty(0)},
        onnx=graph.finish(graph.op("Mul", move, [1.0, np.nan])),  # a regressor states no confidence
        backup=lookup,
    )
