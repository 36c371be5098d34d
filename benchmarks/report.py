"""The table of medians, and the facts that it depends on."""

import os
import platform
import re
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import contenders
from benchmarks.contenders import CORES, PEERS, REFERENCE, SUBJECT
from benchmarks.driver import Outcome
from benchmarks.workloads import WORKLOADS, Metric, Sample

Outcomes = Mapping[str, Mapping[str, Sequence[Outcome]]]  # by workload, then contender: one for each run


@dataclass(frozen=True)
class Row:
    metric: Metric
    figures: dict[str, float | None]  # by contender; None if any of its runs failed

    def best(self, names: Sequence[str]) -> float | None:
        figures = [figure for name in names if (figure := self.figures.get(name)) is not None]
        return (max if self.metric.higher_is_better else min)(figures, default=None)

    def ratio(self) -> str:
        """Return callyard's figure over the best peer's."""
        ours, theirs = self.figures.get(SUBJECT), self.best(PEERS)
        if ours is None or theirs is None:
            return ""
        return f"{ours / theirs:.2f}x the {'rate' if self.metric.higher_is_better else 'time'}"


def summarise(outcomes: Outcomes) -> list[Row]:
    return [
        Row(metric, {name: _median(metric, runs) for name, runs in by_contender.items()})
        for workload, by_contender in outcomes.items()
        for metric in WORKLOADS[workload].metrics
    ]


def number(figure: float | None) -> str:
    if figure is None:
        return "failed"
    return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"


def title(name: str) -> str:
    return name if name == SUBJECT else name.replace("-", " ").capitalize()


def markdown(rows: Sequence[Row], outcomes: Outcomes, runs: int, scale: float) -> str:
    # A contender that never ran may be one that cannot be imported.
    ran = {
        name: contenders.load(name)
        for by_contender in outcomes.values()
        for name, results in by_contender.items()
        if any(isinstance(outcome, Sample) for outcome in results)
    }
    references = [
        f"For reference, Celery's `chunks` on {row.metric.title.lower()}, in {row.metric.unit}: "
        f"{number(row.figures[REFERENCE])}. It gives no call a result of its own, so it is not a peer."
        for row in rows
        if REFERENCE in row.figures
    ]
    described = [f"| `{name}` | {_sentence(WORKLOADS[name].what)} |" for name in outcomes]
    configured = [
        f"| {title(name)} | {version(contender.distribution)} | {contender.settings} |"
        for name, contender in ran.items()
    ]
    return "\n\n".join(
        [
            _table(rows),
            *references,
            _conditions(runs, scale),
            "\n".join(["| Workload | What it times |", "| --- | --- |", *described]),
            "\n".join(["| Contender | Version | Settings |", "| --- | --- | --- |", *configured]),
        ]
    )


def rewrite(page: Path, section: str, name: str = "benchmark") -> None:
    """Replace what stands between the page's markers, or append the section if it has none."""
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    text = page.read_text() if page.exists() else "# Performance\n"
    before, _, rest = text.partition(start)
    after = rest.partition(end)[2] or "\n"
    page.write_text(f"{before.rstrip()}\n\n{start}\n\n{section}\n\n{end}{after}")


def _median(metric: Metric, runs: Sequence[Outcome]) -> float | None:
    figures = [metric.read(outcome) for outcome in runs if isinstance(outcome, Sample)]
    return statistics.median(figures) if len(figures) == len(runs) else None


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _table(rows: Sequence[Row]) -> str:
    names = [name for name in (SUBJECT, *PEERS) if any(name in row.figures for row in rows)]
    lines = [["Workload", "Unit", *map(title, names), "Against the best peer", "Limit"]]
    for row in rows:
        cells = [_cell(row.figures[name], row.best(names)) for name in names]
        limit = number(row.metric.limit) if row.metric.limit else ""
        lines.append([row.metric.title, row.metric.unit, *cells, row.ratio(), limit])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width if index < 2 else "-" * (width - 1) + ":" for index, width in enumerate(widths)])
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |" for line in lines
    )


def _cell(figure: float | None, best: float | None) -> str:
    return f"**{number(figure)}**" if figure is not None and figure == best else number(figure)


def _conditions(runs: int, scale: float) -> str:
    banner = subprocess.run(["redis-server", "--version"], capture_output=True, text=True, check=True).stdout
    server = " ".join(banner.split()[:3]).replace("server v=", "")
    memory = psutil.virtual_memory().total / 2**30
    sentences = [
        f"Medians of {runs} runs." if runs > 1 else "One run.",
        "The limit is what the cores or the blocking slots would allow if a queue cost nothing.",
        f"Callers, server and workers shared {CORES} cores ({_processor()}) and {memory:.0f} GiB,",
        f"with {platform.system()} {platform.release()}, Python {platform.python_version()}, {server}",
        f"and redis-py {version('redis')}.",
    ]
    if scale != 1:
        sentences.append(f"Counts and durations were scaled by {scale:g}.")
    # Only names: a setting's value may be a secret.
    if overrides := sorted(name for name in os.environ if name.startswith("CALLYARD_")):
        sentences.append(f"callyard's defaults were changed by {', '.join(overrides)}.")
    return "\n".join(sentences)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()
