"""Checks for what could flatter a score on a table."""

from collections.abc import Mapping, Sequence

import numpy as np

from ranpilot.core.arrays import Array, Floats, Ints
from ranpilot.core.study import Fold
from ranpilot.evaluate.splits import most_common

GIVEAWAY_ACCURACY = 0.98


def duplicate_share(hashes: Array, folds: Sequence[Fold]) -> float:
    """Return the share of held-out rows that also occur in their fold's training part."""
    return float(np.concatenate([np.isin(hashes[fold.test], hashes[fold.train]) for fold in folds]).mean())


def giveaways(columns: Mapping[str, Floats], labels: Ints, fold: Fold) -> dict[str, float]:
    """Return the columns that alone all but determine the label, each with its accuracy.

    A held-out row gets the usual label of the nearest training value. To count, a column must also make
    at most a fifth of the errors that always giving the commonest label makes.
    """
    truth = labels[fold.test]
    plain_error = (truth != np.bincount(labels[fold.train]).argmax()).mean()
    found = {}
    for name, column in columns.items():
        values = np.nan_to_num(column, nan=-1e300)
        seen, key = np.unique(values[fold.train], return_inverse=True)
        nearest = np.searchsorted(seen[1:] / 2 + seen[:-1] / 2, values[fold.test])
        accuracy = float((most_common(key, labels[fold.train])[nearest] == truth).mean())
        if accuracy >= GIVEAWAY_ACCURACY and 1 - accuracy < plain_error / 5:
            found[name] = accuracy
    return found
