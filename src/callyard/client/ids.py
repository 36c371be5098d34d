"""Random ids for calls."""

import asyncio
import os

_BYTES = 12
_MOST_AHEAD = 64


def new_id() -> str:
    return os.urandom(_BYTES).hex()


class Ids:
    """Ids for a burst of calls, with few system calls.

    None is kept past a turn of the event loop, so that a process that is restored from a snapshot repeats no id.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._spare: list[str] = []
        self._ahead = 1

    def take(self) -> str:
        if not self._spare:
            if self._ahead == 1:
                self._loop.call_soon(self._forget)
            self._spare = os.urandom(_BYTES * self._ahead).hex(" ", _BYTES).split()
            self._ahead = min(4 * self._ahead, _MOST_AHEAD)
        return self._spare.pop()

    def _forget(self) -> None:
        self._spare, self._ahead = [], 1
