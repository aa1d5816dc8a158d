"""Limits on the rows that a learner sees, for those whose cost grows faster than their data."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if

from ranpilot.core.arrays import Array, Floats, Ints
from ranpilot.core.random import stream

SVM_ROWS = 3000
"""Fitting an SVM takes time that grows with the square of its rows, or worse."""
KNN_ROWS = 5000
"""Each decision of a kNN looks at every stored row."""


def capped_rows(labels: Array, most: int, seed: int) -> Ints:
    """Return the rising positions of at most `most` random rows, among them one of every class that fits."""
    if len(labels) <= most:
        return np.arange(len(labels))
    order = stream(seed, "row cap").permutation(len(labels))
    later = np.ones(len(labels), dtype=bool)
    later[np.unique(labels[order], return_index=True)[1]] = False
    return np.sort(order[np.argsort(later, kind="stable")[:most]])


class Capped(ClassifierMixin, BaseEstimator):
    """A classifier fitted on at most `max_rows` rows, chosen by `capped_rows`."""

    def __init__(self, estimator: Any, max_rows: int, random_state: int = 0) -> None:
        self.estimator = estimator
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a copy of the estimator, as `estimator_`."""
        labels = np.asarray(y)
        kept = capped_rows(labels, self.max_rows, self.random_state)
        self.estimator_ = clone(self.estimator).fit(np.asarray(X)[kept], labels[kept])
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's class."""
        return self.estimator_.predict(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return probabilities of shape (rows, classes)."""
        return self.estimator_.predict_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the estimator's margins."""
        return self.estimator_.decision_function(X)
