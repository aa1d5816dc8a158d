import numpy as np
import pandas as pd
import pytest

from ranpilot.radio import tr38901, units


def test_losses_and_probabilities_match_the_vectors(data):
    for row in pd.read_csv(data / "cell/tr38901_vectors.csv").itertuples():
        scenario = tr38901.SCENARIOS[row.scenario.lower()]
        link = (scenario, row.d2d_m, row.fc_ghz * 1e9, row.h_bs_m, row.h_ut_m)
        assert tr38901.los_loss_db(*link) == pytest.approx(row.pl_los_db, abs=0.01)
        assert tr38901.nlos_loss_db(*link) == pytest.approx(row.pl_nlos_db, abs=0.01)
        assert tr38901.los_loss_db(*link) == pytest.approx(row.sionna_pl_los_db, abs=1e-4)
        assert tr38901.los_probability(scenario, row.d2d_m) == pytest.approx(row.p_los, abs=1e-6)
        assert tr38901.NLOS_SHADOWING_DB[scenario] == row.sigma_nlos_db
        assert tr38901.LOS_DECORRELATION_M[scenario] == row.dcorr_los_m


def test_arrays_give_what_floats_give():
    ground_m = np.array([0.0, 10.0, 300.0])
    losses_db = tr38901.nlos_loss_db(tr38901.UMI, ground_m, 28e9, 10.0, 1.5)
    assert losses_db == pytest.approx(
        [tr38901.nlos_loss_db(tr38901.UMI, d, 28e9, 10.0, 1.5) for d in ground_m]
    )
    assert losses_db[0] == losses_db[1]


def test_units_match_textbook_values():
    assert units.free_space_loss_db(1000, carrier_hz=1e9) == pytest.approx(92.45, abs=0.005)
    assert units.noise_dbm(20e6, 7) == pytest.approx(-94.0, abs=0.02)
    assert units.from_db(units.to_db([0.0, 2.0])) == pytest.approx([0.0, 2.0])
