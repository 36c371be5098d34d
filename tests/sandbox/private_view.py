"""Lets a test run by root see the machine differently, in a mount namespace that ends with the process."""

import ctypes
import os
import sys
from pathlib import Path

NOBODY = 65534
NEW_MOUNTS, NEW_NETWORK = 0x20000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def unshare(kinds):
    _checked(_libc.unshare(kinds))
    _checked(_libc.mount(None, b"/", None, _RECURSIVE | _PRIVATE, None))


def bind(source, target):
    _checked(_libc.mount(os.fsencode(source), os.fsencode(target), None, _BIND | _RECURSIVE, None))


def become_nobody():
    """Drop to a plain user who can still reach this Python, which may be installed in root's home."""
    unshare(NEW_MOUNTS)
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    handles = {path: os.open(path, os.O_PATH) for path in sorted(needed)}
    for path, handle in handles.items():
        for folder in reversed(path.parents):
            if folder.exists() and not folder.stat().st_mode & 0o001:
                _checked(_libc.mount(b"tmpfs", os.fsencode(folder), b"tmpfs", 0, b"mode=755"))
        if not path.exists():
            path.mkdir(parents=True)
            bind(f"/proc/self/fd/{handle}", path)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
