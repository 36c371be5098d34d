"""Many calls under many faults, judged by the tools' own record of what they did."""

import argparse
import asyncio
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress

from callyard import AsyncClient, UnknownCall
from callyard.settings import Settings
from callyard.store import keys
from tests.chaos.fleet import FAULTS, Fleet, wait_until
from tests.chaos.verdict import judge
from tests.ledger.inspection import Snapshot
from tests.rig import Rig


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--producers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=FAULTS, metavar="FAULT", help=", ".join(FAULTS))
    parser.add_argument("--lease", type=float, default=Settings.model_fields["lease"].default)
    parser.add_argument("--patience", type=float, default=60, help="seconds without a result that mean a loss")
    return parser.parse_args()


def deal(chance, count, only):
    """Faults from shuffled decks, each kind once before any repeats, so that a short run misses none."""
    kinds, faults = only or list(FAULTS), []
    while len(faults) < count:
        repeats = [kind for kind in kinds for _ in range(FAULTS[kind] - 1)]
        faults += chance.sample(kinds, len(kinds)) + chance.sample(repeats, len(repeats))
    return faults[:count]


def strike(fleet, faults, calls):
    """Send a share of the calls before each fault, so that every fault meets calls under way."""
    producers, shares = fleet.producers, len(faults) * len(fleet.producers)
    counts = (calls // shares + (n < calls % shares) for n in range(shares))
    sent = Counter()
    for number, fault in enumerate(faults, 1):
        size = fleet.effects.journal.stat().st_size
        for n, producer in enumerate(producers):
            producer.send(count := next(counts))
            sent[f"p{n}"] += count
        # Replies are lost as the calls are sent, and the other faults come once tools are at work.
        if fault != "lose_replies":
            wait_until(lambda size=size: fleet.effects.journal.stat().st_size > size + calls // len(faults) * 20, 10)
            time.sleep(fleet.chance.uniform(0, 0.1))
        print(f"{number:4} {fault}", flush=True)
        getattr(fleet, fault)()
    return [f"{name}-{n}" for name, count in sent.items() for n in range(count)]


def drain(producers, patience):
    for producer in producers:
        producer.process.stdin.close()

    def progress():
        return [(each.output.stat().st_size, each.process.poll()) for each in producers]

    while any(each.process.poll() is None for each in producers):
        before = progress()
        if not wait_until(
            lambda before=before: progress() != before or all(code is not None for _, code in before),
            patience,
        ):
            return


async def read_again(url, results):
    async def read(client, row):
        with suppress(UnknownCall):
            return row | (await client.result(row["id"])).model_dump(mode="json")
        return row | {"status": "gone"}

    kept, again = [row for row in results if row["kept"]], []
    async with AsyncClient(url) as client:
        for start in range(0, len(kept), 1000):
            again += await asyncio.gather(*(read(client, row) for row in kept[start : start + 1000]))
    return again


def stop_workers(fleet, patience):
    wait_until(lambda: fleet.server.redis.zcard(keys.LEASES) == len(fleet.workers), patience)
    for worker in fleet.workers:
        if worker.process.poll() is not None:
            yield f"a worker exited by itself: {worker.log_path}"
        worker.signal(signal.SIGTERM)
    for worker in fleet.workers:
        worker.process.wait(60)
    for log in fleet.rig.folder.glob("worker-*.log"):
        if any(sign in log.read_text() for sign in ("The ledger failed", "Upkeep failed", "Exception in callback")):
            yield f"a worker logged an internal error: {log}"


def run(rig, options):
    chance = random.Random(options.seed)
    faults = deal(chance, options.faults, options.only)
    sizes = {name: getattr(options, name) for name in ("workers", "producers", "seed", "lease")}
    fleet, began = Fleet(rig, chance, **sizes), time.monotonic()
    tags = strike(fleet, faults, options.calls)
    drain(fleet.producers, options.patience)
    problems = [f"a producer failed: {each.output}" for each in fleet.producers if each.process.poll()]
    problems += stop_workers(fleet, options.patience / 2)

    lines = (line for each in fleet.producers for line in each.output.read_text().split("\n")[:-1])
    results, effects = [json.loads(line) for line in lines], fleet.effects.all()
    problems += judge(tags, results + asyncio.run(read_again(fleet.server.url, results)), effects)
    ledger = Snapshot(fleet.server.redis)
    problems += [f"ledger: {each}" for each in ledger.problems()]
    problems += [f"never ended: {id}" for id in ledger.open]

    endings = {row["tag"]: row["error"]["type"] if row["error"] else "success" for row in results}
    ends = Counter(each.tag for each in effects if each.event == "end")
    print(f"{len(tags):,} calls and {len(faults)} faults in {time.monotonic() - began:.0f} s, seed {options.seed}")
    print("faults:", dict(Counter(faults)))
    print("results:", dict(Counter(endings.values())))
    print("ran to their end more than once, as they may:", sum(count > 1 for count in ends.values()))
    return problems


def main():
    options, folder = parse_arguments(), tempfile.mkdtemp(prefix="callyard-chaos-")
    with closing(Rig(folder)) as rig:
        problems = run(rig, options)
    if not problems:
        shutil.rmtree(folder)
        print("PASSED: none lost, one final result each, no at_most_once call started twice, no key left over")
        return 0
    for kind, count in Counter(problem.partition(":")[0] for problem in problems).items():
        print(f"{count:,} x {next(each for each in problems if each.startswith(kind))}")
    print(f"FAILED. The logs and the tools' record are in {folder}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
