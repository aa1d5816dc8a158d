"""Times `learned` on MCS logs when it decides, and the compiled MLP beside scikit-learn's.

python benchmarks/speed_mcs_logs.py
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, RANPILOT, print_table, time_call, time_command
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import ranpilot
from ranpilot.learn.mlp import MlpClassifier

LOGS = sorted(DATA.glob("mcs/logs/sutd_nemo/*.csv"))
ROW = {"sinr_db": 12.0, "rsrp_dbm": -105.0, "rsrq_db": -11.0, "mcs": 15.0, "time": 0.0}
N_CALLS = 1000


def deciding(folder):
    """Return the rows for loading a model, deciding on one row, and `predict` on a million."""
    ranpilot.compare("mcs", LOGS, policies="learned", keep="learned").save(folder / "run")
    model = ranpilot.load(folder / "run")
    state = model.step(ROW)[1]
    first = time_call(lambda: [model.decide(ROW) for _ in range(N_CALLS)], 3)
    later = time_call(lambda: [model.step(ROW, state) for _ in range(N_CALLS)], 3)
    log = pd.concat(map(pd.read_csv, LOGS))[["RSRP", "RSRQ", "SINR", "PDSCH_MCS"]]
    million = log.iloc[np.arange(10**6) % len(log)].assign(Time=1.7e9 + 0.5 * np.arange(10**6))
    million.to_csv(folder / "million.csv", index=False)
    predict = time_command(
        [*RANPILOT, "predict", folder / "run", folder / "million.csv", "-o", folder / "out.csv"]
    )
    load = time_command(
        [sys.executable, "-c", f"import ranpilot; ranpilot.load({str(folder / 'run')!r}).decide({ROW})"]
    )
    return [
        ["One row, fresh state", f"{1e6 * first.cpu_s / N_CALLS:.0f} µs"],
        ["One row, carried state", f"{1e6 * later.cpu_s / N_CALLS:.0f} µs"],
        ["Load and decide once", f"{load.cpu_s:.2f} s"],
        ["predict, a million rows", f"{predict.cpu_s:.1f} s, {predict.peak_mb:.0f} MB"],
    ]


def training():
    """Return the rows for 50 epochs of the paper's 5-44-43-13 net on 4,700 rows."""
    X = np.random.default_rng(0).random((4700, 5), dtype=np.float32)
    y = (13 * X[:, 0]).astype(int)
    same = {"hidden_layer_sizes": (44, 43), "solver": "sgd", "batch_size": 32}
    nets = {
        "ranpilot": MlpClassifier(max_epochs=50, patience=50, **same),
        "scikit-learn": MLPClassifier(max_iter=50, n_iter_no_change=50, nesterovs_momentum=False, **same),
    }
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        return [
            [
                f"50 epochs of the paper's net, {name}",
                f"{time_call(lambda n=net: n.fit(X, y), 2).cpu_s:.2f} s",
            ]
            for name, net in nets.items()
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table("MCS on logs", ["Work", "CPU time"], [*deciding(Path(scratch)), *training()])
