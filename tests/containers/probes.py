"""Tools that are mounted into a worker's container, to see what holds there."""

import time
from pathlib import Path

from callyard import Toolbox, current_call

tools = Toolbox(queue="probes")


@tools.tool
def read(path: str) -> str:
    return Path(path).read_text()


@tools.tool(max_runners=256, time_limit=300)
def hold(seconds: float) -> str:
    current_call().progress(0, message="holding")
    time.sleep(seconds)
    return "finished"
