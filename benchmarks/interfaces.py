"""The command line of `benchmarks.costs`."""

import argparse
import signal
import statistics
from collections import defaultdict

from benchmarks import report
from benchmarks.costs import GROUPS
from benchmarks.processes import ROOT


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description="Time callyard's own features.")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS), metavar="NAME")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    figures = defaultdict(list)
    for _ in range(options.runs):
        for group in options.groups:
            for title, figure in GROUPS[group]():
                figures[title].append(figure)
                print(f"{title}: {report.number(figure)}", flush=True)
    rows = [f"| {title} | {report.number(statistics.median(runs))} |" for title, runs in figures.items()]
    table = "\n".join([f"| Measure | Median of {options.runs} runs |", "| --- | ---: |", *rows])
    print(f"\n{table}")
    if options.write:
        report.rewrite(ROOT / "docs" / "performance.md", table, "interfaces")


if __name__ == "__main__":
    main()
