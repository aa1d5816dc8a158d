"""Reads a study, and lays out its runs: every combination of the grid's values, with every seed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ranpilot.core.errors import InputError, choices
from ranpilot.core.settings import options_of, read_toml
from ranpilot.core.task import Task
from ranpilot.tasks.registry import find_task, task_names

MOST_RUNS = 10_000
_KEYS = ("task", "files", "seeds", "settings", "grid")
_NOT_FOR_A_RUN = {
    "seed": "write seeds = [0, 1, 2] at the top",
    "jobs": "each run has one core, and ranpilot sweep --jobs says how many run at once",
    "keep": "a sweep saves no model; run ranpilot compare with the settings that you choose",
}


@dataclass(frozen=True)
class Point:
    """One run: the index of its value on each axis, and its seed."""

    place: tuple[int, ...]
    seed: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A checked study. `fixed` holds what all runs share, `files` included; paths start from `folder`."""

    task: Task
    folder: Path
    fixed: Mapping[str, Any]
    axes: Mapping[str, list[Any]]
    seeds: list[int]

    def points(self) -> list[Point]:
        """Return every run, with the first axis changing slowest."""
        places = product(*(range(len(values)) for values in self.axes.values()))
        return [Point(place, seed) for place in places for seed in self.seeds]

    def varied(self, point: Point) -> dict[str, Any]:
        """Return a run's value on each axis."""
        return {name: self.axes[name][index] for name, index in zip(self.axes, point.place, strict=True)}

    def options(self, point: Point) -> dict[str, Any]:
        """Return all that a run passes to `compare`."""
        return {**self.fixed, **self.varied(point), "seed": point.seed}

    def label(self, point: Point) -> str:
        """Return a run's name, such as "speed_kmh 30, seed 1"."""
        values = self.varied(point) | {"seed": point.seed}
        return ", ".join(f"{name} {as_cell(value)}" for name, value in values.items())


def as_cell(value: Any) -> str | int | float:
    """Return a value of an axis as one number or text."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return " ".join(f"{key}={as_cell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return " ".join(str(as_cell(item)) for item in value) or "(none)"
    return value if isinstance(value, int | float) else str(value)


def read_plan(study: Any) -> Plan:
    """Return the plan of a TOML file, or of a mapping with the same keys."""
    if isinstance(study, Mapping):
        return _plan(study, Path())
    content = read_toml(str(study))
    try:
        return _plan(content, Path(study).parent)
    except InputError as error:
        raise InputError(f"{study}: {error}") from None


def _plan(content: Mapping[str, Any], folder: Path) -> Plan:
    for key in content:
        if key not in _KEYS:
            raise InputError(
                f"A study has no key {key!r}; options of compare go under [settings] or [grid]. {choices(key, _KEYS)}"
            )
    if "task" not in content:
        raise InputError(f'Name the task at the top, as in task = "mcs". {choices("", task_names())}')
    task = find_task(content["task"])
    fixed, axes = _section(task, content, "settings"), _section(task, content, "grid")
    fixed |= {"files": content["files"]} if "files" in content else {}
    for name, values in axes.items():
        if name in fixed:
            raise InputError(f"{name} is both fixed and under [grid]. Keep one of the two.")
        axes[name] = _distinct(f"{name} under [grid]", values)
    seeds = _distinct("seeds", content.get("seeds", [0]))
    if not all(type(seed) is int for seed in seeds):
        raise InputError(f"seeds is {seeds}; give whole numbers, such as [0, 1, 2].")
    n_runs = len(seeds) * math.prod(map(len, axes.values()))
    if n_runs > MOST_RUNS:
        raise InputError(f"The study has {n_runs:,} runs, and the limit is {MOST_RUNS:,}. Split it.")
    return Plan(task=task, folder=folder, fixed=fixed, axes=axes, seeds=seeds)


def _section(task: Task, content: Mapping[str, Any], title: str) -> dict[str, Any]:
    section = content.get(title, {})
    if not isinstance(section, Mapping):
        raise InputError(f"{title} is {section!r}; write [{title}] on a line, and its options below.")
    known = ["files", *(setting.name for setting in options_of(task.verbs["compare"].settings))]
    values = {key.replace("-", "_"): value for key, value in section.items()}
    for name in values:
        if name in _KEYS and name != "files":
            raise InputError(f"{name} stands under [{title}]. Move it to the top, above the first [heading].")
        if name in _NOT_FOR_A_RUN:
            raise InputError(f"{name} cannot stand under [{title}]: {_NOT_FOR_A_RUN[name]}.")
        if name not in known and name.removeprefix("no_") not in known:
            raise InputError(f"compare {task.name} has no option {name!r}. {choices(name, known, most=80)}")
    return values


def _distinct(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list | tuple | range) or not len(values[:1]):
        raise InputError(f"{name} is {values!r}; give a list of the values to try, in square brackets.")
    cells = list(map(as_cell, values[: MOST_RUNS + 1]))
    if len(set(cells)) < len(cells):
        raise InputError(f"{name} holds {max(cells, key=cells.count)!r} twice. Give each value once.")
    return list(values[: MOST_RUNS + 1])
