"""Results as JSON Lines and as tables: writing them, and reading back those that were written whole."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Protocol

import msgspec

from callyard.results import Result

Burst = Sequence[tuple[int, Result]]
"""Results that were ready together, each with the line of its row."""

COLUMNS = ("index", "line", "tool", "status", "result", "error", "message", "attempts", "seconds", "id")
# A spreadsheet runs the first kind as a formula, and rewrites the second as a number or a date.
_NOT_TEXT = re.compile(r"\s*[=+\-@]|['\t\r]|\d[\d.,:/ eE+%-]*\Z")
_to_json = Result.__pydantic_serializer__.to_json


class _Error(msgspec.Struct):
    type: str


class Written(msgspec.Struct, gc=False):
    """What resuming needs to know of a result in the output."""

    index: int
    line: int
    tool: str
    id: str
    error: _Error | None


class Format(Protocol):
    heading: bytes

    def encode(self, burst: Burst) -> bytes: ...

    def read_back(self, lines: Iterable[bytes]) -> Iterator[tuple[Written, int]]:
        """Each whole result after the heading, and its size. Raises ValueError for anything else but a torn end."""


class JsonLines:
    heading = b""

    def encode(self, burst: Burst) -> bytes:
        return b"".join([b'%b,"line":%d}\n' % (_to_json(result)[:-1], line) for line, result in burst])

    def read_back(self, lines: Iterable[bytes]) -> Iterator[tuple[Written, int]]:
        decode = msgspec.json.Decoder(Written).decode
        try:
            yield from ((decode(line), len(line)) for line in lines if line.endswith(b"\n"))
        except msgspec.DecodeError as error:
            raise ValueError(error) from None


class Table:
    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        # Without the mark, Excel reads UTF-8 as the system's old code page.
        self.heading = codecs.BOM_UTF8 + self._lines([COLUMNS])

    def encode(self, burst: Burst) -> bytes:
        return self._lines([_cells(line, result) for line, result in burst])

    def read_back(self, lines: Iterable[bytes]) -> Iterator[tuple[Written, int]]:
        parts, quotes = [], 0
        for line in lines:
            parts.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):
                record, parts = b"".join(parts), []
                yield self._written(record), len(record)

    def _written(self, record: bytes) -> Written:
        if len(record) > csv.field_size_limit():
            csv.field_size_limit(len(record))
        try:
            cells = next(csv.reader([record.decode()], delimiter=self._delimiter))
        except csv.Error as error:
            raise ValueError(error) from None
        index, line, tool, _, _, error_type, _, _, _, id = cells
        return Written(int(index), int(line), tool, id.lstrip("'"), _Error(error_type) if error_type else None)

    def _lines(self, rows: Iterable[Sequence[object]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerows(rows)
        return text.getvalue().encode()


def format_for(path: str) -> Format:
    delimiter = {".csv": ",", ".tsv": "\t"}.get(PurePath(path).suffix.lower())
    return Table(delimiter) if delimiter else JsonLines()


def _cells(line: int, result: Result) -> Sequence[object]:
    value, error = result.result, result.error
    shown = "" if error else _text(value) if isinstance(value, str) else msgspec.json.encode(value).decode()
    return (
        result.index,
        line,
        _text(result.tool),
        result.status,
        shown,
        error.type if error else "",
        _text(error.message) if error else "",
        result.attempts,
        f"{result.usage.seconds:.6f}",
        _text(result.id),
    )


def _text(text: str) -> str:
    return f"'{text}" if _NOT_TEXT.match(text) else text
