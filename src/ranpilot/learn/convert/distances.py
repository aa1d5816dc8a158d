"""Support vector machines and nearest neighbours, in float64: their distances cancel badly in float32."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ranpilot.core.arrays import Floats
from ranpilot.learn.graph import Graph

MINKOWSKI_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1}


def add_svm_margins(graph: Graph, x: str, svm: Any) -> str:
    """Add `SVC.decision_function`: one column for two classes, else the votes of one against one."""
    n_classes = len(svm.classes_)
    if n_classes == 2:
        return add_binary_svms(graph, x, [svm])
    pairs = list(combinations(range(n_classes), 2))
    ends = np.cumsum([0, *svm.n_support_])
    weights = np.zeros((ends[-1], len(pairs)))
    sides = np.zeros((len(pairs), n_classes))
    for pair, (first, second) in enumerate(pairs):
        for own, row in ((first, second - 1), (second, first)):
            vectors = slice(ends[own], ends[own + 1])
            weights[vectors, pair] = svm.dual_coef_[row, vectors]
        sides[pair, [first, second]] = 1, -1
    margins = _add_kernel_sum(graph, x, svm, svm.support_vectors_, weights, svm.intercept_)
    won = graph.cast(graph.op("GreaterOrEqual", margins, 0.0), np.float32)
    votes = graph.dense(won, sides, (sides < 0).sum(axis=0))
    # As in scikit-learn, the summed margins, squeezed into (-1/3, 1/3), settle ties between votes.
    summed = graph.op("MatMul", margins, sides)
    return graph.op("Add", votes, graph.op("Div", graph.op("Softsign", summed), 3.0))


def add_binary_svms(graph: Graph, x: str, svms: Sequence[Any]) -> str:
    """Add the margins of two-class SVMs with one kernel, which is evaluated once for all of them."""
    stacked = np.concatenate([svm.support_vectors_ for svm in svms])
    vectors, place = np.unique(stacked, axis=0, return_inverse=True)
    owner = np.repeat(np.arange(len(svms)), [len(svm.support_) for svm in svms])
    weights = np.zeros((len(vectors), len(svms)))
    np.add.at(weights, (place, owner), np.concatenate([svm.dual_coef_[0] for svm in svms]))
    return _add_kernel_sum(graph, x, svms[0], vectors, weights, np.concatenate([s.intercept_ for s in svms]))


def _add_kernel_sum(graph: Graph, x: str, svm: Any, vectors: Floats, weights: Floats, bias: Floats) -> str:
    values, gamma = graph.cast(x, np.float64), svm._gamma
    if svm.kernel == "linear":
        weights = vectors.T @ weights
    elif svm.kernel == "rbf":
        squares = graph.op("ReduceSumSquare", values, [1])
        lifted = graph.op("Concat", values, squares, axis=1)
        slopes = np.vstack([2 * gamma * vectors.T, np.full(len(vectors), -gamma)])
        exponent = graph.op(
            "Gemm", lifted, graph.double(slopes), graph.double(-gamma * (vectors**2).sum(axis=1))
        )
        values = graph.op("Exp", exponent)
    else:
        values = graph.op("Gemm", values, graph.double(gamma * vectors.T), graph.double([svm.coef0]))
        values = graph.op("Tanh", values) if svm.kernel == "sigmoid" else graph.op("Pow", values, svm.degree)
    return graph.cast(graph.op("Gemm", values, graph.double(weights), graph.double(bias)), np.float32)


def add_neighbours(graph: Graph, x: str, knn: Any) -> str:
    """Add the vote of a kNN classifier, or the mean of a kNN regressor."""
    nearest = _add_nearest(graph, x, knn, knn._fit_X, knn.n_neighbors)
    weights = _add_weights(graph, x, knn, knn._fit_X, nearest)
    if hasattr(knn, "classes_"):
        return _add_vote(graph, nearest, weights, knn._y, len(knn.classes_))
    values = graph.op("Gather", knn._y.reshape(len(knn._y), -1).astype(np.float32), nearest)
    return graph.op("Einsum", graph.shares(weights), values, equation="nk,nko->no")


def add_bagged_neighbours(graph: Graph, x: str, bag: Any) -> str:
    """Add a bag of kNN classifiers that all read every feature, at about the cost of one.

    The nearest rows of the whole bag are found once. Each member then takes its first k draws among
    them; there are so many that a member falls short with a chance below one in a million.
    """
    samples, knn = bag.estimators_samples_, bag.estimators_[0]
    drawn, place = np.unique(samples, return_inverse=True)
    stored, labels = np.empty((len(drawn), bag.n_features_in_)), np.empty(len(drawn), dtype=np.int64)
    draws = np.zeros((len(drawn), len(samples)), dtype=np.float32)
    for index, (member, features) in enumerate(zip(bag.estimators_, bag.estimators_features_, strict=True)):
        stored[np.ix_(place[index], features)] = member._fit_X
        labels[place[index]] = member.classes_[member._y]
        draws[:, index] = np.bincount(place[index], minlength=len(drawn))
    k = knn.n_neighbors
    n_nearest = min(math.ceil((k + 5 * math.sqrt(k) + 9) / draws.mean()), len(drawn))
    nearest = _add_nearest(graph, x, knn, stored, n_nearest)
    counts = graph.op("Gather", draws, nearest)  # (rows, nearest, members)
    wanted = graph.op("Relu", graph.op("Sub", float(k), graph.op("CumSum", counts, 1, exclusive=1)))
    closeness = graph.op("Unsqueeze", _add_weights(graph, x, knn, stored, nearest), [2])
    weights = graph.op("Mul", graph.op("Min", counts, wanted), closeness)
    shares = graph.op("Div", weights, graph.op("Max", graph.op("ReduceSum", weights, [1]), 1e-30))
    return _add_vote(
        graph, nearest, graph.op("ReduceSum", shares, [2], keepdims=0), labels, len(bag.classes_)
    )


def _add_nearest(graph: Graph, x: str, knn: Any, stored: Floats, count: int) -> str:
    """Add the positions of the nearest stored rows, nearest first; of equals, the earlier comes first."""
    rows, stored = graph.cast(x, np.float64), stored.astype(np.float64)
    if MINKOWSKI_POWERS[knn.effective_metric_] == 2:
        # A row's own length is the same for all stored rows, so it is left out.
        centre = stored.mean(axis=0)
        centred = stored - centre
        slopes, lengths = graph.double(-2 * centred.T), graph.double((centred**2).sum(axis=1))
        distance = graph.op("Gemm", graph.op("Sub", rows, graph.double(centre)), slopes, lengths)
    else:
        distance = graph.double(0)
        for feature, column in enumerate(stored.T):  # one at a time, to keep memory at (rows, stored)
            gap = graph.op("Sub", graph.columns(rows, [feature]), graph.double(column))
            distance = graph.op("Add", distance, graph.op("Abs", gap))
    return graph.ops("TopK", 2, distance, [count], largest=0)[1]


def _add_weights(graph: Graph, x: str, knn: Any, stored: Floats, nearest: str) -> str:
    if knn.weights != "distance":
        return graph.op("Expand", 1.0, graph.op("Shape", nearest))
    gaps = graph.op("Sub", graph.op("Gather", stored, nearest), graph.op("Unsqueeze", x, [1]))
    norm = f"ReduceL{MINKOWSKI_POWERS[knn.effective_metric_]}"
    # The floor lets exact matches outweigh all other neighbours, as they do in scikit-learn.
    return graph.op("Reciprocal", graph.op("Max", graph.op(norm, gaps, [2], keepdims=0), 1e-20))


def _add_vote(graph: Graph, nearest: str, weights: str, labels: Any, n_classes: int) -> str:
    empty = graph.op("Mul", graph.columns(weights, [0]), np.zeros(n_classes))
    voted = graph.op("Gather", labels, nearest)
    return graph.shares(graph.op("ScatterElements", empty, voted, weights, axis=1, reduction="add"))
