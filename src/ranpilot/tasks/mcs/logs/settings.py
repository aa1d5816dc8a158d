"""The options of the MCS task on tables."""

from dataclasses import dataclass

from ranpilot.core.settings import CompareSettings, TableSettings, option


@dataclass(frozen=True, kw_only=True)
class LogSettings(TableSettings, CompareSettings):
    """What `compare mcs` takes when it is given logs."""

    history: bool = option(True, "On a log, let policies read the earlier rows of a recording.")
    features: tuple[str, ...] = option(
        (), "On a log, numeric columns to use besides the radio measurements.", metavar="C,…"
    )
