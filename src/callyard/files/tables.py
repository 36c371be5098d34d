"""Rows from CSV and TSV."""

import csv
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from callyard.files.columns import Column, Dialect, columns_of
from callyard.files.header import Header, find_header
from callyard.files.rows import BadCell, FileError, Row, bad_row
from callyard.files.source import Source, is_undecoded
from callyard.limits import JsonLimits
from callyard.refusals import detail, listing, shorten
from callyard.schemas import Document, Node
from callyard.specs import ToolSpec

_TOTALS = {"total", "totals", "grand total", "sum"}
_FENCE = "```"
_CALL_COLUMNS = {
    "properties": {"tool": {}, "arguments": {}},
    "required": ["tool", "arguments"],
    "additionalProperties": False,
}


def table_rows(
    source: Source, spec: ToolSpec | None, dialect: Dialect, limits: JsonLimits, note: Callable[[str], None]
) -> Iterator[Row]:
    """The header is judged now, before any row is read. Without a `spec`, each row names its tool."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.max_bytes))
    parameters, lines = Document(spec.parameters if spec else _CALL_COLUMNS).root, source.lines()
    header, read = find_header(lines, parameters.names, parameters.required, dialect.delimiter)
    header_line, header_text = source.first_line + header.position, read[header.position]
    try:
        if is_undecoded(header_text):
            raise FileError(source.wrong_encoding)
        _require_names(header, parameters, spec)
        columns = columns_of(header, parameters, dialect)
    except FileError as error:
        raise FileError(f"{source.name}, line {header_line}: {error}") from None
    if header.position:
        note(f"The header is on line {header_line}. What is above it is passed over.")
    table = _Table(source, header, columns, spec.name if spec else "", header_text)
    body, fenced = chain(read[header.position + 1 :], lines), _opens_fence(read[: header.position])
    rows = table.rows(body, header_line, fenced)
    if spec and len(columns) > 1 and any(read_cell for _, _, read_cell in columns):
        rows = _without_total(rows, columns[0][1])
    if fenced:
        rows = chain(rows, table.below_fence(body))
    return rows if spec else map(_with_own_tool, rows)


def _opens_fence(titles: list[str]) -> bool:
    """A table that was copied from a model's reply may still be inside Markdown's fence."""
    return sum(line.lstrip().startswith(_FENCE) for line in titles) % 2 == 1


def _require_names(header: Header, parameters: Node, spec: ToolSpec | None) -> None:
    if spec is None and header.matches < 2:
        raise FileError('A table needs --tool NAME, or the columns "tool" and "arguments".')
    if spec and parameters.names and not header.matches:
        shown = shorten(header.delimiter.join(header.cells), 80)
        raise FileError(
            f'"{shown}" is not a header for {spec.name}. '
            f"Start with a row that names its parameters: {listing(parameters.names)}."
        )


def _without_total(rows: Iterator[Row], first_column: str) -> Iterator[Row]:
    """A sum under a table fits the schema as well as any row, and running it could pay everything twice."""
    held: Row | None = None
    for row in rows:
        if held:
            yield held
        label = row[2].get(first_column) if type(row[2]) is dict else None
        held = row if type(label) is str and label.strip(" :").lower() in _TOTALS else None
        if not held:
            yield row
    if held:
        problem = "The last row looks like a total. Delete it or, if it is a call, move it above another."
        yield bad_row(held[0], held[1], problem)


def _with_own_tool(row: Row) -> Row:
    line, _, cells = row
    if not isinstance(cells, dict):
        return row
    if "tool" not in cells:
        return bad_row(line, "", 'The "tool" cell is empty.')
    return line, cells["tool"].strip(), cells.get("arguments")


class _Table:
    def __init__(self, source: Source, header: Header, columns: list[Column], tool: str, text: str) -> None:
        self._source, self._header, self._columns, self._tool = source, header, columns, tool
        self._width = max((at + 1 for at, cell in enumerate(header.cells) if cell.strip()), default=0)
        # Spaces are part of a cell, unless the header shows that the table was laid out with them.
        self._padded = f"{header.delimiter} " in text
        # Files that were joined have a header each. Under a single column, its name could also be a value.
        self._repeated_header = header.cells if self._width > 1 else None
        self._fence_line = 0

    def rows(self, lines: Iterator[str], header_line: int, fenced: bool) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self._header.delimiter, skipinitialspace=self._padded, strict=True)
        while True:
            line = header_line + reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                yield bad_row(line, self._tool, _quoting_problem(error, line, header_line + reader.line_num))
                continue
            text = "".join(cells)
            if not text or text.isspace() or cells == self._repeated_header:
                continue
            if fenced and text.strip() == _FENCE:
                self._fence_line = line
                return
            if is_undecoded(text):
                yield bad_row(line, self._tool, self._source.wrong_encoding)
            elif len(cells) > self._width and "".join(cells[self._width :]).strip():
                yield bad_row(line, self._tool, self._too_wide(cells))
            else:
                yield self._row(line, cells)

    def below_fence(self, lines: Iterator[str]) -> Iterator[Row]:
        """It may be chatter or more rows, so it neither runs nor goes unmentioned."""
        for line, text in enumerate(lines, self._fence_line + 1):
            if not text.isspace():
                yield bad_row(line, self._tool, f"Nothing below the closing {_FENCE} ran. Delete it, or move it up.")
                return

    def _row(self, line: int, cells: list[str]) -> Row:
        if self._padded:
            cells = [cell.strip(" ") for cell in cells]
        arguments: dict[str, Any] = {}
        problems = []
        for position, name, read in self._columns:
            if position < len(cells) and (cell := cells[position]) and not cell.isspace():
                try:
                    arguments[name] = read(cell) if read else cell
                except BadCell as error:
                    problems.append(detail((name,), str(error)))
        return bad_row(line, self._tool, problems) if problems else (line, self._tool, arguments)

    def _too_wide(self, cells: list[str]) -> str:
        return (
            f"The row has {len(cells)} cells, but the header names {self._width}. "
            f"Put double quotes around a cell that holds {self._header.delimiter!r}, or name another --delimiter."
        )


def _quoting_problem(error: csv.Error, first: int, last: int) -> str:
    reach = f" It takes in the lines up to {last}, which did not run." if last > first else ""
    return f'The quotes in this row do not pair up ({error}).{reach} Inside a quoted cell, write "" for a quote.'
