"""Finding a table's header and delimiter, by the names of the parameters that it should hold."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_NOT_A_LETTER = re.compile(r"[\W_]+")


@dataclass
class Header:
    """`position` counts the lines above it, and `matches` its cells that name a parameter."""

    position: int
    delimiter: str
    cells: list[str]
    matches: int


def name_among(cell: str, names: Sequence[str]) -> str | None:
    """The one name that a cell spells, whatever its case, spaces and punctuation."""
    if cell.strip() in names:
        return cell.strip()
    found = [name for name in names if _bare(name) == _bare(cell)]
    return found[0] if len(found) == 1 else None


def _bare(text: str) -> str:
    return _NOT_A_LETTER.sub("", text).casefold()


def find_header(
    lines: Iterator[str], names: Sequence[str], required: Sequence[str], delimiter: str | None
) -> tuple[Header, list[str]]:
    """The likeliest header among the first lines, and the lines that were read to find it."""
    read: list[str] = []
    candidates: list[Header] = []
    for position, line in enumerate(islice(lines, _MAX_TITLE_LINES + 1)):
        read.append(line)
        splits = [_split(position, line, each, names) for each in delimiter or _DELIMITERS]
        candidates.append(header := max(splits, key=lambda each: (each.matches, len(each.cells))))
        named = {name_among(cell, names) for cell in header.cells if cell.strip()}
        # A lone name may be a title. Anything surer ends the search, so that a pipe is not kept waiting.
        if named >= set(required) and None not in named and len(named) >= min(2, len(names)):
            break
    return max(candidates, key=lambda each: each.matches), read


def _split(position: int, line: str, delimiter: str, names: Sequence[str]) -> Header:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        cells = []
    return Header(position, delimiter, cells, len({name_among(cell, names) for cell in cells} - {None}))
