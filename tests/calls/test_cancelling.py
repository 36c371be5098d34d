import asyncio

import pytest

from callyard import AsyncClient, Client
from tests.rig import eventually


def nothing_is_held(fleet):
    return not fleet.server.redis.keys("callyard:held:*")


@pytest.mark.parametrize("tool", ["sleep", "nap"])
def test_cancel_stops_a_running_tool(fleet, client, tool):
    id = client.submit(tool, {"seconds": 25}).id
    eventually(lambda: client.result(id).status == "running")
    assert client.cancel(id).error.type == "cancelled"
    eventually(lambda: nothing_is_held(fleet), timeout=10)
    assert client.result(id).error.type == "cancelled"


def test_cancel_leaves_a_final_result_and_stops_a_delayed_call(client):
    done = client.call("add", {"a": 1, "b": 1})
    assert client.cancel(done.id) == done
    cancelled = client.cancel(client.submit("add", {"a": 1, "b": 1}, countdown=0.2).id)
    assert client.call("add", {"a": 1, "b": 1}, countdown=0.3).ok
    assert (client.result(cancelled.id).error.type, client.result(cancelled.id).attempts) == ("cancelled", 0)


def test_timeout_covers_retries_and_then_cancels(client):
    result = client.call("flaky", {"failures": 1, "retry_after": 20}, timeout=0.5)
    assert (result.error.type, result.error.cause, result.error.limit.value) == ("cancelled", "timeout", 0.5)
    assert client.result(result.id) == result


@pytest.mark.parametrize(("key", "ends_as"), [(None, "error"), ("goes on", "success")])
def test_cancelling_the_awaiting_task_cancels_a_call_without_a_key(fleet, key, ends_as):
    async def main():
        async with AsyncClient(fleet.server.url) as client:
            updates = asyncio.Queue()
            arguments = {"count": 2, "seconds": 0.5}
            task = asyncio.create_task(client.call("steps", arguments, key=key, on_update=updates.put_nowait))
            id = (await updates.get()).id
            task.cancel()
            return await client.wait(id)

    assert asyncio.run(main()).status == ends_as


def test_a_timeout_says_when_no_worker_took_the_call(rig):
    url = rig.server().url
    rig.worker(url, "tests.toolboxes.everyday:tools").close()
    with Client(url) as client:
        error = client.call("add", {"a": 1, "b": 2}, timeout=0.1).error

    assert (error.type, error.cause) == ("cancelled", "timeout")
    assert "No worker had taken it" in error.message
