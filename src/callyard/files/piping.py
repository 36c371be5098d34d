"""Reading rows from a pipe without holding up the event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from queue import Queue

from callyard.files.rows import Row

_READ_AHEAD = 256


async def as_they_come(rows: Iterator[Row]) -> AsyncIterator[Row]:
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    queue: Queue[Row | Exception | None] = Queue(_READ_AHEAD)

    def hand_over(item: Row | Exception | None) -> None:
        queue.put(item)
        if not arrived.is_set():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(arrived.set)

    def read() -> None:
        try:
            for row in rows:
                hand_over(row)
        except Exception as error:
            hand_over(error)
        else:
            hand_over(None)

    # A daemon, because nothing can interrupt its read, and the pipe may stay open for ever.
    threading.Thread(target=read, name="callyard-input", daemon=True).start()
    while True:
        while queue.empty():
            arrived.clear()
            if queue.empty():
                await arrived.wait()
        if (item := queue.get_nowait()) is None:
            return
        if isinstance(item, Exception):
            raise item
        yield item
