"""Staying awake for the result of a worker's only call, when to sleep and be woken would take as long as the call."""

from time import monotonic

from callyard.runtime.crew import CORES
from callyard.runtime.job import Job

_AT_MOST = 0.00015
_MAX_REST = 256


class Vigil:
    """One in vain means that the runner had no core, and ours was wasted. Each doubles the calls let pass."""

    def __init__(self) -> None:
        self._rest = self._to_skip = 0

    def keep(self, job: Job) -> None:
        runner = job.runner
        if runner is None or CORES == 1 or not job.crew.is_quicker_than(_AT_MOST / 2):
            return
        if self._to_skip:
            self._to_skip -= 1
            return
        until = monotonic() + _AT_MOST
        while not runner.channel.read():
            if monotonic() > until:
                self._rest = self._to_skip = min(2 * self._rest + 1, _MAX_REST)
                return
        self._rest //= 2
