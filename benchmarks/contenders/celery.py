"""Stock Celery on Redis."""

from collections.abc import Sequence
from typing import Any

import celery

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

app = celery.Celery("benchmark", broker=redis_url(), backend=redis_url())
app.conf.update(
    task_acks_late=True,
    broker_pool_limit=MAX_CONNECTIONS,
    broker_transport_options={"max_connections": MAX_CONNECTIONS},
    redis_max_connections=MAX_CONNECTIONS,
)


def wait(n: int) -> int:
    return work.block(n, work.WAIT_SECONDS)  # gevent makes the sleep cooperative


TASKS = {
    tool.__name__: app.task(tool, name=tool.__name__)
    for tool in (work.increment, wait, work.block, work.burn, work.echo)
}


class Celery(BlockingContender):
    distribution = "celery"
    settings = (
        "late acknowledgement, prefetch 64, a prefork process for each core (gevent for the blocking tool, "
        "and 1,000 greenlets for waiting); fan-out sent with `delay` and read in order; "
        "a thread for each caller"
    )

    def workers(self) -> Workers:
        command = (
            f"--app {__name__} worker --prefetch-multiplier 64 --loglevel WARNING "
            "--without-gossip --without-mingle --without-heartbeat"
        )
        greenlets = {Profile.WAITING: 1000, Profile.BLOCKING: work.BLOCKING_SLOTS}.get(self.profile)
        if greenlets is None:
            return Workers("celery", f"{command} --pool prefork --concurrency {CORES}")
        return Workers("celery", f"{command} --pool gevent --concurrency {greenlets // CORES}", copies=CORES)

    async def call(self, tool: str, arguments: Arguments) -> Any:
        return TASKS[tool].delay(**arguments).get()

    async def map(self, tool: str, calls: Sequence[Arguments]) -> list[Any]:
        # A `group` is slower: its `get` can stall for half a second.
        results = [TASKS[tool].delay(**arguments) for arguments in calls]
        return [result.get() for result in results]


class CeleryChunks(Celery):
    settings = "100 calls in each task, so no call has a time limit, retry or result of its own"

    async def map(self, tool: str, calls: Sequence[Arguments]) -> list[Any]:
        chunks = TASKS[tool].chunks([tuple(arguments.values()) for arguments in calls], 100)
        results = [chunk.delay() for chunk in chunks.group().tasks]
        return [answer for result in results for answer in result.get()]
