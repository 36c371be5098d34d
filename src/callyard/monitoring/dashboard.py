"""Flower, with every page behind one login, bounded memory, and the ledger's metrics in place of its own."""

import asyncio
import errno
import hmac
import logging
import threading
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flower.app import Flower
from flower.events import Events
from flower.options import options
from flower.urls import settings as web_settings
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import HTTPError, RequestHandler

from callyard.errors import SetupError, Unavailable
from callyard.monitoring import prometheus
from callyard.monitoring.rows import LedgerFailures, Rows
from callyard.runtime.celery_app import make_app
from callyard.settings import Settings
from callyard.store.ledger import Ledger
from callyard.store.metrics import read_metrics

_COLUMNS = "name,uuid,state,kwargs,received,runtime,retries,worker"
_BACKLOG = 1000


class _Challenge(RequestHandler):
    def check_xsrf_cookie(self) -> None:
        """The answer is the same for every request."""

    def prepare(self) -> None:
        self.set_status(401)
        self.set_header("WWW-Authenticate", 'Basic realm="flower"')
        self.finish("Log in first.")


class _Metrics(RequestHandler):
    def initialize(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def get(self) -> None:
        try:
            metrics = await read_metrics(self._ledger, lambda _: True)
        except Unavailable:
            raise HTTPError(503) from None
        self.set_header("Content-Type", prometheus.CONTENT_TYPE)
        self.write(prometheus.exposition(metrics))


class _Events(Events):  # type: ignore[misc]
    """Flower queues events for its loop without limit. Here a backlog stays in Redis, which bounds it."""

    def __init__(self, app: Any) -> None:
        super().__init__(app, IOLoop.current(), enable_events=False, max_tasks_in_memory=1)
        self.state = Rows()
        self._room = threading.Semaphore(_BACKLOG)

    def on_event(self, event: dict[str, Any]) -> None:
        self._room.acquire()
        self.io_loop.add_callback(self._take, event)

    def _take(self, event: dict[str, Any]) -> None:
        self._room.release()
        self.state.event(event)


class _Dashboard(Flower):  # type: ignore[misc]
    def __init__(self, ledger: Ledger, login: str) -> None:
        app = make_app(ledger.address)
        options.basic_auth, options.tasks_columns, options.purge_offline_workers = [login], _COLUMNS, 3600
        super().__init__(options, app, _Events(app), IOLoop.current(), **web_settings)
        self._ledger, self._authorization = ledger, b"Basic " + b64encode(login.encode())

    def find_handler(self, request: HTTPServerRequest, **more: Any) -> Any:
        """Flower asks for the login page by page, and leaves some open."""
        given = request.headers.get("Authorization", "").encode()
        if request.path != "/healthcheck" and not hmac.compare_digest(given, self._authorization):
            return self.get_handler_delegate(request, _Challenge)
        if request.path == "/metrics":
            return self.get_handler_delegate(request, _Metrics, {"ledger": self._ledger})
        return super().find_handler(request, **more)

    def listen_on(self, host: str, port: int, or_any: bool) -> int:
        options.address, options.port = host, port
        try:
            return int(self.start_http_server())
        except OSError as error:
            if or_any and error.errno == errno.EADDRINUSE:
                return self.listen_on(host, 0, or_any=False)
            raise SetupError(f"Flower cannot listen on {host}:{port}: {error.strerror}.") from None


async def serve(
    settings: Settings, login: str, host: str, port: int, on_ready: Callable[[int], None], *, or_any: bool
) -> None:
    """Run for ever, through Redis's outages. With `or_any`, a port that is taken gives way to a free one."""
    logging.basicConfig(level=logging.ERROR, format="flower: %(message)s")
    ledger = Ledger(settings, patience=5)
    dashboard = _Dashboard(ledger, login)
    port = dashboard.listen_on(host, port, or_any)
    dashboard.events.start()
    dashboard.update_workers()
    on_ready(port)
    failures = LedgerFailures(ledger, dashboard.events.state)
    while True:
        with suppress(Unavailable):
            await failures.catch_up()
        dashboard.events.state.idle_the_dead()
        await asyncio.sleep(1)
