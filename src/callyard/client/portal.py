"""The event loop, on a thread of its own, where the plain clients of a process do their work."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import uvloop

from callyard.background import run_in_background

T = TypeVar("T")

# A fork inherits its parent's loop without the thread. It stays here untouched: closing it would disturb the parent.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_threads: dict[int, threading.Thread] = {}


def _start() -> asyncio.AbstractEventLoop:
    fresh = uvloop.new_event_loop()
    loop = _loops.setdefault(os.getpid(), fresh)
    if loop is fresh:
        _threads[os.getpid()] = run_in_background(loop, "callyard-client")
    else:
        fresh.close()
    return loop


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine there and wait for it. An interrupt cancels it."""
    pid = os.getpid()
    loop, thread, here = _loops.get(pid) or _start(), _threads.get(pid), threading.current_thread()
    if here is thread:
        work.close()
        raise RuntimeError("A plain Client cannot be used in an async approver or on_update. Use AsyncClient.")
    if thread and not thread.is_alive() and here is threading.main_thread():  # an exit handler, later than ours
        return loop.run_until_complete(work)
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
