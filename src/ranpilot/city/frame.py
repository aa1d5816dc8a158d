"""The plane of metres in which a city is laid out, and the way to and from the globe."""

from dataclasses import dataclass

import numpy as np
from pyproj import CRS, Proj, Transformer
from pyproj.exceptions import CRSError

from ranpilot.core.arrays import Array
from ranpilot.core.errors import InputError

LOCAL = "local"
"""The name of plain metres that are tied to no place on the globe."""
WGS84 = "EPSG:4326"
_MOST_DISTORTION = 0.005


def parse_crs(name: str) -> CRS:
    """Return a coordinate system from its EPSG code or WKT."""
    try:
        crs = CRS.from_user_input(name).to_2d()
    except CRSError:
        crs = None
    if crs is None or not (crs.is_projected or crs.is_geographic):
        raise InputError(f"{name[:80]!r} is no known map coordinate system; give --crs local or EPSG:n.")
    return crs


def fits_degrees(xy: Array) -> bool:
    """Return whether coordinates of shape (n, 2) could be those of a city in degrees."""
    low, high = np.fmin.reduce(xy), np.fmax.reduce(xy)
    return bool(np.abs([low, high]).max() <= 180 and (high - low).max() < 5)


def _transform(xy: Array, source: str, target: str) -> Array:
    transformer = Transformer.from_crs(parse_crs(source), parse_crs(target), always_xy=True)
    x, y = np.asarray(xy, dtype=np.float64).T
    return np.column_stack(transformer.transform(x, y))


@dataclass(frozen=True)
class Frame:
    """Metres east (x) and north (y) in the projection `epsg`; with None they are local.

    Coordinates are float64 and may run to millions, so subtract an origin before using float32.
    """

    epsg: int | None = None

    @classmethod
    def around(cls, xy: Array, crs: str = WGS84, *, source: str = "A file") -> "Frame":
        """Return the frame for points of shape (n, 2), easting or longitude first.

        Their own projection is kept if it is in metres and true to scale there; else their UTM zone is used.
        """
        if crs == LOCAL:
            return cls()
        lon, lat = _transform(np.nanmedian(xy, axis=0, keepdims=True), crs, WGS84)[0]
        if not (abs(lat) <= 90 and abs(lon) <= 180):
            x, y = np.nanmedian(xy, axis=0)
            raise InputError(
                f"{source} lies round {x:.6g}, {y:.6g}, which is not on the globe in {parse_crs(crs).name}. "
                "Check --crs, and that longitude and latitude are not swapped."
            )
        own = parse_crs(crs)
        in_metres = all(a.unit_name == "metre" and a.direction in ("east", "north") for a in own.axis_info)
        if own.is_projected and in_metres and own.to_epsg():
            factors = Proj(own).get_factors(lon, lat)
            if max(abs(factors.meridional_scale - 1), abs(factors.parallel_scale - 1)) < _MOST_DISTORTION:
                return cls(own.to_epsg())
        return cls((32601 if lat >= 0 else 32701) + int((lon + 180) // 6) % 60)

    @property
    def crs(self) -> str:
        """The frame's name, as `--crs` takes it."""
        return LOCAL if self.epsg is None else f"EPSG:{self.epsg}"

    def to_metres(self, xy: Array, crs: str = WGS84, *, source: str = "A file") -> Array:
        """Return points of shape (n, 2), easting or longitude first, in this frame."""
        if crs == self.crs:
            return np.array(xy, dtype=np.float64)
        if LOCAL in (crs, self.crs):
            theirs, ours = (
                ("local metres", self.crs) if crs == LOCAL else (parse_crs(crs).name, "local metres")
            )
            raise InputError(
                f"{source} is in {theirs}, but the city is in {ours}: coordinate systems are mixed. "
                "Give all files in local metres, or all in systems on the globe."
            )
        return _transform(xy, crs, self.crs)

    def to_lat_lon(self, xy_m: Array) -> tuple[Array, Array]:
        """Return the latitudes and longitudes of points of shape (n, 2); the frame must not be local."""
        lon, lat = _transform(xy_m, self.crs, WGS84).T
        return lat, lon

    def true_north_deg(self, xy_m: Array) -> float:
        """Return the bearing of true north in this frame at the middle of some points."""
        if self.epsg is None:
            return 0.0
        lat, lon = self.to_lat_lon(np.median(xy_m, axis=0, keepdims=True))
        return -float(Proj(self.crs).get_factors(lon[0], lat[0]).meridian_convergence)
