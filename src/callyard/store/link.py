"""One pipelined connection to Redis that outlives outages.

Commands without a reply are sent again, in order, after a reconnect. So each must be safe to repeat.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from callyard.errors import CallyardError, SetupError, Unavailable
from callyard.store import keys, scripts
from callyard.store.address import CONNECT_TIMEOUT, Address

pack_command: Callable[[Any], bytes] = hiredis.pack_command  # its stub allows only one argument

FIRST_CONTACT = 5.0
SILENCE = 4.0  # seconds without a byte, and one more for each MiB sent, before a connection counts as dead
RETRY_PAUSE = 0.1
# No script yet, no longer the master, not yet loaded, a long script, too few replicas, a disk that takes no writes.
_PASSING = ("NOSCRIPT ", "READONLY ", "MASTERDOWN ", "LOADING ", "BUSY ", "NOREPLICAS ", "MISCONF ")
_OUTAGE = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.MasterDownError,
    exceptions.NoScriptError,
)

_Sent = tuple[list[bytes], asyncio.Future[Any], float, int]
"""A command's bytes, its reply, when it was sent, and how many commands that prepare it are among those bytes."""


class _Replies(asyncio.Protocol):
    """Hands on the replies of each read, with no task or stream between. `ended` gets the reason to reconnect."""

    def __init__(self, on_replies: Callable[[list[Any]], None]) -> None:
        self._on_replies, self._reader = on_replies, hiredis.Reader()
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        replies = []
        while not self.ended.done() and (reply := self._reader.gets()) is not False:
            if isinstance(reply, hiredis.ReplyError) and str(reply).startswith(_PASSING):
                self.end(str(reply))
            else:
                replies.append(reply)
        if replies or not self.ended.done():  # part of a long reply is a sign of life too
            self._on_replies(replies)

    def connection_lost(self, error: Exception | None) -> None:
        self.end(str(error or "the connection was closed"))

    def end(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)


def _write(transport: asyncio.WriteTransport, pieces: list[bytes]) -> None:
    # asyncio's `writelines` would leave a writer registered on the closed descriptor, and so on its next user.
    if not transport.is_closing():
        transport.writelines(pieces)


