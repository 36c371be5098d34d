"""Docket. Run as a module, this is one worker: Docket's own command cannot size the thread pool."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import docket
import uvloop

from benchmarks import work
from benchmarks.contenders import (
    CORES,
    MAX_CONNECTIONS,
    Arguments,
    Contender,
    Profile,
    Workers,
    batches,
    redis_url,
)

CHECK_INTERVAL = timedelta(milliseconds=5)


# Docket runs only async functions.
async def increment(n: int) -> int:
    return work.increment(n)


async def block(n: int, seconds: float) -> int:
    return await asyncio.to_thread(work.block, n, seconds)


async def burn(n: int) -> int:
    return work.burn(n)


async def echo(text: str) -> str:
    return work.echo(text)


@asynccontextmanager
async def open_docket() -> AsyncIterator[docket.Docket]:
    async with docket.Docket(url=f"{redis_url()}?max_connections={MAX_CONNECTIONS}") as queue:
        for tool in (increment, work.wait, block, burn, echo):
            queue.register(tool)
        yield queue


class Docket(Contender):
    distribution = "pydocket"
    settings = (
        "a worker for each core with concurrency 500 (less for the blocking and CPU tools), "
        "check interval 5 ms; fan-out sent with `add_many` and read 100 at a time"
    )

    def workers(self) -> Workers:
        # A worker that takes more than it can run leaves the others idle at the end.
        concurrency = {Profile.BLOCKING: work.BLOCKING_SLOTS // CORES + 20, Profile.CPU: 8}.get(self.profile, 500)
        return Workers(__name__, str(concurrency), copies=CORES)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with open_docket() as self._queue:
            yield

    async def call(self, tool: str, arguments: Arguments) -> Any:
        execution = await self._queue.add(tool)(**arguments)
        return await execution.get_result()

    async def map(self, tool: str, calls: Sequence[Arguments]) -> list[Any]:
        executions = await self._queue.add_many(self._queue.call(tool)(**arguments) for arguments in calls)
        answers = []
        for *others, last in batches(executions):
            last_answer = await _answer(last)
            answers += await asyncio.gather(*(_answer(execution) for execution in others))
            answers.append(last_answer)
        return answers


async def _answer(execution: docket.Execution) -> Any:
    # An execution that is known to have finished is read without opening a subscription.
    await execution.sync()
    return await execution.get_result()


async def serve(concurrency: int) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(work.BLOCKING_SLOTS // CORES))
    async with (
        open_docket() as queue,
        docket.Worker(queue, concurrency=concurrency, minimum_check_interval=CHECK_INTERVAL) as worker,
    ):
        await worker.run_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
