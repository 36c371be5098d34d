"""Telling the ledger which results a client has delivered, many in one round trip, so that it can let them go."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from callyard.store.ledger import Ledger
from callyard.store.records import Record

SEND_CALLS, SEND_BYTES, SEND_WITHIN = 500, 2**20, 0.1
RECORD_BYTES = 400


class Releases:
    """A dropped result goes at once. One that is merely read stays while there is space for it."""

    def __init__(self, ledger: Ledger, spawn: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        self._ledger, self._spawn = ledger, spawn
        self.last_submit: asyncio.Future[Any] | None = None
        self._dropped: list[str] = []
        self._dropped_large: list[str] = []
        self._read: list[str] = []
        self._count = self._read_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def delivered(self, record: Record, *, drop: bool = False) -> None:
        """Note that a caller has this final result. Keys and batches' steps keep their time regardless."""
        if record.digest or record.steps:
            return
        if drop and not record.error:
            self.drop(record.id, may_be_large=record.large)
        else:
            self.mark_read(record.id, _bytes_kept(record))

    def drop(self, id: str, *, may_be_large: bool) -> None:
        (self._dropped_large if may_be_large else self._dropped).append(id)
        self._send_in_time()

    def mark_read(self, id: str, size: int) -> None:
        self._read.append(id)
        self._read_bytes += RECORD_BYTES + size
        if size > SEND_BYTES:
            self.send()
        else:
            self._send_in_time()

    def _send_in_time(self) -> None:
        self._count += 1
        if self._count >= SEND_CALLS:
            self.send()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SEND_WITHIN, self.send)

    def send(self) -> None:
        """If this fails, the results keep their full time."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._dropped or self._dropped_large or self._read:
            release = partial(self._ledger.release, self._dropped, self._dropped_large, self._read, self._read_bytes)
            self._spawn(_after(self.last_submit, release))
            self._dropped, self._dropped_large, self._read, self._count, self._read_bytes = [], [], [], 0, 0


async def _after(submit: asyncio.Future[Any] | None, release: Callable[[], asyncio.Future[Any]]) -> None:
    # A result can overtake the reply to its submit. Were that sent again after the release, the call would be new.
    if submit and not submit.done():
        await asyncio.wait([submit])
    await release()


def _bytes_kept(record: Record) -> int:
    """A failed call also keeps its arguments and tracebacks."""
    size = record.size + len(record.result or record.error or "") + len(record.context or "")
    for attempt in record.history:
        size += len(attempt.error) + len(attempt.traceback)
    return size
