"""All the ways in which a worker tells the outside about its calls: events, spans and webhooks."""

import asyncio
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from callyard.runtime.events import Events
from callyard.runtime.logs import log
from callyard.runtime.reports import Reports
from callyard.runtime.webhooks import Webhooks
from callyard.store.ledger import Ledger

if TYPE_CHECKING:
    from callyard.runtime.spans import Spans

_FLUSH_WITHIN = 1.0


class Outlets:
    def __init__(self, name: str, ledger: Ledger, reports: Reports) -> None:
        self.events = Events(name, ledger, reports)
        self._webhooks = Webhooks(ledger)
        self._name, self._reports = name, reports
        self._spans: Spans | None = None

    async def start(self) -> None:
        self._spans = _spans_if_wanted(self._name)
        if self._spans:
            self._reports.observers.append(self._spans.observe)
        await self._webhooks.start()
        self.events.start()

    async def stop(self) -> None:
        await asyncio.gather(self._webhooks.stop(), self.events.stop(), self._flush_spans())

    async def _flush_spans(self) -> None:
        if self._spans:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(self._spans.flush), _FLUSH_WITHIN)


def _spans_if_wanted(worker: str) -> "Spans | None":
    if not any(map(os.environ.get, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))):
        return None
    try:
        from callyard.runtime.spans import Spans
    except ImportError:
        log.warning("An OTLP endpoint is set, but no spans will be sent. Install callyard's `otel` extra.")
        return None
    return Spans(worker)
