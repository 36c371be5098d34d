"""Tools under fleet-wide limits. Each says when it ran, on the clock that all processes share."""

import asyncio
import time

from callyard import Toolbox, ToolError, current_call

tools = Toolbox()


async def span(seconds: float = 0, retry_after: float | None = None) -> tuple[float, float]:
    if retry_after and current_call().attempt == 1:
        raise ToolError("slow down", type="rate_limit", retry_after=retry_after)
    began = time.monotonic()
    await asyncio.sleep(seconds)
    return began, time.monotonic()


tools.add(span, name="rated", rate_limit="200/s")
tools.add(span, name="rated_each", rate_limit="1/m", per_caller=True)
tools.add(span, name="three", max_concurrency=3)
tools.add(span, name="one", max_concurrency=1)
tools.add(span, name="one_each", max_concurrency=1, per_caller=True)
tools.add(span, name="elsewhere", queue="other")
