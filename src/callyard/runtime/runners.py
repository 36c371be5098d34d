"""The worker's side of one runner: what it holds, what it reports, and who is to blame when it dies."""

import os
import signal
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from callyard.results import Failure
from callyard.runner import wire
from callyard.runtime.channel import QuietChannel
from callyard.runtime.job import Job
from callyard.runtime.output import Output
from callyard.store.records import MICROSECONDS, UNMEASURED, Spent, micros

if TYPE_CHECKING:
    from callyard.runtime.crew import Crew
    from callyard.runtime.parents import Parent

STALLED_AFTER = 0.25
_PLAIN_START_WITHIN, _ASYNC_START_WITHIN = 0.02, 0.25
_OPEN_AGAIN_AFTER = 1.0
_MAY_HAVE_ALLOCATED = 500  # microseconds
_MAY_HAVE_FILLED = 5000  # microseconds
_MAY_HAVE_CROWDED = 5000  # microseconds of CPU


class Runner:
    """`jobs` are in the order given. A plain runner is at the first, and a shared one at all of them."""

    def __init__(self, parent: "Parent") -> None:
        self.parent, self._reports = parent, parent.floor.reports
        most = parent.floor.settings.max_json_bytes * 2 + 2**20
        self.channel = QuietChannel[wire.Report](wire.Report, most, self._on_reports, self.kill)
        self.output = Output(parent.secrets, self._printer)
        self.cell = parent.enclosure.cell()
        self.pid: int | None = None
        self.crew: Crew | None = None
        self.jobs: dict[int, Job] = {}
        self.crowd = 0  # the most jobs that it has shared since it was last idle
        self.accepting = True
        self.spoiled = False
        self.asleep = False
        self.dying = False
        self.ready = False
        self.jammed = False  # killed for a blocked loop, with no call to blame
        self.breach: Failure | None = None
        self.born = self.heard = self.idle_since = monotonic()
        self.turned = self.born  # when its event loop was last known to turn
        self.blocked = 0.0  # seconds for which it had not turned by then, in all
        self.start_by = self.signalled = 0.0
        self.leave_by: float | None = None
        self.idle_cpu: float | None = None
        self._said_ready = False
        self._tickets = 0
        self._silence = 0.0  # for how long it had said nothing when it was last signalled
        self._kept_from_core = 0  # microseconds, in all
        self._broken: wire.Broken | None = None

    def is_open(self, now: float) -> bool:
        """Whether a shared runner can be given more."""
        return self.accepting and not self.spoiled and not self.is_stalled(now)

    def is_stalled(self, now: float) -> bool:
        return now - self.heard > STALLED_AFTER

    def give(self, crew: "Crew", jobs: list[Job], now: float) -> None:
        if not self.jobs:
            self.crew, self.crowd, self.asleep, self.output.size = crew, 0, False, 0
            self.heard = self.turned = now
            self.parent.floor.watch(self)
        calls = []
        for job in jobs:
            self._tickets = job.ticket = self._tickets + 1
            job.runner, job.since, job.blocked_before, record = self, now, self.blocked, job.record
            self.jobs[job.ticket] = job
            calls.append((job.ticket, record.id, record.attempt, record.caller, record.context, job.arguments))
        self.channel.expects_quiet = len(jobs) > 1 and not crew.shares
        if crew.shares:
            self.crowd = max(self.crowd, len(self.jobs))
        self.start_by = now + (_ASYNC_START_WITHIN if crew.spec.is_async else _PLAIN_START_WITHIN)
        self.channel.send(wire.Parcel(crew.spec.name, self.start_by, crew.options.soft_time_limit, calls))

    def take_back_unstarted(self) -> None:
        """Once `start_by` has passed and every report is read, only a plain runner's first job can be running."""
        start_by = self.start_by
        while self.channel.read():
            pass
        if self.crew and len(self.jobs) > 1 and self.start_by == start_by:  # and not a new parcel's
            self.crew.put_back([self.jobs.pop(ticket) for ticket in list(self.jobs)[1:]])

    def signal(self, now: float) -> None:
        self.signalled, self._silence = now, now - self.heard
        if self.pid and not self.dying:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGUSR1)

    def retire(self) -> None:
        """Let it close its lifespan and exit."""
        self.parent.withdraw(self)
        self.leave_by = self.leave_by or monotonic() + 5
        self.parent.floor.watch(self)
        self.channel.hang_up()

    def kill(self) -> None:
        """Kill its process group. Its jobs are settled once it is certainly dead."""
        if self.dying:
            return
        self.dying, self.accepting = True, False
        self.parent.withdraw(self)
        if self.pid is not None:
            self._kill_group()

    def on_forked(self, pid: int) -> None:
        self.pid = pid
        if not pid:
            self.parent.hold_off("fork failed. The limit on processes or memory may have been reached.")
            self.dying = True
            self._on_dead(None)
            return
        self.cell.attach(pid)
        if self.dying:
            self._kill_group()
        else:
            self._become_ready()

    def _kill_group(self) -> None:
        # The pid cannot have been reused: the parent reaps it only when we ask.
        assert self.pid
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.parent.reap(self.pid, self._on_dead)

    def _become_ready(self) -> None:
        if self.pid and self._said_ready and not self.ready and not self.dying and self.leave_by is None:
            self.ready = True
            self.parent.take_back(self)
            self.parent.floor.on_room()

    def _on_reports(self, reports: list[wire.Report]) -> None:
        self.heard = now = monotonic()
        self.output.read()  # while the calls that printed it are still known
        for report in reports:
            if isinstance(report, wire.Done):
                if job := self._take(report, now):
                    self._on_done(job, report, now)
            elif isinstance(report, wire.Failed):
                if job := self._take(report, now):
                    self._on_failed(job, report)
            elif isinstance(report, wire.Skipped):
                self._on_skipped(report.ticket)
            elif isinstance(report, wire.Progress):
                self._reports.progress(report.id, report.text, self.parent.secrets)
            elif isinstance(report, wire.Alive):
                self.turned, self.blocked = now, report.blocked
            elif isinstance(report, wire.Ready):
                self._said_ready = True
                self._become_ready()
            elif isinstance(report, wire.Broken):
                self._broken = report
        if self.crew and not self.dying:
            self._move_on(self.crew)

    def _move_on(self, crew: "Crew") -> None:
        if self.jobs:
            if crew.shares and crew.waiting:
                crew.dispatch()
            return
        self.crew, self.accepting = None, True
        crew.runners.discard(self)
        self.output.flush()
        if self.spoiled or crew.options.sandbox.level == "strict":
            self.retire()
            if not (self.parent.idle or self.parent.starting or self.parent.floor.closing):
                self.parent.fork()
        else:
            self.parent.take_back(self)
        crew.dispatch()

    def _take(self, report: wire.Done | wire.Failed, now: float) -> Job | None:
        job = self.jobs.pop(report.ticket, None)
        if job is None:
            return None
        job.runner, self.output.size = None, 0
        if job.crew.shares:
            job.crew.on_shared_end()
        else:
            job.crew.learn(report.spent[0], self._core_share(report.spent) if report.waited else None)
            self.asleep = False
            for following in self.jobs.values():
                following.since = now
                break
        if report.spent[2] >= 0 and report.spent[0] > _MAY_HAVE_ALLOCATED:
            with suppress(OSError), open(f"/proc/{self.pid}/clear_refs", "wb", buffering=0) as peak:
                peak.write(b"5")  # so that the next call's peak is its own
        return job

    def _core_share(self, spent: wire.Spent) -> float:
        """How much of a core a call would use if it had one to itself. Queueing for a busy core looks like waiting."""
        microseconds, cpu, _ = spent
        if cpu < _MAY_HAVE_CROWDED:
            return 0.0
        before = self._kept_from_core
        with suppress(OSError, IndexError), open(f"/proc/{self.pid}/schedstat", "rb", buffering=0) as stat:
            self._kept_from_core = int(stat.read(128).split()[1]) // 1000
        return cpu / max(cpu, microseconds - (self._kept_from_core - before))

    def _spent(self, spent: wire.Spent) -> Spent:
        network = self.cell.take_network_bytes()
        if network is None:
            network = UNMEASURED
        elif spent[1] < 0 and self.parent.charter.sandbox.network:
            network = wire.pooled(network)
        return spent[0], spent[1], spent[2], network

    def _on_done(self, job: Job, report: wire.Done, now: float) -> None:
        # A limit passed since the last check is this call's doing, and must not be blamed on the next.
        alone = self.crowd <= 1 and not self.jobs
        is_suspect = alone and report.spent[0] > _MAY_HAVE_FILLED
        if is_suspect and (breach := self.cell.check_after_call(now, max(report.spent[1], 0) / MICROSECONDS)):
            self.spoiled = True
            self._reports.failed(job, self._spent(report.spent), breach, "")
        else:
            self._reports.succeeded(job, self._spent(report.spent), report.result)

    def _on_failed(self, job: Job, report: wire.Failed) -> None:
        self.spoiled |= report.spoiled
        failure = Failure.model_validate_json(report.failure) if report.failure else None
        if failure and failure.limit and failure.limit.name in ("scratch_mb", "open_files"):
            self.spoiled = True  # what the call left behind would fail the next one too
        out_of_room = failure is not None and failure.type == "resource_limit" and report.spoiled
        if self.crowd > 1 and (out_of_room or (failure is None and self._was_held_up(report))):
            self._reports.rerun(job, share=self.crowd // 2)
        else:
            self._reports.failed(job, self._spent(report.spent), failure or job.crew.timeout(), report.traceback)

    def _was_held_up(self, report: wire.Failed) -> bool:
        """Whether other calls blocked the loop for a fair part of this one's time."""
        own = self._silence if report.interrupted else 0.0
        return report.blocked - own > report.spent[0] / MICROSECONDS / 5

    def _on_skipped(self, ticket: int) -> None:
        if self.crew and ticket in self.jobs:
            tickets = [ticket] if self.crew.spec.is_async else list(self.jobs)
            self.crew.on_skip(self)
            self.crew.put_back([self.jobs.pop(each) for each in tickets], dispatch=False)

    def _printer(self, id: str) -> Job | None:
        marked = self._reports.jobs.get(id)
        return marked or (next(iter(self.jobs.values()), None) if self.crowd <= 1 and not id else None)

    def _on_dead(self, exit_code: int | None) -> None:
        self.output.close()
        while self.channel.read():
            pass
        self.channel.close()
        self.cell.close()
        self.parent.forget(self)
        if crew := self.crew:
            self.crew = None
            crew.runners.discard(self)
            self._settle_jobs(crew, _how_it_died(exit_code))
            crew.dispatch()
        elif self.pid and not self.ready and self.leave_by is None:
            self._fail_start(exit_code)
        self.parent.floor.forget(self)

    def _settle_jobs(self, crew: "Crew", how: str) -> None:
        jobs, self.jobs = list(self.jobs.values()), {}
        if not crew.shares:
            crew.put_back(jobs[1:], dispatch=False)
            del jobs[1:]
        on_purpose = self.parent.floor.closing or any(job.verdict or job.kill_at for job in jobs)
        for job in jobs:
            job.runner = None
            if failure := job.verdict or (self.breach if len(jobs) == 1 else None):
                spent = micros(monotonic() - job.since), UNMEASURED, UNMEASURED, UNMEASURED
                self._reports.failed(job, spent, failure, "")
            elif on_purpose:
                self._reports.rerun(job, share=None)
            elif len(jobs) > 1 or self.jammed:
                self._reports.rerun(job, share=max(1, len(jobs) // 2))
            else:
                self._reports.lost(job, f"The process that ran this call {how}.")

    def _fail_start(self, exit_code: int | None) -> None:
        if self._broken:
            failure, traceback = Failure.model_validate_json(self._broken.failure), self._broken.traceback
        elif self.breach:
            failure, traceback = self.breach, ""
        else:
            self.parent.hold_off(f"it {_how_it_died(exit_code)}")
            failure, traceback = None, ""
        if failure and any(runner.ready and not runner.dying for runner in self.parent.runners):
            # What ran out may be a server's connections, and the runners that have one can do the work.
            self.parent.hold_off(failure.message, _OPEN_AGAIN_AFTER)
            return
        for crew in list(self.parent.wanting):
            crew.fail_waiting(failure, traceback)


def _how_it_died(exit_code: int | None) -> str:
    if exit_code is None:
        return "was lost"
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    return f"died of a signal ({signal.strsignal(-exit_code)})"
