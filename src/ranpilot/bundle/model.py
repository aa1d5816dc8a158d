"""A policy ready to run, with what it remembers about its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ranpilot.core.arrays import Array, Columns, Floats, Ints, take
from ranpilot.core.errors import InputError
from ranpilot.core.parallel import using_jobs
from ranpilot.core.policy import Input, Kind, Policy
from ranpilot.core.recordings import arrange, run_recordings
from ranpilot.core.study import Roles
from ranpilot.tasks.registry import find_task

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Output:
    """One column of the answer. `type` is "text", "integer", "number" or "boolean"."""

    name: str
    type: str
    size: int = 1


@dataclass(frozen=True, kw_only=True, repr=False)
class Model:
    """A saved or freshly trained policy.

    Attributes
    ----------
    name, kind, summary
        The policy as it stood in the comparison.
    scores
        Its held-out metrics there, each with `value`, `low` and `high`.
    simulated
        Whether it was trained on simulated data.
    """

    task: str
    name: str
    kind: Kind
    summary: str
    policy: Policy
    roles: Roles
    outputs: tuple[Output, ...]
    scores: Mapping[str, Any]
    simulated: bool

    def __repr__(self) -> str:
        return f"<ranpilot model {self.task}/{self.name} of {', '.join(spec.name for spec in self.inputs)}>"

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """The columns that the policy reads."""
        return self.policy.all_inputs()

    @cached_property
    def state_size(self) -> int:
        """How many numbers the state of one link holds."""
        return self.policy.start(1).shape[1]

    def decide(self, rows: Any, *, column: Mapping[str, str] | None = None, jobs: int | None = None) -> Any:
        """Return one answer for each row, in order, with every link starting afresh.

        Paths and data frames go through the table reader and give a data frame. A mapping from the input
        names to arrays, or to single values, is the quick way in and gives a dictionary of arrays.
        """
        if not isinstance(rows, Mapping):
            return self._decide_table(rows, column or {}, jobs)
        if column or not all(spec.optional or spec.name in rows for spec in self.inputs):
            import pandas as pd

            frame = pd.DataFrame({name: list(np.atleast_1d(values)) for name, values in rows.items()})
            return {
                name: values.to_numpy()
                for name, values in self._decide_table(frame, column or {}, jobs).items()
            }
        return self.step(rows)[0]

    def step(self, rows: Mapping[str, Any], state: Floats | None = None) -> tuple[Columns, Floats]:
        """Decide for new rows, and return the answer with the state to pass next time.

        The state has a row for each link, in the order in which the links first appear in the series columns.
        Without those columns the rows are one link's, unless the state has a row for each of them.
        """
        columns, n_rows = self._columns(rows)
        if state is not None:
            state = np.array(state, dtype=np.float64, ndmin=2)
        keys = [np.atleast_1d(rows[name]) for name in self.roles.series if name in rows]
        if not keys and state is not None and len(state) == n_rows:
            keys = [np.arange(n_rows)]
        time = self.roles.time
        stamps = _numbers(time, rows[time], 1) if time and time in rows and n_rows > 1 else None
        if any(len(values) != n_rows for values in (*keys, *(() if stamps is None else (stamps,)))):
            raise InputError(f"The series and time columns must have {n_rows} values, like the inputs.")
        order, link = arrange(n_rows, keys, stamps)
        shape = (int(link[-1]) + 1, self.state_size)
        if state is None:
            state = self.policy.start(shape[0])
        elif state.shape != shape:
            raise InputError(
                f"The state has shape {state.shape}; these rows need {shape}, a row for each link."
            )
        if n_rows == 1:
            return self.policy.run(columns, link, state), state
        return _restore(self.policy.run(take(columns, order), link, state), order), state

    def _columns(self, rows: Mapping[str, Any]) -> tuple[Columns, int]:
        columns: Columns = {}
        for spec in self.inputs:
            if spec.name in rows:
                columns[spec.name] = (
                    _text(rows[spec.name]) if spec.text else _numbers(spec.name, rows[spec.name], spec.size)
                )
            elif not spec.optional:
                needed = ", ".join(spec.name for spec in self.inputs if not spec.optional)
                raise InputError(f"The input {spec.name} is missing. This model needs: {needed}.")
        lengths = {len(values) for values in columns.values() or map(np.atleast_1d, rows.values())}
        if len(lengths) != 1 or 0 in lengths:
            sizes = ", ".join(f"{name} {len(values)}" for name, values in columns.items()) or "none"
            raise InputError(f"Every input needs the same number of rows, at least one; these have: {sizes}.")
        n_rows = lengths.pop()
        return columns | {
            spec.name: spec.missing(n_rows) for spec in self.inputs if spec.name not in columns
        }, n_rows

    def _decide_table(self, sources: Any, column: Mapping[str, str], jobs: int | None) -> "pd.DataFrame":
        import pandas as pd

        from ranpilot.evaluate.rows import arrange_table, input_column
        from ranpilot.io.tables import read_table

        if isinstance(sources, list) and sources and isinstance(sources[0], Mapping):
            sources = pd.DataFrame(sources)
        names = [spec.name for spec in self.inputs]
        wanted = [*names, *self.roles.series, *filter(None, [self.roles.time])]
        task = find_task(self.task)
        if task.reader:
            table = task.resolve(task.reader)(sources, self.roles, column, wanted)
        else:
            table = read_table(sources, column=column, remembered=self.roles.column, wanted=wanted)
        if names and not any(map(table.find, names)):
            table.need(names[0], "an input of the model")
        order, link = arrange_table(table, self.roles.series, self.roles.time)
        rows = {spec.name: input_column(table, spec)[order] for spec in self.inputs}
        del table
        with using_jobs(jobs):
            answer = _restore(run_recordings(self.policy, rows, link), order)
        frame = pd.DataFrame(
            {name: list(values) if values.ndim > 1 else values for name, values in answer.items()}
        )
        if isinstance(sources, pd.DataFrame) and len(sources) == len(frame):
            frame.index = sources.index
        return frame


def _restore(answer: Columns, order: Ints) -> Columns:
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return take(answer, back)


def _text(values: Any) -> Array:
    return np.array([_label(value) for value in np.atleast_1d(values).tolist()], dtype=object)


def _label(value: Any) -> str:
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _numbers(name: str, values: Any, size: int) -> Floats:
    try:
        numbers = np.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The input {name} must hold numbers: {error}.") from None
    if numbers.size % size or (numbers.ndim > 1 and numbers.size != len(numbers) * size):
        raise InputError(f"The input {name} has shape {numbers.shape}; give {size} for each row.")
    numbers[np.isinf(numbers)] = np.nan
    return numbers.reshape(-1, size) if size > 1 else numbers.reshape(-1)
