"""An event loop on a thread of its own."""

import asyncio
import atexit
import threading

_STOP_WITHIN = 2.0


def run_in_background(loop: asyncio.AbstractEventLoop, name: str) -> threading.Thread:
    """It does not hold up the exit, but stops there: uvloop crashes if it wakes once the interpreter has gone."""
    thread = threading.Thread(target=loop.run_forever, name=name, daemon=True)

    def stop() -> None:
        if thread.is_alive():  # which it is not in a fork
            loop.call_soon_threadsafe(loop.stop)
            thread.join(_STOP_WITHIN)

    thread.start()
    atexit.register(stop)
    return thread
