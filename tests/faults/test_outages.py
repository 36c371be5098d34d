"""A Redis that restarts, freezes, forgets or cannot be heard."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callyard import Unavailable, UnknownCall
from callyard.store import keys, scripts
from callyard.store.link import SILENCE
from tests.faults.yard import PATIENT_LEASE, is_alive
from tests.ledger.inspection import problems
from tests.rig import eventually


@pytest.fixture
def aside():
    """Start something that blocks, and get its future."""
    threads = ThreadPoolExecutor()
    yield threads.submit
    threads.shutdown(wait=False)


def take_away(server, how):
    server.kill() if how == "down" else server.signal(signal.SIGSTOP)


def bring_back(server, how):
    server.start() if how == "down" else server.signal(signal.SIGCONT)


@pytest.mark.parametrize("how", ["down", pytest.param("frozen", marks=pytest.mark.ci)])
def test_work_finished_during_an_outage_longer_than_a_lease_is_stored_and_not_redone(yard, aside, how):
    workers = [yard.worker(lease=3, wait=False), yard.worker(lease=3)]
    eventually(lambda: yard.leases() == 2)
    waiting = [aside(yard.client.call, tool, {"tag": tool, "gate": "go"}) for tool in ("work", "wait", "pay")]
    eventually(lambda: len(yard.effects.starts()) == 3)
    take_away(yard.server, how)
    yard.effects.open("go")
    waiting.append(aside(yard.client.call, "pay", {"tag": "meanwhile"}))
    yard.outlast(4.5)
    assert len(yard.effects.ends()) == 3
    bring_back(yard.server, how)

    assert [(each.result(30).status, each.result().attempts) for each in waiting] == [("success", 1)] * 4
    assert len(yard.effects.starts()) == 4
    assert [each.process.poll() for each in workers] == [None, None]


@pytest.mark.parametrize("how", [pytest.param("down", marks=pytest.mark.ci), "frozen"])
def test_time_and_memory_limits_hold_while_redis_is_away(yard, how):
    yard.worker(lease=PATIENT_LEASE)
    hog = yard.start("hog", "hog", "go")
    soft, hard = yard.submit("hasty", "soft", "never"), yard.submit("blocks_its_loop", "hard")
    starts = [yard.started(tag) for tag in ("soft", "hard")]
    take_away(yard.server, how)
    yard.effects.open("go")

    eventually(lambda: yard.effects.of("refused"), what="the memory limit holds")
    eventually(lambda: not any(is_alive(each.pid) for each in starts), timeout=5, what="the time limits hold")
    bring_back(yard.server, how)
    limits = [yard.final(id).error.limit.name for id in (soft, hard, hog)]
    assert limits == ["soft_time_limit", "time_limit", "max_memory_mb"]


@pytest.mark.parametrize("how", ["down", pytest.param("frozen", marks=pytest.mark.ci)])
def test_a_client_raises_unavailable_after_its_patience_and_works_again_later(yard, monkeypatch, how):
    monkeypatch.setenv("CALLYARD_UNAVAILABLE_AFTER", "1")
    id = yard.submit("no_such_tool", "a")
    take_away(yard.server, how)
    began = time.monotonic()

    with pytest.raises(Unavailable, match="after 1 s"):
        yard.client.result(id)
    assert 1 <= time.monotonic() - began < 10
    bring_back(yard.server, how)
    assert yard.client.result(id).error.type == "not_found"


@pytest.mark.ci
def test_a_waiter_raises_unavailable_and_its_call_goes_on(yard, monkeypatch, aside):
    monkeypatch.setenv("CALLYARD_UNAVAILABLE_AFTER", "2")
    yard.worker(lease=PATIENT_LEASE)
    waiting = aside(yard.client.call, "pay", {"tag": "a", "gate": "go"}, key="order-1")
    yard.started("a")
    yard.server.kill()
    assert isinstance(waiting.exception(30), Unavailable)
    yard.effects.open("go")
    yard.server.start()

    assert yard.client.call("pay", {"tag": "a", "gate": "go"}, key="order-1").ok
    assert len(yard.effects.starts()) == 1


def test_a_worker_that_has_had_no_call_publishes_again_to_a_redis_that_lost_its_data(yard):
    yard.server = yard.rig.server()
    yard.worker()
    yard.server.kill()
    yard.server.start()

    eventually(yard.client.tools, timeout=10, what="the catalog is back")
    assert yard.client.call("work", {"tag": "a"}).ok


@pytest.mark.ci
def test_calls_that_redis_lost_are_unknown_to_their_waiters_and_are_stopped(yard, aside):
    yard.server = yard.rig.server()
    yard.worker()
    waiting = aside(yard.client.call, "work", {"tag": "a", "gate": "never"})
    start = yard.started("a")
    eventually(lambda: yard.client.result(start.id).status == "running")
    yard.server.kill()
    yard.server.start()

    assert isinstance(waiting.exception(30), UnknownCall)
    eventually(lambda: not is_alive(start.pid))
    assert yard.client.call("work", {"tag": "b"}).ok
    eventually(lambda: not problems(yard.server.redis))


def test_a_flushed_script_cache_costs_no_call_and_repeats_none(yard):
    yard.worker(lease=PATIENT_LEASE)
    for result in yard.client.map("pay", ({"tag": str(n)} for n in range(300)), window=20):
        assert result.ok
        if result.index % 100 == 0:
            yard.server.redis.script_flush()

    assert sorted(int(each.tag) for each in yard.effects.starts()) == list(range(300))


def test_lost_replies_double_no_call(yard, aside):
    to_worker, to_client = yard.relay(), yard.relay()
    yard.worker(url=to_worker.url, lease=PATIENT_LEASE)
    client = yard.connect(to_client.url)
    assert client.call("pay", {"tag": "warm"}).ok

    # The result comes by another connection, and `map` releases it, while the submit still awaits its reply.
    to_client.stall_replies(scripts.SUBMIT)
    (submitted,) = client.map("pay", [{"tag": "submit"}])
    yard.outlast(0.3)
    to_client.cut()
    eventually(lambda: not yard.server.redis.exists(keys.CALL + submitted.id))

    to_worker.stall_replies(scripts.EXCHANGE)
    claimed = yard.submit("pay", "claim")
    eventually(lambda: yard.client.result(claimed).status == "running")
    to_worker.cut()
    yard.final(claimed)

    reported = yard.start("pay", "report", "go")
    to_worker.stall_replies(scripts.EXCHANGE)
    yard.effects.open("go")
    eventually(to_worker.stalled.is_set)
    to_worker.cut()

    results = [submitted, yard.final(claimed), yard.final(reported), client.call("pay", {"tag": "last"})]
    assert [(each.status, each.attempts) for each in results] == [("success", 1)] * 4
    assert [each.tag for each in yard.effects.starts()] == ["warm", "submit", "claim", "report", "last"]
    assert client.metrics().total == 5
    eventually(lambda: not problems(yard.server.redis))


@pytest.mark.parametrize("fate", [pytest.param("lost", marks=pytest.mark.ci), "late"])
def test_a_call_handed_to_an_idle_worker_runs_once_whatever_becomes_of_the_message(yard, fate):
    relay = yard.relay()
    yard.worker(url=relay.url, lease=PATIENT_LEASE)
    eventually(lambda: yard.client.call("work", {"tag": "warm"}) and yard.server.redis.exists(keys.OFFERS + "work"))
    relay.stall_messages()
    id = yard.submit("work", "a")
    assert yard.final(id).attempts == 1
    assert "unstarted" in [each.detail for each in yard.client.audit(id)]
    relay.cut() if fate == "lost" else relay.resume()

    assert yard.client.call("work", {"tag": "b"}).ok
    assert len(yard.effects.starts("a")) == 1


@pytest.mark.ci
def test_a_connection_that_falls_silent_is_replaced(yard):
    relay = yard.relay()
    yard.worker(lease=PATIENT_LEASE)
    client = yard.connect(relay.url)
    relay.stall_replies(scripts.SUBMIT)

    assert yard.final(client.submit("pay", {"tag": "a"}).id).ok
    assert relay.stalled.is_set()
    assert len(yard.effects.starts()) == 1


@pytest.mark.parametrize("seconds", [0.6, pytest.param(SILENCE + 1, marks=pytest.mark.ci)])
def test_long_arguments_that_are_slow_to_arrive_are_waited_for(yard, seconds):
    relay = yard.relay()
    yard.worker(url=relay.url, lease=PATIENT_LEASE)
    relay.bytes_a_second = 2**20 / seconds
    id = yard.client.submit("fail", {"tag": "a", "ballast": "x" * 2**20}).id

    assert yard.final(id).error.type == "execution"
    assert [each.event for each in yard.client.audit(id)] == ["queued", "running", "error"]


def test_a_call_whose_arguments_were_deleted_ends(yard):
    yard.worker().close()
    id = yard.client.submit("fail", {"tag": "a", "ballast": "x" * 1000}).id
    assert yard.server.redis.delete(keys.ARGUMENTS + id)
    yard.worker()

    assert "arguments of this call could not be read" in yard.final(id).error.message


@pytest.mark.ci
def test_a_cancellation_reaches_a_worker_that_missed_the_bell(yard):
    relay = yard.relay()
    yard.worker(url=relay.url, lease=PATIENT_LEASE)
    id = yard.start("work", "a", "never")
    relay.is_down = True
    relay.cut()
    assert yard.client.cancel(id).error.type == "cancelled"
    relay.is_down = False

    eventually(lambda: not is_alive(yard.started("a").pid))


def test_a_redis_that_refuses_writes_for_want_of_replicas_is_waited_for(yard, aside):
    id = yard.submit("no_such_tool", "a")
    yard.server.redis.config_set("min-replicas-to-write", 1)
    connected, fresh = aside(yard.client.result, id), aside(yard.connect(yard.server.url).result, id)
    eventually(lambda: "errorstat_NOREPLICAS" in yard.server.redis.info("errorstats"))
    yard.outlast(0.3)
    yard.server.redis.config_set("min-replicas-to-write", 0)

    assert connected.result(20).id == fresh.result(20).id == id
