"""Telling the ledger which results a client has delivered, many in one round trip, so that it can let them go."""

import asyncio
from collections.abc import Callable, Coroutine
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
        self._read: list[str] = []
        self._read_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def delivered(self, record: Record, *, drop: bool = False) -> None:
        """Note that a caller has this final result. Keys and batches' steps keep their time regardless."""
        if not (record.digest or record.steps):
            drop = drop and not record.error
            self.add(record.id, drop, 0 if drop else _bytes_kept(record))

    def add(self, id: str, drop: bool, size: int) -> None:
        if drop:
            self._dropped.append(id)
        else:
            self._read.append(id)
            self._read_bytes += RECORD_BYTES + size
        if len(self._dropped) + len(self._read) >= SEND_CALLS or size > SEND_BYTES:
            self.send()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SEND_WITHIN, self.send)

    def send(self) -> None:
        """If this fails, the results keep their full time."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._dropped or self._read:
            self._spawn(self._release(self.last_submit, self._dropped, self._read, self._read_bytes))
            self._dropped, self._read, self._read_bytes = [], [], 0

    async def _release(
        self, submit: asyncio.Future[Any] | None, dropped: list[str], read: list[str], read_bytes: int
    ) -> None:
        # A result can overtake the reply to its submit. Were that sent again after the release, the call would be new.
        if submit and not submit.done():
            await asyncio.wait([submit])
        await self._ledger.release(dropped, read, read_bytes)


def _bytes_kept(record: Record) -> int:
    """A failed call also keeps its arguments and tracebacks."""
    size = record.size + len(record.result or record.error or "") + len(record.context or "")
    for attempt in record.history:
        size += len(attempt.error) + len(attempt.traceback)
    return size
