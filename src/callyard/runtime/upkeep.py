"""Jobs that any worker may do, at the same time as others. Rescue and due retries ride on beats and exchanges."""

import asyncio
from collections.abc import Awaitable, Callable

from callyard.client.session import Session
from callyard.errors import CallyardError
from callyard.runtime.followups import FollowUps
from callyard.runtime.logs import log


async def keep_doing(job: Callable[[], Awaitable[bool]], wait: Callable[[], Awaitable[object]]) -> None:
    """After each wait, repeat a job for as long as it says that there is more."""
    while True:
        await wait()
        try:
            while await job():
                pass
        except Exception as error:
            log.error("Upkeep failed: %s", error, exc_info=not isinstance(error, CallyardError))
            await asyncio.sleep(1)


class Upkeep:
    def __init__(self, session: Session) -> None:
        self._ledger, self._followups = session.ledger, FollowUps(session)
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._tasks = [
            asyncio.create_task(keep_doing(self._ledger.trim, lambda: asyncio.sleep(1))),
            asyncio.create_task(keep_doing(self._followups.do_some, self._followups.due.wait)),
        ]

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def on_followups(self) -> None:
        self._followups.due.set()
