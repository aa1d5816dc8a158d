"""The `ranpilot` command."""

import os
import sys
from functools import partial
from typing import Annotated

import typer

import ranpilot
from ranpilot.cli import actions
from ranpilot.cli.options import FORCE, JSON, command, output, parameter
from ranpilot.cli.serving import add_serve
from ranpilot.core.errors import RanpilotError
from ranpilot.core.settings import Settings
from ranpilot.tasks.registry import find_task, task_names
from ranpilot.workflows.map_settings import MapSettings
from ranpilot.workflows.settings import PredictSettings

_TASK_VERBS = {
    "compare": "Score rules and learners on held-out data; get a verdict, a report and a model.",
    "reproduce": "Follow a paper's protocol, and set it beside held-out scores.",
    "simulate": "Write a labelled table that compare reads back.",
}
_FILES = parameter(
    "files",
    list[str] | None,
    typer.Argument(None, help="Tables or folders; without any, the built-in scenario.", metavar="FILE"),
)
_TO_FOLDER = (output("Folder for the results; by default a new one under runs/.", "DIR"), FORCE, JSON)


def main() -> None:
    """Run the command, and turn what a user can fix into a message."""
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # ranpilot spreads its work itself
        os.environ.setdefault(variable, "1")
    try:
        build_app()(prog_name="ranpilot")
    except (RanpilotError, OSError) as error:
        _fail(str(error))
    except MemoryError:
        _fail("The machine ran out of memory. Give less data, or use --jobs 1.")


def build_app() -> typer.Typer:
    """Return the command with all its subcommands."""
    app = _group("Find out whether a learned policy beats today's rule for a 5G radio decision.")
    app.callback()(_root)
    app.command("demo", help="Run all five tasks on the built-in city, and write one index.html.")(
        command(Settings, _TO_FOLDER, partial(actions.report, "demo", ()))
    )
    for verb, summary in _TASK_VERBS.items():
        app.add_typer(_task_commands(verb, summary), name=verb)
    app.command("map", help="Map a city's coverage: report.html, map.parquet and map.tif.")(
        command(MapSettings, _TO_FOLDER, partial(actions.report, "map", ()))
    )
    predict_parameters = (
        parameter("model", str, typer.Argument(help="Model folder that compare wrote.", metavar="MODEL")),
        parameter("file", str, typer.Argument(help="Table, or folder of tables.", metavar="FILE")),
        output("File to write, .csv or .parquet; by default CSV on standard output.", "FILE"),
        FORCE,
    )
    app.command("predict", help="Run a saved policy: one output row for each input row, in order.")(
        command(PredictSettings, predict_parameters, actions.predict)
    )
    add_serve(app)
    return app


def _task_commands(verb: str, summary: str) -> typer.Typer:
    group = _group(summary)
    for task in map(find_task, task_names()):
        if verb not in task.verbs:
            continue
        if verb == "simulate":
            leading = (output("Table to write, .parquet or .csv.", "FILE"), FORCE)
            run = command(task.verbs[verb].settings, leading, partial(actions.simulate, task.name))
        else:
            run = command(
                task.verbs[verb].settings, (_FILES, *_TO_FOLDER), partial(actions.report, verb, [task.name])
            )
        group.command(task.name, help=task.verbs[verb].summary)(run)
    return group


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        sys.stdout.write(f"ranpilot {ranpilot.__version__}\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def _fail(message: str) -> None:
    from ranpilot.cli.printing import plain

    sys.stderr.write(f"Error: {plain(message)}\n")
    raise SystemExit(1)
