import numpy as np
import pytest

from ranpilot.core.figures import Bars, Lines, Map, Matrix, Points, Raster, Section, Series, Table
from ranpilot.core.findings import Estimate, Findings, Metric, Score
from ranpilot.core.notes import DataNotes, LeakCheck, SplitNotes

METRICS = (
    Metric(key="goodput_bps", label="Goodput", higher_is_better=True, unit="Mbit/s", scale=1e-6),
    Metric(key="bler", label="Block error rate", higher_is_better=False, share=True),
    Metric(key="delay_s", label="Delay", higher_is_better=False, unit="ms", scale=1e3, main=False),
)


def score(kind, mbps, **rest):
    gap = (mbps - 20) * 1e6
    return Score(
        kind=kind,
        metrics={
            "goodput_bps": Estimate(mbps * 1e6, mbps * 0.95e6, mbps * 1.05e6),
            "bler": Estimate(0.1, 0.09, 0.11),
            "delay_s": Estimate(0.004),
        },
        difference={"goodput_bps": Estimate(gap, gap - 3e5, gap + 3e5)},
        summary="Picks an MCS from the latest report.",
        **rest,
    )


def gallery(names):
    """One figure of each type, with `names` in every place where a user's text can stand."""
    rng = np.random.default_rng(0)
    n = len(names)
    x = np.arange(1, 9)
    curves = [
        Series(name=name, x=x, y=i + np.log(x), low=i + np.log(x) - 0.2, high=i + np.log(x) + 0.2)
        for i, name in enumerate(names)
    ]
    square = np.array([[0, 0], [40, 0], [40, 30], [0, 30], [0, 0]])
    buildings = [
        square + np.array([east, north]) for east in range(10, 600, 60) for north in range(10, 400, 50)
    ]
    sites = Points(xy_m=rng.uniform(30, 370, (n, 2)), name=names[0], labels=names, marker="site")
    north, east = np.mgrid[0:400:5, 0:600:5]
    power = Raster(
        values=-60 - np.hypot(east - 200, north - 100) / 9, bounds=(0, 0, 600, 400), label=names[0]
    )
    server = Raster(values=east * n // 600, bounds=(0, 0, 600, 400), label=names[0], classes=names)
    bars = [Series(name=name, y=rng.uniform(1, 9, n)) for name in names[:2]]
    axes = {"x_label": names[0], "y_label": names[-1]}
    return [
        Lines(
            title=names[0],
            caption=names[1],
            series=curves,
            x_marks=[(3, names[1])],
            y_marks=[(2, names[2])],
            **axes,
        ),
        Bars(title="Bars", categories=names, value_label=names[1], series=bars),
        Matrix(
            title="Matrix",
            values=rng.integers(0, 40, (n, n)),
            rows=names,
            columns=names,
            row_label=names[0],
            column_label=names[1],
        ),
        Map(title="Servers", raster=server, buildings=buildings, points=[sites]),
        Map(title="Power", raster=power, buildings=buildings, points=[sites], wide=True),
        Table(title="Table", header=names[:3], rows=[[name, 0.5 * i, None] for i, name in enumerate(names)]),
    ]


@pytest.fixture(scope="session")
def make_findings():
    return findings


def findings(names=("learned", "olla", "illa", "paper-mlp2", "oracle"), **changes):
    scores = [
        score("learned", 22, parameters={names[0]: 0.25, "layers": (32, 32)}),
        score("rule", 20),
        score("rule", 15, objection="It misses the BLER target."),
        score("paper", 19.9, published={"goodput_bps": 31e6}, held_out={"goodput_bps": Estimate(12e6)}),
        score("oracle", 27),
    ]
    scores += [score("paper", 10 + index / 3) for index in range(len(names) - 5)]
    fields = {
        "verdict": f"Use {names[0]}: it gives 2.0 Mbit/s more goodput than {names[1]}, the best rule.",
        "caveats": ["The channel is simulated."],
        "data": DataNotes(
            sources=list(names[:2]),
            simulated=True,
            rows_read=2422,
            dropped={names[0]: 2},
            matches={"sinr_db": names[0]},
            remarks=[names[1]],
        ),
        "split": SplitNotes(by="drive", n_groups=29, n_folds=5, text="Whole drives are held out."),
        "leaks": LeakCheck(
            policy=names[0],
            held_out=22e6,
            random_split=25e6,
            duplicate_share=0.012,
            giveaways={names[0]: 0.99},
        ),
        "metrics": METRICS,
        "headline": "goodput_bps",
        "policies": dict(zip(names, scores, strict=True)),
        "sections": [Section(title="Pictures", text=[names[0]], figures=gallery(names))],
        "task": "mcs",
        "verb": "compare",
        "title": "Modulation and coding",
        "recommended": names[0],
        "rival": names[1],
        "saved": names[0],
        "command": f"ranpilot compare mcs {names[0]}",
        "settings": {"seed": 0, "target": names[0]},
        "versions": {"ranpilot": "0.1.0"},
        "timings": {"total_s": 1.25},
    }
    return Findings(**fields | changes)
