import time

import pytest

from callyard import Client, SetupError
from callyard.runtime.webhook_format import endpoints
from callyard.settings import Settings
from callyard.store import keys
from tests.operations.watching import EVERYDAY, WEBHOOK_SECRET, Receiver, hooked
from tests.rig import callyard, eventually, is_running

SUMS = [{"a": a, "b": 1} for a in range(20)]


def events_of(results):
    ends = {("execution_completed" if each.ok else "execution_failed", each.id) for each in results}
    return ends | {("execution_started", each.id) for each in results if each.attempts}


def test_a_call_is_told_from_start_to_end(watched):
    client, receiver = watched.client.bind(caller="ada"), watched.receiver
    added, refused = client.call("add", {"a": 1, "b": 2}), client.call("add", {})
    eventually(lambda: events_of([added, refused]) <= receiver.seen(), timeout=60)

    told = {(each["type"], each["data"]["call_id"]): each["data"] for each in list(receiver.received)}
    assert told["execution_completed", added.id] == {
        "call_id": added.id,
        "tool": "add",
        "caller": "ada",
        "attempt": 1,
        "arguments": {"a": 1, "b": 2},
        "result": 3,
    }
    assert told["execution_failed", refused.id]["error_type"] == "validation"


@pytest.mark.parametrize("outage", [0, pytest.param(60, marks=pytest.mark.ci)])
@pytest.mark.timeout(200)
def test_a_receiver_that_was_down_gets_every_event_and_holds_up_no_other(rig, outage):
    server, down, up = rig.server(), rig.own(Receiver(listening=False)), rig.own(Receiver())
    worker = rig.worker(server.url, EVERYDAY, env=hooked(down, up))
    client, until = rig.own(Client(server.url)), time.monotonic() + outage
    results = [*client.map("add", SUMS), client.call("misbehave", {"how": "raise"})]
    while time.monotonic() < until:
        results += client.map("nap", [{"seconds": 1}] * 10)
    eventually(lambda: up.seen() == events_of(results) and "A webhook failed" in worker.logs(), timeout=60)

    down.listen()

    eventually(lambda: down.seen() == events_of(results), timeout=60)
    assert {each["id"] for each in down.received} == {each["id"] for each in up.received}
    assert not any({"arguments", "result"} & each["data"].keys() for each in down.received)
    assert "planted-url-key" not in worker.logs()
    eventually(lambda: server.redis.xlen(keys.HOOKS) == 0)
    assert server.redis.hget(keys.TOTALS, "hook_bytes") == b"0"


def test_a_hung_receiver_stops_no_call_and_a_dead_workers_events_are_taken_over(rig):
    server, receiver = rig.server(), rig.own(Receiver())
    receiver.status = None
    first = rig.worker(server.url, EVERYDAY, env=hooked(receiver, lease=1))
    client = rig.own(Client(server.url))
    results = [client.call("echo")]
    eventually(lambda: receiver.refused, timeout=60)
    results += client.map("add", SUMS)
    assert all(each.ok for each in results)
    assert not receiver.received

    (courier,) = [each for each in first.descendants() if "callyard.runtime.courier" in each.cmdline()]
    first.kill()
    eventually(lambda: not is_running(courier))
    receiver.status = 204
    rig.worker(server.url, EVERYDAY, env=hooked(receiver, lease=1))

    eventually(lambda: receiver.seen() == events_of(results), timeout=60)
    assert {each["id"] for each in receiver.refused} <= {each["id"] for each in receiver.received}


def test_a_backlog_is_bounded_loudly_and_ends_with_the_setting(rig):
    server, receiver = rig.server(), rig.own(Receiver())
    receiver.status = 500
    worker = rig.worker(server.url, EVERYDAY, env=hooked(receiver, webhook_bytes=5000))
    client = rig.own(Client(server.url))
    assert all(each.ok for each in client.map("add", SUMS * 10))

    def backlog():
        return sum(len(entry[b"events"]) for _, entry in server.redis.xrange(keys.HOOKS))

    eventually(lambda: "DROPPED" in worker.logs() and backlog() <= 5000)
    last = client.call("echo")
    eventually(lambda: any(each["data"]["call_id"] == last.id for each in receiver.refused), timeout=60)
    receiver.status = 204
    eventually(lambda: events_of([last]) <= receiver.seen(), timeout=60)

    server.redis.delete(keys.HOOKS)
    eventually(lambda: server.redis.exists(keys.HOOKS))
    worker.close()
    rig.worker(server.url, EVERYDAY, env={"webhook_linger": 0.1})
    eventually(lambda: not server.redis.exists(keys.HOOKS, keys.HOOKED))
    assert client.call("echo").ok
    assert not server.redis.exists(keys.HOOKS)


@pytest.mark.parametrize(
    ("url", "secret", "setting"),
    [
        ("http://127.0.0.1/hooks", None, "CALLYARD_WEBHOOK_SECRET"),
        ("http://127.0.0.1/hooks", "not base64!", "CALLYARD_WEBHOOK_SECRET"),
        ("http://127.0.0.1/hooks", "whsec_c2hvcnQ=", "CALLYARD_WEBHOOK_SECRET"),
        ("127.0.0.1/hooks", WEBHOOK_SECRET, "CALLYARD_WEBHOOK_URLS"),
        ("http://127.0.0.1:port/", WEBHOOK_SECRET, "CALLYARD_WEBHOOK_URLS"),
    ],
)
def test_settings_that_cannot_work_are_refused(url, secret, setting):
    with pytest.raises(SetupError, match=setting):
        endpoints(Settings(webhook_urls=url, webhook_secret=secret))


@pytest.mark.ci
def test_a_worker_with_an_address_but_no_secret_does_not_start(rig):
    env = {"CALLYARD_WEBHOOK_URLS": rig.own(Receiver()).url}
    run = callyard("worker", EVERYDAY, "--url", rig.server().url, env=env)
    assert run.returncode == 2
    assert run.stderr.startswith("callyard: Webhooks are signed")
