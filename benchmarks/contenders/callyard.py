"""callyard, with its defaults. Its tools are in `benchmarks.toolbox`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import callyard
from benchmarks import work
from benchmarks.contenders import Arguments, Contender, Workers, redis_url


class Callyard(Contender):
    distribution = "callyard"
    settings = (
        "one worker with default settings (two runners a core, of 1,000 async calls each); "
        "`AsyncClient.call` and `map`; "
        f"`max_runners={work.BLOCKING_SLOTS}` on the blocking tool, to equal the peers' threads"
    )

    def workers(self) -> Workers:
        return Workers("callyard", "worker benchmarks.toolbox:tools --url {url}")

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with callyard.AsyncClient(redis_url()) as self._client:
            yield

    async def call(self, tool: str, arguments: Arguments) -> Any:
        return _answer(await self._client.call(tool, arguments))

    async def map(self, tool: str, calls: Sequence[Arguments]) -> list[Any]:
        return [_answer(result) async for result in self._client.map(tool, calls)]


def _answer(result: callyard.Result) -> Any:
    if result.status != "success":
        raise RuntimeError(f"{result.tool} ended as {result.status}: {result.error}")
    return result.result
