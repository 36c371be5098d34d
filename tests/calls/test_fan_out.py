import asyncio
import itertools
import sqlite3

import pytest

from callyard import AsyncClient, Call, Client, InvalidBatch, Step, UnknownCall
from tests.rig import eventually


def test_map_keeps_order_and_refuses_only_the_bad_items(client):
    results = list(client.map("add", ({"a": n if n % 100 else "x", "b": 1} for n in range(1000))))
    assert [result.index for result in results] == list(range(1000))
    assert [result.result for result in results] == [n + 1 if n % 100 else None for n in range(1000)]
    assert list(client.map("add", [])) == []
    with pytest.raises(TypeError, match="list of dicts"):
        next(client.map("add", {"a": 1, "b": 2}))


def test_map_as_completed_and_with_items_of_their_own(client):
    items = [{"seconds": 1}, Call(tool="whoami", arguments={}, caller="own")]
    quick, slow = client.map("nap", items, ordered=False, caller="all", context=7)
    assert (quick.index, slow.index) == (1, 0)
    assert (quick.result["caller"], quick.result["context"]) == ("own", 7)


def test_map_reads_an_endless_iterator_within_its_window_and_cancels_the_rest(client):
    counter = itertools.count()
    results = client.map("nap", ({"seconds": 0 if n < 5 else 20} for n in counter), window=10, caller="endless")
    assert all(result.ok for result in itertools.islice(results, 5))
    results.close()
    pulled = next(counter)
    assert pulled <= 16
    view = client.bind(caller="endless")
    eventually(lambda: len(view.failed(type="cancelled")) == pulled - 5)


def test_map_releases_results_once_delivered_but_keeps_keyed_ones(client):
    (result,) = client.map("add", [{"a": 1, "b": 1}])

    def is_gone(id):
        try:
            client.result(id)
        except UnknownCall:
            return True
        return False

    eventually(lambda: is_gone(result.id))
    first, second = (list(client.map("whoami", [{}, {}], key="rows")) for _ in range(2))
    assert first == second
    assert first[0].id != first[1].id
    client.release(first)
    eventually(lambda: is_gone(first[0].id))


def test_map_reads_its_items_on_the_caller_s_thread_and_passes_on_their_error(client):
    rows = sqlite3.connect(":memory:").execute("select 1 union all select 0")
    results = client.map("add", ({"a": 1 // a, "b": 1} for (a,) in rows))
    assert next(results).result == 2
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_async_map_gives_results_while_its_input_waits_for_them(fleet):
    async def main():
        answers = asyncio.Queue()

        async def items():
            total = 1
            while total < 100:
                yield {"a": total, "b": total}
                total = await answers.get()

        async with AsyncClient(fleet.server.url) as client:
            async for result in client.map("add", items()):
                answers.put_nowait(result.result)
            return result.result

    assert asyncio.run(main()) == 128


def test_map_waits_out_a_full_queue(fleet, monkeypatch):
    monkeypatch.setenv("CALLYARD_MAX_QUEUE_DEPTH", str(100))
    with Client(fleet.server.url) as client:
        assert [each.result for each in client.map("add", ({"a": n, "b": 0} for n in range(400)))] == list(range(400))


def test_batch_pipes_results_and_advances_without_its_producer(fleet):
    steps = [
        Step("add", {"b": "10"}, inputs={"a": "first.step.rows.1"}, after=["pause"], name="sum"),
        Step("echo", {"value": {"rows": [1, "2"], "text": "$sum"}}, name="first.step"),
        Step("nap", {"seconds": 0.3}, name="pause"),
        Step("echo", inputs={"value": "sum"}),
    ]
    with Client(fleet.server.url) as producer:
        id = producer.batch(steps).id
    with Client(fleet.server.url) as other:
        batch = other.get_batch(id)
        results = batch.wait()
        assert [results[0].result, results[1].result["text"], results[3].result] == [12, "$sum", 12]
        assert batch.progress().model_dump() == {"total": 4, "finished": 4, "succeeded": 4, "failed": 0, "running": 0}


@pytest.mark.parametrize(
    ("mode", "continue_on_error", "types"),
    [
        ("sequential", False, ["execution", "dependency_failed", "dependency_failed", "dependency_failed"]),
        ("sequential", True, ["execution", None, None, "dependency_failed"]),
        ("parallel", False, ["execution", None, "dependency_failed", "dependency_failed"]),
        ("parallel", True, ["execution", None, None, "dependency_failed"]),
    ],
)
def test_failed_step_stops_those_that_depend_on_it(client, mode, continue_on_error, types):
    steps = [
        Step("misbehave", {"how": "raise"}, name="bad"),
        Step("echo"),
        Step("echo", after=["bad"]),
        Step("echo", inputs={"value": "bad"}),
    ]
    results = client.batch(steps, mode, continue_on_error).wait()
    assert [result.error and result.error.type for result in results] == types


@pytest.mark.parametrize("reference", ["text", "text.missing"])
def test_piped_argument_is_checked_when_it_arrives(client, reference):
    steps = [Step("echo", {"value": "words"}, name="text"), Step("add", {"b": 1}, inputs={"a": reference})]
    piped = client.batch(steps).wait()[1]
    assert (piped.error.type, piped.error.details[0].parameter, piped.attempts) == ("validation", "a", 0)


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([Step("echo", name="a", after=["b"]), Step("echo", name="b", inputs={"value": "a"})], "cycle"),
        ([Step("echo", name="a", after=["a"])], "cycle"),
        ([Step("echo", inputs={"value": "nobody.body"})], "no step's name"),
        ([Step("echo", name="a"), Step("echo", name="a")], "Two steps"),
        ([Step("echo"), Step("ecko")], "Step 2: There is no tool"),
        ([Step("echo"), Step("add", {"a": "x", "b": 1})], "Step 2: Invalid"),
        ([Step("echo", name="a"), Step("add", {"b": "x"}, inputs={"a": "a"})], "Step 2.*b"),
        ([Step("echo", name="a"), Step("add", {"a": 1, "b": 1}, inputs={"c": "a"})], "no parameter 'c'"),
        ([Step("echo")] * 10_001, "at most 10,000"),
    ],
)
def test_bad_batch_is_refused_before_anything_runs(client, steps, why):
    view = client.bind(caller="bad batches")
    with pytest.raises(InvalidBatch, match=why):
        view.batch(steps)
    assert view.audit(limit=1) == []


def test_cancelled_batch_ends_every_step_and_a_long_chain_fails_whole(client):
    batch = client.batch([Step("nap", {"seconds": 20}), Step("echo")], "sequential")
    assert batch.wait(timeout=0.05)[1].status == "blocked"
    assert [result.error.type for result in batch.cancel()] == ["cancelled", "cancelled"]
    chain = client.batch([Step("misbehave", {"how": "raise"})] + [Step("echo")] * 9_999, "sequential")
    assert {result.error.type for result in chain.wait()[1:]} == {"dependency_failed"}
    assert client.batch([]).wait() == []
