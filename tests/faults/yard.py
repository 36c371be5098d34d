"""One test's Redis, workers and clients, around the tools of witnessed.py."""

import time
from functools import cached_property

import psutil

from callyard import Client
from callyard.store import keys
from tests.faults.effects import Effects
from tests.faults.relay import Relay
from tests.rig import eventually, is_running

LEASE = 1.5
PATIENT_LEASE = 30  # for tests in which a worker that a loaded machine starves must not be taken for dead


class Yard:
    def __init__(self, rig):
        self.rig, self.effects = rig, Effects(rig.folder / "effects")

    @cached_property
    def server(self):
        return self.rig.server(durable=True)

    @cached_property
    def client(self):
        return self.connect(self.server.url)

    def connect(self, url):
        return self.rig.own(Client(url))

    def relay(self):
        return self.rig.own(Relay(self.server.port))

    def worker(self, *arguments, url=None, toolbox="tools", wait=True, lease=LEASE, **settings):
        env = {"EFFECTS": self.effects.folder, **({"lease": lease} if lease else {}), **settings}
        target = f"tests.faults.witnessed:{toolbox}"
        return self.rig.worker(url or self.server.url, target, *arguments, env=env, wait=wait)

    def submit(self, tool, tag, gate=None, **options):
        return self.client.submit(tool, {"tag": tag} | ({"gate": gate} if gate else {}), **options).id

    def start(self, tool, tag, gate=None, **options):
        """Submit a call, and wait until its tool runs."""
        id = self.submit(tool, tag, gate, **options)
        self.started(tag)
        return id

    def started(self, tag, times=1):
        return eventually(lambda: self.effects.starts(tag)[times - 1 :], 30, f"start {times} of {tag}")[0]

    def ended(self, tag):
        return eventually(lambda: self.effects.ends(tag), 30, f"the end of {tag}")[0]

    def final(self, id):
        result = self.client.wait(id, timeout=40)
        assert result.final, result
        return result

    def leases(self):
        return self.server.redis.zcard(keys.LEASES)

    def outlast(self, seconds):
        """For tests whose subject is time itself: a lease, or a delay."""
        time.sleep(seconds)


def is_alive(pid):
    try:
        return is_running(psutil.Process(int(pid)))
    except psutil.NoSuchProcess:
        return False


def warm_parents(worker):
    children = psutil.Process(worker.process.pid).children()
    return [each for each in children if is_running(each) and "callyard.runner.parent" in each.cmdline()]
