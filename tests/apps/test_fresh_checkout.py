"""`make demo` and then `honcho start`, on a machine that has only Python and make."""

import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest

from tests.apps.programs import all_ended, copy_checkout, family, path_with_only
from tests.rig import Process, eventually, free_port

pytestmark = [pytest.mark.ci, pytest.mark.timeout(900)]


@dataclass
class Checkout:
    folder: Path
    bare_path: str
    demo: subprocess.CompletedProcess


class Honcho(Process):
    def __init__(self, folder, log_path, env):
        self.log_path = log_path
        self._launch([".venv/bin/honcho", "start"], cwd=folder, env=os.environ | env)

    def says(self, text):
        assert self.process.poll() is None, self.logs()
        return text in self.logs()

    def close(self):
        self.signal(signal.SIGINT)
        self.process.wait(30)


@pytest.fixture(scope="module")
def checkout(module_rig):
    folder = copy_checkout(module_rig.folder / "checkout")
    path = path_with_only(module_rig.folder / "bin", "make", "test", "touch", "rm")
    env = os.environ | {"PATH": path}
    demo = subprocess.run(["make", "demo"], cwd=folder, env=env, capture_output=True, text=True)
    return Checkout(folder, path, demo)


def test_make_demo_sets_everything_up(checkout):
    assert checkout.demo.returncode == 0, checkout.demo.stderr
    for shown in ("success: ", "validation: ", "attempt 3", "timeout: "):
        assert shown in checkout.demo.stdout


@pytest.mark.parametrize("server", ["valkey-server", "redis-server"], ids=["embedded", "installed"])
def test_honcho_runs_the_procfile_on_loopback_and_leaves_nothing(checkout, rig, server):
    ports = {name: free_port() for name in ("REDIS_PORT", "RATES_PORT", "FLOWER_PORT")}
    env = {name: str(port) for name, port in ports.items()} | {"CALLYARD_FLOWER_LOGIN": "operator:planted"}
    env |= {"PATH": checkout.bare_path} if server == "valkey-server" else {}
    honcho = rig.own(Honcho(checkout.folder, rig.folder / "honcho.log", env))

    def flower_answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{ports['FLOWER_PORT']}", auth=("operator", "planted")).is_success

    eventually(lambda: honcho.says("30 days"), timeout=90)
    assert honcho.logs().count("success: ") == 4, honcho.logs()
    eventually(flower_answers, timeout=60)

    processes = family(honcho.process)
    assert server in [each.name() for each in processes]
    sockets = [socket for each in processes for socket in each.net_connections()]
    listening = {tuple(socket.laddr) for socket in sockets if socket.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", port) for port in ports.values()}

    honcho.close()
    eventually(lambda: all_ended(processes))
