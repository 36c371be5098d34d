"""The command line."""

import argparse
import itertools
import resource
import shutil
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

from benchmarks import chart, harness, report
from benchmarks.contenders import CLASSES, REFERENCE
from benchmarks.driver import Outcome
from benchmarks.processes import ROOT
from benchmarks.workloads import WORKLOADS

OPEN_FILES = 10_240


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time callyard beside four job queues.")
    for option, names in (("--workloads", list(WORKLOADS)), ("--contenders", list(CLASSES))):
        parser.add_argument(
            option, nargs="+", choices=names, default=names, metavar="NAME", help=f"any of {', '.join(names)}"
        )
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies counts and durations (default: 1)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md and docs/benchmark.svg")
    options = parser.parse_args()
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above zero")
    if shutil.which("redis-server") is None:
        parser.error("redis-server is not on PATH; install your distribution's package")
    return options


def collect(names: Sequence[str], workloads: Sequence[str], runs: int, scale: float) -> report.Outcomes:
    outcomes: dict[str, dict[str, list[Outcome]]] = {workload: defaultdict(list) for workload in workloads}
    # Contenders take turns within each run, so that a slow spell of the machine does not fall on one alone.
    for run, name in itertools.product(range(1, runs + 1), names):
        chosen = [workload for workload in workloads if name != REFERENCE or workload == "fan-out"]
        with closing(harness.measure(name, chosen, scale)) as measured:
            for workload, outcome in measured:
                outcomes[workload][name].append(outcome)
                print(f"run {run}/{runs}  {name:<14}{workload:<18}{describe(workload, outcome)}", flush=True)
    return outcomes


def describe(workload: str, outcome: Outcome) -> str:
    if isinstance(outcome, str):
        return f"failed: {outcome}"
    metrics = WORKLOADS[workload].metrics
    return ", ".join(f"{report.number(metric.read(outcome))} {metric.unit}" for metric in metrics)


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def main() -> int:
    options = parse_options()
    allow_many_connections()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)  # unwind as for Ctrl-C, which stops the children
    try:
        outcomes = collect(options.contenders, options.workloads, options.runs, options.scale)
    except KeyboardInterrupt:
        return 130
    rows = report.summarise(outcomes)
    section = report.markdown(rows, outcomes, options.runs, options.scale)
    print(f"\n{section}")
    if options.write:
        report.rewrite(ROOT / "docs" / "performance.md", section)
        chart.draw(rows, ROOT / "docs" / "benchmark.svg")
    return 1 if any(None in row.figures.values() for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
