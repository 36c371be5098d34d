"""The ledger's exact counts, as figures for the fleet and for each tool."""

import asyncio
from collections import Counter
from collections.abc import Callable

from pydantic import BaseModel

from callyard.store import keys
from callyard.store.ledger import Ledger
from callyard.store.records import MICROSECONDS

BUCKETS_PER_DOUBLING = 4  # as in exchange.lua
_LANES_SEEN = 100


class Timing(BaseModel):
    """Seconds, over attempts. Percentiles come from a histogram, and are within 10 %."""

    count: int
    total: float
    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None
    histogram: dict[float, int]  # upper bound: attempts


class Figures(BaseModel):
    """`total` counts every call ever stored. `queue_depth` counts those that are neither running nor final."""

    total: int
    succeeded: int
    failed: int
    success_rate: float | None
    running: int
    peak_concurrency: int
    queued: int
    retrying: int
    blocked: int
    awaiting_approval: int
    queue_depth: int
    oldest_seconds: float | None
    retries: int
    errors: dict[str, int]
    run_time: Timing
    queue_time: Timing
    cpu_seconds: float
    peak_memory_mb: float
    network_bytes: int


class Metrics(Figures):
    workers: int
    dropped_messages: int
    tools: dict[str, Figures]


async def read_metrics(ledger: Ledger, shows: Callable[[str], bool]) -> Metrics:
    await ledger.count()
    now, totals = await ledger.now(), await ledger.hash(keys.TOTALS)
    names = sorted(filter(shows, await ledger.texts("SMEMBERS", keys.COUNTED)))
    hashes = await asyncio.gather(*(ledger.hash(keys.STATS + name) for name in names))
    fleet: Counter[str] = Counter()
    tools = {}
    for name, fields in zip(names, hashes, strict=True):
        counts = Counter({field: int(value) for field, value in fields.items()})
        tools[name] = _figures(counts, await _oldest(ledger, name, now) if counts["queued"] else None)
        peak_kib = max(fleet["peak_kib"], counts["peak_kib"])
        fleet.update(counts)
        fleet["peak_kib"] = peak_kib
    fleet["peak"] = int(totals.get("peak", 0))
    ages = [each.oldest_seconds for each in tools.values() if each.oldest_seconds is not None]
    return Metrics(
        **dict(_figures(fleet, max(ages, default=None))),
        workers=await ledger.link.send("ZCOUNT", keys.LEASES, now, "+inf"),
        dropped_messages=int(totals.get("dropped_messages", 0)),
        tools=tools,
    )


async def _oldest(ledger: Ledger, tool: str, now: int) -> float | None:
    """How long the head of a lane has waited, over the first and the last lanes in line."""
    ready = keys.READY + tool
    lanes = {
        *await ledger.texts("ZRANGE", ready, 0, _LANES_SEEN),
        *await ledger.texts("ZRANGE", ready, -_LANES_SEEN, -1),
    }
    heads = await asyncio.gather(*(ledger.link.send("LINDEX", f"{keys.LANE}{tool}\n{lane}", 0) for lane in lanes))
    records = await ledger.read([head.decode() for head in heads if head])
    return max((max(now - each.ready, 0) / MICROSECONDS for each in records if each.ready), default=None)


def _figures(counts: Counter[str], oldest: float | None) -> Figures:
    waiting = {status: counts[status] for status in ("queued", "retrying", "blocked", "awaiting_approval")}
    finished = counts["success"] + counts["error"]
    return Figures(
        total=finished + counts["running"] + sum(waiting.values()),
        succeeded=counts["success"],
        failed=counts["error"],
        success_rate=counts["success"] / finished if finished else None,
        running=counts["running"],
        peak_concurrency=counts["peak"],
        **waiting,
        queue_depth=sum(waiting.values()),
        oldest_seconds=oldest,
        retries=counts["retries"],
        errors=_under("error:", counts),
        run_time=_timing(_under("run:", counts), counts["run_us"]),
        queue_time=_timing(_under("queue:", counts), counts["queue_us"]),
        cpu_seconds=counts["cpu_us"] / MICROSECONDS,
        peak_memory_mb=round(counts["peak_kib"] / 1024, 1),
        network_bytes=counts["network_bytes"],
    )


def _under(prefix: str, counts: Counter[str]) -> dict[str, int]:
    return {field.removeprefix(prefix): count for field, count in counts.items() if field.startswith(prefix)}


def _timing(buckets: dict[str, int], microseconds: int) -> Timing:
    ordered = sorted((int(bucket), count) for bucket, count in buckets.items())
    count, total = sum(buckets.values()), microseconds / MICROSECONDS

    def seconds_at(position: float) -> float:
        return float(2 ** (position / BUCKETS_PER_DOUBLING) - 1) / MICROSECONDS

    def percentile(share: float) -> float | None:
        seen = 0
        for bucket, in_bucket in ordered:
            seen += in_bucket
            if seen >= share * count:
                return round(seconds_at(bucket + 0.5), 6)
        return None

    return Timing(
        count=count,
        total=total,
        mean=total / count if count else None,
        p50=percentile(0.5),
        p95=percentile(0.95),
        p99=percentile(0.99),
        histogram={seconds_at(bucket + 1): in_bucket for bucket, in_bucket in ordered},
    )
