"""The pictures of `compare cell`."""

from collections.abc import Mapping, Sequence

import numpy as np

from ranpilot.core.figures import Figure, Lines, Points, Section, Series, Table
from ranpilot.core.findings import Score
from ranpilot.core.study import Trial
from ranpilot.tasks.cell import loop
from ranpilot.tasks.cell.brain import REASONS, Desk
from ranpilot.tasks.cell.curves import Curves, Point
from ranpilot.tasks.cell.drives import Drives
from ranpilot.tasks.cell.policies import CellPolicy
from ranpilot.tasks.cell.reports import RSRP, TAG

_HANDOVERS = "Handovers a minute"
_SHOWN_HANDOVERS = 25
_MAP_MARGIN_M = 80.0


def trade_off_section(curves: Curves, scores: Mapping[str, Score], *, shared: bool) -> Section:
    """Return handovers against throughput and outage, and what is saved against A3 at equal throughput."""
    tuned = scores["a3"].parameters
    text = [
        f"Tuned A3 has filterCoefficient fc{tuned['filter_coefficient']}, a hysteresis of {tuned['hysteresis_db']} dB "
        f"with no offset, and a timeToTrigger of {tuned['time_to_trigger_ms']} ms. A3 can shed handovers too, at a "
        "cost in throughput, so each curve varies one policy's settings on the held-out trips."
        + (" On the curves, each vehicle is alone in its cell." if shared else ""),
        *(_saving_text(name, saving) for name, saving in curves.savings.items()),
    ]
    disks = {name: points for name, points in curves.points.items() if "radius_m" in points[0]}
    close = {name: points for name, points in curves.points.items() if name not in disks}
    floor_bps = (
        0.99 * min(point["throughput_bps"] for name in close if name != "a3" for point in close[name])
        if close.keys() - {"a3"}
        else 0
    )
    close["a3"] = [point for point in close["a3"] if point["throughput_bps"] >= floor_bps] or close["a3"][-1:]
    caption = (
        "Up and to the left is better. The rankers vary their margin, and the oracle its price of a handover."
    )
    figures: list[Figure] = [
        _curves("Handovers against throughput", close, "throughput_bps", caption),
        _curves("Handovers against outage", close, "outage_share", "Outage is time under −5 dB SINR."),
        _curves(
            "The paper's policies beside A3",
            {"a3": curves.points["a3"]} | disks,
            "throughput_bps",
            "The radius of the disks runs from 50 to 600 m.",
        ),
        Table(
            title="A3 settings that trade best",
            header=("Filter", "Hysteresis, dB", "Time to trigger, ms", _HANDOVERS, "Mbit/s", "Outage, %"),
            rows=[
                (
                    *(
                        f"fc{point['filter_coefficient']}",
                        point["hysteresis_db"],
                        point["time_to_trigger_ms"],
                    ),
                    *(point["handovers_per_min"], point["throughput_bps"] / 1e6, 100 * point["outage_share"]),
                )
                for point in reversed(curves.points["a3"])
            ],
            folded=True,
        ),
    ]
    return Section(title="Handovers against throughput", text=text, figures=figures)


def _saving_text(name: str, saving: Mapping[str, float]) -> str:
    share, rate = saving["saved_share"], saving["a3_handovers_per_min"]
    amount = f"{abs(share):.0%} {'fewer' if share >= 0 else 'more'}"
    if saving["a3_reaches_it"]:
        return f"At the throughput of {name}, A3 needs {rate:.1f} handovers a minute; {name} makes {amount}."
    return (
        f"No A3 setting reaches the throughput of {name}. The nearest makes {rate:.1f} handovers a minute, "
        f"and {name} {amount}."
    )


def _curves(title: str, curves: Mapping[str, Sequence[Point]], key: str, caption: str) -> Lines:
    scale, label = (100.0, "Outage, %") if key == "outage_share" else (1e-6, "Throughput, Mbit/s")
    series = [
        Series(
            name=name,
            x=[point["handovers_per_min"] for point in points],
            y=[scale * point[key] for point in points],
        )
        for name, points in curves.items()
    ]
    return Lines(title=title, caption=caption, x_label=_HANDOVERS, y_label=label, series=series)


