"""What /proc says about a runner and its subprocesses. A process that has gone uses nothing."""

import os
from contextlib import suppress

_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICK = 1 / os.sysconf("SC_CLK_TCK")


def family(pid: int, *, stop_at: int) -> list[int]:
    """A process and its descendants, listed until they are more than `stop_at`."""
    found = [pid]
    for member in found:
        if len(found) > stop_at:
            break
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{member}/task"):
                found += map(int, _read(f"/proc/{member}/task/{thread}/children").split())
    return found


def cpu_seconds(pid: int) -> float:
    """The CPU time of a process and of the children that it has waited for."""
    after_name = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return sum(map(int, after_name[11:15])) * _TICK


def sizes(pid: int) -> tuple[int, int]:
    """A process's resident bytes, with mapped files and shared pages, and the private bytes that it has reserved."""
    fields = _read(f"/proc/{pid}/statm").split()
    return (int(fields[1]) * _PAGE, int(fields[5]) * _PAGE) if fields else (0, 0)


def allocated_bytes(pid: int) -> int:
    """A process's resident memory that no file on disk backs."""
    return _sum_kilobytes(f"/proc/{pid}/status", (b"RssAnon:", b"RssShmem:"))


def proportional_bytes(pid: int) -> int:
    """The same, with pages that several processes share divided among them. This is slow to read."""
    return _sum_kilobytes(f"/proc/{pid}/smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:"))


def _sum_kilobytes(path: str, labels: tuple[bytes, ...]) -> int:
    return sum(int(line.split()[1]) for line in _read(path).splitlines() if line.startswith(labels)) * 1024


def _read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 16384)
        finally:
            os.close(fd)
    except OSError:
        return b""
