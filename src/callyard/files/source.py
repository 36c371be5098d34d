"""The input as text, whether it is a file or a pipe."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import PurePath

from callyard.files.rows import FileError

PIECE = 2**16
_UNDECODED = re.compile("[\udc80-\udcff]")


class Source:
    """`first` is the first line that is not blank, up to `PIECE` characters, and `first_line` its number."""

    def __init__(self, path: str, encoding: str) -> None:
        self.name = "Standard input" if path == "-" else path
        self.suffix = PurePath(path).suffix.lower()
        self.wrong_encoding = (
            f"The text is not {encoding}. Save it as UTF-8, or name its encoding: "
            "--encoding cp1252 for Excel's CSV, --encoding utf-16 for its Unicode Text."
        )
        self._path = path
        # Bytes that do not decode are kept as surrogates, so that they spoil their own row and no other.
        self._stream = open(  # noqa: SIM115
            0 if path == "-" else path,
            encoding=encoding,
            errors="surrogateescape",
            newline="",
            closefd=path != "-",
        )
        self.status = os.fstat(self._stream.fileno())
        self.is_regular = stat.S_ISREG(self.status.st_mode)
        self.can_be_read_again = self.is_regular and path != "-"
        self.first_line, self.first = 0, "\n"
        while self.first.isspace():
            self.first_line += 1
            self.first = self._piece(PIECE).removeprefix("\ufeff")
        if self.first.startswith("PK\x03\x04") or self.suffix in (".xls", ".gz"):
            raise FileError(f"{self.name} is a workbook or an archive. Save it as CSV, or unpack it.")
        if "\0" in self.first:
            raise FileError(f"{self.name}: {self.wrong_encoding}")

    def lines(self) -> Iterator[str]:
        """Whole lines, from `first_line` on."""
        if self.first:
            yield self.first if self.first.endswith(("\n", "\r")) else self.first + self._piece(-1)
        try:
            yield from self._stream
        except UnicodeError:
            raise FileError(f"{self.name}: {self.wrong_encoding}") from None

    def pieces(self) -> Iterator[str]:
        """The same text as `lines`, with long lines cut: a whole JSON array may be on one."""
        piece = self.first
        while piece:
            yield piece
            piece = self._piece(PIECE)

    def digest(self) -> str:
        with open(self._path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def share_read(self) -> float | None:
        if not (self.is_regular and self.status.st_size):
            return None
        return os.lseek(self._stream.fileno(), 0, os.SEEK_CUR) / self.status.st_size

    def close(self) -> None:
        if self.is_regular:  # Closing a pipe would wait for the thread that is blocked in reading it.
            self._stream.close()

    def _piece(self, most: int) -> str:
        try:
            return self._stream.readline(most)
        except UnicodeError:
            raise FileError(f"{self.name}: {self.wrong_encoding}") from None


def is_undecoded(text: str) -> bool:
    return not text.isascii() and _UNDECODED.search(text) is not None
