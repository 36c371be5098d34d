"""One tool in one worker: how many calls to claim, and which runner gets them."""

import math
import os
from collections import deque
from time import monotonic
from typing import TYPE_CHECKING

from callyard.results import Failure, Limit
from callyard.runtime.job import Job
from callyard.runtime.runners import Runner
from callyard.specs import ToolSpec
from callyard.store.records import MICROSECONDS, Want

if TYPE_CHECKING:
    from callyard.runtime.parents import Parent

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
DEFAULT_RUNNERS = 64
MAX_CLAIM = 512
MAX_PARCEL = 128
MAX_WAITING_BYTES = 8 * 2**20
PARCEL_SECONDS = 0.003
QUICK = 0.02  # a call that takes less may be claimed before its runner is free
_OVERHEAD, _WAKING = 10e-6, 300e-6


class Crew:
    def __init__(self, spec: ToolSpec, parent: "Parent") -> None:
        self.spec, self.options, self.parent = spec, spec.options, parent
        self.waiting: deque[Job] = deque()
        self.runners: set[Runner] = set()
        self._alone = self.options.at_most_once or self.options.sandbox.level == "strict"
        self.shares = spec.is_async and not self._alone
        self._max_runners = self.options.max_runners or DEFAULT_RUNNERS
        self._max_shared = self.options.max_runners or 2 * CORES
        self._crowd = self.options.calls_per_runner
        self._seconds: float | None = None
        self._waiting_seconds = 0.0
        self._core_share: float | None = None  # of the calls that waited
        self._useful_runners = self._max_runners
        interval = self.options.seconds_between_starts
        self._interval = interval and interval * MICROSECONDS

    def want(self, now: float) -> Want:
        """As many calls as could start soon."""
        room = self._shared_room(now) if self.shares else self._plain_room()
        if self.waiting and sum(job.record.size for job in self.waiting) > MAX_WAITING_BYTES:
            room = 0
        options = self.options
        return Want(
            self.spec.name,
            max(0, min(room - len(self.waiting), MAX_CLAIM)),
            self._interval,
            options.max_concurrency,
            options.per_caller,
            options.approval,
            options.at_most_once,
        )

    def can_start(self) -> bool:
        """Whether a job is waiting, with its arguments here."""
        return bool(self.waiting and self.waiting[0].arguments)

    def dispatch(self) -> None:
        now = monotonic()
        # Once the lease may have lapsed, these calls may be another worker's, or their callers told they are lost.
        if now > self.parent.floor.leased_until:
            return
        while self.can_start() and (self._give_shared(now) if self.shares else self._give_plain(now)):
            pass

    def put_back(self, jobs: list[Job], *, dispatch: bool = True) -> None:
        """Take back jobs that a runner did not start."""
        for job in reversed(jobs):
            job.runner, job.stop_asked = None, None
            if job.kill_at:
                self.parent.floor.reports.unstarted(job)
            else:
                self.waiting.appendleft(job)
        if dispatch:
            self.dispatch()

    def hand_back(self, older_than: float = math.inf) -> None:
        """Return to the ledger what has waited here, since another worker may have room."""
        while self.waiting and self.waiting[0].since < older_than:
            self.parent.floor.reports.unstarted(self.waiting.popleft())

    def fail_waiting(self, failure: Failure | None, traceback: str) -> None:
        """A runner could not start. Without a failure to name, it died."""
        reports = self.parent.floor.reports
        while self.waiting:
            if failure:
                reports.failed(self.waiting.popleft(), None, failure, traceback, started=False)
            else:
                reports.lost(self.waiting.popleft(), "The process for this call died as it started.")

    def learn(self, microseconds: int, core_share: float | None) -> None:
        """`core_share` is given for a call that mostly waited."""
        seconds, waiting = microseconds / MICROSECONDS, 0.0
        if core_share is not None:
            waiting = seconds
            known = core_share if self._core_share is None else self._core_share
            self._core_share = known + (core_share - known) / 8
            self._useful_runners = math.ceil(2 * CORES / max(self._core_share, 1e-6))
        if self._seconds is None:
            self._seconds, self._waiting_seconds = seconds, waiting
        else:
            self._seconds += (seconds - self._seconds) / 8
            self._waiting_seconds += (waiting - self._waiting_seconds) / 8

    def on_slow_call(self, seconds: float) -> None:
        """What was learnt may no longer hold."""
        if self._seconds is not None and seconds > 4 * self._seconds and not self.is_known_to_wait:
            self._seconds = None

    def needs_to_know_if_asleep(self, seconds: float) -> bool:
        """Whether a call of this age would make way for another runner if it were found to be waiting."""
        if not self.is_known_to_wait:
            return True
        return self._useful_runners < self._max_runners and seconds > 2 * (self._seconds or 0)

    def on_skip(self, runner: Runner) -> None:
        """A shared loop that cannot start its calls in time gets fewer at once."""
        self._crowd = max(1, min(self._crowd, len(runner.jobs)))

    def on_shared_end(self) -> None:
        if self._crowd < self.options.calls_per_runner:
            self._crowd += 1

    def timeout(self, *, hard: bool = False) -> Failure:
        soft = None if hard else self.options.soft_time_limit
        name, seconds = ("soft_time_limit", soft) if soft else ("time_limit", self.options.time_limit)
        message = f"{self.spec.name} did not finish within its limit of {seconds:g} s."
        return Failure.of("timeout", message, limit=Limit(name=name, value=seconds))

    @property
    def is_known_to_wait(self) -> bool:
        return self._seconds is not None and self._waiting_seconds > max(self._seconds / 2, 0.0003)

    def is_quicker_than(self, seconds: float) -> bool:
        return self._seconds is not None and self._seconds < seconds

    def _parcel_size(self) -> int:
        if self._alone or self._seconds is None:
            return 1
        return max(1, min(int(PARCEL_SECONDS / (self._seconds + _OVERHEAD)), MAX_PARCEL))

    def _seats(self) -> int:
        """How many more runners would help. Calls that compute gain nothing from more runners than cores."""
        free = self._max_runners - len(self.runners)
        if not self.is_known_to_wait:
            width = CORES if self._seconds is not None else max(4, 2 * CORES)
        elif (width := self._useful_runners) >= self._max_runners:
            return free
        return min(free, width - sum(not runner.asleep for runner in self.runners))

    def _plain_room(self) -> int:
        seats = max(0, min(self._seats(), self.parent.on_offer()))
        if self.is_quicker_than(QUICK) and not (self._alone or self._interval or self.options.max_concurrency):
            seats += min(sum(not runner.asleep for runner in self.runners), CORES)
        return seats * self._parcel_size()

    def _is_soon_done(self, now: float) -> bool:
        """Whether a runner at work would get through the waiting jobs in the time that it takes to wake another."""
        if self._alone or not self.is_quicker_than(_WAKING / len(self.waiting) - _OVERHEAD):
            return False
        return any(now - runner.heard < PARCEL_SECONDS / 3 for runner in self.runners)

    def _give_plain(self, now: float) -> bool:
        if self.runners and self._is_soon_done(now):
            return False
        seats, size = self._seats(), self._parcel_size()
        runner = self.parent.lend(self, min(seats, math.ceil(len(self.waiting) / size))) if seats > 0 else None
        if runner:
            self._give(runner, size, now)
        return runner is not None

    def _shared_room(self, now: float) -> int:
        open_runners = [runner for runner in self.runners if runner.is_open(now)]
        room = sum(max(0, self._crowd - len(runner.jobs)) for runner in open_runners)
        return room + (self._crowd if self._may_add(len(open_runners)) and self.parent.on_offer() else 0)

    def _may_add(self, open_runners: int) -> bool:
        return open_runners < self._max_shared and len(self.runners) < self._max_runners

    def _give_shared(self, now: float) -> bool:
        share = self.waiting[0].record.share
        open_runners = [] if share else [runner for runner in self.runners if runner.is_open(now)]
        runner = next((runner for runner in open_runners if len(runner.jobs) < self._crowd), None)
        if runner is None and self._may_add(len(open_runners)):
            runner = self.parent.lend(self, 1)
        if runner:
            self._give(runner, min(self._crowd - len(runner.jobs), share or MAX_CLAIM), now)
            runner.accepting = not share
        return runner is not None

    def _give(self, runner: Runner, most: int, now: float) -> None:
        """Suspects of different groups never mix, nor with others, or the groups would not shrink."""
        waiting = self.waiting
        jobs = [waiting.popleft()]
        share = jobs[0].record.share
        while waiting and len(jobs) < most and waiting[0].record.share == share and waiting[0].arguments:
            jobs.append(waiting.popleft())
        self.runners.add(runner)
        runner.give(self, jobs, now)
