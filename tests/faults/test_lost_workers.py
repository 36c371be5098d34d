"""Workers that are killed, frozen or cut off."""

import signal
import subprocess
import sys
import time

import pytest

from callyard.store import keys, scripts
from tests.faults.yard import LEASE, PATIENT_LEASE, is_alive, warm_parents
from tests.rig import eventually, is_running


def test_a_killed_workers_calls_run_again_but_not_those_that_run_at_most_once(yard):
    doomed = yard.worker()
    again = [yard.start(tool, tool, "go") for tool in ("work", "wait")]
    once = yard.start("pay", "pay", "go")
    family = doomed.descendants()
    doomed.kill()
    eventually(lambda: not any(map(is_running, family)), what="no runner is left")
    yard.effects.open("go")
    yard.worker()

    assert [(each.status, each.attempts) for each in map(yard.final, again)] == [("success", 2)] * 2
    error = yard.final(once).error
    assert (error.type, error.cause, error.retryable) == ("outcome_unknown", "worker_lost", False)
    assert len(yard.effects.starts("pay")) == 1


@pytest.mark.ci
def test_with_default_settings_a_killed_workers_calls_run_again_within_15_seconds(yard, record_property):
    doomed = yard.worker(lease=None)
    id = yard.start("by_attempt", "a")
    yard.worker(lease=None)
    doomed.kill()
    killed_at = time.monotonic()

    seconds = yard.started("a", times=2).at - killed_at
    record_property("seconds", seconds)
    assert seconds < 15
    yard.effects.open("a2")
    assert yard.final(id).ok


@pytest.mark.ci
def test_a_worker_killed_before_it_hears_what_it_claimed_loses_nothing(yard):
    relay = yard.relay()
    doomed = yard.worker(url=relay.url)
    relay.stall_replies(scripts.EXCHANGE)
    id = yard.submit("work", "a")
    eventually(lambda: yard.client.result(id).status == "running")
    doomed.kill()
    yard.worker()

    assert yard.final(id).ok
    assert len(yard.effects.starts("a")) == 1


@pytest.mark.parametrize("sandbox", [pytest.param("standard", marks=pytest.mark.ci), "off"])
def test_a_worker_killed_together_with_its_warm_parents_leaves_no_runner(yard, sandbox):
    worker = yard.worker(sandbox=sandbox)
    yard.start("work", "a", "never")
    yard.start("wait", "b", "never")
    family, parents = worker.descendants(), warm_parents(worker)
    worker.signal(signal.SIGSTOP)  # so that neither has the time to tidy up after the other
    for parent in parents:
        parent.kill()
    worker.kill()

    try:
        eventually(lambda: not any(map(is_running, family)), timeout=10, what="no runner is left")
    finally:
        yard.effects.open("never")


@pytest.mark.ci
def test_a_killed_worker_leaves_no_subprocess_of_a_tool(yard):
    worker = yard.worker()
    yard.start("with_child", "a")
    (child,) = yard.effects.of("child")
    assert is_alive(child.tag)
    worker.kill()

    eventually(lambda: not is_alive(child.tag))


def test_a_worker_woken_after_its_lease_cannot_report_and_stops_its_work(yard):
    sleeper = yard.worker()
    finished, unfinished = yard.start("by_attempt", "a"), yard.start("by_attempt", "b")
    once = yard.start("pay", "c", "a1")
    sleeper.signal(signal.SIGSTOP)
    yard.effects.open("a1")
    yard.ended("a"), yard.ended("c")
    yard.worker(lease=LEASE)
    yard.started("a", times=2), yard.started("b", times=2)
    sleeper.signal(signal.SIGCONT)

    eventually(lambda: not is_alive(yard.started("b").pid), what="the old attempt stops")
    eventually(lambda: yard.leases() == 2, what="the worker joins again")
    assert yard.client.result(finished).status == "running"
    yard.effects.open("a2"), yard.effects.open("b2")
    assert [yard.final(id).result["attempt"] for id in (finished, unfinished)] == [2, 2]
    assert yard.final(once).error.type == "outcome_unknown"
    assert len(yard.effects.starts("c")) == 1


@pytest.mark.ci
def test_a_woken_worker_does_not_start_a_call_that_was_given_up_while_it_slept(yard):
    relay = yard.relay()
    sleeper = yard.worker(url=relay.url)
    assert yard.client.call("pay", {"tag": "warm"}).ok
    yard.worker(toolbox="old")  # it rescues, and cannot take the call
    relay.stall_replies(scripts.EXCHANGE)
    id = yard.submit("pay", "a")
    eventually(lambda: yard.client.result(id).status == "running")
    sleeper.signal(signal.SIGSTOP)
    relay.resume()
    assert yard.final(id).error.type == "outcome_unknown"
    sleeper.signal(signal.SIGCONT)

    assert yard.client.call("pay", {"tag": "later"}).ok
    assert yard.effects.starts("a") == []


