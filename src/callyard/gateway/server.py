"""Serving a gateway over HTTP, behind the guard, until a signal stops it."""

import gc
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
import uvloop
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from callyard.client.aio import AsyncClient
from callyard.errors import SetupError
from callyard.gateway.connection import BoundedConnection
from callyard.gateway.guard import Guard, Rules
from callyard.gateway.tokens import Keyring

ENVELOPE_BYTES = 64 * 1024  # what a body may hold besides the arguments
_BACKLOG = 4096
_SPARE_DESCRIPTORS = 128
_IDLE_SECONDS = 75  # longer than the usual proxies', so that we never close a connection as it is reused
_STOP_SECONDS = 5


@dataclass(frozen=True)
class Gateway:
    """An app, the paths of it that need no token, and how to end its long requests."""

    app: ASGIApp
    public: frozenset[str] = frozenset()
    before_stopping: Callable[[], None] = lambda: None


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --host or --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def room_for(requests: int) -> int:
    """Raise the limit on descriptors, often 1,024, and say how many of these requests can be open at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * requests + _SPARE_DESCRIPTORS  # idle connections, and those being refused, need one too
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return requests
    with suppress(ValueError, OSError):
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        soft = allowed
    return max(1, min(requests, soft - _SPARE_DESCRIPTORS))


def serve(gateway: Gateway, client: AsyncClient, keyring: Keyring, rules: Rules, on: socket.socket) -> None:
    app: ASGIApp = Guard(gateway.app, keyring, rules, gateway.public)
    if rules.origins:
        app = CORSMiddleware(
            app,
            allow_origins=rules.origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "Mcp-Session-Id"],
        )
    # Twice the guard's patience, so that a slow body is told why before its connection closes.
    connection: Any = partial(BoundedConnection, patience=2 * rules.read_timeout)
    config = uvicorn.Config(
        app,
        http=connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    gc.freeze()  # or every full collection walks all that was imported, while requests wait
    uvloop.run(_Server(config, gateway, client).serve([on]))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway, client: AsyncClient) -> None:
        super().__init__(config)
        self._gateway, self._client = gateway, client

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.before_stopping()
        await super().shutdown(sockets)
        await self._client.close()
