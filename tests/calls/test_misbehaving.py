import asyncio

import psutil
import pytest

from callyard import AsyncClient, Client, local
from tests.rig import eventually

OUTCOMES = {
    "sleep": ("timeout", "soft_time_limit"),
    "swallow": ("timeout", "soft_time_limit"),
    "swallow everything": ("timeout", "soft_time_limit"),
    "never give up": ("timeout", "time_limit"),
    "spin in C": ("timeout", "time_limit"),
    "backtrack": ("timeout", "soft_time_limit"),
    "sys.exit": ("execution", None),
    "os._exit": ("worker_lost", "max_losses"),
    "segfault": ("worker_lost", "max_losses"),
    "close descriptors": ("worker_lost", "max_losses"),
    "raise": ("execution", None),
    "object": ("result_validation", None),
    "nan": ("result_validation", None),
}
ASYNC_OUTCOMES = {
    "wait": "timeout",
    "ignore cancellation": "timeout",
    "cancel itself": "execution",
    "sleep": "timeout",
    "spin in C": "timeout",
    "sys.exit": "execution",
    "segfault": "worker_lost",
}


def among_innocents(url, tool, how, innocent, count):
    async def main():
        async with AsyncClient(url) as client:
            # Once the tool is known to be quick, its calls travel in parcels.
            await asyncio.gather(*(client.call(tool, {"how": innocent}) for _ in range(count)))
            hows = [innocent] * (count // 2) + [how] + [innocent] * (count // 2)
            results = await asyncio.gather(*(client.call(tool, {"how": each}) for each in hows))
            return results.pop(count // 2), results

    return asyncio.run(main())


@pytest.mark.parametrize("how", OUTCOMES)
def test_plain_tool_gets_its_result_and_the_rest_of_its_parcel_runs_once(fleet, how):
    culprit, others = among_innocents(fleet.server.url, "misbehave", how, "well", 60)
    assert (culprit.error.type, culprit.error.limit and culprit.error.limit.name) == OUTCOMES[how]
    assert "Traceback" not in culprit.error.message
    assert {(result.result, result.attempts) for result in others} == {("fine", 1)}


@pytest.mark.parametrize("how", ASYNC_OUTCOMES)
def test_async_tool_gets_its_result_and_those_in_its_loop_succeed(fleet, how):
    culprit, others = among_innocents(fleet.server.url, "misbehave_async", how, "well", 6)
    assert culprit.error.type == ASYNC_OUTCOMES[how]
    assert {result.result for result in others} == {"fine"}


def test_async_calls_share_a_runner_and_plain_ones_do_not(client):
    client.call("nap", {"seconds": 0})
    before = client.metrics()
    shared = list(client.map("nap", [{"seconds": 0.3}] * 50))
    assert len({result.result for result in shared}) == 1
    assert {(result.usage.cpu_seconds, result.usage.memory_mb) for result in shared} == {(None, None)}
    assert client.metrics().tools["nap"].cpu_seconds > before.tools["nap"].cpu_seconds
    assert len({result.result for result in client.map("sleep", [{"seconds": 0.5}] * 8)}) > 2


def test_what_a_tool_prints_is_logged_under_its_call_s_id(fleet, client):
    result = client.call("misbehave", {"how": "print"})
    assert result.result == "fine"

    def said():
        return [line["message"] for line in fleet.worker.records() if line.get("call_id") == result.id]

    eventually(lambda: len(said()) == 3)
    assert said() == ["said by print", "INFO tests.toolboxes.everyday: said by logging", "said by C"]


def test_thread_that_goes_on_computing_after_its_call_is_stopped(client):
    pid = client.call("misbehave", {"how": "leave a thread"}).result
    eventually(lambda: not psutil.pid_exists(pid))


def test_variable_that_the_toolbox_did_not_name_gets_advice(client):
    error = client.call("misbehave", {"how": "unnamed variable"}).error
    assert error.type == "execution"
    assert "HOME_TOWN. Its operator must name it in Toolbox(env=[...])" in error.message


def test_lone_surrogate_in_a_result_is_replaced(client):
    assert client.call("misbehave", {"how": "surrogate"}).result == "a\ufffd"


def test_lifespan_that_fails_gives_its_error_and_is_closed_when_it_opened(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "kit.py").write_text(f"""
from pathlib import Path
from callyard import Sandbox, Toolbox

state = Path({str(tmp_path / "state")!r})
tools = Toolbox(max_retries=0, sandbox=Sandbox(write_paths=[state]))

@tools.lifespan
async def resources():
    if not (state / "up").exists():
        raise ConnectionRefusedError(111, "Connection refused")
    yield
    (state / "closed").touch()

@tools.tool
def ping() -> str:
    return "pong"
""")
    with local(tmp_path / "kit.py") as client:
        assert client.call("ping").error.type == "network_error"
        (tmp_path / "state" / "up").touch()
        assert client.call("ping").result == "pong"
    assert (tmp_path / "state" / "closed").exists()


def test_runners_keep_to_the_worker_s_cap_and_retire_when_idle(rig):
    url = rig.server().url
    worker = rig.worker(url, "tests.toolboxes.everyday:tools", env={"max_runners": 3, "runner_idle": 0.5})
    with Client(url) as client:
        pids = {result.result for result in client.map("sleep", [{"seconds": 0.1}] * 12)}
        assert len(pids) == 3
        assert client.call("shop.lookup_order", {"order_id": "1"}).ok  # another warm parent's turn
    eventually(lambda: not any(map(psutil.pid_exists, pids)))
    assert worker.process.poll() is None
