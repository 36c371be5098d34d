"""All of a worker's runners: their number, their warm parents, and the watchdog's rounds."""

import asyncio
import time
from collections.abc import Callable, Sequence

from callyard.runtime import watchdog
from callyard.runtime.crew import Crew
from callyard.runtime.job import Job
from callyard.runtime.logs import log
from callyard.runtime.parents import Charter, Parent
from callyard.runtime.reports import Reports
from callyard.runtime.runners import Runner
from callyard.sandbox.enclosure import Broker
from callyard.settings import Settings
from callyard.store.records import Record

ROUND = 0.02
HAND_BACK_AFTER = 0.25
STOP_WITHIN = 0.6
MAX_IDLE_CPU = 1.0  # seconds that what a call left running may use between calls


class Floor:
    """`on_room` hears whenever there may be room for more calls."""

    def __init__(self, settings: Settings, reports: Reports, on_room: Callable[[], None]) -> None:
        self.settings, self.reports, self.on_room = settings, reports, on_room
        self.crews: dict[str, Crew] = {}
        self.parents: list[Parent] = []
        self.closing = False
        self.leased_until = 0.0
        self._watched: set[Runner] = set()
        self.with_work: set[Crew] = set()
        self._cancelled: set[Job] = set()
        self._round: asyncio.TimerHandle | None = None

    async def open(self, charters: Sequence[Charter], broker: Broker) -> None:
        self.parents = [Parent(charter, self, broker) for charter in charters]
        for error in await asyncio.gather(*(parent.start() for parent in self.parents), return_exceptions=True):
            if error:
                raise error
        self.crews = {spec.name: Crew(spec, parent) for parent in self.parents for spec in parent.charter.tools}

    async def drain(self, until: Callable[[], float]) -> None:
        """Finish what is running while time allows, then kill the rest. `until` may move."""
        self.closing = True
        while self.reports.jobs and time.monotonic() < until():
            for crew in self.with_work:
                crew.hand_back()
            await asyncio.sleep(ROUND)
        for crew in self.with_work:
            crew.hand_back()
        for runner in self.runners():
            if runner.jobs:
                runner.kill()
            else:
                runner.retire()
        while self.runners():
            await asyncio.sleep(0.005)
        for crew in self.crews.values():
            crew.hand_back()

    async def close(self) -> None:
        await asyncio.gather(*(parent.stop() for parent in self.parents))

    def take(self, parcel: list[Record]) -> list[Job]:
        """Returns the jobs that cannot start until `supply` brings their arguments."""
        now, jobs, crews, lacking = time.monotonic(), self.reports.jobs, set(), []
        for record in parcel:
            if record.id in jobs:
                self.stop(record.id)
            crew = self.crews[record.tool]
            jobs[record.id] = job = Job(record, crew, now)
            crew.waiting.append(job)
            crews.add(crew)
            if not job.arguments:
                lacking.append(job)
        self.with_work |= crews
        for crew in crews:
            if self.closing:
                crew.hand_back()
            else:
                crew.dispatch()
        self._keep_rounds()
        return lacking

    def supply(self, jobs: list[Job], arguments: Sequence[bytes | None]) -> None:
        now = time.monotonic()
        for job, text in zip(jobs, arguments, strict=True):
            if text:
                job.arguments, job.since = text, now
            elif job in job.crew.waiting:
                job.crew.waiting.remove(job)
                self.reports.lost(job, "The arguments of this call could not be read from Redis.")
        for crew in {job.crew for job in jobs}:
            crew.dispatch()

    def stop(self, id: str) -> None:
        """The ledger no longer wants this attempt: it was cancelled, or given to another worker."""
        job = self.reports.jobs.get(id)
        if job is None or job.kill_at:
            return
        now = time.monotonic()
        job.kill_at = now + STOP_WITHIN
        if job.runner is None:
            job.crew.waiting.remove(job)
            self.reports.unstarted(job)
        else:
            self._cancelled.add(job)
            watchdog.inspect_cancelled(job, now)

    def runners(self) -> list[Runner]:
        return [runner for parent in self.parents for runner in parent.runners]

    def vacancies(self, asker: Parent) -> int:
        """How many more runners a parent may have, counting others' idle ones, which would make way."""
        if self.closing:
            return 0
        taken = sum(len(parent.runners) - (parent is not asker) * len(parent.idle) for parent in self.parents)
        return self.settings.max_runners - taken

    def make_room(self) -> None:
        if sum(len(parent.runners) for parent in self.parents) >= self.settings.max_runners:
            idle = [parent.idle[0] for parent in self.parents if parent.idle]
            min(idle, key=lambda runner: runner.idle_since).retire()

    def watch(self, runner: Runner) -> None:
        self._watched.add(runner)
        self._keep_rounds()

    def forget(self, runner: Runner) -> None:
        self._watched.discard(runner)
        self.on_room()

    def inspect_idle(self) -> None:
        """About once a second. Threads and subprocesses can go on after their call has ended."""
        now = time.monotonic()
        for parent in self.parents:
            parent.inspect()
        for runner in [runner for parent in self.parents for runner in parent.idle]:
            _inspect(runner, now)
            runner.output.size = 0
            if runner.idle_cpu is None:
                runner.idle_cpu = runner.cell.cpu_seconds
            if runner.cell.cpu_seconds - runner.idle_cpu > MAX_IDLE_CPU:
                runner.kill()
            elif now - runner.idle_since > self.settings.runner_idle and not runner.dying:
                runner.retire()

    def _keep_rounds(self) -> None:
        if self._round is None and (self._watched or self.with_work):
            self._round = asyncio.get_running_loop().call_later(ROUND, self._make_round)

    def _make_round(self) -> None:
        self._round = None
        self._keep_rounds()
        now = time.monotonic()
        self._watched = {each for each in self._watched if each.jobs or each.leave_by or not each.ready}
        for runner in list(self._watched):
            _inspect(runner, now)
        self._cancelled = {job for job in self._cancelled if job.runner}
        for job in self._cancelled:
            watchdog.inspect_cancelled(job, now)
        self.with_work = {crew for crew in self.with_work if crew.waiting or crew.runners}
        for crew in list(self.with_work):
            crew.dispatch()
            if not crew.parent.starting and crew.can_start():
                crew.hand_back(older_than=now - HAND_BACK_AFTER)
        self.on_room()


def _inspect(runner: Runner, now: float) -> None:
    """A runner that cannot be held to its limits must not go on, nor keep the watchdog from the others."""
    try:
        watchdog.inspect(runner, now)
    except Exception:
        log.exception("A runner could not be inspected, so it is being replaced.")
        runner.kill()
