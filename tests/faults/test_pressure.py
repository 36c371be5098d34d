"""A queue or a Redis that is full, and what keeps them from filling."""

import pytest

from callyard import Overloaded, Step, UnknownCall
from callyard.store import keys
from tests.faults.yard import PATIENT_LEASE
from tests.ledger.inspection import problems
from tests.rig import eventually

MIB = 2**20


def test_a_full_queue_refuses_calls_and_stores_nothing_while_running_calls_finish(yard, monkeypatch):
    monkeypatch.setenv("CALLYARD_MAX_QUEUE_DEPTH", "3")
    yard.worker(lease=PATIENT_LEASE)
    ids = [yard.start("in_pairs", tag, "go") for tag in "ab"] + [yard.submit("in_pairs", tag) for tag in "cd"]
    with pytest.raises(Overloaded, match="CALLYARD_MAX_QUEUE_DEPTH"):
        yard.client.batch([Step("work", {"tag": "refused"})] * 2)
    ids.append(yard.submit("in_pairs", "e"))
    with pytest.raises(Overloaded):
        yard.submit("work", "refused")
    assert len(yard.server.redis.keys(keys.CALL + "*")) == 5
    yard.effects.open("go")

    assert all(yard.final(id).ok for id in ids)
    assert all(each.ok for each in yard.client.map("work", [{"tag": "patient"}] * 10))
    assert yard.effects.starts("refused") == []


def test_a_nearly_full_redis_refuses_calls_and_a_full_one_still_lets_them_finish(yard):
    yard.server = server = yard.rig.server("--maxmemory", "16mb")
    yard.worker(lease=PATIENT_LEASE)
    running = yard.client.submit("work", {"tag": "a", "gate": "go", "size": MIB}).id
    yard.started("a")
    stored = []
    with pytest.raises(Overloaded, match="nearly full"):
        while len(stored) < 200:
            stored.append(yard.client.submit("fail", {"tag": "b", "ballast": "x" * 100_000}, countdown=600).id)
    assert server.redis.info("memory")["used_memory"] < 16 * MIB
    assert len(server.redis.keys(keys.CALL + "*")) == 1 + len(stored)
    server.redis.config_set("maxmemory", "4mb")
    yard.effects.open("go")

    assert len(yard.connect(server.url).wait(running, timeout=30).result["padding"]) == MIB
    assert yard.client.cancel(stored[0]).error.type == "cancelled"
    assert problems(server.redis) == []


@pytest.mark.ci
def test_a_worker_can_join_a_full_redis_and_drain_it(yard):
    yard.server = server = yard.rig.server()
    yard.worker().close()
    ids = [yard.submit("work", "a") for _ in range(5)]
    server.redis.config_set("maxmemory", 1)
    worker = yard.worker(wait=False)

    assert all(yard.final(id).ok for id in ids)
    server.redis.config_set("maxmemory", 0)
    worker.wait_ready()
    assert yard.client.call("work", {"tag": "b"}).ok


def bytes_under(server, *patterns):
    names = [name for pattern in patterns for name in server.redis.keys(pattern)]
    return sum(server.redis.memory_usage(name, samples=0) or 0 for name in names)


def test_retention_keeps_to_its_byte_budgets_and_spares_unread_results_and_keys(yard):
    yard.server = server = yard.rig.server()
    yard.worker(lease=PATIENT_LEASE, result_bytes=MIB, audit_bytes=20_000)
    unread = yard.submit("work", "unread")
    keyed = yard.client.call("pay", {"tag": "keyed"}, key="order-1")
    oldest = yard.client.call("work", {"tag": "oldest"})
    for _ in range(60):
        yard.client.call("work", {"tag": "large", "size": 50_000})
    for _ in range(60):
        yard.client.call("fail", {"tag": "large", "ballast": "x" * 50_000})
    assert all(each.ok for each in yard.client.map("work", [{"tag": "small"}] * 1000, window=50))

    calls = (keys.CALL + "*", keys.RESULT + "*", keys.ARGUMENTS + "*")
    eventually(lambda: bytes_under(server, *calls) < 1.5 * MIB, timeout=10, what="results are trimmed")
    eventually(lambda: bytes_under(server, keys.AUDIT) < 50_000, timeout=10, what="the audit is trimmed")
    with pytest.raises(UnknownCall):
        yard.client.result(oldest.id)
    assert yard.client.result(unread).ok
    assert yard.client.call("pay", {"tag": "keyed"}, key="order-1") == keyed


@pytest.mark.ci
def test_results_expire_and_leave_nothing_behind(yard):
    yard.worker(result_ttl=1, audit_ttl=1)
    ids = [yard.submit("fail", "a"), yard.client.submit("work", {"tag": "b", "size": 50_000}).id]
    yard.client.call("work", {"tag": "c"})

    passing = (keys.CALL + "*", keys.RESULT + "*", keys.ARGUMENTS + "*", keys.FAILED, keys.DELIVERED)
    eventually(lambda: not bytes_under(yard.server, *passing) and not yard.server.redis.xlen(keys.AUDIT))
    for id in ids:
        with pytest.raises(UnknownCall):
            yard.client.wait(id)


def test_a_worker_refuses_a_redis_that_may_evict_queued_calls(yard):
    yard.server = yard.rig.server("--maxmemory-policy", "allkeys-lru")
    worker = yard.worker(wait=False)

    assert worker.process.wait(60) == 2
    assert "CONFIG SET maxmemory-policy noeviction" in worker.logs()
