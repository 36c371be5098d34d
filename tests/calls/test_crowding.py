"""A call does not fail because of what runs beside it."""

import textwrap

import pytest

from callyard import Client, local
from callyard.runtime.crew import CORES
from callyard.store import keys
from tests.rig import eventually


@pytest.fixture(scope="module")
def crowded(module_rig):
    url = module_rig.server().url
    module_rig.worker(url, "tests.toolboxes.crowds:tools")
    with Client(url) as client:
        yield client


@pytest.mark.parametrize(("tool", "seconds", "count"), [("block_softly", 0.2, 7), ("block_hard", 0.05, 24)])
def test_async_calls_that_each_block_within_their_limit_all_succeed(crowded, tool, seconds, count):
    assert [result.error for result in crowded.map(tool, [{"seconds": seconds}] * count)] == [None] * count


def test_a_call_that_others_held_up_is_not_blamed_once_the_loop_turns_again(crowded):
    calls = [{"seconds": 0.35}, {"seconds": 0.35}, {"seconds": 0, "then_wait": 0.35}]
    assert [result.error for result in crowded.map("block_hard", calls)] == [None] * 3


def test_tool_that_waits_a_moment_and_then_computes_does_not_swamp_the_cores(crowded):
    spans = [result.result for result in crowded.map("fetch_and_compute", [{"cpu_seconds": 0.03}] * 20 * CORES)]
    at_once = max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans)
    assert at_once <= 8 * CORES


def test_calls_wait_for_a_working_runner_when_no_more_lifespans_can_open(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "kit.py").write_text(f"""
import time
from pathlib import Path
from callyard import Sandbox, Toolbox

state = Path({str(tmp_path / "state")!r})
tools = Toolbox(max_retries=0, sandbox=Sandbox(write_paths=[state]))

@tools.lifespan
async def only_connection():
    (state / "taken").touch(exist_ok=False)
    yield

@tools.tool
def query() -> str:
    time.sleep(0.05)
    return "rows"
""")
    with local(tmp_path / "kit.py") as client:
        assert client.call("query").result == "rows"
        assert [result.result for result in client.map("query", [{}] * 6)] == ["rows"] * 6


def test_limits_and_beats_go_on_when_an_idle_runner_cannot_be_inspected(rig, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        textwrap.dedent("""
        import sys

        if "worker" in sys.orig_argv:
            from callyard.runtime import watchdog

            def inspect(runner, now, inspect=watchdog.inspect):
                if runner.ready and not runner.jobs and not runner.dying:
                    raise OSError("planted fault")
                inspect(runner, now)

            watchdog.inspect = inspect
        """)
    )
    server = rig.server()
    worker = rig.worker(server.url, "tests.toolboxes.everyday:tools", env={"PYTHONPATH": tmp_path, "lease": 2})
    with Client(server.url) as client:
        assert client.call("add", {"a": 1, "b": 2}).result == 3
        eventually(lambda: "planted fault" in worker.logs())
        for _ in range(2):
            renewed = server.redis.zrange(keys.LEASES, 0, 0, withscores=True)
            eventually(lambda renewed=renewed: server.redis.zrange(keys.LEASES, 0, 0, withscores=True) != renewed)
        assert client.call("misbehave", {"how": "sleep"}).error.type == "timeout"
