"""Tools that record when they start and end, and can be held at a gate in between."""

import asyncio
import os
import signal
import subprocess
import sys
import time

from callyard import Sandbox, Toolbox, ToolError, current_call
from tests.faults.effects import is_open, record

tools = Toolbox(
    env=["EFFECTS"],
    sandbox=Sandbox(write_paths=[os.environ["EFFECTS"]], subprocess=True, max_memory_mb=256),
    soft_time_limit=100,
    retry_backoff=0.02,
)


@tools.tool
def work(tag: str, gate: str | None = None, size: int = 0) -> dict:
    record("start", tag)
    while not is_open(gate):
        time.sleep(0.01)
    record("end", tag)
    return {"tag": tag, "attempt": current_call().attempt, "padding": "x" * size}


@tools.tool
async def wait(tag: str, gate: str | None = None) -> dict:
    record("start", tag)
    while not is_open(gate):
        await asyncio.sleep(0.01)
    record("end", tag)
    return {"tag": tag, "attempt": current_call().attempt}


tools.add(work, name="pay", at_most_once=True)
tools.add(work, name="refund", approval=True)
tools.add(work, name="in_pairs", max_concurrency=2)
tools.add(work, name="one_by_one", max_runners=1)
tools.add(work, name="hasty", soft_time_limit=1, max_retries=0)


@tools.tool
def by_attempt(tag: str) -> dict:
    """Each attempt has a gate of its own."""
    return work(tag, gate=f"{tag}{current_call().attempt}")


@tools.tool
def fail(tag: str, ballast: str = "") -> None:
    raise ToolError(f"{tag} failed")


@tools.tool
def flaky(tag: str, retry_after: float) -> dict:
    if current_call().attempt == 1:
        raise ToolError("not yet", type="rate_limit", retry_after=retry_after)
    return work(tag)


@tools.tool
def crash(tag: str) -> None:
    record("start", tag)
    os._exit(3)


@tools.tool(time_limit=1.5, max_retries=1)
def stubborn(tag: str) -> dict:
    """Only SIGKILL ends its first attempt, or the child that it starts."""
    if current_call().attempt == 1:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        record("child", subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"]).pid)
        work(tag, gate="never")
    return work(tag)


@tools.tool(time_limit=1.5, max_retries=0)
async def blocks_its_loop(tag: str) -> None:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    work(tag, gate="never")


@tools.tool(max_retries=0)
def hog(tag: str, gate: str) -> int:
    work(tag, gate)
    try:
        return len(b"x" * 2**29)
    except MemoryError:
        record("refused", tag)
        raise


@tools.tool
def with_child(tag: str) -> None:
    record("child", subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"]).pid)
    work(tag, gate="never")


old, new = (Toolbox(env=["EFFECTS"], sandbox=Sandbox(write_paths=[os.environ["EFFECTS"]])) for _ in range(2))
old.add(work, name="kept")
old.add(work, name="retired")
new.add(work, name="kept")
new.add(work, name="added")
