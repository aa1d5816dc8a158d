"""CPU time and memory of the Dominant Path Model at 5 m, for each square kilometre."""

import tempfile
from dataclasses import replace

from harness import DATA, RANPILOT, print_table, time_call, time_command

from ranpilot.city.generated import generate_city
from ranpilot.core.settings import CitySettings
from ranpilot.io.city_files import load_city
from ranpilot.radio.coverage import Grid, radio_map
from ranpilot.radio.dpm import PathFinder

CITIES = {
    "Built-in": {},
    "Helsinki": {"buildings": DATA / "maps/helsinki.osm.pbf"},
    "Munich (Sionna)": {"buildings": DATA / "maps/sionna_munich_buildings.local.geojson", "crs": "local"},
    "Munich (COST 231)": {"buildings": DATA / "maps/cost231_munich_buildings.local.geojson", "crs": "local"},
}


def measure(options):
    city = load_city(CitySettings(**options))
    grid = Grid.over(city, 5.0)
    area_km2 = grid.n_rows * grid.n_columns * 25e-6

    def prepare():
        buildings, centres_m = replace(city.buildings), grid.centres_m()  # a copy, with nothing cached
        return PathFinder(buildings, centres_m[buildings.index_at(centres_m) < 0])

    prepared = time_call(prepare)
    masts = list(zip(city.sites.xy_m, city.sites.height_m, strict=True))
    traced = time_call(lambda: [prepared.value.paths(*mast).los.sum() for mast in masts])
    with tempfile.TemporaryDirectory() as folder:
        flags = [word for name, value in options.items() for word in (f"--{name}", value)]
        whole = time_command([*RANPILOT, "map", *flags, "-o", f"{folder}/map"])
    per_site_s = traced.cpu_s / len(masts) / area_km2
    return area_km2, len(masts), prepared.cpu_s / area_km2, per_site_s, whole.wall_s, whole.peak_mb


def main():
    radio_map(generate_city())  # loads the compiled kernels
    header = [
        "City",
        "km²",
        "Sites",
        "Preparation, CPU-s/km²",
        "CPU-s per site and km²",
        "Command, s",
        "Peak MB",
    ]
    print_table("Radio map at 5 m", header, [(name, *measure(options)) for name, options in CITIES.items()])


if __name__ == "__main__":
    main()
