"""What the tools do, so that every contender does the same work. Workers import this: keep it light."""

import asyncio
import time

WAIT_SECONDS = 0.1
BURN_SECONDS = 0.01
# Blocking calls that each contender may run at once, in threads, greenlets or processes.
BLOCKING_SLOTS = 200


def increment(n: int) -> int:
    return n + 1


async def wait(n: int) -> int:
    await asyncio.sleep(WAIT_SECONDS)
    return n + 1


def block(n: int, seconds: float) -> int:
    time.sleep(seconds)
    return n + 1


def burn(n: int) -> int:
    # The thread's own clock stops while it waits for a core or the GIL, so sharing one earns nothing.
    end = time.thread_time() + BURN_SECONDS
    while time.thread_time() < end:
        sum(range(1000))
    return n + 1


def echo(text: str) -> str:
    return text
