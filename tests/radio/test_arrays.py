import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranpilot import InputError
from ranpilot.radio.arrays import Codebook, Rays, beam_gains_lin

ANGLES = st.floats(0, 360)


def random_rays(n_links, n_rays):
    draw, shape = np.random.default_rng(0), (n_links, n_rays)
    return Rays(
        gain_db=draw.uniform(-20, 0, shape),
        phase_deg=draw.uniform(0, 360, shape),
        departure_zenith_deg=draw.uniform(0, 180, shape),
        departure_azimuth_deg=draw.uniform(0, 360, shape),
        arrival_zenith_deg=draw.uniform(0, 180, shape),
        arrival_azimuth_deg=draw.uniform(0, 360, shape),
    )


def steering(n_x, n_y, zenith_deg, azimuth_deg):
    zenith, azimuth = np.radians(zenith_deg), np.radians(azimuth_deg)
    y, x = np.divmod(np.arange(n_x * n_y), n_x)
    return np.exp(1j * np.pi * np.sin(zenith) * (x * np.cos(azimuth) + y * np.sin(azimuth)))


def dft(n):
    return np.exp(2j * np.pi * np.outer(np.arange(n), np.arange(n)) / n) / np.sqrt(n)


@given(ANGLES)
def test_a_ray_lands_in_the_beam_of_the_closed_form(azimuth_deg):
    gains = np.abs(Codebook(32).response(np.array(90.0), np.array(azimuth_deg)))
    assert gains[round(-16 * np.cos(np.radians(azimuth_deg))) % 32] == pytest.approx(gains.max())


@given(ANGLES, ANGLES, st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_a_dft_codebook_keeps_the_energy(zenith_deg, azimuth_deg, n_x, n_y, centred):
    gains = Codebook(n_x, n_y, centred=centred).response(np.array(zenith_deg), np.array(azimuth_deg))
    assert (np.abs(gains) ** 2).sum() == pytest.approx(n_x * n_y)


def test_centred_beams_run_from_one_end_to_the_other():
    azimuth_deg = np.linspace(15, 165, 200)
    best = np.abs(
        Codebook(16, oversampling=4, centred=True).response(np.full(200, 90.0), azimuth_deg)
    ).argmax(axis=1)
    assert (np.diff(best) >= 0).all()
    assert (best[0], best[-1]) == (1, 63)


def test_pair_powers_are_those_of_the_channel_matrix():
    rays = random_rays(3, 5)
    rays.gain_db[1, 2:] = np.nan
    found = beam_gains_lin(rays, Codebook(4, 2), Codebook(3))
    for link in range(3):
        channel = sum(
            10 ** (rays.gain_db[link, ray] / 20)
            * np.exp(1j * np.radians(rays.phase_deg[link, ray]))
            * np.outer(
                steering(4, 2, rays.departure_zenith_deg[link, ray], rays.departure_azimuth_deg[link, ray]),
                steering(3, 1, rays.arrival_zenith_deg[link, ray], rays.arrival_azimuth_deg[link, ray]),
            )
            for ray in np.flatnonzero(np.isfinite(rays.gain_db[link]))
        )
        np.testing.assert_allclose(
            found[link], np.abs(np.kron(dft(2), dft(4)) @ channel @ dft(3)).ravel() ** 2
        )


def test_rays_without_a_phase_add_as_the_mean_over_random_phases():
    one = random_rays(1, 4)
    many = Rays(**{name: np.repeat(values, 20_000, axis=0) for name, values in vars(one).items()})
    many.phase_deg[:] = np.random.default_rng(1).uniform(0, 360, many.phase_deg.shape)
    one.phase_deg[:] = np.nan
    ends = Codebook(4), Codebook(2)
    # A power's spread is at most its mean, so 20,000 draws give 0.7%.
    np.testing.assert_allclose(
        beam_gains_lin(one, *ends)[0], beam_gains_lin(many, *ends).mean(axis=0), rtol=0.03
    )


def test_a_link_without_rays_has_no_power():
    rays = random_rays(2, 3)
    rays.gain_db[:] = np.nan
    assert not beam_gains_lin(rays, Codebook(2, 2), Codebook(2)).any()


@pytest.mark.parametrize("shape", ["", "0", "4x", "four", "4x4x4"])
def test_an_unclear_shape_is_refused(shape):
    with pytest.raises(InputError, match="32 or as 4x4"):
        Codebook.parse(shape)
