"""The worker's end of a socket pair. It never blocks, and can be read dry on demand."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from callyard.runner import wire

T = TypeVar("T")
_RECEIVE = 2**17


class Channel(Generic[T]):
    """`far` is the other end, to be handed over and then closed. `on_end` hears of a hang-up or of garbage."""

    def __init__(self, frames: wire.Frames[T], on_messages: Callable[[list[T]], object], on_end: Callable[[], None]):
        self._loop = asyncio.get_running_loop()
        self.socket, self.far = socket.socketpair()
        self.far.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
        self.socket.setblocking(False)
        self._descriptor = self.socket.fileno()
        self._frames, self._on_messages, self._on_end = frames, on_messages, on_end
        self._unsent = bytearray()
        self._ended = False
        self._loop.add_reader(self._descriptor, self.read)

    def send(self, message: Any) -> None:
        if self._ended:
            return
        data = wire.frame(message)
        if self._unsent:
            self._unsent += data
        elif (sent := self._send_some(data)) < len(data):
            del data[:sent]
            self._unsent = data
            self._loop.add_writer(self._descriptor, self._send_more)

    def read(self) -> bool:
        """Deliver what one read brings. False if there was nothing."""
        if self._ended:
            return False
        try:
            data = self.socket.recv(_RECEIVE)
            messages = self._frames.feed(data)
        except BlockingIOError:
            return False
        except (OSError, ValueError):
            data = b""
        if data:
            self._on_messages(messages)
        else:
            self._stop()
            self._on_end()
        return bool(data)

    def hang_up(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._stop()
        self.socket.close()
        self.far.close()

    def _stop(self) -> None:
        if not self._ended:
            self._ended = True
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)

    def _send_some(self, data: bytes | bytearray) -> int:
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)  # the reading side will find that it has gone

    def _send_more(self) -> None:
        del self._unsent[: self._send_some(self._unsent)]
        if not self._unsent:
            self._loop.remove_writer(self._descriptor)


class QuietChannel(Channel[T]):
    """With a second way in: a pipe that wakes nobody. While `expects_quiet`, each read takes from it first."""

    def __init__(
        self, kind: Any, most: int, on_messages: Callable[[list[T]], None], on_end: Callable[[], None]
    ) -> None:
        self._quiet, self.quiet_far = os.pipe()
        os.set_blocking(self._quiet, False)
        self._quiet_frames = wire.Frames[T](kind, most)
        self._deliver = on_messages
        self.expects_quiet = False
        super().__init__(wire.Frames(kind, most), self._after_quiet, on_end)

    def read(self) -> bool:
        return super().read() or self._after_quiet([])

    def close(self) -> None:
        super().close()
        os.close(self._quiet)

    def _after_quiet(self, messages: list[T]) -> bool:
        if self.expects_quiet:
            with suppress(BlockingIOError, ValueError):
                messages = self._quiet_frames.feed(os.read(self._quiet, _RECEIVE)) + messages
        if messages:
            self._deliver(messages)
        return bool(messages)
