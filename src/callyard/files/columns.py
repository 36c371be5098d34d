"""Matching a table's columns to a tool's parameters, and choosing how the cells of each are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from callyard.files.dates import iso_date
from callyard.files.header import Header, name_among
from callyard.files.numbers import Numbers
from callyard.files.rows import FileError
from callyard.refusals import listing, shorten, suggestion
from callyard.schemas import Node

_BOOLEANS = {"true": True, "false": False}
_SAFE_DIGITS = 15  # that a float holds exactly


@dataclass(frozen=True)
class Dialect:
    """What the user says about a table."""

    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    skip_columns: Sequence[str] = ()


Reader = Callable[[str], Any]
Column = tuple[int, str, Reader | None]
"""A cell's position, its parameter, and what reads it unless it stays text."""


def columns_of(header: Header, parameters: Node, dialect: Dialect) -> list[Column]:
    numbers = Numbers(dialect.decimal, header.delimiter)
    columns: dict[str, Column] = {}
    for position, cell in enumerate(header.cells):
        if not cell.strip() or name_among(cell, dialect.skip_columns):
            continue
        name = name_among(cell, parameters.names) or cell.strip()
        nodes = parameters.children(name)
        if any(node.forbidden for node in nodes):
            shown = shorten(name, 64)
            advice = suggestion(name, parameters.names) or f" There are: {listing(parameters.names) or 'none'}."
            raise FileError(
                f'The column "{shown}" is not a parameter.{advice} To leave it out, add --skip-column "{shown}".'
            )
        if name in columns:
            raise FileError(f'Columns {columns[name][0] + 1} and {position + 1} are both "{name}". Keep one.')
        columns[name] = position, name, _reader(nodes[0], numbers, dialect) if nodes else None
    if missing := [name for name in parameters.required if name not in columns]:
        raise FileError(f"The header has no column for {listing(missing)}, which the tool requires.")
    return list(columns.values())


def _reader(node: Node, numbers: Numbers, dialect: Dialect) -> Reader | None:
    types = node.types - {"null"}
    formats = {each.keywords.get("format") for each in node.possible if each.keywords.get("type") == "string"}
    if types == {"string"} and formats and formats <= {"date", "date-time"}:
        return partial(iso_date, order=dialect.dates, with_time="date-time" in formats)
    if types and types <= {"integer", "number"}:
        return _number_reader(numbers, whole="number" not in types)
    if types == {"integer", "number", "string"}:
        return partial(numbers.plain, whole=False)  # A Decimal, whose digits stay exact as text.
    if types == {"boolean"}:
        return lambda cell: _BOOLEANS.get(cell.lower(), cell)
    return None


def _number_reader(numbers: Numbers, whole: bool) -> Reader:
    """The checker would convert plain numbers too, but takes several times as long over it."""

    def read(cell: str) -> Any:
        text = cell if cell.isdigit() else numbers.plain(cell, whole)
        digits = text.removeprefix("-")
        if len(digits) <= _SAFE_DIGITS and digits.isascii():
            if digits.isdigit():
                return int(text)
            if not whole and digits.replace(".", "", 1).isdigit():
                return float(text)
        return text

    return read
