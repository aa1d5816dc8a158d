"""LightGBM with the settings that make it repeatable, quiet and single-threaded."""

from typing import Any

import lightgbm

_REPEATABLE: dict[str, Any] = {"n_jobs": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}


def boosted_classifier(seed: int, **settings: Any) -> lightgbm.LGBMClassifier:
    """Return an unfitted classifier. It grows a tree for each class and round, so keep both few."""
    return lightgbm.LGBMClassifier(random_state=seed, **_REPEATABLE | settings)
