"""Dates as spreadsheets write them."""

import re
from datetime import datetime, time
from functools import lru_cache

from dateutil import parser

from callyard.files.rows import BadCell
from callyard.refusals import shorten

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?")
_YEAR_LAST = re.compile(r"\b(\d\d?)[./, -]+(\d\d?)[./, -]+(\d{4})\b")
_SERIAL = re.compile(r"\d+(?:[.,]\d+)?")
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")  # The parser reads GMT+2 as west of Greenwich.
# The parser fills gaps from a default, so what differs between two defaults was not in the cell.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


@lru_cache(maxsize=4096)
def iso_date(cell: str, order: str | None, with_time: bool) -> str:
    """The cell in ISO 8601. `order` is "dmy" or "mdy", if the user named it."""
    word = cell.strip()
    if _ISO.fullmatch(word):
        return word
    shown = shorten(word, 60)
    moment: datetime
    if _SERIAL.fullmatch(word):
        raise BadCell(f'"{shown}" is a number. Format the column as dates, or write it like 2024-01-31.')
    try:
        text = _YEAR_LAST.sub(lambda match: _year_first(match, order), _BEFORE_OFFSET.sub("", word))
        moment, other = (parser.parse(text, default=each, tzinfos=_offset) for each in _DEFAULTS)
    except BadCell:
        raise
    except (ValueError, ArithmeticError):
        raise BadCell(f'"{shown}" is not a date that can be read. Write it like 2024-01-31.') from None
    if moment != other or str(moment.year) not in word:
        raise BadCell(f'"{shown}" needs a day, a month and a year of four digits. Write it like 2024-01-31.')
    return moment.isoformat() if with_time or moment.time() != time() else moment.date().isoformat()


def _year_first(match: re.Match[str], order: str | None) -> str:
    first, second, year = map(int, match.groups())
    if order is None and first != second and max(first, second) <= 12:
        raise BadCell(f'"{match[0]}" could have the day or the month first. Say which: --dates dmy or --dates mdy.')
    day, month = (first, second) if order == "dmy" or (order is None and first > 12) else (second, first)
    if order and month > 12:
        raise BadCell(f'"{match[0]}" does not go with --dates {order}. Write it like 2024-01-31.')
    return datetime(year, month, day).date().isoformat()


def _offset(name: str | None, seconds: int | None) -> int | None:
    """A zone's name can stand for several offsets, and the parser would pick by this machine's own zone."""
    if name and name not in ("UTC", "GMT", "Z"):
        raise BadCell(f'The time zone "{name}" has several meanings. Write an offset, like +02:00.')
    return seconds
