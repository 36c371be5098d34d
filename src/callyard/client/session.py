"""A client's traffic on one event loop. Calls that are ready together share a round trip, and waiters one inbox."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from callyard.client.catalog import Catalog
from callyard.client.drafts import Draft, refuse
from callyard.client.ids import Ids, new_id
from callyard.client.releases import Releases
from callyard.errors import CallyardError, Overloaded, UnknownCall
from callyard.results import Failure
from callyard.settings import Settings
from callyard.store import keys
from callyard.store.ledger import Ledger, Submitted
from callyard.store.link import Subscription
from callyard.store.records import MICROSECONDS, Record, decode_records

if TYPE_CHECKING:
    from callyard.toolbox import Toolbox

SEND_CALLS, SEND_BYTES = 64, 2**20  # small enough that Redis and the workers start while we check the rest
SEND_BULK_CALLS = 128
READ_CALLS = 500
TICK = 0.1
READ_AGAIN = 5.0  # a waiter is woken; this catches overdue calls, and an outage that nothing else would notice

OnChange = Callable[["Waiter", Record], None]


class Waiter:
    """Someone's interest in a call. `future` gets the record once stored or, if `to_end`, once final."""

    __slots__ = ("bulk", "draft", "future", "on_change", "read_at", "to_end")

    def __init__(self, future: asyncio.Future[Record], draft: Draft | None, to_end: bool) -> None:
        self.future, self.draft, self.to_end = future, draft, to_end
        self.on_change: OnChange | None = None
        self.bulk = False  # one of a map's: it waits out an overload, and travels in larger groups
        self.read_at = 0.0

    def fail(self, error: BaseException) -> None:
        if not self.future.done():
            self.future.set_exception(error)


def unknown_call(id: object) -> UnknownCall:
    if not isinstance(id, str):
        return UnknownCall(f"A call's id is text, such as `result.id`, and this is a {type(id).__name__}.")
    return UnknownCall(f"There is no call {id[:100]!r}. The id is wrong, or its result is no longer kept.")


def overloaded(reason: str, settings: Settings) -> Overloaded:
    if reason == "memory":
        return Overloaded("Redis is nearly full, so nothing was stored. Try again later, or give it more memory.")
    return Overloaded(
        f"The queue is at its limit of {settings.max_queue_depth:,} calls (CALLYARD_MAX_QUEUE_DEPTH), "
        "so nothing was stored. Try again later, or add workers."
    )


