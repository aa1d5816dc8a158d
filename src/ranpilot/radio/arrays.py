"""Antenna arrays, their DFT codebooks, and the power of each beam pair over a set of rays."""

import re
from dataclasses import dataclass

import numpy as np

from ranpilot.core.arrays import Array, Floats
from ranpilot.core.errors import InputError

_CELLS_A_PIECE = 2**19


@dataclass(frozen=True)
class Codebook:
    """The DFT beams of a horizontal array of isotropic elements, half a wavelength apart.

    Along an axis with n beams, beam k has the weights exp(2 pi j k m / n) over the elements m, and points
    where the direction cosine is -2 k / n, modulo 2. Beam `kx + n * ky` combines the two axes.

    Attributes
    ----------
    n_x, n_y
        Elements along each axis; a linear array lies along x.
    oversampling
        Beams for each element of an axis that has several.
    centred
        Number the beams from one end of each axis to the other, not from broadside as the DFT does.
    """

    n_x: int
    n_y: int = 1
    oversampling: int = 1
    centred: bool = False

    @classmethod
    def parse(cls, shape: str, oversampling: int = 1, *, centred: bool = False) -> "Codebook":
        """Return the codebook of a shape such as "32" (linear) or "4x4" (planar)."""
        match = re.fullmatch(r"([1-9]\d{0,3})(?:\s*[x×]\s*([1-9]\d{0,3}))?", shape.strip().lower())
        if match is None:
            raise InputError(f"The array {shape!r} is not understood. Write its elements as 32 or as 4x4.")
        return cls(int(match[1]), int(match[2] or 1), oversampling, centred)

    def __str__(self) -> str:
        if self.n_x * self.n_y == 1:
            return "a single antenna"
        shape = f"{self.n_x} by {self.n_y} planar" if self.n_y > 1 else f"{self.n_x}-element linear"
        return f"a {shape} array with {self.n_beams} beams"

    @property
    def n_beams(self) -> int:
        """How many beams there are."""
        return self._n_along(self.n_x) * self._n_along(self.n_y)

    def response(self, zenith_deg: Floats, azimuth_deg: Floats) -> Array:
        """Return each beam's complex gain in some directions, of shape (..., beams).

        The zenith angle runs down from +z, and the azimuth from +x towards +y. The weights have unit norm,
        so a beam's peak power gain is the number of elements.
        """
        level, azimuth = np.sin(np.radians(zenith_deg)), np.radians(azimuth_deg)
        along_x = self._axis(self.n_x, level * np.cos(azimuth))
        if self.n_y == 1:
            return along_x
        along_y = self._axis(self.n_y, level * np.sin(azimuth))
        return (along_y[..., :, None] * along_x[..., None, :]).reshape(*level.shape, self.n_beams)

    def _n_along(self, n_elements: int) -> int:
        return n_elements * self.oversampling if n_elements > 1 else 1

    def _axis(self, n_elements: int, cosine: Floats) -> Array:
        n_beams = self._n_along(n_elements)
        shift = 2 * (n_beams // 2) / n_beams if self.centred else 0.0
        steering = np.full((*cosine.shape, n_elements), n_elements**-0.5, dtype=np.complex128)
        steering[..., 1:] = np.exp(1j * np.pi * (cosine - shift))[..., None]
        return np.fft.ifft(steering.cumprod(axis=-1), n_beams, norm="forward")


@dataclass(frozen=True, kw_only=True)
class Rays:
    """The rays of some links. Every array has the shape (links, rays); `gain_db` is NaN for "no ray".

    Each angle points from its own end of the link along the ray, in the axes of that end's array.
    """

    gain_db: Floats
    phase_deg: Floats
    departure_zenith_deg: Floats
    departure_azimuth_deg: Floats
    arrival_zenith_deg: Floats
    arrival_azimuth_deg: Floats

    def total_gain_lin(self) -> Floats:
        """Return each link's summed ray power between isotropic antennas; 0 without a ray."""
        return np.nansum(10 ** (self.gain_db.astype(np.float64) / 10), axis=1)


def beam_gains_lin(rays: Rays, tx: Codebook, rx: Codebook) -> Floats:
    """Return the narrowband power gain of each pair `tx beam * rx.n_beams + rx beam`, as (links, pairs).

    Rays add as fields. Where a link lacks a phase they add as powers, which is the mean over random phases.
    """
    n_links, n_rays = rays.gain_db.shape
    gains = np.empty((n_links, tx.n_beams * rx.n_beams))
    size = max(1, _CELLS_A_PIECE // max(1, n_rays * max(tx.n_beams, rx.n_beams)))
    for start in range(0, n_links, size):
        piece = Rays(**{name: values[start : start + size] for name, values in vars(rays).items()})
        gains[start : start + size] = _gains_lin(piece, tx, rx).reshape(len(piece.gain_db), -1)
    return gains


def _gains_lin(rays: Rays, tx: Codebook, rx: Codebook) -> Floats:
    present = np.isfinite(rays.gain_db)
    found = Rays(**{name: values[present].astype(np.float64) for name, values in vars(rays).items()})
    field = 10 ** (found.gain_db / 20) * np.exp(1j * np.radians(np.nan_to_num(found.phase_deg)))
    sent, heard = (np.zeros((*present.shape, end.n_beams), dtype=np.complex128) for end in (tx, rx))
    sent[present] = tx.response(found.departure_zenith_deg, found.departure_azimuth_deg)
    heard[present] = rx.response(found.arrival_zenith_deg, found.arrival_azimuth_deg) * field[:, None]
    power = np.abs(sent.swapaxes(1, 2) @ heard) ** 2
    unknown = (present & np.isnan(rays.phase_deg)).any(axis=1)
    power[unknown] = np.abs(sent[unknown].swapaxes(1, 2)) ** 2 @ np.abs(heard[unknown]) ** 2
    return power
