"""Random ids for calls."""

import os

_BYTES = 12
_MOST_AHEAD = 64


def new_id() -> str:
    return os.urandom(_BYTES).hex()


class Ids:
    """Ids for a burst of calls, with few system calls.

    `forget` ends the burst, so that a process that is forked or restored from a snapshot repeats no id.
    """

    def __init__(self) -> None:
        self._spare: list[str] = []
        self._ahead = 1

    def take(self) -> str:
        if not self._spare:
            self._spare = os.urandom(_BYTES * self._ahead).hex(" ", _BYTES).split()
            self._ahead = min(4 * self._ahead, _MOST_AHEAD)
        return self._spare.pop()

    def forget(self) -> None:
        self._spare, self._ahead = [], 1
