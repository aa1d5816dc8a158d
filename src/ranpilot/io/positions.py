"""Turns the positions in a table, as lat and lon or as x_m and y_m, into a city's metres."""

from collections.abc import Callable

import numpy as np

from ranpilot.city.frame import LOCAL, WGS84, Frame, fits_degrees, parse_crs
from ranpilot.core.arrays import Array
from ranpilot.core.errors import InputError
from ranpilot.core.figures import Bounds
from ranpilot.io.tables import Table

POSITION_COLUMNS = ("lat", "lon", "x_m", "y_m")
FAR_M = 5000.0
"""Anything further than this from a city is no part of it."""


def read_positions(
    table: Table, frame: Frame | None = None, crs: str | None = None, *, near: Bounds | None = None
) -> tuple[Array, Frame]:
    """Return each row's position in metres, of shape (n, 2) with NaN where it has none, and the frame.

    Parameters
    ----------
    frame
        The city's frame; without one, a frame is chosen to suit the table.
    crs
        What x_m and y_m are in. By default they are the frame's own metres.
    near
        The city's bounds. An error names the cause if no row lies near them, or if a row is swapped.
    """
    xy, own_crs = _coordinates(table, frame, crs)
    xy[np.isnan(xy).any(axis=1)] = np.nan
    source = table.notes.sources[0]
    if np.isnan(xy).all():
        raise InputError(f"No row of {source} has a usable position. Fill in lat and lon, or x_m and y_m.")
    frame = frame or Frame.around(xy, own_crs, source=source)
    xy_m = frame.to_metres(xy, own_crs, source=source)
    xy_m[np.isnan(xy)] = np.nan
    if near:
        check_near(xy, own_crs, frame, near, table.place)
    return xy_m, frame


def _coordinates(table: Table, frame: Frame | None, crs: str | None) -> tuple[Array, str]:
    """Return a table's coordinates, easting or longitude first, and their system."""
    is_local = frame.epsg is None if frame else crs == LOCAL
    has_metres = table.find("x_m") and table.find("y_m")
    if has_metres and (is_local or not (table.find("lat") and table.find("lon"))):
        xy = np.column_stack([table.numbers("x_m"), table.numbers("y_m")])
        if crs is None and not is_local and fits_degrees(xy) and np.nanmax(xy % 1) > 0:
            table.notes.remarks.append(
                f"x and y of {table.notes.sources[0]} are read as longitude and latitude."
            )
            return xy, WGS84
        return xy, crs or (frame.crs if frame else LOCAL)
    for name in ("lat", "lon"):
        table.need(name, "a position is lat and lon, or x_m and y_m")
    lat, lon = table.numbers("lat"), table.numbers("lon")
    n_impossible = table.notes.blanked.get(f"impossible {table.notes.matches.get('lat', 'lat')}", 0)
    if n_impossible > len(lat) / 2:
        swapped = (np.abs(lon) <= 90).any()
        raise InputError(
            f"Most latitudes of {table.notes.sources[0]} lie beyond 90 degrees. "
            + (
                "Latitude and longitude seem swapped; exchange the two headers."
                if swapped
                else _METRES_REMEDY
            )
        )
    lat[(lat == 0) & (lon == 0)] = np.nan  # what a receiver writes before its first fix
    in_degrees = crs not in (None, LOCAL) and parse_crs(str(crs)).is_geographic
    return np.column_stack([np.where(lon > 180, lon - 360, lon), lat]), str(crs) if in_degrees else WGS84


_METRES_REMEDY = "If they are metres, head the columns x_m and y_m and give --crs."


def distance_outside_m(xy_m: Array, bounds: Bounds) -> Array:
    """Return how far each point lies outside a box."""
    return np.hypot(*(xy_m - np.clip(xy_m, bounds[:2], bounds[2:])).T)


def check_near(xy: Array, crs: str, frame: Frame, bounds: Bounds, place: Callable[[int], str]) -> None:
    """Refuse coordinates of which any are swapped, or of which none lie near a city; `place` names a row."""
    gap_m = distance_outside_m(frame.to_metres(xy, crs), bounds)
    far = np.flatnonzero(~np.isnan(xy[:, 0]) & ~(gap_m <= FAR_M))
    if not len(far):
        return
    in_degrees = crs != LOCAL and parse_crs(crs).is_geographic
    swapped = far[distance_outside_m(frame.to_metres(xy[far, ::-1], crs), bounds) <= FAR_M]
    row = int(swapped[0] if len(swapped) else far[0])
    x, y = xy[row]
    found = f"{place(row)}: " + (f"lat {y:.7g}, lon {x:.7g}" if in_degrees else f"x {x:.8g}, y {y:.8g}")
    if len(swapped):
        pair = "Latitude and longitude" if in_degrees else "x and y"
        raise InputError(f"{found} is far from the city, but in it the other way round. {pair} are swapped.")
    if not (gap_m <= FAR_M).any():
        how_far = f"{gap_m[row] / 1000:,.0f} km" if np.isfinite(gap_m[row]) else "very far"
        raise InputError(
            f"{found} is {how_far} from the city, and nothing else in the file is near it. Check that the files "
            f"show the same place, and give --crs if this one is not in {'degrees' if in_degrees else crs}."
        )
