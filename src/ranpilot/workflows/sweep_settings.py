"""Settings of `sweep`. What the runs take stands in the study file."""

from dataclasses import dataclass

from ranpilot.core.settings import Settings, Source, option


@dataclass(frozen=True, kw_only=True)
class SweepSettings(Settings):
    """Where a sweep runs and keeps its runs. Seeds belong to the study, so `seed` is no option."""

    seed: int = 0
    scheduler: str | None = option(
        None, "Run on the Dask cluster at this address, not on local cores.", metavar="ADDRESS"
    )
    cache: Source = option(
        None, "Folder that keeps finished runs; by default STUDY.runs beside the study.", metavar="DIR"
    )
