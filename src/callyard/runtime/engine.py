"""All that a worker does for calls, on an event loop and thread of its own.

Celery's hub stops while Redis is away and blocks while it is frozen. Limits, leases and results must not.
"""

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import uvloop

from callyard.background import run_in_background
from callyard.client.session import Session
from callyard.runtime.charters import draw_up
from callyard.runtime.dispatcher import Dispatcher
from callyard.runtime.outlets import Outlets
from callyard.runtime.upkeep import Upkeep
from callyard.sandbox.enclosure import Broker
from callyard.settings import Settings
from callyard.store.ledger import Ledger, host_prefix

T = TypeVar("T")


@dataclass(frozen=True)
class Brief:
    """What a worker serves. `path` is searched for toolboxes after the current folder and `sys.path`."""

    targets: Sequence[str]
    queues: Sequence[str] = ()
    path: Sequence[str] = ()


class Engine:
    session: Session
    dispatcher: Dispatcher
    upkeep: Upkeep
    outlets: Outlets

    def __init__(self, brief: Brief, settings: Settings) -> None:
        self.brief, self.settings = brief, settings
        self.name = host_prefix() + os.urandom(3).hex()
        self.loop = uvloop.new_event_loop()
        self._stop_by = float("inf")
        self._stopping: concurrent.futures.Future[None] | None = None
        run_in_background(self.loop, "callyard-engine")

    def run(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def open(self) -> None:
        """Check Redis, and get every toolbox imported under its policies. Raises CallyardError."""
        self.session = Session(self.settings, None)
        self.upkeep = Upkeep(self.session)
        self.dispatcher = Dispatcher(self.name, self.settings, self.upkeep.on_followups)
        self.outlets = Outlets(self.name, self.session.ledger, self.dispatcher.reports)
        brief = self.brief
        charters = await draw_up(brief.targets, brief.path, self.settings.sandbox, brief.queues)
        await self.session.ledger.check_eviction()
        await self.dispatcher.floor.open(charters, await _broker(self.session.ledger))

    async def start(self) -> None:
        await self.outlets.start()
        await self.dispatcher.start()
        self.upkeep.start()

    def stop(self, grace: float) -> concurrent.futures.Future[None]:
        """Take no more calls, and give the running ones `grace` seconds. A later call may shorten that."""
        self._stop_by = min(self._stop_by, time.monotonic() + grace)
        self._stopping = self._stopping or self.run(self._stop())
        return self._stopping

    async def _stop(self) -> None:
        floor = self.dispatcher.floor
        await floor.drain(lambda: self._stop_by)
        await self.dispatcher.stop(until=self._stop_by)
        self.upkeep.stop()
        await self.outlets.stop()
        await floor.close()
        await self.session.close()


async def _broker(ledger: Ledger) -> Broker:
    address = ledger.address
    hosts = address.hosts + (await address.servers() if address.master else ())
    return Broker(hosts, has_password=await address.needs_password())
