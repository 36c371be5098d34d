"""Output: a table on a terminal, and JSON lines anywhere else."""

import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from pydantic import BaseModel

    from callyard.results import Result

M = TypeVar("M", bound="BaseModel")

RESULT_COLUMNS = ("id", "tool", "status", "result", "attempts", "seconds")
_MAX_CELL = 4000
_PROSE = frozenset({"result", "message", "detail", "arguments", "description"})
_NARROWEST = 36
_GAP = 3
_INDENT = "    "


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text: neither markup nor escape sequences in them act. Only prose is folded to fit."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from callyard.approvals import printable

    console = Console()
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(columns, *cells, strict=True)]
    needed = (min(width, _NARROWEST) if name in _PROSE else width for name, width in zip(columns, widths, strict=True))
    if sum(needed) + _GAP * (len(columns) - 1) > console.width or any("\n" in cell for row in cells for cell in row):
        _stack(columns, cells, widths, console.width)
        return
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        grid.add_column(column, overflow="fold", no_wrap=column not in _PROSE)
    for row in cells:
        grid.add_row(*map(Text, row))
    console.print(grid)


def _stack(columns: Sequence[str], rows: Sequence[Sequence[str]], widths: Sequence[int], room: int) -> None:
    """Each row's prose goes beneath its other cells, where it has the terminal's whole width."""
    prose = [index for index, name in enumerate(columns) if name in _PROSE]
    brief = [index for index in range(len(columns)) if index not in prose and any(row[index] for row in rows)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(row[index].ljust(widths[index]) for index in brief).rstrip()

    click.secho(line(columns), bold=True)
    for row in rows:
        click.echo(line(row))
        for text in (each for index in prose for each in row[index].splitlines()):
            click.echo(textwrap.fill(text, room, initial_indent=_INDENT, subsequent_indent=_INDENT))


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
