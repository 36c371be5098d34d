"""A worker's conversation with the ledger: one exchange or beat at a time, so it always knows what it holds."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from callyard.errors import CallyardError
from callyard.runtime.floor import Floor
from callyard.runtime.logs import log
from callyard.runtime.reports import Reports
from callyard.runtime.vigil import Vigil
from callyard.settings import Settings
from callyard.store import keys
from callyard.store.ledger import Ledger
from callyard.store.link import Subscription
from callyard.store.records import MICROSECONDS, Outcome, Record, Want, decode_records
from callyard.store.scripts import OFFER_BYTES

BEATS_A_LEASE = 8
_MAX_WANTS = 32
_LEAVE_WITHIN = 1.0


class Dispatcher:
    def __init__(self, name: str, settings: Settings, on_followups: Callable[[], None]) -> None:
        self.name = name
        self.ledger = Ledger(settings, patience=None)
        self._wake = asyncio.Event()
        self.reports = Reports(settings, self._wake.set)
        self.floor = Floor(settings, self.reports, self._on_room)
        self._bell = Subscription(self.ledger.address, keys.BELL + name, self._on_bell, self._on_listening)
        self._vigil = Vigil()
        self._on_followups = on_followups
        self._beat_every = min(1.0, settings.lease / BEATS_A_LEASE)
        self._sequence = self._beat_at = 0
        self._hot: dict[str, None] = {}  # tools that may have ready calls, in the order of their next turn
        self._rung: set[str] = set()
        self._offered: dict[str, int] = {}  # tools that the ledger may hand over unasked: places until half are used
        self._throttled: dict[str, asyncio.TimerHandle] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = float("inf")
        self._must_beat = self._must_join = True
        self._must_exchange = self._exchanging = False
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        self._bell.open()
        await self.ledger.publish([crew.spec for crew in self.floor.crews.values()])
        await self._beat()
        self._tasks = [asyncio.create_task(self._converse()), asyncio.create_task(self._pace())]

    async def stop(self, until: float) -> None:
        """Deliver the last reports and give up the lease, unless Redis stays away."""
        until = max(until, time.monotonic() + _LEAVE_WITHIN)
        while self._tasks and self._has_reports() and time.monotonic() < until:
            await asyncio.sleep(0.005)
        if self._has_reports():
            log.error("Redis is away. The calls that this worker held will run again once its lease lapses.")
        for task in self._tasks:
            task.cancel()
        with suppress(TimeoutError, CallyardError):
            async with asyncio.timeout(_LEAVE_WITHIN):
                await self.ledger.leave(self.name)
        await self._bell.close()
        await self.ledger.link.close()

    def _has_reports(self) -> bool:
        return bool(self.reports.unsent) or self._exchanging

    def _on_room(self) -> None:
        now = time.monotonic()
        for crew in self.floor.with_work:
            if crew.spec.name in self._offered and not crew.want(now).room:
                self._ring(crew.spec.name)  # to withdraw the offer
        if self._hot:
            self._wake.set()

    def _on_bell(self, messages: list[bytes]) -> None:
        calls, stops = list[Record](), []
        for message in messages:
            kind = message[:1]
            if kind == b"s":
                stops.append(message[1:].decode())
            elif kind != b"r":
                calls += decode_records(message)
            elif (tool := message[1:].decode()) in self.floor.crews:
                self._ring(tool)
        # If a beat overtook their message, that beat has handed them back.
        if calls := [call for call in calls if call.started > self._beat_at]:
            self._on_calls(calls)
        for id in stops:
            self.floor.stop(id)

    def _ring(self, tool: str) -> None:
        self._rung.add(tool)
        self._heat(tool)

    def _on_calls(self, calls: list[Record]) -> None:
        """Calls that were handed over unasked."""
        self._take(calls)
        for call in calls:
            self._offered[call.tool] = left = self._offered.get(call.tool, 0) - 1 - call.size // OFFER_BYTES
            if left <= 0:
                self._hot[call.tool] = None  # the next exchange renews the offer
        if len(self.reports.jobs) == 1 and (job := self.reports.jobs.get(calls[0].id)):
            self._vigil.keep(job)

    def _take(self, parcel: list[Record]) -> None:
        def supply(reply: asyncio.Future[list[bytes | None]]) -> None:
            self.floor.supply(lacking, [None] * len(lacking) if reply.exception() else reply.result())

        if lacking := self.floor.take(parcel):
            self.ledger.long_arguments([job.record.id for job in lacking]).add_done_callback(supply)

    def _on_listening(self) -> None:
        self._must_beat = self._must_join = True
        self._wake.set()

    def _heat(self, tool: str) -> None:
        self._hot[tool] = None
        self._wake.set()

    async def _pace(self) -> None:
        while True:
            await asyncio.sleep(self._beat_every)
            self.floor.inspect_idle()
            self._bell.probe()
            self._must_beat = True
            self._wake.set()

    async def _converse(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            try:
                if self._must_beat:
                    await self._beat()
                await self._exchange()
            except Exception as error:
                log.error("The ledger failed: %s", error, exc_info=not isinstance(error, CallyardError))
                self._must_beat = True
                await asyncio.sleep(self._beat_every)

    async def _beat(self) -> None:
        """Renew the lease, and make what we hold agree with the ledger."""
        joining, self._must_beat, self._must_join = self._must_join, False, False
        leased_until = time.monotonic() + self.ledger.settings.lease
        beat = await self.ledger.beat(self.name, self._sequence, list(self.floor.crews) if joining else None)
        if beat is None:
            return
        if not beat.knows_tools and self._tasks:
            log.warning("This worker's lease had lapsed, or Redis lost its data. Joining again.")
            await self.ledger.publish([crew.spec for crew in self.floor.crews.values()], keep_newer=True)
        if not (beat.knows_tools or joining):
            self._on_listening()
        jobs = self.reports.jobs  # one that was handed over may be newer than the reply
        gone = [id for id in jobs.keys() - beat.held if jobs[id].record.started < beat.at]
        for id in [*beat.stops, *gone]:
            self.floor.stop(id)
        self.floor.leased_until, self._beat_at = leased_until, beat.at
        unknown = beat.held - self.reports.jobs.keys() - self.reports.unsent.ids()
        if unknown:  # the reply or message that brought them was lost
            attempts = {record.id: record.attempt for record in await self.ledger.read(list(unknown))}
            for id in unknown:
                self.reports.unsent.add((Outcome(id, attempts.get(id, 0), "unstarted"), "", None))
        self._hot |= {tool: None for tool in beat.pending if tool in self.floor.crews}
        self._must_exchange |= beat.has_timers
        if beat.has_followups:
            self._on_followups()

    def _wants(self) -> list[Want]:
        """A tool that we were rung for is named even without room, so that the bell passes to another worker."""
        wants, now = list[Want](), time.monotonic()
        for tool in self._hot:
            want = self.floor.crews[tool].want(now)
            # A call keeps its place until it is reported, or results would pile up while Redis is the slower side.
            want.room = 0 if self.floor.closing else max(0, want.room - self.reports.unsent.count(tool))
            if want.room or tool in self._rung:
                wants.append(want)
            if len(wants) == _MAX_WANTS:
                self._wake.set()
                break
        for want in wants:
            del self._hot[want.tool]
            self._rung.discard(want.tool)
            self._offered.pop(want.tool, None)
        return wants

    async def _exchange(self) -> None:
        reports, wants, notes = self.reports.unsent.take(), self._wants(), list(self.reports.notes.values())
        if not (reports or wants or notes or self._must_exchange):
            return
        self.reports.notes.clear()
        self._must_exchange = False
        self._sequence += 1
        reply, self._exchanging = None, bool(reports) or any(want.room for want in wants)
        try:
            sent = [(outcome, text) for outcome, text, _ in reports]
            reply = await self.ledger.exchange(self.name, self._sequence, sent, notes, wants)
        finally:
            self._exchanging = False
            if reply is None:
                self.reports.unsent.put_back(reports)
                self._hot |= {want.tool: None for want in wants}
                self._must_beat = True
                self._wake.set()
        if reply is None:
            return
        if reply.parcel:
            self._take(reply.parcel)
        for want, wait in zip(wants, reply.waits, strict=True):
            if wait == 0:
                self._heat(want.tool)
            elif wait > 0:
                self._throttle(want.tool, wait / MICROSECONDS)
            else:
                self._offered[want.tool] = want.room // 2
        if reply.next_timer >= 0:
            self._exchange_in(reply.next_timer / MICROSECONDS)
        if reply.has_followups:
            self._on_followups()
        if self.reports.unsent:
            self._wake.set()
        self.reports.accepted(reports, reply.stale)

    def _throttle(self, tool: str, seconds: float) -> None:
        if earlier := self._throttled.get(tool):
            earlier.cancel()
        self._throttled[tool] = asyncio.get_running_loop().call_later(seconds + 0.001, self._heat, tool)

    def _exchange_in(self, seconds: float) -> None:
        at = time.monotonic() + seconds
        if at < self._timer_at - 0.002:
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(seconds + 0.001, self._on_timer)
            self._timer_at = at

    def _on_timer(self) -> None:
        self._timer, self._timer_at, self._must_exchange = None, float("inf"), True
        self._wake.set()
