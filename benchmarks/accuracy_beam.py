"""Prints the accuracy of `learned` on DeepSense 6G (the mean of its scenarios) and on Raymobtime.

Run it with the names of some cases to print only those: position, probes8, probes16, history, s009, s010.
"""

import sys
from statistics import fmean

from harness import DATA, print_table, time_call

import ranpilot

RAYMOBTIME = DATA / "beam" / "raymobtime"
SCENARIOS = sorted((DATA / "beam" / "deepsense").glob("scenario*"))
S009 = [RAYMOBTIME / "CoordVehiclesRxPerScene_s009.csv", RAYMOBTIME / "beam_test_label_s009.csv"]
CASES = {
    "position": (SCENARIOS, {}, "0.68 dB, 42%"),
    "probes8": (SCENARIOS, {"probes": 8}, "0.28 dB, 55%"),
    "probes16": (SCENARIOS, {"probes": 16}, "0.08 dB, 65%"),
    "history": (SCENARIOS, {"inputs": "history"}, "0.14 dB, 58%"),
    "s009": ([S009], {}, "67%, top-10 94%"),
    "s010": ([RAYMOBTIME / "s010.npz"], {}, ""),
}


def measure(source, options):
    """Return the figures of one data set."""
    timed = time_call(lambda: ranpilot.compare("beam", source, policies=["learned"], jobs=1, **options))
    findings = timed.value.findings
    learned, rule = findings.policies["learned"], findings.policies[findings.rival]
    figures = {key: estimate.value for key, estimate in learned.metrics.items()}
    figures |= {f"rule_{key}": estimate.value for key, estimate in rule.metrics.items()}
    return figures | {
        "fixed": learned.details["fixed_k_of_equal_coverage"] or float("nan"),
        "cpu_s": timed.cpu_s,
    }


def main(names):
    """Print a row for each case."""
    rows = []
    for name in names or CASES:
        sources, options, target = CASES[name]
        runs = [measure(source, options) for source in sources]
        mean = {key: fmean(run[key] for run in runs) for key in runs[0]}
        coverages = [run["coverage"] for run in runs]
        rows.append(
            [
                name,
                target,
                *(f"{mean[key]:.3f}" if key in mean else "" for key in ("rule_loss_db", "loss_db")),
                *(f"{mean[key]:.1%}" for key in ("rule_top1", "top1", "top10", "coverage")),
                f"{min(coverages):.1%} to {max(coverages):.1%}",
                mean["n_candidates"],
                mean["fixed"],
                max(run["cpu_s"] for run in runs),
            ]
        )
    header = [
        "Case",
        "Target",
        "Rule, dB",
        "Loss, dB",
        "Rule, top-1",
        "Top-1",
        "Top-10",
        "Coverage",
        "Its range",
    ]
    print_table("Beam selection", [*header, "List length", "Fixed top-k", "Most CPU s"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
