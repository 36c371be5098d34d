"""Requests that are held open. Each ends early if its client hangs up or the gateway stops."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

T = TypeVar("T")


class Waits:
    def __init__(self) -> None:
        self._deadlines: set[asyncio.Timeout] = set()
        self._stopping = False

    async def hold(self, work: Awaitable[T], receive: Receive, seconds: float | None = None) -> T | None:
        """What `work` gives, or None if time ran out. Raises ClientDisconnect. The body must have been read."""
        deadline = asyncio.timeout(0 if self._stopping else seconds)
        watcher = asyncio.create_task(_end_on_hang_up(receive, deadline))
        try:
            async with deadline:
                self._deadlines.add(deadline)
                return await work
        except TimeoutError:
            if watcher.done():
                raise ClientDisconnect from None
            return None
        finally:
            self._deadlines.discard(deadline)
            watcher.cancel()

    def stop(self) -> None:
        self._stopping = True
        for deadline in self._deadlines:
            _end(deadline)


async def _end_on_hang_up(receive: Receive, deadline: asyncio.Timeout) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    _end(deadline)


def _end(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(0)
