"""Writes grids as a GeoTIFF that a GIS puts in the right place."""

from collections.abc import Mapping
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import tifffile

from ranpilot.core.arrays import Array
from ranpilot.core.figures import Bounds

_PIXEL_SCALE, _TIE_POINT, _GEO_KEYS, _GDAL_METADATA, _GDAL_NO_DATA = 33550, 33922, 34735, 42112, 42113
_MODEL_KEY, _RASTER_KEY, _PROJECTION_KEY = 1024, 1025, 3072
_PROJECTED = _PIXEL_IS_AREA = 1


def write_geotiff(path: Path, bands: Mapping[str, Array], bounds: Bounds, epsg: int | None) -> None:
    """Write named grids of one shape, whose row 0 is the southernmost, as float32 with NaN for no data.

    Without `epsg` the file is placed in plain metres and names no coordinate system.
    """
    pixels = np.stack([band[::-1] for band in bands.values()], dtype=np.float32)
    west, south, east, north = bounds
    names = "".join(
        f'<Item name="DESCRIPTION" sample="{index}" role="description">{escape(name)}</Item>'
        for index, name in enumerate(bands)
    )
    tags: list[tuple[int, str, int, object]] = [
        (_PIXEL_SCALE, "d", 3, ((east - west) / pixels.shape[2], (north - south) / pixels.shape[1], 0.0)),
        (_TIE_POINT, "d", 6, (0.0, 0.0, 0.0, west, north, 0.0)),
        (_GDAL_METADATA, "s", 0, f"<GDALMetadata>{names}</GDALMetadata>"),
        (_GDAL_NO_DATA, "s", 0, "nan"),
    ]
    if epsg:
        keys = {_MODEL_KEY: _PROJECTED, _RASTER_KEY: _PIXEL_IS_AREA, _PROJECTION_KEY: epsg}
        directory = (
            1,
            1,
            0,
            len(keys),
            *(part for key, value in keys.items() for part in (key, 0, 1, value)),
        )
        tags.append((_GEO_KEYS, "H", len(directory), directory))
    tifffile.imwrite(
        path,
        pixels,
        photometric="minisblack",
        planarconfig="separate",
        compression="zlib",
        compressionargs={"level": 1},
        metadata=None,
        extratags=tags,  # type: ignore[arg-type]
    )