def trip_section(drives: Drives, name: str, policy: CellPolicy, trial: Trial) -> Section:
    """Return the map of a held-out trip with a middling number of handovers, and the reason for each of them."""
    trip = int(trial.units[np.argsort(trial.outcome["handovers"], kind="stable")[len(trial.units) // 2]])
    span, course = drives.span(trip), drives.course(policy, trip)
    served = course[loop.SERVED]
    moves = np.flatnonzero((np.diff(served[:-1]) != 0) & (served[:-2] != loop.NO_CELL)) + 1
    end = moves[_SHOWN_HANDOVERS] if len(moves) > _SHOWN_HANDOVERS else len(served)
    moves, xy_m, time_s = moves[:_SHOWN_HANDOVERS], drives.channel.xy_m[span], drives.trace.time_s[span]
    report, rows = Desk.of(policy.brain).report, []
    for number, at in enumerate(moves, start=1):
        before, after = int(served[at - 1]), int(served[at])
        full = bool(course[loop.FULL, at])
        n = loop.fill_report(
            drives.channel, drives.trace, drives.near(), report, span.start + int(at), before, full
        )
        level = dict(zip(report[:n, TAG].astype(int).tolist(), report[:n, RSRP].tolist(), strict=True))
        cells = (drives.cell_names[before], level.get(before), drives.cell_names[after], level.get(after))
        rows.append((number, round(time_s[at] - time_s[0], 1), *cells, REASONS[course[loop.REASON, at]]))
    header = ("Number", "Time, s", "From", "RSRP, dBm", "To", "RSRP, dBm", "Reason")
    figures: list[Figure] = (
        [Table(title="Why it handed over", header=header, rows=rows, wide=True)] if rows else []
    )
    drawn = np.flatnonzero((served[:end] != loop.NO_CELL) & np.isfinite(xy_m[:end, 0]))[:: 1 + end // 1500]
    if len(drawn):
        placed = np.isfinite(xy_m[moves, 0])
        points = (
            Points(
                xy_m=xy_m[drawn],
                name="Serving cell",
                values=drives.cell_names[served[drawn]],
                categorical=True,
            ),
            Points(
                xy_m=xy_m[moves[placed]],
                name="Handover",
                labels=[str(n + 1) for n in np.flatnonzero(placed)],
                marker="event",
            ),
        )
        middle_m, half_m = (
            (xy_m[drawn].min(axis=0) + xy_m[drawn].max(axis=0)) / 2,
            np.ptp(xy_m[drawn], axis=0) / 2,
        )
        half_m = np.maximum(half_m, half_m[::-1] * (1.2, 0.5)) + _MAP_MARGIN_M
        (west, south), (east, north) = middle_m - half_m, middle_m + half_m
        title = f"Trip {drives.vehicles[trip]}, coloured by serving cell"
        figures.insert(
            0, drives.city.figure(title, points=points, bounds=(west, south, east, north), wide=True)
        )
    text = f"The first {time_s[end - 1] - time_s[0]:.0f} s of a held-out trip under {name}."
    return Section(title="One trip", text=[text], figures=figures)


def equations_section(scores: Mapping[str, Score]) -> Section:
    """Return the paper's equations for every policy."""
    papers = {name: score.details["paper"] for name, score in scores.items()}
    first = next(iter(papers.values()))
    text = (
        "Equations 13 and 16 put the chance of an unsuccessful handover at "
        f"{first['eq13_unsuccessful_share']:.2%} and of an unnecessary one at {first['eq16_unnecessary_share']:.2%}, "
        f"with thresholds of {first['eq14_threshold_s']:.2g} s and {first['eq17_threshold_s']:.2g} s from 14 and 17 "
        "(corrected). That only rescales the count of handovers; the rates further up are counted from events."
    )
    keys = ("eq11_dwell_s", "eq12_handovers", "eq15_unsuccessful", "eq18_unnecessary")
    table = Table(
        title="Equations 11 to 22, for a trip",
        header=(
            "Policy",
            "Dwell, s (11)",
            "Handovers (12)",
            "Unsuccessful (15)",
            "Unnecessary (18)",
            "Mbit/s (19–22)",
        ),
        rows=[
            (name, *(paper[key] for key in keys), paper["eq22_throughput_bps"] / 1e6)
            for name, paper in papers.items()
        ],
        folded=True,
        wide=True,
    )
    return Section(title="The paper's measures", text=[text], figures=[table])
