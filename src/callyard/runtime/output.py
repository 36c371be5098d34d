"""What tools print, read from a pipe and logged under their calls' ids."""

import asyncio
import os
from collections.abc import Callable, Sequence

from callyard.redact import scrub
from callyard.runner.wire import OUTPUT_END, OUTPUT_MARK
from callyard.runtime.job import Job
from callyard.runtime.logs import always, fields

_MAX_LINE = 8000
_LINES_A_READ = 200


class Output:
    """`find` gives the job with an id, or for unmarked output the one job that can have written it."""

    def __init__(self, secrets: Sequence[str], find: Callable[[str], Job | None]) -> None:
        self._secrets, self._find = secrets, find
        self._near, self.far = os.pipe()
        os.set_blocking(self._near, False)
        self._id = ""
        self._unfinished = b""
        self.size = 0  # since it was last set to zero
        asyncio.get_running_loop().add_reader(self._near, self.read)

    def read(self) -> bool:
        try:
            data = os.read(self._near, 2**16)
        except BlockingIOError:
            return False
        if not data:
            asyncio.get_running_loop().remove_reader(self._near)
            return False
        self.size += len(data)
        first, *marked = data.split(OUTPUT_MARK)
        self._unfinished += first
        for piece in marked:
            id, end, text = piece.partition(OUTPUT_END)
            if end and (name := id.decode(errors="replace")) != self._id:
                self.flush()
                self._id = name
            self._unfinished += text if end else piece
        whole, newline, rest = self._unfinished.rpartition(b"\n")
        if newline:
            self._log(whole)
            self._unfinished = rest
        if len(self._unfinished) > 2**16:
            self.flush()
        return True

    def flush(self) -> None:
        if self._unfinished:
            self._log(self._unfinished.removesuffix(b"\n"))
            self._unfinished = b""

    def close(self) -> None:
        for _ in range(16):
            self.read()
        self.flush()
        asyncio.get_running_loop().remove_reader(self._near)
        os.close(self._near)

    def _log(self, data: bytes) -> None:
        job = self._find(self._id)
        text = scrub(data.decode(errors="replace"), [*self._secrets, *(job.secrets if job else ())])
        extra = fields(source="tool", call_id=job.record.id if job else self._id, tool=job and job.record.tool)
        # A flood is logged in blocks, since a record costs far more than a line.
        for line in text.split("\n", _LINES_A_READ):
            always.info("%s", line[:_MAX_LINE], extra=extra)