@pytest.mark.ci
def test_a_woken_worker_does_not_start_a_call_that_was_handed_to_it_and_taken_away(yard):
    sleeper = yard.worker()
    yard.worker(toolbox="old")
    offers = keys.OFFERS + "work"
    eventually(lambda: yard.client.call("work", {"tag": "warm"}) and yard.server.redis.exists(offers))
    sleeper.signal(signal.SIGSTOP)
    id = yard.submit("work", "a")
    eventually(lambda: "worker_lost" in [each.detail for each in yard.client.audit(id)])
    yard.client.cancel(id)
    sleeper.signal(signal.SIGCONT)

    assert yard.client.call("work", {"tag": "later"}).ok
    assert yard.effects.starts("a") == []


@pytest.mark.ci
def test_a_frozen_worker_is_soon_handed_no_more_calls(yard):
    sleeper = yard.worker(lease=60)
    offers = keys.OFFERS + "work"
    eventually(lambda: yard.client.call("work", {"tag": "warm"}) and yard.server.redis.exists(offers))
    sleeper.signal(signal.SIGSTOP)
    yard.worker()
    eventually(lambda: not yard.server.redis.exists(offers))

    assert yard.client.call("work", {"tag": "later"}).attempts == 1


@pytest.mark.ci
def test_a_worker_that_is_cut_off_loses_its_calls_and_stops_them_when_it_returns(yard):
    relay = yard.relay()
    yard.worker(url=relay.url)
    id, once = yard.start("by_attempt", "a"), yard.start("pay", "b", "never")
    relay.is_down = True
    relay.cut()
    yard.worker()
    yard.effects.open("a2")
    assert yard.final(id).result["attempt"] == 2
    assert yard.final(once).error.type == "outcome_unknown"
    relay.is_down = False

    eventually(lambda: not any(is_alive(yard.started(tag).pid) for tag in "ab"))
    assert len(yard.effects.starts("b")) == 1


@pytest.mark.ci
def test_a_call_that_outlasts_many_leases_runs_once(yard):
    yard.worker(lease=2, wait=False), yard.worker(lease=2)
    id = yard.start("work", "a", "go")
    eventually(lambda: yard.leases() == 2)
    yard.outlast(5)
    yard.effects.open("go")

    assert yard.final(id).attempts == 1
    assert len(yard.effects.starts("a")) == 1


@pytest.mark.ci
def test_a_killed_workers_share_of_max_concurrency_is_freed_and_not_exceeded(yard):
    doomed = yard.worker()
    ids = [yard.submit("in_pairs", tag, "go") for tag in "abcde"]
    eventually(lambda: len(yard.effects.starts()) == 2)
    doomed.kill()
    yard.worker()
    eventually(lambda: len(yard.effects.starts()) == 4)
    yard.outlast(0.5)
    assert len(yard.effects.starts()) == 4
    yard.effects.open("go")

    assert all(yard.final(id).ok for id in ids)
    assert not yard.server.redis.exists(keys.SLOTS)


def test_a_dead_fleet_does_not_leave_a_call_waiting_for_ever(yard, monkeypatch):
    monkeypatch.setenv("CALLYARD_LEASE", "1")
    worker = yard.worker(lease=1)
    running = [yard.start(tool, tool, "never", expires=2) for tool in ("work", "pay")]
    worker.kill()

    assert yard.client.call("work", {"tag": "queued"}, expires=0.3).error.type == "expired"
    eventually(lambda: all(yard.client.result(id).final for id in running))
    assert [yard.final(id).error.type for id in running] == ["worker_lost", "outcome_unknown"]


_PRODUCER = """
import os, signal, sys
from callyard import Client, Step

steps = [
    Step("work", {"tag": "first", "gate": "go"}, name="first"),
    Step("wait", inputs={"tag": "first.tag"}, name="second"),
    Step("pay", {"tag": "last"}, after=["second"]),
]
print(Client(sys.argv[1]).batch(steps).id, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.ci
def test_a_batch_survives_its_producer_and_its_worker(yard):
    doomed = yard.worker()
    producer = subprocess.run([sys.executable, "-c", _PRODUCER, yard.server.url], capture_output=True)
    assert producer.returncode == -signal.SIGKILL, producer.stderr
    yard.started("first")
    doomed.kill()
    eventually(lambda: not is_alive(yard.started("first").pid))
    yard.effects.open("go")
    yard.worker(lease=LEASE)
    yard.ended("last")

    results = yard.client.get_batch(producer.stdout.decode().strip()).wait(timeout=30)
    assert [(each.result["tag"], each.attempts) for each in results] == [
        ("first", 2),
        ("first", 1),
        ("last", 1),
    ]


@pytest.mark.ci
def test_old_and_new_workers_share_a_queue_during_a_deploy(yard):
    old = yard.worker(toolbox="old", lease=PATIENT_LEASE)
    new = yard.worker(toolbox="new", lease=PATIENT_LEASE)
    ids = [yard.submit(tool, f"{tool}{n}") for n in range(20) for tool in ("kept", "retired", "added")]
    assert [(each.status, each.attempts) for each in map(yard.final, ids)] == [("success", 1)] * 60
    assert {yard.started(f"added{n}").pid for n in range(20)} <= {each.pid for each in new.descendants()}

    old.signal(signal.SIGTERM)
    old.process.wait(30)
    assert yard.client.call("retired", {"tag": "late"}, expires=0.5).error.type == "expired"
    assert yard.client.call("kept", {"tag": "kept"}).ok
