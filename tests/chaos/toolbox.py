"""The tools of the chaos run. Each records its start and end, and says which attempt gave its result."""

import asyncio
import os
import time

from callyard import Sandbox, Toolbox, ToolError, current_call
from tests.faults.effects import record

tools = Toolbox(env=["EFFECTS"], sandbox=Sandbox(write_paths=[os.environ["EFFECTS"]]))

SLOW, LINGERING = 0.6, 4


def _end(tag):
    record("end", tag)
    return [tag, current_call().attempt]


@tools.tool
def quick(tag: str) -> list:
    record("start", tag)
    return _end(tag)


@tools.tool
async def brief(tag: str) -> list:
    record("start", tag)
    await asyncio.sleep(0.05)
    return _end(tag)


@tools.tool
async def slow(tag: str) -> list:
    """A later attempt lingers, so that a worker that wakes with the first one's result finds it running."""
    record("start", tag)
    record("doze", tag)
    await asyncio.sleep(SLOW if current_call().attempt == 1 else LINGERING)
    return _end(tag)


@tools.tool
def flaky(tag: str) -> list:
    record("start", tag)
    if current_call().attempt == 1:
        raise ToolError("Try again.", type="temporary_unavailable")
    return _end(tag)


@tools.tool(max_concurrency=8)
async def limited(tag: str) -> list:
    return await brief(tag)


@tools.tool(at_most_once=True, max_runners=4)
def pay(tag: str) -> list:
    record("start", tag)
    time.sleep(0.03)
    return _end(tag)
