import asyncio
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callyard import AsyncClient, Client, Result, SetupError, Toolbox, Unavailable, UnknownCall
from tests.rig import ROOT, eventually, free_port
from tests.toolboxes.everyday import tools


def test_call_gives_a_structured_result(client):
    result = client.call("add", '{"a": "2", "b": 3}')
    as_json = result.model_dump(mode="json")
    assert list(as_json) == ["id", "tool", "status", "result", "error", "attempts", "usage"]
    assert (result.tool, result.status, result.result, result.error, result.attempts) == ("add", "success", 5, None, 1)
    assert result.usage.seconds > 0
    assert result.usage.memory_mb > 10
    assert result.usage.network_bytes == 0
    assert Result.model_validate(as_json) == result


def test_result_can_be_polled_and_awaited_from_another_client(client):
    with Client(client.url) as other:
        other.tools()
        submitted = client.submit("sleep", {"seconds": 1})
        assert submitted.status == "queued"
        assert other.wait(submitted.id, timeout=0.01).status in ("queued", "running")
        final = other.wait(submitted.id)
    assert final.ok
    assert client.result(submitted.id) == final


def test_refused_call_is_final_at_once_and_never_runs(client):
    refused = client.submit("add", {"a": "two", "c": 1})
    assert (refused.status, refused.error.type, refused.attempts) == ("error", "validation", 0)
    assert {detail.parameter for detail in refused.error.details} == {"a", "b", "c"}
    assert client.result(refused.id) == refused
    assert [event.event for event in client.audit(refused.id)] == ["error"]


@pytest.mark.parametrize("name", ["addd", "", "x" * 100_000, "a\nb\x1b[2J", "\ud800"])
def test_unknown_tool_is_not_found(client, name):
    result = client.call(name, {})
    assert result.error.type == "not_found"
    assert "add" in result.error.message
    assert result.tool.isprintable()
    assert name not in client.metrics().tools


@pytest.mark.parametrize("id", ["nothing", "", "x" * 1000, "\ud800", None])
def test_unknown_id_raises(client, id):
    for method in (client.result, client.wait, client.cancel, client.approve, client.retry, client.get_batch):
        with pytest.raises(UnknownCall):
            method(id)


def test_validate_converts_and_queues_nothing(client):
    before = client.metrics().tools.get("probe")
    assert client.validate("probe", {"pages": "1,2"}).arguments == {"pages": [1, 2]}
    assert [error.parameter for error in client.validate("probe", {"count": 2.5}).errors] == ["count"]
    assert not client.validate("nothing", {}).valid
    assert client.metrics().tools.get("probe") == before


def test_catalog_describes_the_tools(client):
    spec = client.tool("shop.lookup_order")
    assert spec.description == "Return the status of an order."
    assert spec.parameters["required"] == ["order_id"]
    assert spec in client.tools()
    assert client.tool("nothing") is None


def test_tool_knows_its_call(client):
    result = client.call("whoami", caller="agent-7", context={"tenant": ["ü", 2**70]})
    seen = result.result
    assert (seen["id"], seen["attempt"], seen["caller"]) == (result.id, 1, "agent-7")
    assert seen["context"] == {"tenant": ["ü", 2**70]}
    assert client.call("whoami").result["context"] is None


def test_tools_see_only_their_own_toolbox_s_variables(client):
    variables = client.call("variables").result
    assert (variables["SHOP_REGION"], variables["SHOP_KEY"]) == ("north", "***")
    assert not any(name.startswith(("CALLYARD", "PYTEST")) for name in variables)
    assert client.call("shop.lookup_order", {"order_id": "1"}).result["sees_key"] is False


