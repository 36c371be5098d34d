"""The process that delivers a worker's webhooks. It ends with its standard input, and so with the worker.

An entry of the stream stays pending in its address's group until all its events are delivered. A courier keeps
touching the entries that it holds, and any courier takes those that nobody has touched for a lease.
"""

import asyncio
import os
import random
import sys
import time
from contextlib import suppress
from typing import Any

import httpx
import uvloop

from callyard.errors import Unavailable
from callyard.runtime.logs import fields, log, start_logging
from callyard.runtime.webhook_format import TYPES, Endpoint, body_of, endpoints
from callyard.settings import DAY, load_settings
from callyard.store import keys
from callyard.store.audit import Event, read_entry
from callyard.store.ledger import Ledger

CONNECTIONS = 8
ANSWER_WITHIN = 15.0
GIVE_UP_AFTER = DAY
_MAX_HELD = 500  # events
_PAGE = 5  # entries, each of up to hundreds of events
_POLL = 0.1
_MAX_ANSWER = 65_536
_CONSUMER = "courier"  # one name for all, so that dead workers leave none behind


class Courier:
    def __init__(self, ledger: Ledger, endpoint: Endpoint) -> None:
        self._link, self._endpoint = ledger.link, endpoint
        self._group = keys.HOOKS, endpoint.group
        self._lease = ledger.settings.lease
        self._http = httpx.AsyncClient(timeout=None, headers={"user-agent": "callyard"})
        self._connections = asyncio.Semaphore(CONNECTIONS)
        self._held: dict[bytes, tuple[asyncio.Task[None], int]] = {}
        self._rescue_from = b"0"
        self._quiet_until = 0.0

    async def run(self) -> None:
        renew_at = 0.0
        while True:
            entries = []
            # Redis refuses these while the group is missing, as after it lost its data. The worker makes it again.
            with suppress(Unavailable):
                self._forget_delivered()
                if is_due := time.monotonic() >= renew_at:
                    renew_at = time.monotonic() + self._lease / 4
                    await self._renew()
                if sum(events for _, events in self._held.values()) < _MAX_HELD:
                    must_look = is_due or self._rescue_from != b"0-0"
                    entries = (must_look and await self._abandoned()) or await self._unread()
            for id, (_, packed) in entries:
                self._hold(id, packed)
            await asyncio.sleep(0 if entries else _POLL)

    def _forget_delivered(self) -> None:
        for id in [id for id, (task, _) in self._held.items() if task.done()]:
            self._held.pop(id)[0].result()

    async def _renew(self) -> None:
        if ids := list(self._held):
            kept = await self._link.send("XCLAIM", *self._group, _CONSUMER, 0, *ids, "JUSTID")
            for id in set(ids) - set(kept):  # delivered by another courier, or trimmed
                self._held.pop(id)[0].cancel()

    async def _abandoned(self) -> list[Any]:
        """These include entries whose reply was lost on its way to us."""
        idle = round(self._lease * 1000)
        self._rescue_from, entries, _ = await self._link.send(
            "XAUTOCLAIM", *self._group, _CONSUMER, idle, self._rescue_from, "COUNT", _PAGE
        )
        return list(entries)

    async def _unread(self) -> list[Any]:
        reply = await self._link.send(
            "XREADGROUP", "GROUP", self._endpoint.group, _CONSUMER, "COUNT", _PAGE, "STREAMS", keys.HOOKS, ">"
        )
        return list(reply[0][1]) if reply else []

    def _hold(self, id: bytes, packed: bytes) -> None:
        if id not in self._held:
            events = [event for event in read_entry(id.decode(), packed) if event.event in TYPES]
            self._held[id] = asyncio.create_task(self._deliver_all(id, events)), len(events)

    async def _deliver_all(self, id: bytes, events: list[Event]) -> None:
        await asyncio.gather(*map(self._deliver, events))
        with suppress(Unavailable):
            await self._link.send("XACK", *self._group, id)

    async def _deliver(self, event: Event) -> None:
        """Each event has its own retries, so one that the receiver always refuses holds up no other."""
        since = time.monotonic()
        while trouble := await self._post(event):
            now, extra = time.monotonic(), fields(host=self._endpoint.host, reason=trouble)
            if time.time() - event.at.timestamp() > GIVE_UP_AFTER:
                extra["fields"]["call_id"] = event.call_id
                log.error("A webhook was DROPPED after a day of failures.", extra=extra)
                return
            if now >= self._quiet_until:
                self._quiet_until = now + 60
                log.warning("A webhook failed, and will be sent again.", extra=extra)
            await asyncio.sleep(min(max(1, (now - since) / 4), 300) * random.uniform(0.5, 1))

    async def _post(self, event: Event) -> str | None:
        """What went wrong, if anything, in words that cannot hold the address."""
        try:
            async with self._connections, asyncio.timeout(ANSWER_WITHIN):
                body = body_of(event)
                headers = self._endpoint.headers(f"msg_{event.id}", body, time.time())
                async with self._http.stream("POST", self._endpoint.url, content=body, headers=headers) as response:
                    async for _ in response.aiter_raw():  # to the end, so that the connection is kept
                        if response.num_bytes_downloaded > _MAX_ANSWER:
                            break
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            return type(error).__name__
        return None if response.is_success else f"HTTP {response.status_code}"


async def main() -> None:
    settings = load_settings()
    start_logging(settings.log_level)
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    ledger = Ledger(settings, patience=None)
    await asyncio.gather(*(Courier(ledger, endpoint).run() for endpoint in endpoints(settings)))


if __name__ == "__main__":
    os.nice(5)  # calls come first
    uvloop.run(main())
