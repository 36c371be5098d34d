"""The ledger's scripts on a real Redis, called one at a time by a test that plays the workers."""

import asyncio
from collections import Counter

from callyard.results import Failure
from callyard.settings import Settings
from callyard.store import keys
from callyard.store.ledger import Ledger
from callyard.store.records import Outcome, Want, decode_records
from tests.rig import eventually

WANTS = {
    "plain": {},
    "once": {"once": True},
    "limited": {"concurrency": 2},
    "each": {"concurrency": 1, "per_caller": True},
    "gated": {"gated": True, "once": True},
}
FAILURE = Failure.of("execution", "It went wrong.")
SPENT = (1000, 500, 2048, 0)
NEVER = 2**52


def want(tool, room=10):
    return Want(tool, room, **WANTS[tool])


def report(id, attempt, end, delay=0, result='"done"'):
    outcome = Outcome(id, attempt, end)
    if end in ("error", "retry"):
        outcome.error, outcome.error_type, outcome.traceback = (
            FAILURE.model_dump_json(),
            FAILURE.type,
            "Traceback",
        )
    if end in ("success", "error", "retry"):
        outcome.spent, outcome.delay = SPENT, delay if end == "retry" else None
    return outcome, {"success": result, "error": outcome.error}.get(end, "The runner died.")


class Puppets:
    """Leases lapse only in `lapse`, so that nothing depends on the machine's speed."""

    def __init__(self, server, **settings):
        self.redis = server.redis
        self._runner = asyncio.Runner()
        self._sequences = Counter()
        self._bells = server.redis.pubsub()
        self.ledger = self.run(lambda: self._open(Settings(url=server.url, lease=1, **settings)))

    async def _open(self, settings):
        return Ledger(settings, patience=30)

    def run(self, method, *arguments, **keywords):
        async def call():
            return await method(*arguments, **keywords)

        return self._runner.run(call())

    def submit(self, *records, arguments="{}"):
        return self.run(self.ledger.submit, list(records), [arguments] * len(records), whole=True)

    def beat(self, worker):
        beat = self.run(self.ledger.beat, worker, self._sequences[worker], list(WANTS))
        self.redis.zadd(keys.LEASES, {worker: NEVER}, xx=True)
        return beat

    def rescue(self):
        """A beat from a worker that has long been in touch with a Redis that has long been up."""
        eventually(lambda: self.redis.info("server")["uptime_in_seconds"] >= 1)
        self.redis.hset(keys.WORKER + "rescuer", "steady", 0)
        self.beat("rescuer")
        self.run(self.ledger.leave, "rescuer")

    def exchange(self, worker, reports=(), wants=(), notes=(), *, repeat=False):
        self._sequences[worker] += not repeat
        return self.run(self.ledger.exchange, worker, self._sequences[worker], reports, notes, wants)

    def listen(self, *workers):
        self._bells.subscribe(*(keys.BELL + worker for worker in workers))
        self.handed_over()

    def handed_over(self):
        """The calls that were sent unasked to the workers that listen."""
        self._bells.ping()
        calls = []
        while (message := self._bells.get_message(timeout=30))["type"] != "pong":
            if message["type"] == "message" and not message["data"].startswith((b"r", b"s")):
                calls += decode_records(message["data"])
        return calls

    def lapse(self, worker):
        self.redis.zadd(keys.LEASES, {worker: 1}, xx=True)

    def close(self):
        self._bells.close()
        self.run(self.ledger.link.close)
        self._runner.close()
