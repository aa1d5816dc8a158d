import numpy as np
import pytest
from scipy import stats
from scipy.special import j0

from ranpilot.core.jit import keyed_uniform
from ranpilot.radio.fading import N_WAVES, doppler_hz, fade


def faded(link, turns, n_slots, first=0, subbands=1, antennas=1, mean_lin=1.0):
    sinr_lin = np.full(n_slots, mean_lin)
    fade(7, link, turns, first, subbands, antennas, sinr_lin)
    return sinr_lin


def test_doppler_at_120_kmh_and_3_5_ghz():
    assert doppler_hz(np.array(120 / 3.6), 3.5e9) == pytest.approx(389.2, abs=0.1)


@pytest.mark.parametrize("turns", [0.005, 0.05, 0.195])
def test_power_has_the_autocorrelation_of_clarkes_model(turns):
    power = np.array([faded(link, turns, 2000) for link in range(400)]) - 1
    lags = np.unique(np.round(np.linspace(0, 2 / turns, 25)).astype(int))
    found = [np.mean(power[:, lag:] * power[:, : 2000 - lag]) / np.mean(power**2) for lag in lags]
    # 32 waves lower every value by up to 1/31, and sampling adds about 0.01.
    assert found == pytest.approx(j0(2 * np.pi * turns * lags) ** 2, abs=0.055)


@pytest.mark.parametrize("antennas", [1, 2, 4])
def test_power_is_gamma_distributed(antennas):
    power = np.concatenate([faded(link, 0.1, 500, antennas=antennas)[::25] for link in range(1000)])
    # 20,000 draws put the 99% bound of the distance at 0.012; 32 waves add 0.007.
    assert stats.kstest(power, stats.gamma(antennas, scale=1 / antennas).cdf).statistic < 0.019


@pytest.mark.parametrize("subbands", [3, 4, 6])
def test_effective_sinr_keeps_the_mean_capacity_of_its_subbands(subbands):
    effective = np.concatenate([faded(link, 0.1, 1000, 0, subbands, 2, 10.0) for link in range(100)])
    capacity = stats.gamma(2, scale=5).expect(np.log1p)
    assert np.log1p(effective).mean() == pytest.approx(capacity, abs=0.01)
    spread = np.sqrt(stats.gamma(2, scale=5).expect(lambda x: (np.log1p(x) - capacity) ** 2) / subbands)
    assert np.log1p(effective).std() == pytest.approx(spread, rel=0.04)


@pytest.mark.parametrize("first", [0, 10**8])
def test_a_stretch_does_not_depend_on_where_its_block_starts(first):
    whole = faded(3, 0.03, 2000, first)
    assert faded(3, 0.03, 500, first + 1500) == pytest.approx(whole[1500:], abs=2e-3)


def test_a_device_at_rest_does_not_fade():
    assert np.ptp(faded(0, 0.0, 100)) == 0


@pytest.mark.parametrize(("n_slots", "first", "turns"), [(1, 0, 0.2), (129, 5, 0.004), (4096, 8192, 0.39)])
def test_power_is_that_of_the_waves_summed_one_by_one(n_slots, first, turns):
    *phases, spin = (keyed_uniform(7, 3, draw) for draw in range(N_WAVES + 1))
    shifts = turns * np.cos(np.pi * (np.arange(N_WAVES) + spin) / N_WAVES)
    waves = np.exp(2j * np.pi * (phases + np.outer(first + np.arange(n_slots), shifts)))
    assert faded(3, turns, n_slots, first) == pytest.approx(
        np.abs(waves.sum(axis=1)) ** 2 / N_WAVES, abs=1e-5
    )
