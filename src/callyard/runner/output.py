"""Marking what a tool prints or logs with its call's id. The worker reads it from the runner's pipe."""

import io
import logging
import os
import sys
from typing import Any

from callyard.context import CURRENT
from callyard.runner.wire import OUTPUT_END, OUTPUT_MARK


class _Marked(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        call = CURRENT.get()
        rest = memoryview(OUTPUT_MARK + (call.id.encode() if call else b"") + OUTPUT_END + bytes(data))
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]
        return len(data)


def mark_output() -> None:
    """Call it before the toolbox is imported, so that its logging handlers get the marked streams."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Marked(descriptor), "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        for descriptor in (1, 2)
    )


def show_logging(module: str) -> None:
    """Unless the toolbox has set up logging itself, show its own `info` lines and libraries' warnings."""
    if not logging.getLogger().handlers:
        logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
        logging.getLogger(module.partition(".")[0]).setLevel(logging.INFO)
