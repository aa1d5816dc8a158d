"""The built-in scenario: episodes of traffic in a 60 GHz street canyon, as a beam table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ranpilot.core.arrays import Array, Columns, Floats, Ints, concatenate
from ranpilot.core.errors import InputError
from ranpilot.core.parallel import run_all
from ranpilot.core.random import stream
from ranpilot.core.settings import Source
from ranpilot.io.tables import Table
from ranpilot.radio.arrays import Codebook
from ranpilot.tasks.beam.canyon import occupancy_grids, trace
from ranpilot.tasks.beam.grids import GRID_SHAPE, VEHICLE_SIZES_M, obstacle_columns
from ranpilot.tasks.beam.powers import check_sweeps, codebooks, describe, ray_powers_db
from ranpilot.tasks.beam.settings import CanyonSettings
from ranpilot.tasks.beam.sources.files import Loaded, make_table

WIDTH_M, LENGTH_M = map(float, GRID_SHAPE)
SITE_M = np.array([2.0, 131.0, 4.0])
"""The mast stands on the pavement, as in Raymobtime."""
SCENE_S = 0.1
_LANES = ((6.25, -1), (9.75, -1), (13.25, 1), (16.75, 1))  # the middle's x, and the direction along y
_KIND_SHARES = (0.7, 0.15, 0.15)
_ANTENNA_ABOVE_ROOF_M = 0.1
_SMALLEST_GAP_M, _MEAN_EXTRA_GAP_M = 3.0, 18.0
_SPEEDS_MPS = (5.0, 14.0)
_GPS_PERIODS_S = (10.0, 40.0)


@dataclass(frozen=True, kw_only=True)
class Episode:
    """Vehicles over time, and the links to those that are served.

    `boxes_m` is as `canyon.trace` takes it. The other arrays have a row for each link, vehicle by vehicle.
    """

    boxes_m: Floats
    scene: Ints
    vehicle: Ints
    antenna_m: Floats
    heading_deg: Floats


def traffic(seed: int, number: int, n_scenes: int, n_receivers: int) -> Episode:
    """Fill four lanes with cars, buses and trucks. Each lane has its speed, about which its vehicles sway."""
    draw = stream(seed, "canyon traffic", number)
    time_s = np.arange(n_scenes)[:, None] * SCENE_S
    margin_m = _SPEEDS_MPS[1] * n_scenes * SCENE_S + 15
    lanes = []
    for middle_m, direction in _LANES:
        n_most = int((LENGTH_M + 2 * margin_m) / _SMALLEST_GAP_M / 2)
        sizes_m = VEHICLE_SIZES_M[draw.choice(3, n_most, p=_KIND_SHARES)]
        ends_m = (
            np.cumsum(sizes_m[:, 1] + _SMALLEST_GAP_M + draw.exponential(_MEAN_EXTRA_GAP_M, n_most))
            - margin_m
        )
        sway_m = np.sin(time_s * draw.uniform(0.3, 1.2, n_most) + draw.uniform(0, 2 * np.pi, n_most))
        y_m = ends_m - sizes_m[:, 1] / 2 + direction * draw.uniform(*_SPEEDS_MPS) * time_s + sway_m
        x_m = middle_m + draw.uniform(-0.3, 0.3, n_most)
        parts = np.broadcast_arrays(x_m, y_m, *sizes_m.T, 90.0 * direction)
        lanes.append(np.stack(parts, axis=-1)[:, ends_m < LENGTH_M + margin_m])
    x_m, y_m, width_m, length_m, height_m, heading_deg = np.concatenate(lanes, axis=1).transpose(2, 0, 1)
    inside = np.flatnonzero(((y_m > 0) & (y_m < LENGTH_M)).all(axis=0))
    served = np.sort(draw.permutation(inside)[:n_receivers])
    vehicle, scene = np.repeat(served, n_scenes), np.tile(np.arange(n_scenes), len(served))
    corners = (x_m - width_m / 2, y_m - length_m / 2, x_m + width_m / 2, y_m + length_m / 2)
    return Episode(
        boxes_m=np.stack([*corners, height_m], axis=-1),
        scene=scene,
        vehicle=vehicle,
        antenna_m=np.stack([x_m, y_m, height_m + _ANTENNA_ABOVE_ROOF_M], axis=-1)[scene, vehicle],
        heading_deg=heading_deg[scene, vehicle],
    )


def simulate_canyon(
    settings: CanyonSettings, tx: Codebook, rx: Codebook, *, keep_grids: bool = False
) -> Loaded:
    """Return a row for each served vehicle and scene. A vehicle that no ray reaches has no powers."""
    check_sweeps(settings.episodes * settings.scenes * settings.receivers, tx.n_beams * rx.n_beams)

    def run(number: int) -> Columns:
        episode = traffic(settings.seed, number, settings.scenes, settings.receivers)
        rays = trace(SITE_M, episode.antenna_m, episode.scene, episode.boxes_m, WIDTH_M)
        # A vehicle's array lies across it, and turns with it.
        rays = replace(rays, arrival_azimuth_deg=rays.arrival_azimuth_deg - episode.heading_deg[:, None] + 90)
        grids = occupancy_grids(episode.boxes_m, episode.scene, episode.vehicle)
        xy_m = episode.antenna_m[:, :2]
        reported_m = xy_m + settings.gps_error_m * _gps_drift(settings.seed, number, episode)
        return {
            "episode": np.full(len(xy_m), number),
            "drive": number * settings.receivers + np.arange(len(xy_m)) // settings.scenes,
            "time": np.round(episode.scene * SCENE_S, 1),
            "x_m": reported_m[:, 0].round(3),
            "y_m": reported_m[:, 1].round(3),
            "z_m": episode.antenna_m[:, 2].round(3),
            **obstacle_columns(-grids, xy_m, SITE_M[:2], np.array([WIDTH_M, LENGTH_M])),
            "powers": ray_powers_db(rays, tx, rx).round(3),
            **({"grids": grids} if keep_grids else {}),
        }

    columns = concatenate(run_all(run, range(settings.episodes), label="Tracing rays"))
    powers_db, grids = columns.pop("powers"), columns.pop("grids", None)
    beam = np.where(np.isnan(powers_db[:, 0]), np.nan, powers_db.argmax(axis=1))
    remark = (
        f"Simulated: {settings.episodes} episodes of {settings.scenes} scenes in a 60 GHz street canyon, with up to "
        f"{settings.receivers} vehicles served in each. {describe(tx, rx)}"
    )
    site = {"site_x_m": SITE_M[0], "site_y_m": SITE_M[1]}
    table = make_table(
        ["the built-in street canyon"], {**columns, **site, "beam": beam}, powers_db, remarks=[remark]
    )
    table.notes.simulated = True
    return Loaded(table, grids)


def _gps_drift(seed: int, number: int, episode: Episode) -> Array:
    """Return slowly changing errors of unit variance, of shape (links, 2)."""
    draw, shape = stream(seed, "canyon gps", number), (episode.boxes_m.shape[1], 2)
    cosine, sine = draw.normal(size=(2, *shape))[:, episode.vehicle]
    turn = (
        2 * np.pi * SCENE_S * episode.scene[:, None] / draw.uniform(*_GPS_PERIODS_S, shape)[episode.vehicle]
    )
    return cosine * np.cos(turn) + sine * np.sin(turn)


def canyon_table(settings: CanyonSettings) -> Table:
    """Return the canyon, by default with 64 beams of a 32-element array and single antennas on the vehicles."""
    return simulate_canyon(settings, *codebooks(settings, "32", "1", 2, centred=True)).table


def simulate(files: Sequence[Source], settings: CanyonSettings) -> pd.DataFrame:
    """Return the canyon's beam table, marked as simulated."""
    if files:
        raise InputError("simulate beam reads no files; it generates the street canyon. Leave them out.")
    frame = canyon_table(settings).frame.assign(simulated=1)
    for name, kind in (("episode", "int64"), ("drive", "int64"), ("beam", "Int64")):
        frame[name] = frame[name].astype(kind)
    return frame
