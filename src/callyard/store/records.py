"""What the ledger stores about a call, and what workers exchange with it."""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from callyard.jsontext import decode_checked
from callyard.results import Result
from callyard.states import Status

MICROSECONDS = 1_000_000
UNMEASURED = -1

Spent = tuple[int, int, int, int]
"""An attempt's microseconds, CPU microseconds, peak KiB and network bytes.

The last three may be UNMEASURED, or -2 - n for an amount n that the calls in a shared runner used together.
"""


def micros(seconds: float) -> int:
    return round(seconds * MICROSECONDS)


def as_datetime(microseconds: int) -> datetime:
    return datetime.fromtimestamp(microseconds / MICROSECONDS, UTC)


class FailedAttempt(msgspec.Struct, omit_defaults=True):
    attempt: int
    at: int
    worker: str
    error: str
    traceback: str = ""


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """A call. Fields at their default are not stored. `context`, `result`, `error` and others are JSON text."""

    id: str
    tool: str
    status: Status | Literal["new"] = "new"
    caller: str | None = None
    context: str | None = None
    priority: int = 0
    size: int = 0  # of the arguments
    arguments: str | None = None  # unless they are long, and under their own key
    digest: str | None = None  # of the arguments, when the call has a key
    traceparent: str | None = None
    celery: bool = False  # a stock Celery producer awaits the result
    watchers: str | None = None  # inboxes, separated by spaces

    countdown: int = 0
    expires: int = 0
    approval_expires: int = 0
    gated: bool = False
    approver: str | None = None

    steps: int = 0  # in its batch
    waits: int = 0  # steps that must end first
    feeds: tuple[str, ...] = ()  # steps that need it to succeed
    precedes: tuple[str, ...] = ()  # steps that only need it to end
    inputs: str | None = None

    created: int = 0
    ready: int = 0
    timer: int = 0
    started: int = 0
    finished: int = 0
    worker: str | None = None
    once: bool = False
    attempt: int = 0
    failures: int = 0
    losses: int = 0
    share: int = 0  # the most calls that its next runner may hold, while a culprit is sought
    history: tuple[FailedAttempt, ...] = ()
    progress: str | None = None

    result: str | None = None
    large: bool = False  # the result is under its own key
    error: str | None = None
    error_type: str | None = None
    spent: Spent | None = None


class Outcome(msgspec.Struct, omit_defaults=True, gc=False):
    """A worker's report on an attempt.

    `unstarted` gives the attempt back, `rerun` blames nobody, and `lost` counts against the call's losses.
    """

    id: str
    attempt: int
    end: Literal["success", "error", "retry", "lost", "rerun", "unstarted"]
    spent: Spent | None = None
    error: str | None = None
    error_type: str | None = None
    traceback: str | None = None
    delay: int | None = None
    pause: int | None = None  # for every call under the same rate limit
    per_caller: bool = False
    share: int | None = None
    payload: str | None = None


class Want(msgspec.Struct, omit_defaults=True, gc=False):
    """A worker's request for up to `room` calls to a tool, under that tool's fleet-wide limits."""

    tool: str
    room: int
    interval: float | None = None
    concurrency: int | None = None
    per_caller: bool = False
    gated: bool = False
    once: bool = False


decode_records = msgspec.msgpack.Decoder(list[Record]).decode
_validate = Result.__pydantic_validator__.validate_python


def as_usage(spent: Spent | None) -> dict[str, Any]:
    if spent is None:
        return {}
    wall, cpu, memory, network = spent
    return {
        "seconds": wall / MICROSECONDS,
        "cpu_seconds": None if cpu < 0 else cpu / MICROSECONDS,
        "cpu_percent": None if cpu < 0 else 1000 * cpu // (wall or 1) / 10,
        "memory_mb": None if memory < 0 else memory * 10 // 1024 / 10,
        "network_bytes": None if network < 0 else network,
    }


def as_result(record: Record, index: int | None = None) -> Result:
    """The record as callers see it. A large result must have been fetched into it."""
    fields = {
        "id": record.id,
        "tool": record.tool,
        "status": record.status,
        "attempts": record.attempt,
        "usage": as_usage(record.spent),
        "index": index,
    }
    if record.result is not None:
        fields["result"] = decode_checked(record.result)
    elif record.error is not None:
        fields["error"] = decode_checked(record.error)
    elif record.progress is not None:
        fields["progress"] = decode_checked(record.progress)
    result: Result = _validate(fields)
    return result
