"""Holding a busy runner to its limits. It needs only the clock and signals, so Redis being away changes nothing."""

from contextlib import suppress

from callyard.results import Failure, Limit
from callyard.runner import wire
from callyard.runtime.crew import QUICK, Crew
from callyard.runtime.job import Job
from callyard.runtime.runners import STALLED_AFTER, Runner

_SIGNAL_EVERY = 0.1


def inspect(runner: Runner, now: float) -> None:
    if runner.dying or not runner.pid:
        return
    if breach := runner.cell.check(now) or _too_much_output(runner):
        runner.breach = breach
        runner.kill()
    elif runner.leave_by is not None:
        if now > runner.leave_by:
            runner.kill()
    elif not runner.ready:
        if now - runner.born > runner.parent.start_limit:
            runner.breach = Failure.of("timeout", "The tool's resources did not open in time.")
            runner.kill()
    elif runner.crew and runner.jobs:
        if runner.crew.shares:
            _inspect_shared(runner, runner.crew, now)
        else:
            _inspect_plain(runner, runner.crew, now)


def inspect_cancelled(job: Job, now: float) -> None:
    """Ask a cancelled job to stop, and kill its runner if it has not by `kill_at`."""
    runner = job.runner
    if runner is None or runner.dying or job.kill_at is None:
        return
    if not job.crew.shares and (len(runner.jobs) > 1 or now <= runner.start_by):
        return  # a signal could still strike the next call of its parcel
    _ask_to_stop(runner, job, now)
    if now > job.kill_at:
        runner.kill()


def _too_much_output(runner: Runner) -> Failure | None:
    most = runner.parent.floor.settings.max_output_bytes
    if runner.output.size <= most:
        return None
    message = f"The tool printed more than the limit of {most:,} bytes."
    return Failure.of("resource_limit", message, limit=Limit(name="max_output_bytes", value=most))


def _inspect_plain(runner: Runner, crew: Crew, now: float) -> None:
    if now <= runner.start_by and len(runner.jobs) > 1:
        return
    job = next(iter(runner.jobs.values()))
    age = now - job.since
    if age > QUICK:
        crew.on_slow_call(age)
        if crew.needs_to_know_if_asleep(age) and (age < 0.2 or age % 0.2 < QUICK):
            runner.asleep = not _is_computing(runner)
    if len(runner.jobs) > 1:
        runner.take_back_unstarted()
    elif age > crew.options.time_limit:
        if not runner.channel.read():
            job.verdict = crew.timeout(hard=True)
            runner.kill()
    elif age > (crew.options.soft_time_limit or crew.options.time_limit):
        _ask_to_stop(runner, job, now)


def _inspect_shared(runner: Runner, crew: Crew, now: float) -> None:
    soft, hard = crew.options.soft_time_limit, crew.options.time_limit
    for job in runner.jobs.values():
        age = now - job.since
        if age <= (soft or hard):
            break
        if age <= hard:
            _ask_to_stop(runner, job, now)
            continue
        if not runner.channel.read():
            if _is_to_blame(runner, job, now):
                job.verdict = crew.timeout(hard=True)
            else:
                runner.jammed = True
            runner.kill()
        break


def _is_to_blame(runner: Runner, job: Job, now: float) -> bool:
    """In a loop that stood still for a fair part of its time, any call may be the cause, even one that has ended."""
    age = now - job.since
    has_turned = now - runner.turned <= STALLED_AFTER and runner.blocked - job.blocked_before <= age / 5
    return runner.crowd <= 1 or has_turned or (len(runner.jobs) == 1 and now - runner.heard > age / 2)


def _ask_to_stop(runner: Runner, job: Job, now: float) -> None:
    is_async = job.crew.spec.is_async
    if job.stop_asked is None:
        job.stop_asked = now
        if is_async:
            runner.channel.send(wire.Stop(job.ticket))
            return
    elif now - runner.signalled < _SIGNAL_EVERY:
        return
    if now - job.stop_asked > STALLED_AFTER:
        runner.accepting = False  # it may have to be killed, so spare the calls to come
    if not is_async or now - runner.heard > 2 * wire.HEARTBEAT:
        runner.signal(now)


def _is_computing(runner: Runner) -> bool:
    with suppress(OSError), open(f"/proc/{runner.pid}/stat", "rb", buffering=0) as stat:
        return stat.read(512).rpartition(b") ")[2].startswith(b"R")
    return False
