"""Starting the server and the workers, and leaving nothing behind."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.contenders import URL_VARIABLE, Workers

ROOT = Path(__file__).parent.parent
SERVER_START_SECONDS = 10
# Workers get a moment to remove their files. Their queue is thrown away, so they need not drain it.
GRACE_SECONDS = 0.5


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def redis_server(log: Path) -> Iterator[str]:
    """Run an empty server on loopback, and give its URL."""
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(log.parent), "--save", ""]
    with _running(["redis-server", *options, "--loglevel", "warning"], log, {}) as server:
        deadline = time.monotonic() + SERVER_START_SECONDS
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"redis-server did not start:\n{log.read_text()}")
            time.sleep(0.01)
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def worker_processes(workers: Workers, url: str, log: Path) -> Iterator[list[subprocess.Popen[bytes]]]:
    command = [sys.executable, "-m", workers.module, *workers.arguments.format(url=url).split()]
    env = {**workers.env, URL_VARIABLE: url}
    with ExitStack() as stack:
        yield [stack.enter_context(_running(command, log, env)) for _ in range(workers.copies)]


def stop_tree(pid: int) -> None:
    """End a child and all that it started, including processes that have left its group."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        tree = {root, *root.children(recursive=True)}
        root.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        with suppress(psutil.NoSuchProcess):
            # Waiting in the usual way would reap the child, which is for its owner to do.
            while root.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
            root.suspend()  # or it could replace the children that are about to be killed
            tree.update(root.children(recursive=True))
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def _running(command: Sequence[str], log: Path, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            stop_tree(process.pid)
        # The children of a worker that crashed can only be found by their group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
