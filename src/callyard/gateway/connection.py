"""uvicorn's HTTP connection, with bounds on what a stranger can hold before showing a token."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024


class BoundedConnection(HttpToolsProtocol):
    """Closes when a request takes more than `patience` seconds to arrive, or its headers never end."""

    def __init__(self, *args: Any, patience: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._patience = patience
        self._closing: asyncio.TimerHandle | None = None
        self._head_bytes: int | None = 0  # None once the headers have ended

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        before, cycle = self._head_bytes, self.cycle
        super().data_received(data)
        if before is not None and self.cycle is cycle:
            self._head_bytes = before + len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.abort()
        # Any byte stops uvicorn's idle timer, even one that begins no request.
        if self._closing is None and self.cycle and self.cycle.response_complete:
            self._start_clock()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        self._start_clock()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._stop_clock()
        super().on_message_complete()

    def _start_clock(self) -> None:
        self._stop_clock()
        self._closing = self.loop.call_later(self._patience, self.transport.close)

    def _stop_clock(self) -> None:
        if self._closing:
            self._closing.cancel()
            self._closing = None
