"""Cutting a stream of JSON into its values without parsing them.

A parser would settle repeated keys and NaN in its own way, and would stop for good at the first mistake.
"""

import re
from collections.abc import Iterable, Iterator

from callyard.files.rows import FileError

# A string also ends with its line, so that one missing quote does not turn the rest of the file inside out.
_STRING = r'"(?:[^"\\\r\n]++|\\[^\r\n]|\\(?=[\r\n]))*+(?:"|(?=[\r\n]))'
_TO_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|{_STRING})*+')
_SCALAR = re.compile(rf"{_STRING}|[^\s,\[\]{{\"]++(?=[\s,\[\]{{\"])")
_GAP = re.compile(r"[\s,]*+")


class CutOff(Exception):
    """The text ends inside the value, or the array, that starts at `line`."""

    def __init__(self, line: int) -> None:
        self.line = line


def values(pieces: Iterable[str], line: int, max_chars: int) -> Iterator[tuple[int, str]]:
    """The first line and the text of each value. An array at the top level gives its items."""
    scanner, array_line = _Scanner(iter(pieces), line, max_chars), 0
    while char := scanner.next_char():
        if char == "[" and not array_line:
            array_line = scanner.line
            scanner.skip()
        elif char == "]":
            array_line = 0
            scanner.skip()
        else:
            yield scanner.line, scanner.bracketed() if char in "[{" else scanner.scalar()
    if array_line:
        raise CutOff(array_line)


class _Scanner:
    def __init__(self, pieces: Iterator[str], line: int, max_chars: int) -> None:
        self.line = line
        self._pieces, self._max_chars = pieces, max_chars
        self._text, self._at = "", 0

    def next_char(self) -> str:
        """Pass over spaces and commas. Empty at the end."""
        while True:
            start, self._at = self._at, _end(_GAP, self._text, self._at)
            self.line += self._text.count("\n", start, self._at)
            if self._at < len(self._text):
                return self._text[self._at]
            self._text, self._at = next(self._pieces, ""), 0
            if not self._text:
                return ""

    def skip(self) -> None:
        self._at += 1

    def scalar(self) -> str:
        while not (match := _SCALAR.match(self._text, self._at)):
            self._read_on(self._at, 0)
        self._at = match.end()
        return match[0]

    def bracketed(self) -> str:
        parts, size, depth, at = [], 0, 1, self._at + 1
        while depth:
            at = _end(_TO_BRACKET, self._text, at)
            char = self._text[at : at + 1]
            if char in ("", '"'):
                parts.append(self._text[self._at : at])
                size += at - self._at
                self._read_on(at, size)
                at = 0
            else:
                depth += 1 if char in "[{" else -1
                at += 1
        parts.append(self._text[self._at : at])
        value, self._at = "".join(parts), at
        self.line += value.count("\n")
        return value

    def _read_on(self, keep_from: int, size: int) -> None:
        if size + len(self._text) - keep_from > self._max_chars:
            raise FileError(
                f"The value that starts at line {self.line} is longer than {self._max_chars:,} characters. "
                "Look there for a bracket that is not closed."
            )
        if not (piece := next(self._pieces, "")):
            raise CutOff(self.line)
        self._text, self._at = self._text[keep_from:] + piece, 0


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
