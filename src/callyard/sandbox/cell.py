"""One runner as the worker sees it: the limits that the kernel cannot hold without help."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from callyard.results import Failure
from callyard.sandbox import linux, processes, scratch, violations
from callyard.sandbox.grants import CellGrants
from callyard.sandbox.policy import MAX_PROCESSES, MB, Sandbox

# Filling scratch space takes CPU time, so it is measured after this much of that, or each second.
_CPU_BETWEEN_SCANS = 0.002
# After a scan the worker waits this many times as long as it took, so that many files cannot tie it up.
_REST_PER_SCAN = 20
_MAX_WITH_ZOMBIES = 1000
# How many seconds' worth of its CPU share a runner can save by idling, and by waiting for a busy machine.
_BURST, _CATCH_UP = 0.06, 0.3


class CpuShare:
    """A budget of CPU time that refills at a steady rate."""

    def __init__(self, percent: float) -> None:
        self._rate = percent / 100
        self._credit = self._rate * _BURST
        self._last: float | None = None

    def overdrawn(self, now: float, used: float) -> bool:
        """Charge the CPU seconds used since the last call."""
        earned = 0 if self._last is None else (now - self._last) * self._rate
        hungry = self._credit < 0 or used > earned / 4
        self._credit = min(self._credit + earned - used, self._rate * (_CATCH_UP if hungry else _BURST))
        self._last = now
        return self._credit < 0


class Cell:
    def __init__(self, sandbox: Sandbox, grants: CellGrants, on_close: Callable[["Cell"], None]) -> None:
        self.grants = grants
        self.pid: int | None = None
        self.proxied_bytes = 0
        self._sandbox = sandbox
        self._on_close = on_close
        self._confined = sandbox.level != "off"
        self._bytes_are_known = self._confined and not sandbox.connects_directly
        self._share = CpuShare(sandbox.max_cpu_percent) if sandbox.max_cpu_percent else None
        self._stopped = False
        self._was_over_memory = False
        self.cpu_seconds = 0.0  # at the last check
        self._unscanned_cpu = 0.0
        self._scan_from = 0.0

    def attach(self, pid: int) -> None:
        self.pid = pid

    def check(self, now: float) -> Failure | None:
        """Hold the runner to its CPU share, and return the limit that it has passed, if any."""
        if self.pid is None or not self._confined:
            return None
        if self._sandbox.subprocess:
            pids = processes.family(self.pid, stop_at=_MAX_WITH_ZOMBIES)
            cpu = sum(map(processes.cpu_seconds, pids))
        else:
            pids = [self.pid]
            try:
                cpu = time.clock_gettime(linux.cpu_clock(self.pid))
            except OSError:
                return None
        used, self.cpu_seconds = max(cpu - self.cpu_seconds, 0), cpu
        if self._share:
            self._pause(self.pid, self._share.overdrawn(now, used))
        self._unscanned_cpu += used
        # A process that has not run has not grown. The time of subprocesses is too coarse to tell.
        if (used or len(pids) > 1) and (failure := self._check_memory(pids)):
            return failure
        return self._check_scratch(pids, now)

    def check_after_call(self, now: float, cpu_seconds: float) -> Failure | None:
        """Like `check`, with no rest after the last scan: what a call leaves must not be blamed on the next."""
        self._scan_from = min(self._scan_from, now)
        self._unscanned_cpu += cpu_seconds  # or a scan just before its end would excuse its last writes
        return self.check(now)

    def take_network_bytes(self) -> int | None:
        """The bytes sent and received since this was last asked, or None if some could pass unseen."""
        count, self.proxied_bytes = self.proxied_bytes, 0
        return count if self._bytes_are_known else None

    def close(self) -> None:
        """Release the scratch folder and the connections of a runner that is dead."""
        self._on_close(self)
        self.pid = None

    def _pause(self, group: int, paused: bool) -> None:
        # Stopping is repeated, because a runner can set a timer to continue itself.
        if paused or self._stopped:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGSTOP if paused else signal.SIGCONT)
        self._stopped = paused

    def _check_memory(self, pids: list[int]) -> Failure | None:
        sizes = [processes.sizes(pid) for pid in pids]
        resident = [size for size, _ in sizes if size]
        if len(resident) > MAX_PROCESSES or len(pids) > _MAX_WITH_ZOMBIES:
            return violations.too_many_processes()
        most = self._sandbox.max_memory_mb * MB
        if any(reserved > most for _, reserved in sizes):
            return violations.out_of_memory(self._sandbox)
        alone = len(pids) == 1
        measure = processes.allocated_bytes if alone else processes.proportional_bytes
        over = sum(resident) > most and sum(map(measure, pids)) > most
        # Between vfork and exec a child shows its parent's memory as its own, so look twice.
        confirmed = over and (alone or self._was_over_memory)
        self._was_over_memory = over
        return violations.out_of_memory(self._sandbox) if confirmed else None

    def _check_scratch(self, pids: list[int], now: float) -> Failure | None:
        if now < self._scan_from + (1 if self._unscanned_cpu < _CPU_BETWEEN_SCANS else 0):
            return None
        started = time.thread_time()
        most, folder = self._sandbox.scratch_mb * MB, self.grants.scratch
        used = scratch.size(folder, stop_at=most) + scratch.unlinked_size(pids, folder)
        self._unscanned_cpu = 0
        self._scan_from = now + (time.thread_time() - started) * _REST_PER_SCAN
        return violations.out_of_scratch(self._sandbox) if used > most else None
