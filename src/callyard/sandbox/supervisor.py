"""Answers, on the worker's loop, the few system calls that neither Landlock nor a filter can judge."""

import asyncio
import errno
import os
import select
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from callyard.sandbox import attributes, seccomp
from callyard.sandbox.environment import PROXY_ADDRESS
from callyard.sandbox.linux import Question
from callyard.sandbox.syscalls import ATTRIBUTE_CALLS, SIGNAL_CALLS, TUNING_CALLS

_NAMES = {seccomp.number(name): name for name in ("connect", *ATTRIBUTE_CALLS, *SIGNAL_CALLS, *TUNING_CALLS)}
_PROXY_SOCKADDR = struct.pack("=H", socket.AF_INET) + PROXY_ADDRESS[1].to_bytes(2) + socket.inet_aton(PROXY_ADDRESS[0])
_CREDENTIALS = struct.Struct("=iII")


class Supervisor:
    """Each warm parent connects to `name` and hands over the descriptor on which its filter asks.

    The callbacks are given the process group of the caller, which is the id of its runner.
    """

    def __init__(
        self,
        *,
        writable: Callable[[int], Sequence[str]],
        serve_proxy: Callable[[int, socket.socket], None],
        landlock_guards_ports: bool,
    ) -> None:
        self.name = f"callyard-{os.urandom(12).hex()}"
        self._writable = writable
        self._serve_proxy = serve_proxy
        self._landlock_guards_ports = landlock_guards_ports
        self._loop = asyncio.get_running_loop()
        self._watched: set[int] = set()
        door = socket.socket(socket.AF_UNIX)
        door.bind(f"\0{self.name}")
        door.listen()
        self._watch(door.detach(), self._admit)

    def close(self) -> None:
        for fd in list(self._watched):
            self._forget(fd)

    def _watch(self, fd: int, on_readable: Callable[[int], None]) -> None:
        os.set_blocking(fd, False)
        os.set_inheritable(fd, False)
        self._watched.add(fd)
        self._loop.add_reader(fd, on_readable, fd)

    def _forget(self, fd: int) -> None:
        self._watched.remove(fd)
        self._loop.remove_reader(fd)
        os.close(fd)

    def _admit(self, door: int) -> None:
        with suppress(OSError), socket.socket(fileno=os.dup(door)) as listening:
            parent, _ = listening.accept()
            with parent:
                credentials = parent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                if _CREDENTIALS.unpack(credentials)[1] == os.geteuid():
                    self._watch(parent.detach(), self._take_listener)

    def _take_listener(self, connection: int) -> None:
        with suppress(OSError), socket.socket(fileno=os.dup(connection)) as parent:
            for listener in socket.recv_fds(parent, 1, 1)[1]:
                self._watch(listener, self._hear)
        self._forget(connection)

    def _hear(self, listener: int) -> None:
        # The loop also calls this once the last process has gone, and receiving would then block.
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        events = dict(poll.poll(0)).get(listener, 0)
        if events & select.POLLHUP:
            self._forget(listener)
        elif events & select.POLLIN:
            with suppress(FileNotFoundError):  # the caller was killed or interrupted
                question = Question.receive(listener)
                try:
                    self._decide(question)
                except OSError as error:
                    question.answer(error.errno or errno.EPERM)
                except (OverflowError, ValueError, struct.error):
                    question.answer(errno.EINVAL)

    def _decide(self, question: Question) -> None:
        syscall, group = _NAMES[question.syscall], os.getpgid(question.thread)
        if syscall == "connect":
            self._connect(question, group)
        elif syscall in ATTRIBUTE_CALLS:
            attributes.change(question, syscall, self._writable(group))
            question.answer()
        elif (target := question.integer(0)) == 0 or os.getpgid(target) == group:
            question.let_through()
        else:
            question.answer(errno.EPERM)

    def _connect(self, question: Question, group: int) -> None:
        """Swap a socket that aims at the proxy for one that is connected to it.

        A Landlock rule for a listening proxy would open that port on every host.
        """
        if question.read(question.args[1], len(_PROXY_SOCKADDR)) == _PROXY_SOCKADDR:
            descriptor = question.integer(0)
            flags = _open_flags(question.thread, descriptor)
            ours, theirs = _tcp_pair()
            with ours, theirs:
                theirs.setblocking(not flags & os.O_NONBLOCK)
                self._serve_proxy(group, ours.dup())
                question.replace_descriptor(descriptor, theirs.fileno(), flags & os.O_CLOEXEC)
            question.answer()
        elif self._landlock_guards_ports:
            question.let_through()
        else:
            question.answer(errno.EACCES)


def _open_flags(thread: int, descriptor: int) -> int:
    details = Path(f"/proc/{thread}/fdinfo/{descriptor}").read_text().split()
    return int(details[details.index("flags:") + 1], 8)


def _tcp_pair() -> tuple[socket.socket, socket.socket]:
    """Two connected sockets. A unix pair would not do, since HTTP clients set TCP options."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        server.settimeout(1)
        client.settimeout(1)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.connect(server.getsockname())
        while True:
            accepted, peer = server.accept()
            if peer == client.getsockname():
                return accepted, client.dup()
            accepted.close()  # another local program got in first
