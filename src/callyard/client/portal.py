"""The event loop, on a thread of its own, where the plain clients of a process do their work."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

# A fork inherits its parent's loop without the thread. It stays here untouched: closing it would disturb the parent.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_inside = threading.local()


def _start() -> asyncio.AbstractEventLoop:
    fresh = uvloop.new_event_loop()
    loop = _loops.setdefault(os.getpid(), fresh)

    def serve() -> None:
        _inside.pid = os.getpid()
        loop.run_forever()

    if loop is fresh:
        threading.Thread(target=serve, name="callyard-client", daemon=True).start()
    else:
        fresh.close()
    return loop


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine there and wait for it. An interrupt cancels it."""
    pid = os.getpid()
    if getattr(_inside, "pid", None) == pid:
        work.close()
        raise RuntimeError("A plain Client cannot be used in an async approver or on_update. Use AsyncClient.")
    loop = _loops.get(pid) or _start()
    ended: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
    tasks: list[asyncio.Task[T]] = []

    def begin() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(ended.put)

    loop.call_soon_threadsafe(begin)
    try:
        task = _next(ended)
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        raise
    return task.result()


async def awaited(work: Coroutine[Any, Any, T]) -> T:
    """Like `run`, for a caller on another event loop."""
    loop = _loops.get(os.getpid()) or _start()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _next(queue: SimpleQueue[T]) -> T:
    # A signal that comes just before the wait begins does not end it, and its handler runs only afterwards.
    while True:
        try:
            return queue.get(timeout=0.25)
        except Empty:
            continue
