"""An output file, and the folder beside it that lets an unfinished run go on.

The output is the record of what is done. The folder holds only the run's identity, from which each row's key
follows, so the ledger can give back a result that was finished but not yet written.
"""

import fcntl
import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from callyard.files.formats import Format, Written
from callyard.files.rows import FileError
from callyard.files.tally import Tally

_UNRELEASED = 8192  # More than can have been written but not yet released.


class Identity(msgspec.Struct):
    """`settings` has the options that decide what the rows mean, by their names on the command line."""

    run: str
    input: str | None
    settings: dict[str, str]
    batch: str | None = None


class Checkpoint:
    """Holds an output against other runs from `open` to `close`. Only `begin` changes the output."""

    def __init__(self, output: Path, format: Format, identity: Identity) -> None:
        self.output, self.identity = output, identity
        self.latest: deque[Written] = deque(maxlen=_UNRELEASED)
        self.is_complete = False
        self._format = format
        self._folder = output.with_name(f"{output.name}.resume")
        self._record = self._folder / "run.json"
        self._lock: int | None = None
        self._resuming = False

    @property
    def data(self) -> Path:
        """Where an embedded server keeps this run's calls."""
        return self._folder / f"data-{self.identity.run}"

    def open(self, *, resume: bool, overwrite: bool) -> None:
        if not self.output.parent.is_dir():
            raise FileError(f"There is no folder {self.output.parent}. Create it first.")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        lock = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise FileError(f"Another run is writing {self.output}. Stop it first.") from None
        self._lock = lock
        if overwrite or not self.output.exists():
            return
        if not resume:
            go_on = "--resume to go on with its run, or " if self._record.exists() else ""
            raise FileError(f"{self.output} exists. Add {go_on}--overwrite to replace it.")
        if self._record.exists():
            self.identity, self._resuming = self._same_run(), True
        else:
            self.is_complete = self.output.stat().st_size > 0

    def begin(self, tally: Tally) -> BinaryIO:
        """The output, ready for the next result. What it already has goes into the tally."""
        if self._resuming:
            self.save()
            size = sum(size for _, size in self.read_back(tally))
            heading = len(self._format.heading)
            os.truncate(self.output, heading + size if tally.written else 0)
        else:
            # In this order, no kill can leave an earlier run's results under this run's identity.
            self._record.unlink(missing_ok=True)
            self.output.write_bytes(b"")
            self.save()
            self._remove_data(but=self.data)
        file = self.output.open("ab")
        if not tally.written:
            file.write(self._format.heading)
        return file

    def read_back(self, tally: Tally) -> Iterator[tuple[Written, int]]:
        try:
            with self.output.open("rb") as file:
                if not self._format.heading.startswith(file.read(len(self._format.heading))):
                    raise ValueError
                for written, size in self._format.read_back(file):
                    if written.index != tally.written:
                        raise ValueError
                    tally.earlier = tally.written = written.index + 1
                    if written.error:
                        tally.errors[written.error.type] += 1
                    self.latest.append(written)
                    yield written, size
        except ValueError:
            raise self.refusal(f"its result {tally.written + 1:,} is not as a run writes it") from None

    def save(self) -> None:
        fresh = self._record.with_suffix(".new")
        fresh.write_bytes(msgspec.json.encode(self.identity))
        fresh.replace(self._record)

    def finish(self) -> None:
        """The run is complete. `close` then leaves nothing but the output."""
        self._record.unlink(missing_ok=True)

    def close(self) -> None:
        if self._lock is None:
            return
        if not self._record.exists():
            self._remove_data()
            with suppress(OSError):  # Whatever else is in the folder is not ours.
                self._folder.rmdir()
        os.close(self._lock)

    def refusal(self, reason: str) -> FileError:
        return FileError(f"Cannot resume {self.output}: {reason}. To start again, use --overwrite.")

    def _same_run(self) -> Identity:
        try:
            earlier = msgspec.json.decode(self._record.read_bytes(), type=Identity)
        except msgspec.DecodeError:
            raise self.refusal(f"{self._record} is damaged") from None
        if earlier.input is None:
            raise self.refusal("its rows came from a pipe, which cannot be read again")
        if earlier.input != self.identity.input:
            raise self.refusal("the input has changed since its run began")
        for option in sorted({*earlier.settings, *self.identity.settings}):
            if (value := earlier.settings.get(option)) != self.identity.settings.get(option):
                raise self.refusal(f"its run had {f'{option} {value!r}' if value else f'no {option}'}")
        return earlier

    def _remove_data(self, but: Path | None = None) -> None:
        for data in self._folder.glob("data-*"):
            if data != but:
                shutil.rmtree(data)
