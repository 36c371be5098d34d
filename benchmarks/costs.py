"""What callyard's own interfaces and features cost. Each function gives rows of a title and a figure."""

import asyncio
import bisect
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import redis
import uvloop
from celery import Celery, group

from benchmarks import agents, files, gateways
from benchmarks.contenders import Workers
from benchmarks.processes import ROOT, free_port, redis_server, worker_processes
from benchmarks.workloads import check
from callyard import AsyncClient, Client, Step

Rows = Iterator[tuple[str, float]]
TOOLBOX, FEATURES = "benchmarks.toolbox:tools", "benchmarks.features:tools"


@dataclass
class Fleet:
    url: str
    client: Client
    workers: list[psutil.Process]
    log: Path


@contextmanager
def fleet(*toolboxes: str, workers: int = 1, **env: str) -> Iterator[Fleet]:
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
        url = stack.enter_context(redis_server(log))
        command = Workers("callyard", f"worker {' '.join(toolboxes)} --url {{url}}", env=env, copies=workers)
        processes = stack.enter_context(worker_processes(command, url, log))
        until(lambda: log.read_text().count("Worker ready.") == workers)
        yield Fleet(url, stack.enter_context(Client(url)), [psutil.Process(each.pid) for each in processes], log)


def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("a process did not start")
        time.sleep(0.01)


