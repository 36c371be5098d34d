"""A producer's process. Each line of its input is a number of calls to send, and it prints every result."""

import asyncio
import json
import random
import sys

from callyard import AsyncClient, CallyardError
from callyard.client.window import Call

MIX = {"quick": 68, "brief": 20, "slow": 4, "flaky": 3, "limited": 1, "pay": 4}


def tell(tag, result, *, kept=True):
    print(json.dumps({"tag": tag, "kept": kept, **result.model_dump(mode="json")}), flush=True)


async def by_call(client, tool, tag):
    tell(tag, await client.call(tool, {"tag": tag}))


async def by_submit(client, tool, tag):
    tell(tag, await client.wait((await client.submit(tool, {"tag": tag})).id))


async def by_key(client, tool, tag):
    for result in await asyncio.gather(*(client.call(tool, {"tag": tag}, key=tag) for _ in range(2))):
        tell(tag, result)


async def by_map(client, calls):
    items = [Call({"tag": tag}, tool=tool) for tool, tag in calls]
    async for result in client.map("quick", items, ordered=False, priority=0):
        tell(calls[result.index][1], result, kept=False)


async def produce(url, name, seed):
    chance, sent = random.Random(f"{seed} {name}"), 0
    async with AsyncClient(url, caller=name) as client, asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.readline):
            tools = chance.choices(list(MIX), list(MIX.values()), k=int(line))
            calls = [(tool, f"{name}-{sent + n}") for n, tool in enumerate(tools)]
            sent += len(calls)
            tasks.create_task(by_map(client, calls[::2]))
            for call in calls[1::2]:
                tasks.create_task(chance.choice([by_call, by_submit, by_key])(client, *call))


if __name__ == "__main__":
    try:
        asyncio.run(produce(*sys.argv[1:]))
    except* CallyardError as errors:
        sys.exit(repr(errors.exceptions[0]))
