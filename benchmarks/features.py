"""Tools with the options whose cost or accuracy `benchmarks.interfaces` measures."""

import os
import time

from benchmarks import work
from callyard import Sandbox, Toolbox

tools = Toolbox(env=["CATALOG_SIZE"])


@tools.tool(sandbox=Sandbox(level="strict"))
def strict(n: int) -> int:
    """Return the next number, from a process of its own."""
    return work.increment(n)


@tools.tool(rate_limit="200/s")
def rated() -> float:
    """Return when it started."""
    return time.monotonic()


@tools.tool(sandbox=Sandbox(max_cpu_percent=50))
def half_a_core(seconds: float) -> None:
    """Compute for a while."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


for number in range(int(os.environ.get("CATALOG_SIZE", 0))):
    tools.add(work.increment, name=f"tool_{number}")
