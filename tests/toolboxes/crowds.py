"""Tools whose calls get in each other's way."""

import asyncio
import time

from callyard import Toolbox

tools = Toolbox(max_retries=0)


@tools.tool
def fetch_and_compute(cpu_seconds: float) -> tuple[float, float]:
    began = time.monotonic()
    time.sleep(0.001)
    until = time.process_time() + cpu_seconds
    while time.process_time() < until:
        pass
    return began, time.monotonic()


async def block(seconds: float, then_wait: float = 0) -> str:
    await asyncio.sleep(0.1)  # so that calls sent together are in the loop together
    time.sleep(seconds)
    if then_wait:
        await asyncio.sleep(then_wait)
    return "done"


tools.add(block, name="block_softly", soft_time_limit=1, time_limit=30)
tools.add(block, name="block_hard", time_limit=1)
