"""Runs FLAML on prepared folds, and prints its held-out predictions and CPU time."""

import json
import sys
import time

import numpy as np
from flaml import AutoML

job = json.loads(sys.argv[1])
data = np.load(job["path"])
raw, y = data["X"], data["y"]
predicted, started = np.zeros(len(y)), time.process_time()
for fold in range(job["n_folds"]):
    fit, validation, test = (data[f"{part}{fold}"] for part in ("fit", "validation", "test"))
    train = np.concatenate([fit, validation])
    X = np.where(np.isnan(raw), np.nanmedian(raw[train], axis=0), raw)  # as FLAML fills data frames
    common = {"task": job["task"], "metric": job["metric"], "n_jobs": 1, "seed": 0, "verbose": 0}
    search = AutoML()
    search.fit(X[fit], y[fit], X_val=X[validation], y_val=y[validation], max_iter=job["trials"], **common)
    # With validation rows of its own given, FLAML does not refit on them; ranpilot learns from them too.
    final = search.model.estimator.fit(X[train], y[train])
    predicted[test] = final.predict(X[test])
print(json.dumps({"cpu_s": time.process_time() - started, "predicted": predicted.tolist()}))
