"""Scratch folders: making them, measuring them, and removing them even after a worker was killed."""

import fcntl
import itertools
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "callyard-scratch-"
_BLOCK = 512
# An empty file still takes an inode, and time to count.
_SMALLEST_ENTRY = 4096


class ScratchRoot:
    """The folder that holds one enclosure's scratch folders. It is locked while its worker lives."""

    def __init__(self) -> None:
        temporary = Path(tempfile.gettempdir()).resolve()
        _remove_abandoned(temporary)
        # It takes its name only once locked, or another worker could think it abandoned.
        fresh = Path(tempfile.mkdtemp(dir=temporary))
        self._lock = _lock(fresh)
        self.path = fresh.rename(temporary / f"{_PREFIX}{os.urandom(6).hex()}")
        self._numbers = itertools.count()

    def new_folder(self) -> str:
        folder = f"{self.path}/{next(self._numbers)}"
        os.mkdir(folder, 0o700)
        return folder

    def close(self) -> None:
        remove(str(self.path))
        os.close(self._lock)


def size(folder: str, *, stop_at: int) -> int:
    """The bytes that a folder takes, counted until they pass `stop_at`."""
    total, pending = 0, [folder]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        total += max(status.st_blocks * _BLOCK, _SMALLEST_ENTRY)
                        if stat.S_ISDIR(status.st_mode):
                            pending.append(entry.path)
                    if total > stop_at:
                        return total
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return stop_at + 1  # a folder too deep or too private to read could hide any amount
    return total


def unlinked_size(pids: list[int], folder: str) -> int:
    """The bytes in files that were removed from a folder but are still open, as TemporaryFile's are."""
    sizes = {}
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    status = descriptor.stat()
                    if status.st_nlink == 0 and os.readlink(descriptor).startswith(f"{folder}/"):
                        sizes[status.st_ino] = status.st_blocks * _BLOCK
    return sum(sizes.values())


def remove(folder: str) -> None:
    """Remove a folder whose users are dead, whatever its depth and modes. shutil.rmtree fails on both."""
    with suppress(OSError):
        os.chmod(folder, 0o700)
        while names := os.listdir(folder):
            for name in names:
                _dissolve(f"{folder}/{name}", folder)
        os.rmdir(folder)


def _dissolve(path: str, top: str) -> None:
    """Remove a file, or a folder once the folders in it have been moved up to `top`."""
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
        return
    os.chmod(path, 0o700)
    with os.scandir(path) as entries:
        for entry in list(entries):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o700)
                os.rename(entry, f"{top}/{os.urandom(8).hex()}")
            else:
                os.unlink(entry)
    os.rmdir(path)


def _lock(folder: Path) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


def _remove_abandoned(temporary: Path) -> None:
    for folder in temporary.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            fd = _lock(folder)
            if os.fstat(fd).st_uid == os.geteuid():
                remove(str(folder))
            os.close(fd)
