"""Steady, mixed traffic for a long time. Is memory flat in the worker, in this client and in Redis?"""

import argparse
import asyncio
import itertools
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing, suppress

import psutil

from callyard import AsyncClient, Step
from callyard.store import keys
from tests.ledger.inspection import Snapshot
from tests.rig import Rig, eventually

MB = 2**20
ALLOWED_SHARE, ALLOWED_MB = 0.05, 2
LOOPS = 4


async def one_round(client, number):
    """Every way to send, wait and fail. Returns how many calls that was."""
    own = client.bind(caller=f"user{number}")
    assert (await own.call("add", {"a": number, "b": 1}, key=str(number))).result == number + 1
    assert (await client.call("flaky", {"failures": 1})).ok
    assert (await client.call("add", {"a": "no"})).error.type == "validation"
    assert (await client.call(f"invented{number}")).error.type == "not_found"
    assert (await client.call("text", {"size": 50_000})).ok
    assert (await client.call("steps", {"count": 2, "seconds": 0}, on_update=lambda _: None)).ok
    assert (await client.call("nap", {"seconds": 20}, timeout=0.02)).error.type == "cancelled"
    parked = await client.submit("refund", {"order_id": "A-1", "amount": 1})
    assert not (await client.wait(parked.id, timeout=0.001)).final
    assert (await client.wait((await client.approve(parked.id)).id)).ok
    await client.submit("echo", {"value": "never read"}, countdown=0.01)
    steps = [Step("add", {"a": 1, "b": 2}, name="sum"), Step("echo", inputs={"value": "sum"})]
    assert (await (await client.batch(steps)).wait())[1].result == 3
    for tool, arguments in (("echo", {"value": number}), ("nap", {"seconds": 0.001})):
        assert all([each.ok async for each in client.map(tool, [arguments] * 50)])
    return 111


def megabytes(worker, server):
    children = 0
    for child in worker.descendants():
        with suppress(psutil.NoSuchProcess):
            children = max(children, child.memory_info().rss)
    return {
        "worker": psutil.Process(worker.process.pid).memory_info().rss / MB,
        "largest runner": children / MB,
        "client": psutil.Process().memory_info().rss / MB,
        "Redis": server.redis.info("memory")["used_memory"] / MB,
    }


async def soak(worker, server, seconds, rate):
    """The rate is held steady, since what Redis keeps is in proportion to it."""
    began, numbers, samples, calls = time.monotonic(), itertools.count(), [], 0

    async def keep_calling(client):
        nonlocal calls
        while time.monotonic() < began + seconds:
            due = time.monotonic()
            count = await one_round(client, next(numbers))
            calls += count
            await asyncio.sleep(due + count * LOOPS / rate - time.monotonic())

    async with AsyncClient(server.url) as client, asyncio.TaskGroup() as tasks:
        for _ in range(LOOPS):
            tasks.create_task(keep_calling(client))
        for step in range(1, 61):
            await asyncio.sleep(began + seconds * step / 60 - time.monotonic())
            samples.append(megabytes(worker, server))
            if step % 6 == 0:
                figures = ", ".join(f"{name} {size:.1f} MB" for name, size in samples[-1].items())
                print(f"{time.monotonic() - began:4.0f} s, {calls:,} calls: {figures}", flush=True)
    return samples


def growth(samples):
    """For each process, its size once warm, its size at the end, and whether that counts as flat."""
    sixth = len(samples) // 6
    for name in samples[0]:
        warm = statistics.median(each[name] for each in samples[2 * sixth : 3 * sixth])
        last = statistics.median(each[name] for each in samples[-sixth:])
        yield name, warm, last, last - warm <= max(ALLOWED_MB, warm * ALLOWED_SHARE)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=1000, help="calls a second")
    options = parser.parse_args()
    kept = max(3, options.seconds / 20)
    os.environ |= {"CALLYARD_RESULT_TTL": str(kept), "CALLYARD_AUDIT_TTL": str(kept)}

    with tempfile.TemporaryDirectory(prefix="callyard-soak-") as folder, closing(Rig(folder)) as rig:
        server = rig.server()
        worker = rig.worker(server.url, "tests.toolboxes.everyday:tools")
        verdicts = list(growth(asyncio.run(soak(worker, server, options.seconds, options.rate))))
        for name, warm, last, is_flat in verdicts:
            print(f"{name}: {warm:.1f} MB once warm, {last:.1f} MB at the end: {'flat' if is_flat else 'GROWS'}")
        eventually(lambda: not server.redis.keys(keys.CALL + "*"), kept + 30, "every result expires")
        problems = Snapshot(server.redis).problems()
        print(
            f"once results expired, Redis has {megabytes(worker, server)['Redis']:.1f} MB",
            *problems,
            sep="\n",
        )
    passed = not problems and all(is_flat for *_, is_flat in verdicts)
    print("PASSED" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
