"""The workloads, written once for every contender. Each checks every answer."""

import random
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks import work
from benchmarks.contenders import CORES, MAX_CALLERS, Arguments, Contender, Profile

MAX_CALLS_PER_CALLER = 20_000
LONG_CALLS = work.BLOCKING_SLOTS * 4 // 5
LONG_CALLS_START_SECONDS = 1.0


@dataclass
class Sample:
    """What one process measured. The times are on the monotonic clock, which processes share."""

    calls: int
    start: float
    end: float
    round_trips: list[float] = field(default_factory=list)

    @staticmethod
    def merge(samples: Sequence["Sample"]) -> "Sample":
        return Sample(
            calls=sum(sample.calls for sample in samples),
            start=min(sample.start for sample in samples),
            end=max(sample.end for sample in samples),
            round_trips=[seconds for sample in samples for seconds in sample.round_trips],
        )


@dataclass(frozen=True)
class Metric:
    """One row of the table."""

    title: str
    unit: str
    read: Callable[[Sample], float]
    higher_is_better: bool
    limit: float | None = None


def rate(title: str, limit: float | None = None) -> Metric:
    return Metric(title, "calls/s", lambda s: s.calls / (s.end - s.start), higher_is_better=True, limit=limit)


def median(title: str) -> Metric:
    return Metric(title, "ms", lambda s: 1000 * statistics.median(s.round_trips), higher_is_better=False)


