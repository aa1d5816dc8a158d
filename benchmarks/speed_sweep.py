"""The same sweep on one core and on two, from a cold start to the saved report. It needs an idle machine."""

import argparse
import tempfile
from pathlib import Path

from harness import RANPILOT, ROOT, print_table, time_command


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8, help="seeds for each of the example's four speeds")
    n_seeds = parser.parse_args().seeds
    example = (ROOT / "examples/speeds.toml").read_text()
    with tempfile.TemporaryDirectory() as scratch:

        def sweep(name, n_seeds, jobs):
            study = Path(scratch, f"{name}.toml")
            study.write_text(example.replace("seeds = [0, 1]", f"seeds = {list(range(n_seeds))}"))
            timed = time_command([*RANPILOT, "sweep", study, "--jobs", jobs, "-o", Path(scratch, name)])
            return timed.wall_s, Path(scratch, name, "sweep.csv").read_bytes()

        sweep("compiles", 1, 1)
        (one_s, one), (two_s, two) = (sweep(f"jobs-{jobs}", n_seeds, jobs) for jobs in (1, 2))
    header = ["Runs", "One core, s", "Two cores, s", "Times quicker", "Equal tables"]
    print_table("Sweep", header, [[4 * n_seeds, one_s, two_s, one_s / two_s, str(one == two)]])


if __name__ == "__main__":
    main()
