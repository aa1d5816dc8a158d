"""Makes a labelled table that `compare` reads back."""

from typing import TYPE_CHECKING, Any

from ranpilot.workflows.runs import task_run

if TYPE_CHECKING:
    import pandas as pd


def simulate(task: str, files: Any = None, **options: Any) -> "pd.DataFrame":
    """Return a task's simulated table."""
    spec, verb, run = task_run("simulate", task, files, options)
    generate = spec.resolve(verb.entry)
    with run.cores():
        return generate(run.files, run.settings)
