"""Counts are queued by each script, and added up later."""

import random

import pytest

from callyard.store import keys
from callyard.store.metrics import read_metrics
from callyard.store.records import Record
from tests.ledger.puppets import SPENT, report, want


@pytest.mark.parametrize("reads", [0, 0.2])
def test_figures_are_exact_whenever_they_are_added_up(puppets, reads):
    chance, running, ended = random.Random(7), {}, 0
    peaks = dict.fromkeys(["plain", "once", "fleet"], 0)
    puppets.beat("w")
    for number in range(150):
        tool, id = chance.choice(["plain", "once"]), str(number)
        puppets.submit(Record(id, tool))
        puppets.exchange("w", wants=[want(tool, 1)])
        running[id] = tool
        peaks[tool] = max(peaks[tool], list(running.values()).count(tool))
        peaks["fleet"] = max(peaks["fleet"], len(running))
        while running and chance.random() < 0.5:
            puppets.exchange("w", [report(running.popitem()[0], 1, "success")])
            ended += 1
        if chance.random() < reads:
            puppets.run(puppets.ledger.count)
        assert puppets.redis.llen(keys.TALLIES) < 100

    metrics = puppets.run(read_metrics, puppets.ledger, lambda _: True)
    assert {name: each.peak_concurrency for name, each in {**metrics.tools, "fleet": metrics}.items()} == peaks
    assert (metrics.total, metrics.running, metrics.succeeded) == (150, len(running), ended)
    assert (metrics.run_time.count, metrics.queue_time.count, metrics.peak_memory_mb) == (ended, ended, 2)
    assert metrics.run_time.p50 == pytest.approx(SPENT[0] / 1e6, rel=0.1)
    audited = sum(len(fields[b"events"]) for _, fields in puppets.redis.xrange(keys.AUDIT))
    assert int(puppets.redis.hget(keys.TOTALS, "audit_bytes")) == audited
