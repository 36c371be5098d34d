"""Changes a file's mode, owner or times for a runner, if the file is one that it may write.

Letting the runner's own call through would leave it time to swap the path after the check. So the
worker opens the file, judges what it has opened, and makes the change through that descriptor.
"""

import errno
import os
import re
import stat
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from callyard.sandbox.linux import Question

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_UTIME_NOW, _UTIME_OMIT = 2**30 - 1, 2**30 - 2
_PATH_MAX = 4096
_TWO_TIMES = struct.Struct("=4q")


class _Layout(NamedTuple):
    """The position of each argument of a call."""

    descriptor: int | None
    path: int | None
    value: int
    flags: int | None = None


_LAYOUTS = {
    **dict.fromkeys(("chmod", "chown", "lchown"), _Layout(None, 0, 1)),
    **dict.fromkeys(("fchmod", "fchown"), _Layout(0, None, 1)),
    "fchmodat": _Layout(0, 1, 2),
    "fchownat": _Layout(0, 1, 2, flags=4),
    "utimensat": _Layout(0, 1, 2, flags=3),
}


def change(question: Question, syscall: str, writable: Sequence[str]) -> None:
    """Carry out the call, or raise the OSError with which it should fail."""
    value = _LAYOUTS[syscall].value
    with _opened(question, syscall) as file:
        status, location = os.stat(file), os.readlink(file)
        inside = any(f"{location}/".startswith(f"{folder}/") for folder in writable)
        # A worker that is root could do more than the runner, which has no capabilities.
        if not inside or status.st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, location)
        if "chmod" in syscall:
            os.chmod(file, question.args[value] & 0o7777 & ~(stat.S_ISUID | stat.S_ISGID))
        elif "chown" in syscall:
            owner, group = question.integer(value), question.integer(value + 1)
            if owner not in (-1, status.st_uid) or group not in (-1, status.st_gid, os.getegid()):
                raise PermissionError(errno.EPERM, location)
            os.chown(file, owner, group)
        elif address := question.args[value]:
            times = _TWO_TIMES.unpack(question.read(address, _TWO_TIMES.size))
            accessed = _nanoseconds(times[0], times[1], status.st_atime_ns)
            os.utime(file, ns=(accessed, _nanoseconds(times[2], times[3], status.st_mtime_ns)))
        else:
            os.utime(file)


@contextmanager
def _opened(question: Question, syscall: str) -> Iterator[str]:
    """A path that leads to the call's file, whatever is renamed meanwhile."""
    layout = _LAYOUTS[syscall]
    process = f"/proc/{question.thread}"
    descriptor = _AT_FDCWD if layout.descriptor is None else question.integer(layout.descriptor)
    target = f"{process}/cwd" if descriptor == _AT_FDCWD else f"{process}/fd/{descriptor}"
    flags = os.O_PATH
    address = 0 if layout.path is None else question.args[layout.path]
    if address and (path := os.fsdecode(question.read(address, _PATH_MAX).partition(b"\0")[0])):
        # The C library changes a mode without following links by way of /proc/self/fd.
        target = os.path.join(target, re.sub("^/proc/(thread-)?self(?=/)", process, path))
        if syscall == "lchown" or (layout.flags and question.args[layout.flags] & _AT_SYMLINK_NOFOLLOW):
            flags |= os.O_NOFOLLOW
    fd = os.open(target, flags)
    try:
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)


def _nanoseconds(seconds: int, fraction: int, present: int) -> int:
    return {_UTIME_NOW: time.time_ns(), _UTIME_OMIT: present}.get(fraction, seconds * 10**9 + fraction)
