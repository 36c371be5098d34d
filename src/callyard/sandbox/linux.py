"""The Linux calls that the standard library does not wrap."""

import ctypes
import errno
import fcntl
import os
import platform
import struct
from dataclasses import dataclass

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

SECCOMP_SYSCALL = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE = 1 << 5
_CAPABILITY_VERSION_3 = 0x20080522

_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE = 1
_SET_FD = 1

_libc = ctypes.CDLL(None, use_errno=True)


class _Program(ctypes.Structure):
    _fields_ = (("instructions", ctypes.c_ushort), ("code", ctypes.c_char_p))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def drop_capabilities() -> None:
    """Give up every capability. Under no_new_privs not even root regains them by running a program."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)()))


def load_filter(code: bytes, flags: int = 0) -> int:
    number = SECCOMP_SYSCALL[platform.machine()]
    program = _Program(len(code) // 8, code)
    return _checked(_libc.syscall(number, _SET_MODE_FILTER, flags, ctypes.byref(program)))


def load_supervised_filter(code: bytes) -> int:
    """Load a filter, and return the descriptor on which its questions arrive."""
    try:
        return load_filter(code, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return load_filter(code, _NEW_LISTENER)  # before Linux 5.19


def cpu_clock(pid: int) -> int:
    """The id of the clock that counts a process's CPU time, as clock_getcpuclockid(3) makes it."""
    return (~pid << 3) | 2


@dataclass(frozen=True)
class Question:
    """A system call that waits for the supervisor's answer. See seccomp_unotify(2)."""

    listener: int
    id: int
    thread: int
    syscall: int
    args: tuple[int, ...]

    @classmethod
    def receive(cls, listener: int) -> "Question":
        buffer = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, buffer)
        id, thread, _, syscall, _, _, *args = _NOTIFICATION.unpack(buffer)
        return cls(listener, id, thread, syscall, tuple(args))

    def integer(self, index: int) -> int:
        """An argument of type int, whose upper half the kernel ignores."""
        return ctypes.c_int(self.args[index]).value

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes of the caller's memory."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            # The caller may have died, and its id gone to another process.
            fcntl.ioctl(self.listener, _IS_VALID, struct.pack("=Q", self.id))
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def replace_descriptor(self, theirs: int, ours: int, flags: int) -> None:
        fcntl.ioctl(self.listener, _ADD_FD, struct.pack("=QIIII", self.id, _SET_FD, ours, theirs, flags))

    def answer(self, error: int = 0) -> None:
        """End the call without running it."""
        fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", self.id, 0, -error, 0))

    def let_through(self) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", self.id, 0, 0, _CONTINUE))
