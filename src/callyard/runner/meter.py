"""What one call uses of its runner."""

import sys
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage, struct_rusage
from time import monotonic

from callyard.runner.wire import Spent, pooled

_RSS_PER_KIB = 1024 if sys.platform == "darwin" else 1
_QUICKEST_SUBPROCESS = 0.0005

Reading = tuple[float, struct_rusage]


class Meter:
    def __init__(self) -> None:
        self._children_cpu = 0.0
        self.start()

    def start(self) -> Reading:
        self.last = monotonic(), getrusage(RUSAGE_SELF)  # `stop` moves it on, so the next call can begin there
        return self.last

    def stop(self, reading: Reading) -> tuple[Spent, bool]:
        """What was spent since the reading, and whether it was spent mostly waiting."""
        (began, before), after, ended = reading, getrusage(RUSAGE_SELF), monotonic()
        seconds, self.last = ended - began, (ended, after)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        waited = False
        if seconds > _QUICKEST_SUBPROCESS:
            children = getrusage(RUSAGE_CHILDREN)
            known, self._children_cpu = self._children_cpu, children.ru_utime + children.ru_stime
            cpu += self._children_cpu - known
            # A process that is merely kept from a busy core gives it up involuntarily.
            waited = after.ru_nvcsw > before.ru_nvcsw and cpu < seconds / 2
        return (int(seconds * 1e6) + 1, max(int(cpu * 1e6), 0), after.ru_maxrss // _RSS_PER_KIB), waited

    def stop_shared(self, began: float) -> Spent:
        """A call's own time, with what the whole runner has used since the last reading."""
        (_, cpu, memory), _ = self.stop(self.last)
        return int((self.last[0] - began) * 1e6), pooled(cpu), pooled(memory)
