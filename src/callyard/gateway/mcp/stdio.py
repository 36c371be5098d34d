"""MCP on standard input and output, for a host that starts the server itself."""

import asyncio
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import uvloop
from mcp.server.stdio import stdio_server

from callyard.client.aio import AsyncClient
from callyard.gateway.mcp.server import Host, ToolServer
from callyard.gateway.tokens import Grant


def serve_stdio(client: AsyncClient, view: AsyncClient, *, elicit: bool) -> None:
    """Whoever starts this process has the Redis URL, and with it the right to approve."""
    host = Host(Grant("mcp", "call", view), Grant("mcp", "approve", view) if elicit else None)
    uvloop.run(_serve(client, host))


async def _serve(client: AsyncClient, host: Host) -> None:
    server = ToolServer(lambda _: host, client.settings).sdk
    lines: Any = _input_lines()
    async with client, stdio_server(lines) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _input_lines() -> AsyncIterator[str]:
    """Lines until the input ends or a signal comes. The SDK's own reader cannot be interrupted."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def read() -> None:
        # Not sys.stdin itself: the interpreter cannot exit while a thread holds its lock.
        with (
            suppress(RuntimeError),  # the loop has closed
            open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False) as source,
        ):
            try:
                for line in source:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, None)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, lines.put_nowait, None)
    threading.Thread(target=read, name="callyard-stdin", daemon=True).start()
    while (line := await lines.get()) is not None:
        yield line