@pytest.mark.parametrize(
    "options",
    [{"priority": 101}, {"priority": 1.5}, {"countdown": -1}, {"expires": float("nan")}, {"timeout": "soon"},
     {"key": ""}, {"caller": "a\nb"}, {"context": object()}, {"context": "x" * 70_000}, {"prority": 1}],
)  # fmt: skip
def test_bad_option_is_named(client, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        client.call("add", {"a": 1, "b": 1}, **options)


@pytest.mark.parametrize("size", [16_382, 16_383, 5_000_000])
def test_large_values_come_back_whole_by_every_route(client, size):
    value = "é" + "x" * (size - 2)
    result = client.call("echo", {"value": value})
    assert result.result == client.result(result.id).result == client.wait(result.id).result == value
    assert next(client.map("echo", [{"value": value}])).result == value


def test_values_past_the_limits_are_refused_without_retry(client):
    assert client.call("echo", {"value": "x" * 2**24}).error.type == "validation"
    result = client.call("text", {"size": 2**24})
    assert (result.error.type, result.attempts, result.error.limit.value) == ("resource_limit", 1, 2**24)


def test_progress_reaches_the_waiter(client):
    updates = []
    assert client.call("steps", {"count": 3, "seconds": 0.2}, on_update=updates.append).result == 3
    assert updates[-1].progress == {"done": 3, "total": 3, "message": "working"}


def test_thousands_of_waiters_share_two_connections(fleet):
    async def main():
        before = fleet.server.redis.info("stats")["total_connections_received"]
        async with AsyncClient(fleet.server.url) as client:
            results = await asyncio.gather(*(client.call("add", {"a": n, "b": 1}) for n in range(3000)))
        assert [result.result for result in results] == list(range(1, 3001))
        return fleet.server.redis.info("stats")["total_connections_received"] - before

    assert asyncio.run(main()) < 6  # Celery may have opened one meanwhile


def test_client_that_is_dropped_unclosed_leaves_no_connection_and_no_noise(fleet):
    code = f"""
import gc, psutil
from callyard import Client, Step
from tests.rig import eventually

for _ in range(5):
    assert Client({fleet.server.url!r}).batch([Step("echo")]).wait()[0].ok
eventually(lambda: gc.collect() >= 0 and not psutil.Process().net_connections())
kept = Client({fleet.server.url!r})
kept.call("echo")
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_async_client_serves_one_event_loop_after_another(fleet):
    client = AsyncClient(fleet.server.url)
    assert [asyncio.run(client.call("add", {"a": n, "b": 1})).result for n in range(3)] == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_client_is_safe_across_threads_and_forks(client):
    def add(n):
        return client.call("add", {"a": n, "b": n}).result

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(add, range(200))) == list(range(0, 400, 2))
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    children = [context.Process(target=lambda n=n: answers.put(add(n))) for n in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert sorted(answers.get() for _ in children) == [0, 2, 4]
    assert add(21) == 42


def test_client_with_a_toolbox_queues_before_any_worker_and_the_catalog_outlives_workers(rig):
    url = rig.server().url
    with Client(url, toolbox=tools) as early, Client(url) as plain:
        assert "no worker has published" in plain.call("add", {"a": 1, "b": 2}).error.message
        id = early.submit("add", {"a": 1, "b": 2}).id
        worker = rig.worker(url, "tests.toolboxes.everyday:tools")
        assert plain.wait(id).result == plain.call("add", {"a": 1, "b": 2}).result == 3
        worker.kill()
        assert plain.submit("add", {"a": 1, "b": 2}).status == "queued"
        plain.forget("add")
        assert plain.tool("add") is None


def test_worker_checks_again_what_another_version_accepted(client):
    newer = Toolbox()
    newer.add(lambda **_: None, name="add", description="", schema={"type": "object"})
    with Client(client.url, toolbox=newer) as lax:
        result = lax.call("add", {"a": True, "b": 1})
    assert (result.error.type, result.attempts) == ("validation", 1)


def test_unreachable_redis_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("CALLYARD_UNAVAILABLE_AFTER", "0.3")
    port = free_port()
    with Client(f"redis://:hunter2@127.0.0.1:{port}") as client, pytest.raises(Unavailable) as raised:
        client.call("add")
    assert f"127.0.0.1:{port}" in str(raised.value)
    assert "hunter2" not in str(raised.value)
    with pytest.raises(SetupError, match="redis://host"):
        Client("http://127.0.0.1")


def test_view_lists_runs_and_sees_only_its_own(client):
    ours = client.bind(caller="ours", context={"tenant": 1}, tools=["shop.*", "whoami"])
    assert [spec.name for spec in ours.tools()] == ["shop.lookup_order", "whoami"]
    hidden = ours.call("add", {"a": 1, "b": 1})
    assert hidden.error.type == "not_found"
    assert "echo" not in hidden.error.message
    assert ours.bind(tools=["*"]).call("add", {"a": 1, "b": 1}).error.type == "not_found"
    mine = ours.call("whoami")
    assert (mine.result["caller"], mine.result["context"]) == ("ours", {"tenant": 1})
    assert ours.result(mine.id) == mine
    theirs = client.bind(caller="theirs")
    for method in (theirs.result, theirs.wait, theirs.cancel, theirs.approve, theirs.deny, theirs.retry):
        with pytest.raises(UnknownCall):
            method(mine.id)
    assert theirs.audit(mine.id) == []
    with pytest.raises(ValueError, match="bound"):
        ours.call("whoami", caller="theirs")
    with pytest.raises(ValueError, match="bound"):
        ours.call("whoami", context={"tenant": 2})


def test_same_key_is_the_same_call(client):
    key = f"key-{time.time()}"
    barrier = threading.Barrier(3)

    def send(arguments):
        barrier.wait()
        return client.call("echo", arguments, key=key)

    with ThreadPoolExecutor(3) as threads:
        results = list(
            threads.map(send, [{"value": {"a": 1, "b": 2}}, '{"value": {"b": 2, "a": 1}}', {"value": {"a": 1, "b": 2}}])
        )
    assert len({result.id for result in results}) == 1
    assert [event.event for event in client.audit(results[0].id)] == ["queued", "running", "success"]
    assert client.submit("echo", {"value": {"a": 1, "b": 2}}, key=key) == results[0]
    assert client.call("echo", {"value": 2}, key=key).error.type == "validation"
    assert client.result(results[0].id).ok
    assert client.call("echo", {"value": 2}, key=key, caller="another").result == 2


def test_same_key_with_other_arguments_in_one_round_trip_is_refused(fleet):
    async def main():
        async with AsyncClient(fleet.server.url) as client:
            await client.tools()
            return await asyncio.gather(*(client.call("echo", {"value": n}, key="clash") for n in (1, 2, 1)))

    first, second, third = asyncio.run(main())
    assert (first.result, second.error.type, third) == (1, "validation", first)


def test_countdown_delays_and_expires_ends(client):
    began = time.monotonic()
    assert client.call("add", {"a": 1, "b": 1}, countdown=0.3, expires=5).ok
    assert time.monotonic() - began >= 0.3
    with Client(client.url, toolbox=_unserved()) as lonely:
        assert lonely.call("unserved", expires=0.1).error.type == "expired"
        id = lonely.submit("unserved", expires=0.1).id
        eventually(lambda: any(event.call_id == id and event.detail == "expired" for event in client.audit()))


def _unserved():
    toolbox = Toolbox()
    toolbox.add(lambda: None, name="unserved")
    return toolbox
