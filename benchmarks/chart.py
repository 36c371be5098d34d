"""The chart: a panel of bars for each row of the table."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.contenders import PEERS, SUBJECT
from benchmarks.report import Row, number, title

COLUMNS = 3
# The background is transparent, so each colour has to stand out on both white and near-black.
INK = "#768390"
PEER_COLOUR = "#909dab"
SUBJECT_COLOUR = "#2f81f7"


def draw(rows: Sequence[Row], path: Path) -> None:
    lines = math.ceil(len(rows) / COLUMNS)
    # With a fixed salt and no date, the file changes only when the figures do.
    with matplotlib.rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": SUBJECT}):
        figure = Figure(figsize=(10, 1.8 * lines), layout="constrained")
        for index, row in enumerate(sorted(rows, key=lambda row: not row.metric.higher_is_better), start=1):
            _panel(figure.add_subplot(lines, COLUMNS, index), row)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def _panel(axes: Axes, row: Row) -> None:
    names = [name for name in (SUBJECT, *PEERS) if name in row.figures]
    lengths = [row.figures[name] or 0 for name in names]
    colours = [SUBJECT_COLOUR if name == SUBJECT else PEER_COLOUR for name in names]
    bars = axes.barh([title(name) for name in names], lengths, color=colours, height=0.65)
    axes.bar_label(bars, [number(row.figures[name]) for name in names], padding=3)
    better = "higher" if row.metric.higher_is_better else "lower"
    axes.set_title(f"{row.metric.title}\n", loc="left", fontsize=10, fontweight="bold", color=INK, pad=2)
    axes.text(0, 1.02, f"{row.metric.unit}, {better} is better", transform=axes.transAxes, fontsize=8)
    axes.set(xlim=(0, 1.3 * max(lengths, default=0) or 1), xticks=[])
    axes.invert_yaxis()
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
