"""The calling side. It imports one contender, never connects, and forks fresh callers for each workload."""

import asyncio
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier

import uvloop

from benchmarks import contenders
from benchmarks.contenders import Contender
from benchmarks.workloads import WORKLOADS, Sample, Workload, check

START_SECONDS = 30

Outcome = Sample | str  # or why there is none


def drive(name: str, workloads: Sequence[str], scale: float, url: str, harness: Connection) -> None:
    """Send the harness each workload's outcome, up to the first failure."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the harness stops this process, and its callers with it
    os.environ[contenders.URL_VARIABLE] = url
    contender = contenders.load(name)
    for workload in workloads:
        outcome = _run_callers(contender, WORKLOADS[workload], scale)
        harness.send(outcome)
        if isinstance(outcome, str):
            return


def receive(sender: Connection) -> Outcome:
    try:
        outcome: Outcome = sender.recv()
    except EOFError:
        return "the calling process died"
    return outcome


def _run_callers(contender: type[Contender], workload: Workload, scale: float) -> Outcome:
    context = multiprocessing.get_context("fork")
    warm = context.Barrier(workload.processes)
    receivers = []
    for _ in range(workload.processes):
        receiver, sender = context.Pipe(duplex=False)
        context.Process(target=_caller, args=(contender, workload, scale, warm, sender)).start()
        sender.close()
        receivers.append(receiver)
    samples = []
    for receiver in receivers:
        outcome = receive(receiver)
        if isinstance(outcome, str):
            return outcome
        samples.append(outcome)
    for caller in context.active_children():
        caller.join()
    return Sample.merge(samples)


def _caller(contender: type[Contender], workload: Workload, scale: float, warm: Barrier, driver: Connection) -> None:
    try:
        driver.send(uvloop.run(_measure(contender(workload.profile), workload, scale, warm)))
    except Exception as error:
        traceback.print_exc()
        warm.abort()
        driver.send(f"{type(error).__name__}: {error}")


async def _measure(contender: Contender, workload: Workload, scale: float, warm: Barrier) -> Sample:
    async with contender.connected():
        await _first_answer(contender)
        await workload.warm_up(contender, scale)
        warm.wait()
        return await workload.load(contender, scale)


async def _first_answer(contender: Contender) -> None:
    """Wait for a worker. Until one has published its tools, callyard refuses calls."""
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return check(await contender.call("increment", {"n": 0}), 1)
        except Exception:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)
