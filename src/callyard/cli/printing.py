"""Output: a table on a terminal, and JSON lines anywhere else."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from pydantic import BaseModel

    from callyard.results import Result

M = TypeVar("M", bound="BaseModel")

RESULT_COLUMNS = ("id", "tool", "status", "result", "attempts", "seconds")
_MAX_CELL = 4000


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text: neither markup nor escape sequences in them act."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from callyard.approvals import printable

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        grid.add_column(column, overflow="fold", no_wrap=column == "id")
    for row in rows:
        grid.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    Console().print(grid)


def show(models: Sequence[M], columns: Sequence[str], row: Callable[[M], Sequence[object]], empty: str = "") -> None:
    if not sys.stdout.isatty():
        for model in models:
            click.echo(model.model_dump_json())
    elif models:
        table(columns, map(row, models))
    else:
        click.echo(empty)


def result_row(result: "Result") -> Sequence[object]:
    text = result.error.message if result.error else json.dumps(result.result, ensure_ascii=False) if result.ok else ""
    text = text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}... (pipe the output to get it all)"
    status = result.error.type if result.error else result.status
    return result.id, result.tool, status, text, result.attempts, f"{result.usage.seconds:.3f}"


def show_results(results: Sequence["Result"]) -> None:
    show(results, RESULT_COLUMNS, result_row, "No calls.")