class Session:
    def __init__(self, settings: Settings, toolbox: "Toolbox | None") -> None:
        self.settings = settings
        self.loop = asyncio.get_running_loop()
        self.ledger = Ledger(settings, settings.unavailable_after)
        self.catalog = Catalog(self.ledger, toolbox, settings.json_limits)
        self.ids = Ids(self.loop)
        self.releases = Releases(self.ledger, self.spawn)
        self.asking = asyncio.Lock()  # a person answers one question at a time
        self._inbox = new_id()[:12]
        self._subscription = Subscription(
            self.ledger.address, keys.INBOX + self._inbox, self._on_messages, self._on_listening
        )
        self._waiters: dict[str, list[Waiter]] = {}
        self._unsent: list[Waiter] = []
        self._unsent_bytes = 0
        self._unread: list[str] = []
        self._last_progress = 0.0
        self._ticker: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    def submit(self, draft: Draft, *, to_end: bool, bulk: bool = False) -> Waiter:
        record = draft[0]
        waiter = Waiter(self.loop.create_future(), draft, to_end)
        waiter.bulk = bulk
        if to_end and not record.error:
            record.watchers = self._inbox
            patience = (record.countdown + record.expires) / MICROSECONDS if record.expires else READ_AGAIN
            waiter.read_at = time.monotonic() + min(patience, READ_AGAIN)
            self._enrol(record.id, waiter)
        self._queue(waiter)
        return waiter

    def watch(self, id: str) -> Waiter:
        """Wait for a call that is already stored."""
        waiter = Waiter(self.loop.create_future(), None, to_end=True)
        waiter.read_at = time.monotonic() + READ_AGAIN
        self._enrol(id, waiter)
        if not self._unread:
            self.loop.call_soon(self._read_unread)
        self._unread.append(id)
        return waiter

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        """Run something that nobody awaits. `close` lets it finish."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(_disregard)

    def cancel_soon(self, ids: list[str], failure: Failure) -> None:
        self.send()  # or the cancellation would overtake the call
        for start in range(0, len(ids), READ_CALLS):
            self.spawn(self.ledger.cancel(ids[start : start + READ_CALLS], failure))

    async def close(self) -> None:
        self.send()
        self.releases.send()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)
        for task in (*self._tasks, self._ticker):
            if task:
                task.cancel()
        self._fail_all(CallyardError("The client was closed while this call was awaited."))
        await self._subscription.close()
        await self.ledger.link.close()

    def _enrol(self, id: str, waiter: Waiter) -> None:
        self._waiters.setdefault(id, []).append(waiter)
        if self._ticker is None:
            self._ticker = self.loop.create_task(self._tick())
        if len(self._waiters) == 1:
            self._subscription.open()

    def _queue(self, waiter: Waiter) -> None:
        assert waiter.draft
        if not self._unsent:
            self.loop.call_soon(self.send)
        self._unsent.append(waiter)
        self._unsent_bytes += waiter.draft[0].size
        if len(self._unsent) >= (SEND_BULK_CALLS if waiter.bulk else SEND_CALLS) or self._unsent_bytes >= SEND_BYTES:
            self.send()

    def send(self) -> None:
        waiters, self._unsent, self._unsent_bytes = self._unsent, [], 0
        if drafts := [waiter.draft for waiter in waiters if waiter.draft]:
            reply = self.ledger.submit([record for record, _ in drafts], [text for _, text in drafts])
            reply.add_done_callback(partial(self._on_submitted, waiters))
            self.releases.last_submit = reply

    def _on_submitted(self, waiters: list[Waiter], reply: asyncio.Future[Any]) -> None:
        if error := reply.exception():
            for waiter in waiters:
                waiter.fail(error)
            return
        submitted = Submitted.of(reply.result())
        self.catalog.notice(submitted.catalog_version)
        notable = {record.id: record for record in submitted.notable}
        if len(submitted.refused) < len(waiters):
            self._last_progress = time.monotonic()
        for waiter in waiters:
            assert waiter.draft
            sent = waiter.draft[0]
            if submitted.refused and sent.id in submitted.refused:
                self._on_overload(waiter, submitted.reason)
            elif notable and sent.id in notable:
                self._on_known(waiter, sent, notable[sent.id])
            else:
                waiter.draft = None
                if not waiter.to_end:
                    sent.status = "queued"
                    self._tell(waiter, sent)

    def _on_known(self, waiter: Waiter, sent: Record, stored: Record) -> None:
        if stored.digest == sent.digest:
            waiter.draft = None
            self._tell(waiter, stored)
            return
        if waiter in (others := self._waiters.get(sent.id, [])):
            others.remove(waiter)
        message = "This key was already used with other arguments. Use a new key for a new call."
        waiter.draft = refuse(sent, Failure.of("validation", message))
        self._queue(waiter)

    def _on_overload(self, waiter: Waiter, reason: str) -> None:
        now = time.monotonic()
        self._last_progress = self._last_progress or now
        if waiter.bulk and not waiter.future.done() and now - self._last_progress < self.settings.unavailable_after:
            self.loop.call_later(2 * TICK, lambda: None if waiter.future.done() else self._queue(waiter))
        else:
            waiter.fail(overloaded(reason, self.settings))

    def _on_messages(self, messages: list[bytes]) -> None:
        for message in messages:
            for record in decode_records(message):
                self._on_record(record)

    def _on_record(self, record: Record) -> None:
        waiters = self._waiters.pop(record.id, ()) if record.finished else self._waiters.get(record.id, ())
        for waiter in waiters:
            # Until our own submit is answered, this may be the result of the same key with other arguments.
            if waiter.draft is None or waiter.draft[0].digest == record.digest:
                self._tell(waiter, record)

    def _tell(self, waiter: Waiter, record: Record) -> None:
        if waiter.future.done():
            return
        if record.large and record.result is None:
            self.ledger.large_result(record.id).add_done_callback(partial(self._on_large, waiter, record))
        elif record.finished or not waiter.to_end:
            waiter.future.set_result(record)
        else:
            if record.expires and record.status != "running":
                waiter.read_at = min(waiter.read_at, time.monotonic() + max(TICK, record.expires / MICROSECONDS / 4))
            if waiter.on_change:
                waiter.on_change(waiter, record)

    def _on_large(self, waiter: Waiter, record: Record, reply: asyncio.Future[bytes | None]) -> None:
        if not reply.exception() and (text := reply.result()):
            record.result = text.decode()
            self._tell(waiter, record)
        else:
            waiter.fail(reply.exception() or unknown_call(record.id))

    def _on_listening(self) -> None:
        for waiters in self._waiters.values():
            for waiter in waiters:
                waiter.read_at = 0

    async def _tick(self) -> None:
        while self._waiters:
            await asyncio.sleep(TICK)
            self._find_due()
            if self._unread:
                self._subscription.probe()
                self._read_unread()
        self._ticker = None

    def _find_due(self) -> None:
        now, gone = time.monotonic(), list[str]()
        later = now + READ_AGAIN + len(self._waiters) / 2000
        for id, waiters in self._waiters.items():
            for waiter in waiters:
                if waiter.read_at <= now and (waiter.draft is None or waiter.future.done()):
                    waiters[:] = [each for each in waiters if not each.future.done()]
                    for each in waiters:
                        if each.draft is None:
                            each.read_at = later
                    if any(each.draft is None for each in waiters):
                        self._unread.append(id)
                    elif not waiters:
                        gone.append(id)
                    break
        for id in gone:
            del self._waiters[id]

    def _read_unread(self) -> None:
        ids, self._unread = self._unread, []
        for start in range(0, len(ids), READ_CALLS):
            self.spawn(self._read_again(ids[start : start + READ_CALLS]))

    async def _read_again(self, ids: list[str]) -> None:
        try:
            records = await self.ledger.read(ids, self._inbox)
        except CallyardError as error:
            self._fail_all(error)
            return
        for record in records:
            self._on_record(record)
        for id in set(ids).difference(record.id for record in records):
            for waiter in self._waiters.get(id, ()):
                if waiter.draft is None:
                    waiter.fail(unknown_call(id))

    def _fail_all(self, error: CallyardError) -> None:
        waiting, self._waiters = self._waiters, {}
        for waiters in waiting.values():
            for waiter in waiters:
                waiter.fail(error)


def _disregard(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()
