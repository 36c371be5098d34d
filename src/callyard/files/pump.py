"""Sending rows through `map`, and handing their results to the caller's thread in bursts."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import aclosing
from itertools import islice

from callyard.client import portal
from callyard.client.aio import AsyncClient
from callyard.client.window import Call
from callyard.files.formats import Burst
from callyard.files.piping import as_they_come
from callyard.files.rows import Row
from callyard.files.tally import Tally
from callyard.results import Result

_MAX_BURST = 1024


class Pump:
    """Given a `run`, each row gets a key, so that it is the same call when it is sent again."""

    def __init__(self, client: AsyncClient, tally: Tally, *, run: str | None, window: int) -> None:
        self._client, self._tally, self._run, self._window = client, tally, run, window
        self._lines: deque[int] = deque()
        self._ready: list[tuple[int, Result]] = []
        self._changed, self._taken = asyncio.Event(), asyncio.Event()

    def bursts(self, rows: Iterator[Row], *, may_block: bool) -> Generator[Burst, None, None]:
        """A burst is released when the next is asked for, so write it first."""
        self._tally.read = sum(1 for _ in islice(rows, self._tally.earlier))
        collector = portal.run(self._start(rows, may_block))
        try:
            burst: Burst = []
            while burst := portal.run(self._trade(collector, burst)):
                yield burst
        finally:
            portal.run(_stop(collector))

    async def _start(self, rows: Iterator[Row], may_block: bool) -> asyncio.Task[None]:
        calls = self._piped_calls(rows) if may_block else map(self._call, rows)
        collector = asyncio.create_task(self._collect(calls))
        collector.add_done_callback(lambda _: self._changed.set())
        return collector

    def _call(self, row: Row) -> Call:
        line, tool, arguments = row
        self._lines.append(line)
        self._tally.read += 1
        if self._run is None:
            return Call(arguments, tool=tool)
        return Call(arguments, tool=tool, key=f"{self._run}:{self._tally.read}")

    async def _piped_calls(self, rows: Iterator[Row]) -> AsyncIterator[Call]:
        async for row in as_they_come(rows):
            yield self._call(row)

    async def _collect(self, calls: Iterator[Call] | AsyncIterator[Call]) -> None:
        earlier = self._tally.earlier
        async with aclosing(self._client.map("", calls, window=self._window, release=False)) as results:
            async for result in results:
                if earlier:
                    result.index = earlier + (result.index or 0)
                if not self._ready:
                    self._changed.set()
                self._ready.append((self._lines.popleft(), result))
                if len(self._ready) >= _MAX_BURST:
                    self._taken.clear()
                    await self._taken.wait()

    async def _trade(self, collector: asyncio.Task[None], written: Burst) -> Burst:
        await self._client.release([result for _, result in written])
        while not self._ready:
            if collector.done():
                collector.result()
                break
            self._changed.clear()
            await self._changed.wait()
        burst, self._ready = self._ready, []
        self._taken.set()
        return burst


async def _stop(collector: asyncio.Task[None]) -> None:
    collector.cancel()
    await asyncio.gather(collector, return_exceptions=True)
