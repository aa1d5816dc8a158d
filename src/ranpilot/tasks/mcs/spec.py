"""What the MCS task offers."""

from dataclasses import dataclass

from ranpilot.core.task import Task, Verb
from ranpilot.tasks.mcs.logs.settings import LogSettings


@dataclass(frozen=True, kw_only=True)
class McsSettings(LogSettings):
    """`compare mcs` imitates a log when it is given one, and runs the closed loop otherwise."""


TASK = Task(
    name="mcs",
    title="Modulation and coding",
    question="Which modulation and coding scheme should a link use?",
    verbs={
        "compare": Verb(
            summary="Choose the MCS: learned from logs, or without a file in a simulated closed loop.",
            settings=McsSettings,
            entry="study:build_study",
        ),
    },
    steps={
        "lookup": "logs.policies:Lookup",
        "last-value": "logs.policies:LastValue",
        "table-classifier": "logs.policies:Classifier",
        "lookup-correction": "logs.policies:Correction",
        "log-forecast": "logs.history:Forecast",
    },
)
