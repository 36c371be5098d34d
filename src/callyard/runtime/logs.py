"""The worker's log: JSON lines, or plain lines on a terminal, written by a thread of its own."""

import json
import logging
import queue
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from typing import Any

from callyard.approvals import printable

log = logging.getLogger("callyard")
always = logging.getLogger("callyard.always")  # start, stop, and what tools print: shown at every level

_BACKLOG = 50_000


def fields(**values: Any) -> dict[str, Any]:
    """The `extra` of a log call."""
    return {"fields": values}


class _Format(logging.Formatter):
    def __init__(self, plain: bool) -> None:
        super().__init__()
        self._plain = plain

    def format(self, record: logging.LogRecord) -> str:
        values = {name: value for name, value in getattr(record, "fields", {}).items() if value not in (None, "")}
        if record.exc_info:
            values["traceback"] = self.formatException(record.exc_info)
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if not self._plain:
            line = {"time": at, "level": record.levelname.lower(), "message": record.getMessage(), **values}
            return json.dumps(line, default=str)
        traceback = values.pop("traceback", "")
        pairs = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in values.items())
        return printable(f"{at[11:19]} {record.levelname.lower()} {record.getMessage()}{pairs}\n{traceback}".rstrip())


class _NeverWaits(QueueHandler):
    """A reader that stalls must cost log lines, and not stop the watchdog."""

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self.queue.put_nowait(record)


def start_logging(level: str) -> Callable[[], None]:
    """Returns what flushes the log."""
    lines: queue.Queue[logging.LogRecord] = queue.Queue(_BACKLOG)
    handler = _NeverWaits(lines)
    handler.setFormatter(_Format(plain=sys.stderr.isatty()))
    # Celery and kombu log messages' bodies below this level, and those hold arguments.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    log.setLevel(level.upper())
    always.setLevel(logging.INFO)
    QueueListener(lines, logging.StreamHandler(sys.stderr)).start()

    def flush() -> None:
        with lines.all_tasks_done:
            lines.all_tasks_done.wait_for(lambda: not lines.unfinished_tasks, timeout=1)

    return flush
