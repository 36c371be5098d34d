"""The HTTP proxy through which `network=True` and `network=[...]` reach the world."""

import asyncio
import errno
import re
import socket
from asyncio import StreamReader, StreamWriter
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self

from callyard.results import Failure
from callyard.sandbox import violations
from callyard.sandbox.cell import Cell
from callyard.sandbox.hosts import HostPattern, is_public, split_authority
from callyard.sandbox.policy import MAX_OPEN_FILES, Sandbox

_END_OF_HEAD = b"\r\n\r\n"
_REQUEST_LINE = re.compile(r"CONNECT (\S+) \S+|(\S+) (?i:http)://(?:[^\s/?#]*@)?([^\s/?#]+)(\S*) (\S+)")
_INTERIM_RESPONSE = re.compile(rb"HTTP/\S+ 1(?!01)\d\d")
_HOP_HEADERS = (b"connection:", b"keep-alive:", b"proxy-connection:", b"proxy-authorization:")
_WEB_PORTS = (80, 443)
_CHUNK = 2**16
_CONNECT_SECONDS = 10
_LINGER_SECONDS = 30
_MAX_CONNECTIONS = MAX_OPEN_FILES // 2


class Refused(Exception):
    """The policy does not allow this destination."""


@dataclass(frozen=True)
class Request:
    host: str
    port: int
    head: bytes | None  # what to send on, or None for a tunnel

    @classmethod
    def parse(cls, head: bytes) -> Self:
        line, _, headers = head.partition(b"\r\n")
        if not (match := _REQUEST_LINE.fullmatch(line.decode("latin-1"))):
            raise ValueError("not a request to a proxy")
        tunnel, method, authority, path, version = match.groups()
        host, port = split_authority(tunnel or authority)
        if tunnel:
            return cls(host, port or 443, None)
        line = f"{method} /{path.removeprefix('/')} {version}\r\n".encode("latin-1")
        return cls(host, port or 80, _closing(line + headers))


class Proxy:
    """Serves connections that the supervisor has made, so it has no port that others could use."""

    def __init__(
        self,
        sandbox: Sandbox,
        broker: Sequence[tuple[str, int]],
        on_refusal: Callable[[Cell | None, Failure], None],
    ) -> None:
        self._sandbox = sandbox
        self._broker = broker
        self._on_refusal = on_refusal
        hosts = sandbox.network if isinstance(sandbox.network, tuple) else ()
        self._patterns = [HostPattern.parse(host) for host in hosts]
        self._tasks: defaultdict[Cell | None, set[asyncio.Task[None]]] = defaultdict(set)

    def serve(self, cell: Cell | None, connection: socket.socket) -> None:
        """Take over a connection from a runner, or with no cell from the warm parent."""
        tasks = self._tasks[cell]
        if len(tasks) >= _MAX_CONNECTIONS:
            connection.close()
            raise OSError(errno.EMFILE, "too many connections")
        task = asyncio.create_task(self._serve(cell, connection))
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: connection.close())

    def hang_up(self, cell: Cell) -> None:
        for task in self._tasks.pop(cell, ()):
            task.cancel()

    async def close(self) -> None:
        tasks = [task for tasks in self._tasks.values() for task in tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, cell: Cell | None, connection: socket.socket) -> None:
        with suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            reader, writer = await asyncio.open_connection(sock=connection)
            with closing(writer):
                request = Request.parse(await reader.readuntil(_END_OF_HEAD))
                destination = f"{request.host}:{request.port}"
                try:
                    server = await _connect(await self._resolve(request.host, request.port), request.port)
                except Refused:
                    self._on_refusal(cell, violations.refused_host(destination, self._sandbox))
                    await _fail(request, reader, writer, 403, f"{violations.REFUSAL} {destination}")
                except OSError:
                    await _fail(request, reader, writer, 502, f"Could not connect to {destination}")
                else:
                    with closing(server[1]):
                        await _relay(cell, request, (reader, writer), server)

    async def _resolve(self, host: str, port: int) -> list[str]:
        """The addresses that may be tried. They are used as they are: a second lookup could differ."""
        # A name is judged before it is looked up, because a lookup alone can carry a secret out.
        if self._patterns and not any(pattern.matches(host, port) for pattern in self._patterns):
            raise Refused
        # The broker has many names and addresses, so its port is closed on every host.
        if any(port == its_port and (port not in _WEB_PORTS or host == it) for it, its_port in self._broker):
            raise Refused
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = [str(address[0]) for *_, address in found]
        if not (allowed := addresses if self._patterns else list(filter(is_public, addresses))):
            raise Refused
        return allowed


async def _connect(addresses: Sequence[str], port: int) -> tuple[StreamReader, StreamWriter]:
    for address in addresses[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_CONNECT_SECONDS / len(addresses)):
                return await asyncio.open_connection(address, port)
    async with asyncio.timeout(_CONNECT_SECONDS):
        return await asyncio.open_connection(addresses[-1], port)


async def _fail(request: Request, reader: StreamReader, writer: StreamWriter, status: int, why: str) -> None:
    # A client would take a proper response to a plain request for the server's own, and carry on.
    # A line that is not HTTP makes it raise an error that quotes the line.
    line = why if request.head else f"HTTP/1.1 {status} {why}\r\nContent-Length: 0"
    writer.write(line.encode() + _END_OF_HEAD)
    writer.write_eof()
    async with asyncio.timeout(_LINGER_SECONDS):
        while await reader.read(_CHUNK):  # closing with a body unread would reset the connection
            pass


async def _relay(
    cell: Cell | None,
    request: Request,
    client: tuple[StreamReader, StreamWriter],
    server: tuple[StreamReader, StreamWriter],
) -> None:
    (from_client, to_client), (from_server, to_server) = client, server

    async def send(writer: StreamWriter, data: bytes) -> None:
        if cell:
            cell.proxied_bytes += len(data)
        if writer.is_closing():
            raise ConnectionResetError
        writer.write(data)
        await writer.drain()

    async def upload(deadline: asyncio.Timeout) -> None:
        with suppress(OSError):
            while data := await from_client.read(_CHUNK):
                await send(to_server, data)
            if not to_server.is_closing():
                to_server.write_eof()
        deadline.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)

    if request.head:
        await send(to_server, request.head)
    else:
        to_client.write(b"HTTP/1.1 200 Connected" + _END_OF_HEAD)
    async with asyncio.timeout(None) as deadline:
        uploading = asyncio.create_task(upload(deadline))
        try:
            if request.head:
                while _INTERIM_RESPONSE.match(head := await from_server.readuntil(_END_OF_HEAD)):
                    await send(to_client, head)
                await send(to_client, _closing(head))
            while data := await from_server.read(_CHUNK):
                await send(to_client, data)
        finally:
            uploading.cancel()


def _closing(head: bytes) -> bytes:
    """Mark a message as the last on its connection, since the client's next may be for another host."""
    first, *headers = head.removesuffix(_END_OF_HEAD).split(b"\r\n")
    kept = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
    upgrading = any(header.lower().startswith(b"upgrade: websocket") for header in kept)
    connection = b"Connection: Upgrade" if upgrading else b"Connection: close"
    return b"\r\n".join([first, *kept, connection]) + _END_OF_HEAD
