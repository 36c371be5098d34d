"""The processes of a chaos run, and the faults that befall them. Each method's name is a fault's."""

import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from callyard.store import keys
from tests.faults.effects import Effects
from tests.faults.relay import Relay
from tests.faults.yard import warm_parents
from tests.rig import ROOT, eventually

FAULTS = {
    "kill_worker": 3,
    "stop_worker": 1,
    "kill_runner": 3,
    "kill_warm_parent": 1,
    "kill_redis": 2,
    "freeze_redis": 1,
    "freeze_runner": 1,
    "freeze_worker": 1,
    "freeze_worker_past_its_lease": 1,
    "cut_connections": 2,
    "lose_replies": 2,
    "cut_off": 1,
    "flush_scripts": 1,
}


def wait_until(condition, seconds):
    """Like `eventually`, but the deadline is no failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return value


def _has_just_dozed_off(effect):
    return effect.event == "doze" and effect.attempt == 1 and time.monotonic() - effect.at < 0.3


class Producer:
    def __init__(self, url, name, seed, folder):
        self.output = folder / f"{name}.jsonl"
        command = [sys.executable, "-m", "tests.chaos.producer", url, name, str(seed)]
        with self.output.open("wb") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, bufsize=0, cwd=ROOT)

    def send(self, count):
        with suppress(BrokenPipeError):  # the verdict reports its exit
            self.process.stdin.write(b"%d\n" % count)

    def close(self):
        self.process.stdin.close()
        self.process.kill()
        self.process.wait()


class Fleet:
    """Every worker and producer reaches Redis through a relay of its own."""

    def __init__(self, rig, chance, *, workers, producers, seed, lease):
        self.rig, self.chance, self.lease = rig, chance, lease
        self.effects = Effects(rig.folder / "effects")
        self.server = rig.server(durable=True)
        self.relays = [rig.own(Relay(self.server.port)) for _ in range(workers + producers)]
        self.workers = [self._new_worker(place) for place in range(workers)]
        for worker in self.workers:
            worker.wait_ready()
        self.producers = [
            rig.own(Producer(relay.url, f"p{n}", seed, rig.folder)) for n, relay in enumerate(self.relays[workers:])
        ]

    def kill_worker(self):
        place = self._busy_place()
        self.workers[place].kill()
        self.workers[place] = self._new_worker(place).wait_ready()

    def stop_worker(self):
        place = self._busy_place()
        self.workers[place].signal(signal.SIGTERM)
        assert self.workers[place].process.wait(60) == 0
        self.workers[place] = self._new_worker(place).wait_ready()

    def kill_runner(self):
        with suppress(psutil.NoSuchProcess):
            self._busy_runner().kill()

    def kill_warm_parent(self):
        worker = self.workers[self._busy_place()]
        eventually(lambda: warm_parents(worker))[0].kill()

    def kill_redis(self):
        self.server.kill()
        self._pause()
        self.server.start()

    def freeze_redis(self):
        self._freeze(psutil.Process(self.server.process.pid), lambda: self._pause(most=self.lease * 1.2))

    def freeze_runner(self):
        self._freeze(self._busy_runner(), self._pause)

    def freeze_worker(self):
        self._freeze(psutil.Process(self.workers[self._busy_place()].process.pid), self._pause)

    def freeze_worker_past_its_lease(self):
        worker = self.workers[self._busy_place()]
        name = next(each["worker"] for each in worker.records() if "tools" in each)

        def until_its_calls_run_elsewhere():
            wait_until(lambda: not self.server.redis.zscore(keys.LEASES, name), 3 * self.lease)
            time.sleep(0.5)

        self._freeze(psutil.Process(worker.process.pid), until_its_calls_run_elsewhere)

    def cut_connections(self):
        for relay in self.relays:
            relay.cut()

    def lose_replies(self):
        for relay in self.relays:
            relay.stall_replies()
        time.sleep(0.3)
        self.cut_connections()

    def cut_off(self):
        relay = self.chance.choice(self.relays)
        relay.is_down = True
        relay.cut()
        self._pause(most=self.lease * 1.5)
        relay.is_down = False

    def flush_scripts(self):
        self.server.redis.script_flush()

    def _new_worker(self, place):
        env = {"EFFECTS": self.effects.folder, "lease": self.lease}
        return self.rig.worker(self.relays[place].url, "tests.chaos.toolbox:tools", env=env, wait=False)

    def _busy_runner(self):
        return self._pick()[0]

    def _busy_place(self):
        """Quick calls may all be over by now, so a worker with a slow one is the surer target."""
        return self._pick(prefer=_has_just_dozed_off)[1]

    def _pick(self, prefer=None):
        """A runner that was lately at work, and its worker's place.

        It takes one draw whatever the choice, so that a seed gives the same faults on every run.
        """
        draw = self.chance.random()
        runners = wait_until(lambda: self._runners(prefer), 2) or eventually(self._runners)
        return runners[int(draw * len(runners))]

    def _runners(self, condition=None):
        places = {each.pid: (each, place) for place, worker in enumerate(self.workers) for each in worker.descendants()}
        return [places[each.pid] for each in filter(condition, self.effects.latest()) if each.pid in places]

    def _pause(self, most=1.5):
        time.sleep(self.chance.uniform(0.1, most))

    def _freeze(self, process, wait):
        with suppress(psutil.NoSuchProcess):
            process.suspend()
        try:
            wait()
        finally:
            with suppress(psutil.NoSuchProcess):
                process.resume()
