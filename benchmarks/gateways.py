"""The HTTP and MCP gateways' figures: `python -m benchmarks.gateways URL`, with a worker of benchmarks/toolbox.py."""

import asyncio
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import mcp
import msgspec
import uvloop
from mcp.client.oauth import BearerAuth

from callyard.gateway.server import room_for

CONNECTIONS = 200
LONG_POLLS = 1000
HOLD_SECONDS = 5
TOKEN = secrets.token_hex(24)


class Connection:
    """Just enough HTTP/1.1. A full client would take more of the shared cores than the gateway does."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def request(self, method: str, path: str, body: Any = None) -> Any:
        content = b"" if body is None else msgspec.json.encode(body)
        self._writer.write(
            f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
            f"Content-Length: {len(content)}\r\n\r\n".encode()
            + content
        )
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
        return msgspec.json.decode(await self._reader.readexactly(length))

    async def increment(self, n: int) -> None:
        reply = await self.request("POST", "/v1/calls?wait=60", {"tool": "increment", "arguments": {"n": n}})
        if reply.get("result") != n + 1:
            raise RuntimeError(f"Wrong answer for {n}: {reply}")

    def close(self) -> None:
        self._writer.close()


@asynccontextmanager
async def connections(port: int, count: int) -> AsyncIterator[list[Connection]]:
    opened = [Connection(*await asyncio.open_connection("127.0.0.1", port)) for _ in range(count)]
    try:
        yield opened
    finally:
        for connection in opened:
            connection.close()


@contextmanager
def gateway(url: str, *command: str) -> Iterator[int]:
    """Run a gateway on loopback, and give its port."""
    with subprocess.Popen(
        [sys.executable, "-m", "callyard", *command, "--url", url, "--port", "0"],
        env=os.environ | {"CALLYARD_TOKEN": TOKEN},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stderr
            said = ""
            while not (line := process.stderr.readline()).startswith("Listening on"):
                if not line:
                    raise RuntimeError(f"The gateway did not start:\n{said}")
                said += line
            yield int(line.strip().removesuffix("/mcp").rpartition(":")[2])
        finally:
            process.terminate()
            sys.stderr.write(process.communicate()[1])


async def calls_per_second(port: int, calls: int) -> float:
    async def keep_calling(connection: Connection, numbers: Iterator[int]) -> None:
        for n in numbers:
            await connection.increment(n)

    async with connections(port, CONNECTIONS) as opened:
        await asyncio.gather(*(connection.increment(0) for connection in opened))
        numbers, start = iter(range(calls)), time.perf_counter()
        await asyncio.gather(*(keep_calling(connection, numbers) for connection in opened))
        return calls / (time.perf_counter() - start)


async def median_ms(increment: Callable[[int], Awaitable[None]], trips: int) -> float:
    times = []
    for n in range(trips):
        start = time.perf_counter()
        await increment(n)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


async def http_median_ms(port: int, trips: int) -> float:
    async with connections(port, 1) as (connection,):
        return await median_ms(connection.increment, trips)


async def mcp_median_ms(client: mcp.Client, trips: int) -> float:
    async def increment(n: int) -> None:
        reply = await client.call_tool("increment", {"n": n})
        if reply.content != [mcp.types.TextContent(text=str(n + 1))]:
            raise RuntimeError(f"Wrong answer for {n}: {reply}")

    async with client:
        return await median_ms(increment, trips)


async def long_polls_answered(port: int) -> int:
    """Each polls its own delayed call. Only those count that were open before any was answered."""
    any_answered = asyncio.Event()

    async def poll(n: int, connection: Connection) -> bool:
        call = {"tool": "increment", "arguments": {"n": n}, "countdown": HOLD_SECONDS}
        id = (await connection.request("POST", "/v1/calls", call))["id"]
        in_time = not any_answered.is_set()
        reply = await connection.request("GET", f"/v1/calls/{id}?wait=60")
        any_answered.set()
        return in_time and (reply.get("id"), reply.get("result")) == (id, n + 1)

    async with connections(port, LONG_POLLS) as opened:
        return sum(await asyncio.gather(*(poll(*each) for each in enumerate(opened))))


def measure(url: str, *, calls: int = 20_000, trips: int = 500) -> dict[str, float]:
    """`url` names the Redis of a running worker. Every answer is checked. MCP's times include its official client."""
    room_for(LONG_POLLS)
    figures: dict[str, float] = {}
    with gateway(url, "serve") as port:
        figures["http_calls_per_second"] = uvloop.run(calls_per_second(port, calls))
        figures["http_median_ms"] = uvloop.run(http_median_ms(port, trips))
        figures["long_polls_answered"] = uvloop.run(long_polls_answered(port))
    with gateway(url, "mcp", "--http") as port:
        client = mcp.Client(f"http://127.0.0.1:{port}/mcp", auth=BearerAuth(TOKEN))
        figures["mcp_http_median_ms"] = asyncio.run(mcp_median_ms(client, trips))
    command = mcp.StdioServerParameters(command=sys.executable, args=["-m", "callyard", "mcp", "--url", url])
    figures["mcp_stdio_median_ms"] = asyncio.run(mcp_median_ms(mcp.Client(command), trips))
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]), indent=2))
