import itertools
import time

import pytest

from callyard import Call, Client, Step
from tests.rig import eventually

TOOLBOX = "tests.toolboxes.shares:tools"


@pytest.fixture(scope="module")
def client(module_rig):
    url = module_rig.server().url
    for worker in [module_rig.worker(url, TOOLBOX, "--queues", "callyard", wait=False) for _ in range(3)]:
        worker.wait_ready()
    with Client(url) as client:
        yield client


def most_at_once(spans):
    changes = sorted([(began, 1) for began, _ in spans] + [(ended, -1) for _, ended in spans])
    return max(itertools.accumulate(change for _, change in changes))


def test_rate_holds_across_workers_and_spends_no_retry(client):
    began = time.monotonic()
    results = list(client.map("rated", [{}] * 300))
    starts = sorted(result.result[0] for result in results)
    assert all(start - began >= position / 200 - 0.03 for position, start in enumerate(starts))
    assert {result.attempts for result in results} == {1}


def test_retry_after_slows_every_call_under_the_rate(client):
    began = time.monotonic()
    id = client.submit("rated", {"retry_after": 1}).id
    eventually(lambda: client.result(id).status == "retrying")
    assert client.call("rated").result[0] >= began + 1
    assert client.wait(id).attempts == 2


def test_limits_for_each_caller_leave_others_free(client):
    assert client.call("rated_each", caller="a").ok
    throttled = [client.submit("rated_each", caller="a", priority=50).id for _ in range(3)]
    assert client.call("rated_each", caller="b").ok
    assert {client.cancel(id).attempts for id in throttled} == {0}
    spans = [each.result for each in client.map("one_each", (Call({"seconds": 0.3}, caller=c) for c in "abab"))]
    assert (most_at_once(spans[::2]), most_at_once(spans[1::2]), most_at_once(spans)) == (1, 1, 2)


def test_concurrency_is_reached_and_never_passed(client):
    assert most_at_once([result.result for result in client.map("three", [{"seconds": 0.05}] * 45)]) == 3


def test_higher_priority_goes_first_then_callers_take_turns_and_single_calls_pass_batch_work(client):
    blocker = client.submit("one", {"seconds": 25}).id
    eventually(lambda: client.result(blocker).status == "running")
    from_batch = client.batch([Step("one")], caller="c")
    sent = [(name, client.submit("one", caller=name[0]).id) for name in ("a1", "a2", "a3", "b1", "b2")]
    sent.append(("urgent", client.submit("one", priority=9).id))
    client.cancel(blocker)
    began = {name: client.wait(id).result[0] for name, id in sent} | {"batch": from_batch.wait()[0].result[0]}
    assert sorted(began, key=began.get) == ["urgent", "a1", "b1", "a2", "b2", "a3", "batch"]


def test_worker_serves_only_its_queues(client, rig):
    assert client.tool("elsewhere") is None
    rig.worker(client.url, TOOLBOX, "-Q", "other")
    assert client.call("elsewhere").ok
