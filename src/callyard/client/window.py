"""The calls of one `map` that are under way."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterable, Iterable
from functools import partial
from itertools import islice
from typing import Any, Unpack

from callyard.client.drafts import BATCH_PRIORITY, CallOptions, Drafter
from callyard.client.session import OnChange, Session
from callyard.results import Failure
from callyard.store.records import Record

DEFAULT_SIZE = 4096
MAX_BYTES = 64 * 2**20
CHUNK = 128
# Quick calls gain nothing from a long queue, and cost less without one. So only this many of the calls under way
# may be young, and the window fills only with calls that take a while.
_MAX_YOUNG, _YOUTH = 512, 0.008
_ABANDONED = Failure.of("cancelled", "The map that made this call was abandoned.")


class Call:
    """An item of a `map` with options, or a tool, of its own."""

    __slots__ = ("arguments", "options", "tool")

    def __init__(self, arguments: Any, *, tool: str | None = None, **options: Unpack[CallOptions]) -> None:
        self.arguments, self.tool, self.options = arguments, tool, options


class Window:
    def __init__(
        self,
        session: Session,
        drafter: Drafter,
        tool: str,
        options: CallOptions,
        *,
        ordered: bool,
        size: int,
        release: bool,
        on_change: OnChange | None,
    ) -> None:
        if size < 1:
            raise ValueError("window must be at least 1.")
        self._session, self._drafter, self._tool, self._options = session, drafter, tool, options
        self._ordered, self._size, self._release, self._on_change = ordered, size, release, on_change
        self._open: dict[int, tuple[asyncio.Future[Record], Record]] = {}
        self._ended: deque[int] = deque()
        self._bytes = 0
        self._sent = self._taken = 0
        self._old = self._ageing = 0  # how many had been sent two and one spans of youth ago
        self._aged_at = 0.0
        self._exhausted = False
        self._changed, self._has_room = asyncio.Event(), asyncio.Event()
        self._input_error: Exception | None = None

    def room(self) -> int:
        """How many items to put in next."""
        if (now := time.monotonic()) - self._aged_at > _YOUTH:
            self._old, self._ageing, self._aged_at = self._ageing, self._sent, now
        young = min(len(self._open), self._sent - self._old)
        return 0 if self._is_full() else min(self._size - len(self._open), _MAX_YOUNG - young, CHUNK)

    async def put(self, item: Any) -> None:
        tool, options = self._tool, self._options
        if (key := options.get("key")) is not None:
            options = {**options, "key": f"{key}:{self._sent}"}
        if isinstance(item, Call):
            tool, options, item = item.tool or tool, options | item.options, item.arguments
        draft = await self._drafter.confirmed(tool, item, options)
        record = draft[0]
        if options.get("priority") is None:
            record.priority = BATCH_PRIORITY
        waiter = self._session.submit(draft, to_end=True, bulk=True)
        waiter.on_change = self._on_change
        if not self._ordered:
            waiter.future.add_done_callback(partial(self._on_end, self._sent))
        elif not self._open:
            self._changed.set()
        self._open[self._sent] = waiter.future, record
        self._sent += 1
        self._bytes += record.size

    async def feed(self, items: Iterable[Any] | AsyncIterable[Any]) -> None:
        """Put in all the items, as room allows. If they raise, so does `take`, after the results so far."""
        try:
            room = self.room()
            if isinstance(items, AsyncIterable):
                async for item in items:
                    await self.put(item)
                    room = room - 1 if room > 1 and self._bytes <= MAX_BYTES else await self._make_room()
            else:
                for item in items:
                    await self.put(item)
                    room = room - 1 if room > 1 and self._bytes <= MAX_BYTES else await self._make_room()
        except Exception as error:
            self._input_error = error
        self.end()

    def end(self) -> None:
        self._exhausted = True
        self._changed.set()

    async def take(self, *, or_room: bool = False) -> list[tuple[int, Record]]:
        """The next ended calls and their positions. Empty once all are taken, or with `or_room` once there is room."""
        while not (ended := self._take_ended()):
            if self._exhausted and not self._open:
                if self._input_error:
                    raise self._input_error
                break
            if or_room and self.room() > 0:
                break
            if self._ordered and self._open:
                self._open[self._taken][0].add_done_callback(lambda _: self._changed.set())
            await self._wait(self._changed, for_room=or_room)
        return ended

    def abandon(self) -> None:
        """Cancel the calls that nobody will read. One with a key may be asked for again, so it goes on."""
        ids = [sent.id for future, sent in self._open.values() if not (future.done() or sent.digest)]
        for future, _ in self._open.values():
            if not future.cancel() and not future.cancelled():
                future.exception()
        self._open.clear()
        self._session.cancel_soon(ids, _ABANDONED)

    def _take_ended(self) -> list[tuple[int, Record]]:
        ended, calls = list[tuple[int, Record]](), self._open
        for index in range(self._taken, self._sent) if self._ordered else list(islice(self._ended, CHUNK)):
            future, sent = calls[index]
            if not future.done() or len(ended) == CHUNK or (ended and future.exception()):
                break
            ended.append((index, record := future.result()))
            if self._release:
                self._session.releases.delivered(record, drop=True)
            if not self._ordered:
                self._ended.popleft()
            del calls[index]
            self._bytes -= sent.size
        self._taken += len(ended)
        self._has_room.set()
        return ended

    def _on_end(self, index: int, _: asyncio.Future[Record]) -> None:
        self._ended.append(index)
        self._changed.set()

    def _is_full(self) -> bool:
        return len(self._open) >= self._size or self._bytes > MAX_BYTES

    async def _make_room(self) -> int:
        await asyncio.sleep(0)
        while (room := self.room()) <= 0:
            await self._wait(self._has_room, for_room=True)
        return room

    async def _wait(self, event: asyncio.Event, *, for_room: bool) -> None:
        """Unless the window is full, time alone makes room."""
        event.clear()
        timer = self._session.loop.call_later(_YOUTH, event.set) if for_room and not self._is_full() else None
        await event.wait()
        if timer:
            timer.cancel()
