"""The `sweep` command."""

import click

from ranpilot.cli import actions
from ranpilot.cli.options import TO_FOLDER, Values, command
from ranpilot.workflows.sweep_settings import SweepSettings


def _sweep(values: Values) -> None:
    actions.report("sweep", [values.pop("study")], values)


SWEEP = command(
    "sweep",
    "Compare over a grid of settings and seeds, on local cores or a Dask cluster.\n\n"
    'The study names a task (task = "mcs"), and may give files, seeds, fixed [settings] and a [grid] of '
    "lists. Repeat the command to resume a stopped sweep.",
    SweepSettings,
    [click.Argument(["study"], metavar="STUDY.toml"), *TO_FOLDER],
    _sweep,
)
