"""What tools did, by their own account. Nothing here asks the ledger."""

import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from callyard import current_call


class Effect(NamedTuple):
    event: str
    tag: str
    id: str
    attempt: int
    pid: int
    at: float


@cache
def _journal():
    return os.open(Path(os.environ["EFFECTS"]) / "journal", os.O_WRONLY | os.O_APPEND)


def record(event, tag):
    """In a tool. A line is one write, so that lines neither mix nor outlive a kill in a buffer."""
    call = current_call()
    line = f"{event} {tag} {call.id} {call.attempt} {os.getpid()} {time.monotonic()}\n"
    os.write(_journal(), line.encode())


def is_open(gate):
    """In a tool. The test opens a gate when it wants the tool to go on."""
    return gate is None or (Path(os.environ["EFFECTS"]) / gate).exists()


def _parse(lines):
    return [Effect(*row[:3], int(row[3]), int(row[4]), float(row[5])) for row in map(str.split, lines)]


class Effects:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.journal = self.folder / "journal"
        self.journal.touch()

    def open(self, gate):
        (self.folder / gate).touch()

    def all(self):
        return _parse(self.journal.read_text().split("\n")[:-1])

    def latest(self):
        """The last thousand or so."""
        with self.journal.open("rb") as journal:
            journal.seek(max(0, self.journal.stat().st_size - 70_000))
            return _parse(journal.read().decode().split("\n")[1:-1])

    def of(self, event, tag=None):
        return [each for each in self.all() if each.event == event and tag in (None, each.tag)]

    def starts(self, tag=None):
        return self.of("start", tag)

    def ends(self, tag=None):
        return self.of("end", tag)
