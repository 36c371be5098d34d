"""Dramatiq on Redis."""

from collections.abc import Sequence
from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from redis import Redis

from benchmarks import work
from benchmarks.contenders import (
    CORES,
    MAX_CONNECTIONS,
    Arguments,
    BlockingContender,
    Profile,
    Workers,
    redis_url,
)

RESULT_TIMEOUT_MS = 120_000

server = Redis.from_url(redis_url(), max_connections=MAX_CONNECTIONS, socket_timeout=None)
broker = RedisBroker(client=server)
broker.add_middleware(Results(backend=RedisBackend(client=server)))
dramatiq.set_broker(broker)

ACTORS = {
    tool.__name__: dramatiq.actor(store_results=True)(tool)
    for tool in (work.increment, work.block, work.burn, work.echo)
}


# Dramatiq gives an async actor a thread of its own as well, so a plain sleep is the cheaper way to wait.
@dramatiq.actor(store_results=True)
def wait(n: int) -> int:
    return work.block(n, work.WAIT_SECONDS)


ACTORS["wait"] = wait


class Dramatiq(BlockingContender):
    distribution = "dramatiq"
    settings = (
        "a process for each core with 8 threads (250 for waiting; one thread that polls every millisecond "
        "for lone callers); blocking `get_result`, a thread for each caller"
    )

    def workers(self) -> Workers:
        # An idle worker polls ever more slowly, up to its timeout. Each idle thread wakes at that
        # interval too, so only a worker with few threads can afford a short one.
        threads, timeout_ms = {
            Profile.LONE: (1, 1),
            Profile.FEW: (1, 1),
            Profile.WAITING: (250, 1000),
            Profile.BLOCKING: (work.BLOCKING_SLOTS // CORES, 1000),
        }.get(self.profile, (8, 1000))
        return Workers(
            "dramatiq",
            f"{__name__} --processes {CORES} --threads {threads}",
            env={
                "dramatiq_worker_timeout": str(timeout_ms),
                "dramatiq_queue_prefetch": str(max(16, 2 * threads)),
            },
        )

    async def call(self, tool: str, arguments: Arguments) -> Any:
        return ACTORS[tool].send(**arguments).get_result(block=True, timeout=RESULT_TIMEOUT_MS)

    async def map(self, tool: str, calls: Sequence[Arguments]) -> list[Any]:
        messages = [ACTORS[tool].send(**arguments) for arguments in calls]
        return [message.get_result(block=True, timeout=RESULT_TIMEOUT_MS) for message in messages]
