"""Picks the MCS study: imitating a log, or the closed loop."""

from collections.abc import Sequence

from ranpilot.core.settings import Source
from ranpilot.core.study import Study
from ranpilot.tasks.mcs.spec import TASK, McsSettings


def build_study(files: Sequence[Source], settings: McsSettings) -> Study:
    """Return the study of the given logs, or of the simulator without any."""
    return TASK.resolve("logs.study:build_study" if files else "loop.study:build_study")(files, settings)
