import numpy as np
import pandas as pd
import pytest

import ranpilot


@pytest.fixture(scope="session")
def drives():
    """Twelve passes along a road 15 m from a site at (0, 0), whose 16 beams fan out evenly in the sine."""
    draw = np.random.default_rng(0)
    drive, step = np.divmod(np.arange(12 * 30), 30)
    y_m = (step - 15 + draw.uniform(0, 1, 12)[drive]) * np.where(drive % 2, 1.6, -1.6)
    x_m = 15 + draw.normal(0, 0.3, 12)[drive]
    off = (y_m / np.hypot(x_m, y_m))[:, None] - np.linspace(-0.9, 0.9, 16)
    powers_db = 10 * np.log10(np.exp(-((off / 0.25) ** 2)) + 0.02) - 60 + draw.normal(0, 0.2, off.shape)
    columns = {f"power_db_{beam}": powers_db[:, beam].round(3) for beam in range(16)}
    return pd.DataFrame({"drive": drive, "x_m": x_m.round(2), "y_m": y_m.round(2), **columns})


@pytest.fixture(scope="session")
def results(drives):
    """A comparison for each kind of input."""
    options = {"position": {"site": "0,0"}, "probes": {"probes": 4}, "history": {}}
    return {
        kind: ranpilot.compare("beam", drives, inputs=kind, effort="quick", jobs=1, **more)
        for kind, more in options.items()
    }
