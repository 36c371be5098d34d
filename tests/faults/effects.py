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


class Effects:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.journal = self.folder / "journal"
        self.journal.touch()

    def open(self, gate):
        (self.folder / gate).touch()

    def all(self):
        rows = (line.split() for line in self.journal.read_text().split("\n")[:-1])
        return [Effect(*row[:3], int(row[3]), int(row[4]), float(row[5])) for row in rows]

    def latest_pids(self):
        with self.journal.open("rb") as journal:
            journal.seek(max(0, self.journal.stat().st_size - 50_000))
            return [int(line.split()[4]) for line in journal.read().split(b"\n")[1:-1]]

    def of(self, event, tag=None):
        return [each for each in self.all() if each.event == event and tag in (None, each.tag)]

    def starts(self, tag=None):
        return self.of("start", tag)

    def ends(self, tag=None):
        return self.of("end", tag)
