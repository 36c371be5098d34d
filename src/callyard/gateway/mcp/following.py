"""A call that is awaited in a task of its own, so that it can outlive the request that made it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from callyard.gateway.refusals import Refusal
from callyard.results import Result


class Following:
    """`start` is `AsyncClient.call` or `wait`, with all but `on_update` given."""

    def __init__(self, start: Callable[..., Coroutine[Any, Any, Result]]) -> None:
        self._latest: Result | None = None
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(start(on_update=self._on_update))
        self.task.add_done_callback(self._on_end)

    async def next(self) -> Result:
        """The call once it has changed. A slow reader skips to the latest change."""
        if not self.task.done():
            await self._changed.wait()
            self._changed.clear()
        if self.task.cancelled():
            raise Refusal("unavailable", "The server is stopping. The call was cancelled, unless it has a key.")
        if self.task.done():
            return self.task.result()
        assert self._latest
        return self._latest

    def _on_update(self, update: Result) -> None:
        self._latest = update
        self._changed.set()

    def _on_end(self, task: asyncio.Task[Result]) -> None:
        self._changed.set()
        if not task.cancelled():
            task.exception()  # Nobody may come back for a parked call, and that is no fault to log.
