"""What a worker says to its warm parents and runners, and they to it: MessagePack behind a 4-byte length."""

import socket
import struct
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from msgspec import Struct, msgpack

from callyard.limits import JsonLimits
from callyard.sandbox.grants import CellGrants, Grants

T = TypeVar("T")

OUTPUT_MARK, OUTPUT_END = b"\x1e", b"\x1f"  # around the call's id, before what its Python code prints
HEARTBEAT = 0.05

Assignment = tuple[int, str, int, str | None, str | None, bytes]
"""A ticket, which names this one handing-over, then the call's id, attempt, caller, context and arguments."""

Spent = tuple[int, int, int]
"""Microseconds, CPU microseconds and peak KiB. A shared runner gives the last two `pooled`."""


def pooled(amount: int) -> int:
    """An amount that counts for its tool and cannot be put down to one call, written below -1."""
    return -2 - amount


class Message(Struct, array_like=True, tag=True, gc=False):
    pass


class Setup(Message):
    """To a warm parent: confine yourself, import `target`, and serve `tools`."""

    target: str
    path: list[str]
    tools: list[str]
    hidden_env: list[str]
    sandbox: str
    grants: Grants
    limits: JsonLimits


class Fork(Message):
    """To a warm parent, with the new runner's socket, output pipe and quiet pipe. It answers with the pid."""

    cell: CellGrants


class Reap(Message):
    """To a warm parent, once the runner is killed. It answers with the exit code."""

    pid: int


class Parcel(Message):
    """A call that has not started by `start_by`, on the monotonic clock, never starts: the worker may move it."""

    tool: str
    start_by: float
    soft_limit: float | None
    calls: list[Assignment]


class Stop(Message):
    ticket: int


class Ready(Message):
    pass


class Alive(Message):
    """The event loop of a busy runner is turning."""

    blocked: float  # seconds for which it has not, in all


class Broken(Message):
    """The lifespan failed, so this runner can run nothing."""

    failure: str
    traceback: str


class Done(Message):
    ticket: int
    spent: Spent
    waited: bool  # more than it computed
    result: str


class Failed(Message):
    ticket: int
    spent: Spent
    waited: bool
    failure: str | None  # None when it was stopped
    traceback: str
    blocked: float = 0.0  # seconds for which its event loop did not turn
    interrupted: bool = False  # by the worker's signal, so the last of those seconds were its own doing
    spoiled: bool = False  # the runner should take no more calls


class Skipped(Message):
    ticket: int


class Progress(Message):
    id: str
    text: str


Order = Parcel | Stop
Report = Done | Failed | Skipped | Progress | Alive | Ready | Broken

_LENGTH = struct.Struct("<I")
_encode_into = msgpack.Encoder().encode_into


def frame(message: Any) -> bytearray:
    data = bytearray()
    _encode_into(message, data, 4)
    _LENGTH.pack_into(data, 0, len(data) - 4)
    return data


class Frames(Generic[T]):
    """Cuts a stream into messages. Raises ValueError on one that is malformed or over `most` bytes."""

    def __init__(self, kind: Any, most: int = 2**31) -> None:
        self._decode: Callable[[memoryview], T] = msgpack.Decoder(kind).decode
        self._most = most
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[T]:
        if self._buffer:
            self._buffer += data
        source, messages, start = self._buffer or data, [], 0
        with memoryview(source) as view:
            while len(source) - start >= 4:
                (size,) = _LENGTH.unpack_from(view, start)
                if size > self._most:
                    raise ValueError(f"a message of {size} bytes")
                if start + 4 + size > len(source):
                    break
                messages.append(self._decode(view[start + 4 : start + 4 + size]))
                start += 4 + size
        if self._buffer:
            del self._buffer[:start]
        else:
            self._buffer += data[start:]
        return messages


def receive_one(channel: socket.socket, kind: Any) -> tuple[Any, list[int]]:
    """One message and its descriptors from a blocking socket. Raises EOFError once the other end has gone."""
    head, descriptors, _, _ = socket.recv_fds(channel, 4, 3)
    if len(head) < 4:
        raise EOFError
    return msgpack.decode(channel.recv(_LENGTH.unpack(head)[0], socket.MSG_WAITALL), type=kind), descriptors
