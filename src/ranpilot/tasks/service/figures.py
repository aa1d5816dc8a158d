"""The service task's pictures."""

from collections.abc import Mapping, Sequence

import numpy as np

from ranpilot.core.arrays import Array, Floats
from ranpilot.core.figures import Bars, Lines, Matrix, Section, Series, Table
from ranpilot.evaluate.metrics import per_class
from ranpilot.tasks.service.slices import slice_and_five_qi


def confusion_figure(title: str, counts: Array, names: Sequence[str]) -> Matrix:
    """Return a confusion matrix of the classes that occur in it."""
    present = np.flatnonzero(counts.sum(axis=0) + counts.sum(axis=1))
    labels = [names[index] for index in present.tolist()]
    return Matrix(
        title=title,
        values=counts[np.ix_(present, present)],
        rows=labels,
        columns=labels,
        row_label="True class",
        column_label="Decision",
        value_label="Samples",
    )


def class_section(counts: Mapping[str, Array], names: Sequence[str]) -> Section:
    """Return the confusion matrices of some policies, and their recall of each class."""
    present = np.flatnonzero(next(iter(counts.values())).sum(axis=1))
    recall = Bars(
        title="Share of each class that was recognised",
        categories=[names[index] for index in present.tolist()],
        value_label="Recall (%)",
        series=[
            Series(name=name, y=100 * per_class(matrix)["recall"][present]) for name, matrix in counts.items()
        ],
    )
    matrices = [confusion_figure(f"What {name} decided", matrix, names) for name, matrix in counts.items()]
    return Section(title="Where the errors are", figures=[*matrices, recall])


def slice_section(classes: Array, counts: Array) -> Section:
    """Return what `predict` answers for each class."""
    rows = []
    for name, count in zip(classes, counts.tolist(), strict=True):
        slice_type, five_qi = slice_and_five_qi(name)
        rows.append([name, count, slice_type or "not known", f"{five_qi:.0f}" if slice_type else ""])
    table = Table(
        title="Slice type and 5QI of each class",
        caption="The pairing is model-labelled from the example uses in TS 23.501. Check it against your own plan.",
        header=["Class", "Samples", "Slice type", "5QI"],
        rows=rows,
    )
    return Section(title="What the model answers", figures=[table])


def variance_section(shares: Floats, kept: int, published: Sequence[float] | None) -> Section:
    """Return the paper's Figure 2 and Table 3."""
    number, cumulative = np.arange(1, len(shares) + 1), 100 * np.cumsum(shares)
    curves = [Series(name="ours", x=number, y=cumulative)]
    if published:
        curves.append(Series(name="published", x=number, y=published, style="points"))
    rows = [
        [
            int(place),
            f"{100 * share:.2f}",
            f"{total:.2f}",
            f"{published[place - 1]:.2f}" if published else None,
        ]
        for place, share, total in zip(number.tolist(), shares, cumulative, strict=True)
    ]
    scree = Series(name="ours", x=number, y=100 * shares)
    return Section(
        title="Principal components",
        text=[
            f"{kept} of {len(shares)} components hold {cumulative[kept - 1]:.2f}% of the variance, and are kept."
        ],
        figures=[
            Lines(
                title="Scree plot (Figure 2a)", x_label="Component", y_label="Variance (%)", series=[scree]
            ),
            Lines(
                title="Cumulative variance (Figure 2b)",
                x_label="Components",
                y_label="Variance (%)",
                series=curves,
                x_marks=[(kept, "kept")],
            ),
            Table(
                title="Variance of each component (Table 3)",
                header=["Component", "Variance (%)", "Cumulative (%)", "Published (%)"],
                rows=rows,
                folded=True,
            ),
        ],
    )


def learning_curve(title: str, sizes: Array, training: Floats, validation: Floats) -> Lines:
    """Return accuracy against the number of training rows."""
    series = [
        Series(name="training", x=sizes, y=100 * training),
        Series(name="validation", x=sizes, y=100 * validation),
    ]
    return Lines(title=title, x_label="Training rows", y_label="Accuracy (%)", series=series)