def p99(title: str) -> Metric:
    return Metric(title, "ms", lambda s: 1000 * sorted(s.round_trips)[s.calls * 99 // 100], higher_is_better=False)


Load = Callable[[Contender, float], Awaitable[Sample]]  # the number scales its calls or its duration


@dataclass(frozen=True)
class Workload:
    what: str
    profile: Profile
    load: Load
    metrics: tuple[Metric, ...]
    processes: int = 1
    # The warm-up repeats a small load until its time is up: by default, the workload's own.
    warm_up_load: Load | None = None
    warm_up_scale: float = 0.1
    warm_up_seconds: float = 0.25

    async def warm_up(self, contender: Contender, scale: float) -> None:
        load = self.warm_up_load or self.load
        end = time.monotonic() + self.warm_up_seconds * min(scale, 1)
        await load(contender, scale * self.warm_up_scale)
        while time.monotonic() < end:
            await load(contender, scale * self.warm_up_scale)


def check(answer: Any, expected: Any) -> None:
    if answer != expected:
        raise AssertionError(f"expected {expected!r:.60}, got {answer!r:.60}")


async def one_caller(contender: Contender, scale: float, *, seconds: float, text: str = "", first: int = 0) -> Sample:
    """Make one call after another: trivial ones, or echoes of `text`."""
    round_trips = []
    start = time.monotonic()
    for n in range(first, first + MAX_CALLS_PER_CALLER):
        arguments: Arguments = {"text": f"{n}{text}"} if text else {"n": n}
        sent = time.monotonic()
        answer = await contender.call("echo" if text else "increment", arguments)
        answered = time.monotonic()
        check(answer, arguments["text"] if text else n + 1)
        round_trips.append(answered - sent)
        if answered - start >= seconds * scale:
            break
    return Sample(len(round_trips), start, time.monotonic(), round_trips)


async def many_callers(contender: Contender, scale: float, *, seconds: float) -> Sample:
    # Callers send different numbers, so that an answer given to the wrong one is caught.
    callers = [
        one_caller(contender, scale, seconds=seconds, first=index * MAX_CALLS_PER_CALLER)
        for index in range(MAX_CALLERS)
    ]
    return Sample.merge(await contender.together(callers))


async def payloads(contender: Contender, scale: float, *, size: int, seconds: float) -> Sample:
    return await one_caller(contender, scale, seconds=seconds, text=random.randbytes(size // 2).hex())


async def fan_out(contender: Contender, scale: float, *, tool: str, calls: int, **fixed: Any) -> Sample:
    """Time many calls, from the first sent to the last read."""
    arguments = [{"n": n, **fixed} for n in range(max(1, round(calls * scale)))]
    start = time.monotonic()
    answers = await contender.map(tool, arguments)
    end = time.monotonic()
    for sent, answer in zip(arguments, answers, strict=True):
        check(answer, sent["n"] + 1)
    return Sample(len(arguments), start, end)


async def short_among_long(contender: Contender, scale: float, *, seconds: float) -> Sample:
    async def short_calls() -> Sample:
        # An idle worker may slow its polling, so calls flow while the long ones start, too.
        await one_caller(contender, 1, seconds=LONG_CALLS_START_SECONDS)
        return await one_caller(contender, scale, seconds=seconds)

    held = LONG_CALLS_START_SECONDS + seconds * scale
    long_calls = fan_out(contender, min(scale, 1), tool="block", calls=LONG_CALLS, seconds=held)
    long, short = await contender.together([long_calls, short_calls()])
    # Some peers leave long calls in one process's prefetch. That gives their short ones more room, so it is let pass.
    if contender.distribution == "callyard" and long.end - long.start > LONG_CALLS_START_SECONDS + held:
        raise AssertionError("the long calls had not all started when the short ones were timed")
    return short


blocking_calls = partial(fan_out, tool="block", calls=2000, seconds=work.WAIT_SECONDS)

WORKLOADS = {
    "one-agent": Workload(
        "round trips of a trivial tool, one at a time",
        Profile.LONE,
        partial(one_caller, seconds=1),
        (median("One agent, median"), p99("One agent, p99")),
    ),
    "many-agents": Workload(
        f"{MAX_CALLERS} callers in one process, each awaiting its call",
        Profile.CROWD,
        partial(many_callers, seconds=2),
        (rate("Many agents"),),
    ),
    "fan-out": Workload(
        "10,000 trivial calls, from the first sent to the last read",
        Profile.CROWD,
        partial(fan_out, tool="increment", calls=10_000),
        (rate("Fan-out"),),
        warm_up_scale=0.02,
    ),
    "waiting": Workload(
        "10,000 calls that sleep 100 ms",
        Profile.WAITING,
        partial(fan_out, tool="wait", calls=10_000),
        (rate("Waiting tool"),),
        warm_up_seconds=0.5,
    ),
    "producers": Workload(
        "8 processes, each with one trivial call at a time",
        Profile.FEW,
        partial(one_caller, seconds=1.5),
        (rate("8 producers"),),
        processes=8,
    ),
    "100kb": Workload(
        "round trips with 100 KB of text in the argument and in the result",
        Profile.LONE,
        partial(payloads, size=100_000, seconds=0.5),
        (median("100 KB payload"),),
    ),
    "5mb": Workload(
        "round trips with 5 MB of text in the argument and in the result",
        Profile.LONE,
        partial(payloads, size=5_000_000, seconds=1.5),
        (median("5 MB payload"),),
    ),
    "cpu": Workload(
        "300 calls that burn 10 ms of CPU",
        Profile.CPU,
        partial(fan_out, tool="burn", calls=300),
        (rate("CPU tool", limit=CORES / work.BURN_SECONDS),),
    ),
    "blocking": Workload(
        f"2,000 calls of a plain tool that blocks for 100 ms, {work.BLOCKING_SLOTS} at once",
        Profile.BLOCKING,
        blocking_calls,
        (rate("Blocking tool", limit=work.BLOCKING_SLOTS / work.WAIT_SECONDS),),
        warm_up_scale=0.2,
        warm_up_seconds=1.5,
    ),
    "short-among-long": Workload(
        f"trivial round trips while long calls hold {LONG_CALLS} of the {work.BLOCKING_SLOTS} blocking slots",
        Profile.BLOCKING,
        partial(short_among_long, seconds=1),
        (median("Short among long"),),
        warm_up_load=blocking_calls,
        warm_up_scale=0.2,
    ),
}
