"""What Flower remembers: a bounded number of rows, and each worker's exact counts."""

from typing import Any

import msgspec
from flower.events import EventsState

from callyard.store import keys
from callyard.store.ledger import Ledger
from callyard.store.records import MICROSECONDS, Record

MAX_ROWS = 10_000
MAX_WORKERS = 500
_LEDGER = "ledger"  # stands in the worker's column for a call that no worker had
_MAX_TEXT = 1000


class _NoMetrics:
    """Flower's own Prometheus metrics would count the sample, and keep a label for every worker there ever was."""

    def observe_task(self, *_: object) -> None:
        pass

    observe_worker = observe_task


class Rows(EventsState):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(max_tasks_in_memory=MAX_ROWS, max_workers_in_memory=MAX_WORKERS)
        self.metrics = _NoMetrics()

    def event(self, event: dict[str, Any]) -> None:
        super().event(event)
        name = event["hostname"]
        # Flower counts events, which are a sample. Heartbeats carry the real counts.
        if counts := getattr(self.workers.data.get(name), "counts", None):
            dict.update(self.counter[name], counts)
        self.counter.pop(_LEDGER, None)
        if len(self.counter) > MAX_WORKERS:
            for gone in self.counter.keys() - self.workers.data.keys():
                del self.counter[gone]
                self.tasks_by_worker.pop(gone, None)

    def idle_the_dead(self) -> None:
        """A killed worker's last heartbeat would keep its calls active for ever."""
        for worker in self.workers.data.values():
            if not worker.alive:
                worker.active = 0


class LedgerFailures:
    """Adds the failures that no worker reports: calls that were refused, denied, cancelled, expired or lost."""

    def __init__(self, ledger: Ledger, rows: Rows) -> None:
        self._ledger, self._rows = ledger, rows
        self._seen_until: int | None = None

    async def catch_up(self) -> None:
        # Half a second behind, so that a worker's own event, which has the arguments, comes first.
        until = await self._ledger.now() - MICROSECONDS // 2
        if self._seen_until is not None:
            newest = ("BYSCORE", "REV", "LIMIT", 0, self._ledger.settings.flower_rate)
            ids = await self._ledger.texts("ZRANGE", keys.FAILED, until, f"({self._seen_until}", *newest)
            rows = self._rows.tasks.data
            for record in await self._ledger.read([id for id in ids if not (id in rows and rows[id].ready)]):
                self._rows.event(self._event(record))
        self._seen_until = until

    def _event(self, record: Record) -> dict[str, Any]:
        message = msgspec.json.decode(record.error or "{}").get("message", "")
        return {
            "type": "task-revoked" if record.error_type == "cancelled" else "task-failed",
            "uuid": record.id,
            # A model can invent any number of names, and Flower keeps an index for each.
            "name": "(unknown)" if record.error_type == "not_found" else record.tool,
            "hostname": f"callyard@{record.worker}" if record.worker else _LEDGER,
            "exception": f"{record.error_type}: {message}"[:_MAX_TEXT],
            "retries": max(record.attempt - 1, 0),
            "received": record.created / MICROSECONDS,
            "timestamp": record.finished / MICROSECONDS,
            "local_received": None,  # otherwise Flower takes the event as a sign of the worker's life
            "clock": 0,
        }