class Link:
    """`patience` is how long a command waits for Redis before it raises `Unavailable`. None waits for ever."""

    def __init__(self, address: Address, patience: float | None) -> None:
        self._address = address
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._pending: deque[_Sent] = deque()
        self._skipped = 0  # replies to the first pending command's preparations
        self._transport: asyncio.WriteTransport | None = None
        self._replies: _Replies | None = None
        self._task: asyncio.Task[None] | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._heard = 0.0
        self._has_connected = False
        self._trouble = "no reply"

    def send(self, *command: str | bytes | int | float) -> asyncio.Future[Any]:
        return self._send([pack_command(command)], 0)

    def send_after_setting(self, texts: dict[str, str], ms: int, *command: str | bytes | int) -> asyncio.Future[Any]:
        """SET keys that expire, then send a command. After a reconnect, all are sent again. A SET may be refused."""
        pieces = []
        for key, text in texts.items():
            data = text.encode()  # framed here, to spare it three copies
            head = b"*5\r\n$3\r\nSET\r\n$%d\r\n%b\r\n$%d\r\n" % (len(key), key.encode(), len(data))
            pieces += [head, data, b"\r\n$2\r\nPX\r\n$%d\r\n%d\r\n" % (len(str(ms)), ms)]
        return self._send([*pieces, pack_command(command)], len(texts))

    def _send(self, pieces: list[bytes], preparations: int) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        self._pending.append((pieces, reply, time.monotonic(), preparations))
        if self._transport is None:
            self.open()
        else:
            _write(self._transport, pieces)
        if self._watch is None:
            self._watch = self._loop.call_later(0.25, self._check)
        return reply

    def open(self) -> None:
        if self._task is None or self._task.done():
            self._task = self._loop.create_task(self._serve())

    async def close(self) -> None:
        self._fail(CallyardError("The client was closed while this was under way."))
        if self._watch:
            self._watch.cancel()
            self._watch = None
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _is_wanted(self) -> bool:
        return bool(self._pending)

    async def _serve(self) -> None:
        while self._is_wanted():
            try:
                await self._converse()
            except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
                return self._fail(Unavailable(f"Redis at {self._address} refused the login: {error}"))
            except _OUTAGE as error:
                self._trouble = str(error).rstrip(".") or "no reply"
                await asyncio.sleep(RETRY_PAUSE)
            except SetupError as error:
                return self._fail(error)
            except (exceptions.RedisError, TypeError) as error:
                if str(error).startswith(_PASSING):
                    self._trouble = str(error).rstrip(".")
                    await asyncio.sleep(RETRY_PAUSE)
                    continue
                message = f"The server at {self._address} must be Redis 7.0 or later, or Valkey: {error}"
                return self._fail(SetupError(message))
        return None

    async def _converse(self) -> None:
        async with asyncio.timeout(CONNECT_TIMEOUT * (1 + len(self._address.hosts))):
            connection = await self._address.connect()
        # redis-py has logged in. Its own send would wait for a frozen server, and its reads cost a task each.
        transport = connection._writer.transport  # type: ignore[union-attr]
        try:
            async with asyncio.timeout(SILENCE):
                await self._greet(connection)
            self._replies = _Replies(self._receive)
            transport.set_protocol(self._replies)
            self._pending = deque(each for each in self._pending if not each[1].done())
            self._skipped = 0
            for pieces, *_ in self._pending:
                _write(transport, pieces)
            self._transport, self._heard, self._has_connected = transport, time.monotonic(), True
            self._trouble = "no reply"
            raise ConnectionError(await self._replies.ended)
        finally:
            self._transport = None
            transport.abort()
            await connection.disconnect(nowait=True)

    async def _greet(self, connection: AbstractConnection) -> None:
        commands = [("SCRIPT", "LOAD", script.source) for script in scripts.ALL]
        await connection.send_packed_command(
            [*map(pack_command, commands), pack_command(("EVALSHA", scripts.HELLO.sha, 0, b"\x90", 0))]
        )
        for _ in commands:
            await connection.read_response()
        reply = await connection.read_response()
        if reply is None:
            raise SetupError(f"This user may not publish on Redis at {self._address}. Add `&callyard:*` to its ACL.")
        if (stored := reply.decode()) != str(keys.FORMAT):
            raise SetupError(
                f"Redis at {self._address} holds callyard data of format {stored}, and this release reads "
                f"format {keys.FORMAT}. Upgrade callyard, or use another database."
            )

    def _receive(self, replies: list[Any]) -> None:
        self._heard = time.monotonic()
        for reply in replies:
            self._settle(reply)

    def _settle(self, reply: Any) -> None:
        if self._skipped < self._pending[0][3]:
            self._skipped += 1
            return
        future, self._skipped = self._pending.popleft()[1], 0
        if future.done():
            return
        if isinstance(reply, hiredis.ReplyError):
            future.set_exception(Unavailable(f"Redis at {self._address} refused a command: {reply}"))
        else:
            future.set_result(reply)

    def _check(self) -> None:
        self._watch = None
        if not self._pending:
            return
        pieces, _, sent, _ = self._pending[0]
        now = time.monotonic()
        if self._replies and now - max(sent, self._heard) > SILENCE + sum(map(len, pieces)) / 2**20:
            self._replies.end("no reply")
        if self._patience is not None:
            patience = self._patience if self._has_connected else min(self._patience, FIRST_CONTACT)
            if now - max(sent, self._heard) > patience or (not self._transport and now - sent > patience):
                self._fail(
                    Unavailable(
                        f"Cannot reach Redis at {self._address} after {patience:g} s ({self._trouble}). "
                        "Start it, or set CALLYARD_URL to where it runs."
                    )
                )
        self._watch = self._loop.call_later(0.25, self._check)

    def _fail(self, error: Exception) -> None:
        for _, future, *_ in self._pending:
            if not future.done():
                future.set_exception(error)
        # Replies still on their way must find their place in the line.
        if self._transport is None:
            self._pending.clear()


class Subscription(Link):
    """A link that listens on one channel. Messages can be lost: `on_listening` is the cue to read again."""

    def __init__(
        self,
        address: Address,
        channel: str,
        on_messages: Callable[[list[bytes]], None],
        on_listening: Callable[[], None],
    ) -> None:
        super().__init__(address, patience=None)
        self._channel, self._on_messages, self._on_listening = channel, on_messages, on_listening

    def probe(self) -> None:
        """Notice a connection that died without a sound."""
        if not self._pending:
            self.send("PING").add_done_callback(lambda reply: reply.cancelled() or reply.exception())

    def _is_wanted(self) -> bool:
        return True

    async def _greet(self, connection: AbstractConnection) -> None:
        self._pending.clear()
        self.send("SUBSCRIBE", self._channel).add_done_callback(
            lambda reply: None if reply.exception() else self._on_listening()
        )

    def _receive(self, replies: list[Any]) -> None:
        self._heard, messages = time.monotonic(), []
        for reply in replies:
            if isinstance(reply, list) and reply[0] == b"message":
                messages.append(reply[2])
            else:
                self._settle(reply)
        if messages:
            self._on_messages(messages)