def seconds_for(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def round_trip_ms(client: Client, tool: str = "increment", count: int = 1000) -> float:
    times = [seconds_for(lambda n=n: check(client.call(tool, {"n": n}).result, n + 1)) for n in range(count)]
    return 1000 * statistics.median(times)


def map_rate(client: Client, count: int = 100_000) -> float:
    def run() -> None:
        for n, result in zip(range(count), client.map("increment", ({"n": n} for n in range(count))), strict=True):
            check(result.result, n + 1)

    return count / seconds_for(run)


def clients() -> Rows:
    with fleet(TOOLBOX) as running:
        client = running.client
        yield "`Client.call`, ms", round_trip_ms(client)
        yield "`Client.map`, 100,000 calls, calls/s", map_rate(client)
        steps = [Step("increment", {"n": n}) for n in range(10_000)]
        seconds = seconds_for(lambda: check(client.batch(steps).wait()[-1].result, 10_000))
        yield "`batch`, 10,000 parallel steps, steps/s", 10_000 / seconds
        chain = [Step("increment", {"n": 0}, name="0")]
        chain += [Step("increment", inputs={"n": str(n - 1)}, name=str(n)) for n in range(1, 500)]
        seconds = seconds_for(lambda: check(client.batch(chain).wait()[-1].result, 500))
        yield "`batch`, 500 piped steps, ms a step", 1000 * seconds / 500


def frameworks() -> Rows:
    with fleet(TOOLBOX) as running:
        for route, milliseconds in agents.measure(running.url).items():
            yield f"Async, through {route}, ms", milliseconds


def servers() -> Rows:
    with fleet(TOOLBOX) as running:
        figures = gateways.measure(running.url)
    yield "HTTP, ms", figures["http_median_ms"]
    yield "HTTP, 200 connections, calls/s", figures["http_calls_per_second"]
    yield "HTTP, long-polls answered of 1,000 at once", figures["long_polls_answered"]
    yield "MCP over stdio, official client included, ms", figures["mcp_stdio_median_ms"]
    yield "MCP over HTTP, official client included, ms", figures["mcp_http_median_ms"]


def stock_celery() -> Rows:
    with fleet(TOOLBOX) as running, Celery(broker=running.url, backend=running.url) as app:
        tasks = [app.signature("increment", kwargs={"n": n}, queue="callyard") for n in range(1000)]
        times = [seconds_for(lambda n=n: check(tasks[n].delay().get(10)["result"], n + 1)) for n in range(300)]
        yield "Stock Celery task, ms", 1000 * statistics.median(times)
        yield (
            "Stock Celery `group`, calls/s",
            1000 / seconds_for(lambda: check(group(tasks)().get(60)[-1]["result"], 1000)),
        )


def large_files() -> Rows:
    for rows in (100_000, 1_000_000):
        with fleet(TOOLBOX) as running:
            figures = files.measure(running.url, rows)
        yield f"`callyard run`, {rows:,} JSON lines, rows/s", figures["jsonl_rows_per_second"]
        yield f"`callyard run`, {rows:,} CSV rows, rows/s", figures["csv_rows_per_second"]
        for whose in ("producer", "redis"):
            peak = max(figures[f"{name}_{whose}_peak_mb"] for name in files.FORMATS)
            yield (
                f"`callyard run`, {rows:,} rows, peak MB in {'Redis' if whose == 'redis' else 'the command'}",
                peak,
            )


def large_catalog() -> Rows:
    began = time.perf_counter()
    with fleet(FEATURES, CATALOG_SIZE="2000") as running:
        client = running.client
        yield "2,000 tools: worker start, s", time.perf_counter() - began
        yield "2,000 tools: a client's first call, ms", round_trip_ms(client, "tool_1999", count=1)
        yield "2,000 tools: `Client.call`, ms", round_trip_ms(client, "tool_1999")
        yield '2,000 tools: `tools("openai")`, ms', 1000 * seconds_for(lambda: client.tools("openai"))


def start_up() -> Rows:
    def command(*arguments: str) -> float:
        line = [sys.executable, "-m", "callyard", *arguments]
        return seconds_for(lambda: subprocess.run(line, cwd=ROOT, check=True, capture_output=True))

    yield "`callyard --help`, s", command("--help")
    yield "`callyard call --local`, s", command("call", "increment", '{"n": 1}', "--local", TOOLBOX)


def sandbox() -> Rows:
    with fleet(TOOLBOX, CALLYARD_SANDBOX="off") as running:
        yield "Sandbox `off`: `Client.call`, ms", round_trip_ms(running.client)
        yield "Sandbox `off`: `Client.map`, calls/s", map_rate(running.client)
    with fleet(FEATURES) as running:
        yield "Sandbox `strict`: `Client.call`, ms", round_trip_ms(running.client, "strict", count=100)
        usage = running.client.call("half_a_core", {"seconds": 3}).usage
        yield "`max_cpu_percent=50`: share used, %", usage.cpu_percent or 0


def flower() -> Rows:
    with fleet(TOOLBOX) as running, redis.Redis.from_url(running.url) as server:
        command = Workers("callyard", f"flower --url {{url}} --port {free_port()}", copies=1)
        listeners = server.pubsub_numpat()
        with worker_processes(command, running.url, running.log) as (process,):
            until(lambda: server.pubsub_numpat() > listeners)
            time.sleep(3)  # workers send events only once they have noticed a listener
            yield "With Flower: `Client.call`, ms", round_trip_ms(running.client)
            yield "With Flower: `Client.map`, calls/s", map_rate(running.client)
            yield (
                "With Flower: its memory after that, MB",
                psutil.Process(process.pid).memory_info().rss / 1e6,
            )


def shares() -> Rows:
    with fleet(FEATURES, workers=3) as running:
        starts = []
        # Long enough that the killed worker's calls run again before the end.
        for result in running.client.map("rated", [{}] * 2600, ordered=False):
            starts.append(result.result)
            if len(starts) == 400:
                running.workers[0].kill()
    starts.sort()
    counts = [bisect.bisect_left(starts, at + 1) - n for n, at in enumerate(starts) if at + 1 < starts[-1]]
    yield '`"200/s"` on three workers, one killed midway: fewest starts in any second', min(counts)
    yield '`"200/s"` on three workers, one killed midway: most starts in any second', max(counts)
    with fleet(TOOLBOX) as running:
        for tool, p99 in uvloop.run(_behind_a_backlog(running.url, *running.workers)).items():
            yield f"Behind 100,000 waiting calls: another caller's `{tool}`, p99 ms", p99


async def _behind_a_backlog(url: str, worker: psutil.Process) -> dict[str, float]:
    async with AsyncClient(url) as client:

        async def timed(tool: str, delay: float) -> float:
            await asyncio.sleep(delay)
            began = time.perf_counter()
            check((await client.call(tool, {"n": 1}, caller="agent")).result, 2)
            return 1000 * (time.perf_counter() - began)

        worker.suspend()
        for _ in range(200):
            await asyncio.gather(*(client.submit("wait", {"n": n}, caller="bulk") for n in range(1000)))
        worker.resume()
        await asyncio.sleep(0.3)
        tools = ("wait", "increment")
        times = await asyncio.gather(*(timed(tool, n / 100) for tool in tools for n in range(200)))
        if (await client.metrics()).queued < 100_000:
            raise AssertionError("the backlog fell below 100,000 before the timing ended")
    return {tool: sorted(times[200 * n : 200 * n + 200])[197] for n, tool in enumerate(tools)}


def footprint() -> Rows:
    with fleet(TOOLBOX) as running, redis.Redis.from_url(running.url) as server:

        def redis_use() -> tuple[int, float]:
            info = server.info()
            return info["used_memory"], info["used_cpu_sys"] + info["used_cpu_user"]

        async def crowd() -> None:
            async with AsyncClient(running.url) as client:
                for _ in range(250):
                    await asyncio.gather(*(client.call("increment", {"n": n}) for n in range(200)))

        for name, calls, load in [
            ("a lone call", 10_000, lambda: round_trip_ms(running.client, count=10_000)),
            ("a call in a crowd", 50_000, lambda: uvloop.run(crowd())),
        ]:
            before = redis_use()
            load()
            after = redis_use()
            yield f"Redis for {name}, audit included: bytes kept", (after[0] - before[0]) / calls
            yield f"Redis for {name}: CPU µs", (after[1] - before[1]) / calls * 1e6
        (worker,) = running.workers
        family = [worker, *worker.children(recursive=True)]
        used = sum(sum(each.cpu_times()[:2]) for each in family)
        time.sleep(10)
        yield "An idle worker, % of a core", 10 * (sum(sum(each.cpu_times()[:2]) for each in family) - used)
        yield "A worker's own memory, MB", worker.memory_info().rss / 1e6
        yield "A runner's own memory, MB", family[-1].memory_full_info().uss / 1e6


GROUPS = {
    each.__name__: each
    for each in (
        clients, frameworks, servers, stock_celery, large_files, large_catalog,
        start_up, sandbox, flower, shares, footprint,
    )
}  # fmt: skip
