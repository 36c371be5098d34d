"""Numbers as spreadsheets write them."""

import re

from callyard.files.rows import BadCell

_SPACED = r"[1-9]\d{0,2}(?:[ '\u2019\u00a0\u202f]\d{3})+"
_WRITTEN = {
    mark: re.compile(
        rf"([+-]?)(\d*|[1-9]\d{{0,2}}(?:(?:[{group}]\d\d)*[{group}]\d{{3}})+|{_SPACED})"
        rf"(?:[{mark}](\d+))?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")


class Numbers:
    """Reads the numbers of one table. `decimal` is its decimal mark, if the user named it."""

    def __init__(self, decimal: str | None, delimiter: str) -> None:
        self._decimal = decimal
        # 1.234 is taken as JSON takes it, except where there is a sign that the comma is the decimal mark.
        self._point_is_decimal = delimiter != ";"

    def plain(self, cell: str, whole: bool) -> str:
        """The number with no grouping and a decimal point. What is no number is left for the checker."""
        word = cell.strip().replace("\u2212", "-")
        if whole and _ROUNDED.fullmatch(word):
            raise BadCell(f'"{word}" has lost digits in a spreadsheet. Format the column as text there.')
        by_point, by_comma = _reading(word, "."), _reading(word, ",")
        if self._decimal:
            reading = by_point if self._decimal == "." else by_comma
            if reading is None and (by_point or by_comma):
                raise BadCell(f"\"{word}\" does not go with --decimal '{self._decimal}'. Write it that way.")
            return reading or cell
        if by_point is None and by_comma:
            self._point_is_decimal = False
        if by_point and by_comma and by_point != by_comma and (whole or "," in word or not self._point_is_decimal):
            raise BadCell(
                f"\"{word}\" could be {by_point} or {by_comma}. Name the decimal mark: --decimal '.' or --decimal ','."
            )
        return by_point or by_comma or cell


def _reading(word: str, mark: str) -> str | None:
    match = _WRITTEN[mark].fullmatch(word)
    if not match or not (match[2] or match[3]):
        return None
    sign, digits, fraction, exponent = match.groups("")
    return f"{sign}{''.join(filter(str.isdigit, digits))}{'.' if fraction else ''}{fraction}{exponent}"
