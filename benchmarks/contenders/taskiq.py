"""Taskiq on Redis streams, which are its acknowledged transport."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from taskiq import AsyncTaskiqTask
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks import work
from benchmarks.contenders import CORES, Arguments, Contender, Profile, Workers, batches, redis_url

READ_COUNT_VARIABLE = "BENCHMARK_TASKIQ_READ_COUNT"
# Results can only be polled. Fast polls suit a lone caller, and in a crowd they starve the workers.
LONE_POLL_SECONDS = 0.0005
CROWD_POLL_SECONDS = 0.005
POLL_SECONDS = {Profile.FEW: 0.001, Profile.CROWD: CROWD_POLL_SECONDS}

broker = RedisStreamBroker(
    redis_url(), xread_count=int(os.environ.get(READ_COUNT_VARIABLE, "100"))
).with_result_backend(RedisAsyncResultBackend(redis_url()))


# An async task runs on the worker's loop, which spares it the hop to a thread.
async def increment(n: int) -> int:
    return work.increment(n)


async def burn(n: int) -> int:
    return work.burn(n)


async def echo(text: str) -> str:
    return work.echo(text)


TASKS = {
    tool.__name__: broker.register_task(tool, tool.__name__) for tool in (increment, work.wait, work.block, burn, echo)
}


class Taskiq(Contender):
    distribution = "taskiq"
    settings = (
        "`RedisStreamBroker`, a worker for each core with 1,000 async tasks (small reads for the blocking "
        "and CPU tools); results polled at 0.5 ms alone, 1 ms by 8 producers and 5 ms in a crowd; "
        "fan-out sent and read 100 at a time"
    )

    def workers(self) -> Workers:
        threads = work.BLOCKING_SLOTS // CORES
        # A worker that takes more than it can run leaves the others idle at the end.
        tasks, read_count = {Profile.BLOCKING: (threads + 20, 20), Profile.CPU: (8, 4)}.get(self.profile, (1000, 100))
        return Workers(
            "taskiq",
            f"worker {__name__}:broker --workers {CORES} --max-async-tasks {tasks} "
            f"--max-threadpool-threads {threads} --log-level WARNING",
            env={READ_COUNT_VARIABLE: str(read_count)},
        )

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        await broker.startup()
        try:
            yield
        finally:
            await broker.shutdown()

    async def call(self, tool: str, arguments: Arguments) -> Any:
        task = await TASKS[tool].kiq(**arguments)
        return await _answer(task, POLL_SECONDS.get(self.profile, LONE_POLL_SECONDS))

    async def map(self, tool: str, calls: Sequence[Arguments]) -> list[Any]:
        sent = [
            await asyncio.gather(*(TASKS[tool].kiq(**arguments) for arguments in batch)) for batch in batches(calls)
        ]
        answers = []
        for *tasks, last in sent:
            # One poller waits for the batch, where a hundred would load the server.
            last_answer = await _answer(last, CROWD_POLL_SECONDS)
            answers += await asyncio.gather(*(_answer(task, CROWD_POLL_SECONDS) for task in tasks))
            answers.append(last_answer)
        return answers


async def _answer(task: AsyncTaskiqTask[Any], poll_seconds: float) -> Any:
    result = await task.wait_result(check_interval=poll_seconds)
    return result.raise_for_error().return_value
