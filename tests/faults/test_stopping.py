"""Workers that are asked to stop, and what must survive a restart."""

import signal
import time

import pytest

from callyard.store import keys
from tests.faults.yard import PATIENT_LEASE
from tests.rig import eventually, is_running


def test_sigterm_finishes_what_it_can_within_the_grace_and_hands_back_the_rest(yard):
    worker = yard.worker(lease=PATIENT_LEASE, grace=3)
    finishing, slow = yard.start("work", "a", "soon"), yard.start("wait", "b", "never")
    once = yard.start("pay", "c", "never")
    family = worker.descendants()
    worker.signal(signal.SIGTERM)
    eventually(lambda: "Stopping" in worker.logs())
    yard.effects.open("soon")
    assert yard.final(finishing).ok
    late = yard.submit("work", "d")

    assert worker.process.wait(20) == 0
    assert [yard.client.result(id).status for id in (slow, late)] == ["queued", "queued"]
    assert yard.client.result(once).error.type == "outcome_unknown"
    assert yard.effects.starts("d") == []
    assert yard.leases() == 0
    assert not any(map(is_running, family))


@pytest.mark.ci
def test_sigterm_under_load_loses_and_repeats_nothing(yard):
    leaving, _ = yard.worker(lease=PATIENT_LEASE, wait=False), yard.worker(lease=PATIENT_LEASE)
    leaving.wait_ready()
    results = yard.client.map("work", ({"tag": str(n)} for n in range(5000)))
    assert all(next(results).ok for _ in range(500))
    leaving.signal(signal.SIGTERM)

    assert all(each.ok for each in results)
    assert leaving.process.wait(20) == 0
    assert sorted(int(each.tag) for each in yard.effects.starts()) == list(range(5000))


@pytest.mark.ci
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["down", "frozen"])
def test_sigterm_does_not_hang_on_a_redis_that_is_away(yard, fault):
    worker = yard.worker(grace=0.5)
    yard.start("work", "a", "never")
    family = worker.descendants()
    yard.server.signal(fault)
    worker.signal(signal.SIGTERM)

    assert worker.process.wait(20) == 0
    assert not any(map(is_running, family))


def test_cancelled_parked_delayed_and_keyed_calls_keep_their_meaning_across_restarts(yard):
    worker = yard.worker()
    done = yard.final(yard.submit("pay", "keyed", key="order-1"))
    parked = yard.submit("refund", "parked")
    retrying = yard.client.submit("flaky", {"tag": "retrying", "retry_after": 2}).id
    eventually(lambda: yard.client.result(retrying).attempts)
    worker.signal(signal.SIGTERM)
    worker.process.wait(20)
    cancelled = [yard.client.cancel(yard.submit("work", "cancelled")).id for _ in range(20)]
    due = time.monotonic() + 2
    delayed = [yard.submit("work", f"delayed{n}", countdown=2) for n in range(10)]
    yard.server.kill()
    yard.server.start()
    yard.worker(lease=PATIENT_LEASE, wait=False), yard.worker(lease=PATIENT_LEASE)

    assert all(yard.final(id).ok for id in [*delayed, retrying])
    starts = [each.at for each in yard.effects.starts() if each.tag.startswith("delayed")]
    assert len(starts) == 10 and min(starts) >= due
    assert {yard.client.result(id).error.type for id in cancelled} == {"cancelled"}
    assert yard.client.call("pay", {"tag": "keyed"}, key="order-1") == done
    assert [each.id for each in yard.client.approvals()] == [parked]
    assert yard.effects.starts("parked") == []
    yard.client.approve(parked)
    assert yard.final(parked).ok
    assert [len(yard.effects.starts(tag)) for tag in ("cancelled", "keyed", "parked")] == [0, 1, 1]
    assert not yard.server.redis.exists(keys.TIMERS)


def test_an_idle_worker_stops_without_its_grace_when_redis_is_away(rig):
    server = rig.server()
    worker = rig.worker(server.url, "tests.toolboxes.shares:tools", env={"grace": 100, "lease": 1})
    server.signal(signal.SIGSTOP)
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(30) == 0
    assert "will run again" not in worker.logs()
