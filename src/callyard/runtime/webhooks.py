"""A worker's part in webhooks: it tends their stream, and keeps a courier running if it has addresses."""

import asyncio
import os
import sys

from callyard.runtime.logs import fields, log
from callyard.runtime.upkeep import keep_doing
from callyard.runtime.webhook_format import endpoints
from callyard.store.ledger import Ledger


class Webhooks:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._groups: list[str] = []
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Events are kept for this worker's addresses from here on. Raises SetupError."""
        self._groups = [each.group for each in endpoints(self._ledger.settings)]
        if self._groups:
            await self._tend()
            self._tasks.append(asyncio.create_task(self._keep_courier()))
        self._tasks.append(asyncio.create_task(keep_doing(self._tend, lambda: asyncio.sleep(1))))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _tend(self) -> bool:
        lost, has_more = await self._ledger.tend_hooks(self._groups)
        if lost:
            log.error(
                "Webhooks were DROPPED undelivered: their backlog is over CALLYARD_WEBHOOK_BYTES.",
                extra=fields(entries=lost),
            )
        return has_more

    async def _keep_courier(self) -> None:
        """HTTP costs more than a quick call does, so it gets a process of its own, away from the engine's loop."""
        settings = self._ledger.settings
        command = (sys.executable, "-P", "-m", "callyard.runtime.courier")
        env = os.environ | {"CALLYARD_URL": settings.url, "CALLYARD_LOG_LEVEL": settings.log_level}
        while True:
            try:
                courier = await asyncio.create_subprocess_exec(
                    *command, env=env, stdin=asyncio.subprocess.PIPE, start_new_session=True
                )
            except OSError as error:
                log.error("The webhook courier could not start: %s", error)
            else:
                try:
                    log.error("The webhook courier died.", extra=fields(status=await courier.wait()))
                finally:
                    assert courier.stdin
                    courier.stdin.close()
            await asyncio.sleep(1)
