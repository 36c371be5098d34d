"""Real servers and workers on loopback, for tests to start, kill and freeze."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import redis

from callyard.embedded import find_server

ROOT = Path(__file__).parents[1]


def eventually(condition, timeout=20, what=None):
    """Wait until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {timeout} s: {what or condition}"
        time.sleep(0.02)
    return value


def free_port():
    """Below the range that the kernel hands out, so that no connection takes it while its server is down."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", 10_000 + secrets.randbelow(22_000))) as probe:
            return probe.getsockname()[1]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    process = None

    def signal(self, number):
        self.process.send_signal(number)
        if number == signal.SIGSTOP:  # its other threads run on until one of them has taken the signal
            process = psutil.Process(self.process.pid)
            eventually(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE), what="it stops")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def logs(self):
        return self.log_path.read_text(errors="replace")

    def _launch(self, command, **options):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)


class Server(Process):
    """A Redis that, if `durable`, keeps every write that it acknowledged."""

    def __init__(self, folder, *options, durable=False, password=None):
        self.folder, self.port, self.password = Path(folder), free_port(), password
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_path = self.folder / "redis.log"
        self.options = [
            *map(str, options),
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--dir",
            str(folder),
        ]
        self.options += [
            "--save",
            "",
            *(["--appendonly", "yes", "--appendfsync", "always"] if durable else []),
        ]
        self.options += ["--requirepass", password] if password else []
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.redis = redis.Redis.from_url(self.url, protocol=2, retry=None, socket_timeout=10)
        self.start()

    def start(self):
        self._launch([find_server(), *self.options])
        eventually(self._answers, what="Redis starts")

    def close(self):
        self.redis.close()
        self.kill()

    def _answers(self):
        assert self.process.poll() is None, self.logs()
        with suppress(redis.ConnectionError):
            return self.redis.ping()
        return False


class Worker(Process):
    """`callyard worker`, logging to a file. Settings go in `env`, without their CALLYARD_ prefix if in lower case."""

    def __init__(self, url, log_path, *arguments, env=None, cwd=ROOT, wait=True):
        self.log_path = Path(log_path)
        variables = {f"CALLYARD_{k.upper()}" if k.islower() else k: str(v) for k, v in (env or {}).items()}
        command = [sys.executable, "-m", "callyard", "worker", "--url", url, *map(str, arguments)]
        self._launch(command, env=os.environ | variables, cwd=cwd, start_new_session=True)
        if wait:
            self.wait_ready()

    def wait_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.logs()
            return "Worker ready." in self.logs()

        eventually(is_ready, timeout=60, what="the worker starts")
        return self

    def records(self):
        """The log's JSON lines."""
        return [json.loads(line) for line in self.logs().splitlines(keepends=True) if line.endswith("}\n")]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def close(self):
        if self.process.poll() is None:
            self.signal(signal.SIGCONT)
            self.signal(signal.SIGQUIT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(0.3)
            self.kill()


class Rig:
    """Starts servers and workers in a folder, and stops them all."""

    def __init__(self, folder):
        self.folder, self._started = Path(folder), []

    def server(self, *options, **keywords):
        return self.own(Server(self.folder / f"redis-{len(self._started)}", *options, **keywords))

    def worker(self, url, *arguments, wait=True, **keywords):
        log_path = self.folder / f"worker-{len(self._started)}.log"
        worker = self.own(Worker(url, log_path, *arguments, wait=False, **keywords))
        return worker.wait_ready() if wait else worker

    def own(self, thing):
        """Close this too, in the reverse order of starting."""
        self._started.append(thing)
        return thing

    def close(self):
        while self._started:
            self._started.pop().close()


def callyard(*arguments, env=None, cwd=ROOT, **options):
    """Run the command to its end."""
    command = [sys.executable, "-m", "callyard", *map(str, arguments)]
    variables = os.environ | (env or {})
    return subprocess.run(command, env=variables, cwd=cwd, capture_output=True, text=True, timeout=100, **options)
