"""Takes one contender through the workloads, starting it as few times as its settings allow."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks import contenders, driver, processes
from benchmarks.contenders import Workers
from benchmarks.driver import Outcome
from benchmarks.workloads import WORKLOADS

WORKLOAD_SECONDS = 90
LOG_TAIL = 3000


def measure(name: str, workloads: Sequence[str], scale: float) -> Generator[tuple[str, Outcome], None, None]:
    """Yield each workload's outcome. Close the iterator to stop whatever is running."""
    try:
        contender = contenders.load(name)
    except Exception as error:
        yield from ((workload, f"could not be imported: {error}") for workload in workloads)
        return
    pending = {workload: contender(WORKLOADS[workload].profile).workers() for workload in workloads}
    while pending:
        workers = next(iter(pending.values()))
        alike = [workload for workload in pending if pending[workload] == workers]
        with closing(_measure_one_start(name, workers, alike, scale)) as outcomes:
            for workload, outcome in outcomes:
                del pending[workload]
                yield workload, outcome


def _measure_one_start(
    name: str, workers: Workers, workloads: Sequence[str], scale: float
) -> Generator[tuple[str, Outcome], None, None]:
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "log"
        url = stack.enter_context(processes.redis_server(log))
        running = stack.enter_context(processes.worker_processes(workers, url, log))
        outcomes = stack.enter_context(_driver(name, workloads, scale, url))
        for workload in workloads:
            outcome = _next_outcome(outcomes, running, WORKLOAD_SECONDS * max(scale, 1))
            yield workload, outcome
            if isinstance(outcome, str):
                print(log.read_text(errors="replace")[-LOG_TAIL:], file=sys.stderr)
                return  # its unfinished calls would slow the next workload


@contextmanager
def _driver(name: str, workloads: Sequence[str], scale: float, url: str) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=driver.drive, args=(name, workloads, scale, url, sender))
    process.start()
    sender.close()
    try:
        yield receiver
    finally:
        if process.pid is not None and process.is_alive():
            processes.stop_tree(process.pid)
        process.join()
        receiver.close()


def _next_outcome(outcomes: Connection, workers: Sequence[subprocess.Popen[bytes]], seconds: float) -> Outcome:
    deadline = time.monotonic() + seconds
    while not outcomes.poll(0.5):
        if any(worker.poll() is not None for worker in workers):
            return "a worker exited"
        if time.monotonic() > deadline:
            return f"not finished after {seconds:g} s"
    return driver.receive(outcomes)
