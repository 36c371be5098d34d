"""Landlock, which guards files, TCP ports and signals. Only this module uses the binding."""

import os
import stat
from collections.abc import Sequence

import py_landlock
from py_landlock import AccessFs, AccessNet, Scope

from callyard.sandbox.grants import Paths

_LIST = int(AccessFs.READ_DIR)
_READ = _LIST | int(AccessFs.READ_FILE)
_RUN = _READ | int(AccessFs.EXECUTE)
_EVERYTHING = 2**16 - 1
_WRITE = _EVERYTHING & ~int(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK | AccessFs.MAKE_SOCK)
_FOR_FILES = int(AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV)
# Each version knows the lowest so many rights. From version 5 on, it knows all that are used here.
_KNOWN_BY_ABI = {1: 2**13 - 1, 2: 2**14 - 1, 3: 2**15 - 1, 4: 2**15 - 1}


def abi() -> int:
    """The kernel's version of Landlock, or 0 if it has none."""
    try:
        return int(py_landlock.get_abi_version())
    except py_landlock.LandlockError:
        return 0


def restrict(abi: int, paths: Paths, *, tcp_ports: Sequence[int] | None, scope_signals: bool) -> None:
    """Add a layer to this process: from now on it may use only what every layer allows."""
    known = _KNOWN_BY_ABI.get(abi, _EVERYTHING)
    handled = py_landlock.RulesetAttr(
        known,
        0 if tcp_ports is None else AccessNet.BIND_TCP | AccessNet.CONNECT_TCP,
        Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET if scope_signals else 0,
    )
    ruleset = py_landlock.create_ruleset(handled)
    try:
        rights = {_LIST: paths.listable, _READ: paths.readable, _RUN: paths.runnable, _WRITE: paths.writable}
        for access, group in rights.items():
            for path in group:
                _allow(ruleset, path, access & known)
        for port in tcp_ports or ():
            py_landlock.add_rule(ruleset, py_landlock.NetPortAttr(AccessNet.CONNECT_TCP, port))
        py_landlock.restrict_self(ruleset, None)
    finally:
        os.close(ruleset)


def _allow(ruleset: py_landlock.RulesetFd, path: str, access: int) -> None:
    try:
        # Paths arrive resolved, so a link here was planted since, and must not widen the grant.
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            access &= _FOR_FILES
        if access:
            py_landlock.add_rule(ruleset, py_landlock.PathBeneathAttr(access, fd))
    finally:
        os.close(fd)
