"""The Dockerfile's image and compose's services, in runc under the restrictions that compose names."""

import json
import re
from pathlib import Path

import pytest

from callyard.settings import Settings
from tests.containers.compose import SECRETS, seconds
from tests.containers.runc import bind
from tests.containers.stack import Stack
from tests.rig import eventually

pytestmark = [pytest.mark.ci, pytest.mark.timeout(900)]

CLIENT = "import json, callyard; client = callyard.Client(); print(json.dumps({}))"


@pytest.fixture(scope="module")
def stack(module_rig):
    return Stack(module_rig)


@pytest.fixture
def prober(stack):
    """A second worker, which serves probes.py."""
    mount = bind(Path(__file__).with_name("probes.py"), "/app/probes.py")
    worker = stack.start("worker", [mount], command=["callyard", "worker", "probes:tools"])
    yield worker
    worker.close()


def call(container, tool, **arguments):
    done = container.run("callyard", "call", tool, json.dumps(arguments))
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def evaluate(container, expression):
    done = container.run("python", "-c", CLIENT.format(expression))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def count_holding(container, ids):
    return evaluate(container, f"sum(bool(client.result(id).progress) for id in {ids})")


def redis_setting(stack, name):
    return stack.redis.run("redis-cli", "config", "get", name).stdout.split()[1]


def test_restrictions_are_in_force(stack):
    status = dict(re.findall(r"(\w+):\s+(\S+)", stack.worker.run("cat", "/proc/1/status").stdout))
    assert (status["Name"], status["Uid"], status["Gid"]) == ("init", "65534", "65534")
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert "Read-only file system" in stack.worker.run("touch", "/app/new").stderr
    assert stack.worker.run("df", "--output=size", "-h", "/tmp").stdout.split() == ["Size", "256M"]
    # A limit's file depends on the version of cgroups.
    files = "pids.max memory.max cpu.max pids/pids.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us"
    limits = stack.worker.run("sh", "-c", f"cd /sys/fs/cgroup && cat {files}").stdout.split()
    assert limits[:3] == ["2048", str(4 * 2**30), "200000"]


def test_call_runs(stack):
    assert call(stack.worker, "calculate", expression="2+2")["result"] == 4


def test_sandboxed_http_call_runs_through_the_proxy(stack):
    result = call(stack.worker, "convert", amount=100, source="USD", target="EUR")
    assert result["result"]["converted"] == 92
    assert result["usage"]["network_bytes"] > 0


def test_sandbox_closes_a_file_that_the_container_leaves_open(stack, prober):
    path = "/app/workers/data/orders.json"
    assert "A-1001" in prober.run("cat", path).stdout
    assert call(prober, "read", path=path)["error"]["type"] == "security"


def test_producer_shows_its_results(stack):
    producer = stack.start("producer")
    eventually(lambda: producer.says("30 days"), timeout=60)
    assert producer.logs().count("success:") == 4
    producer.close()


def test_flower_needs_the_login(stack):
    flower = stack.start("flower")
    get = "import httpx; print(httpx.get('http://flower:5555/', auth={}).status_code)"
    login = tuple(SECRETS["CALLYARD_FLOWER_LOGIN"].split(":"))

    def status(auth):
        assert flower.process.poll() is None, flower.logs()
        return flower.run("python", "-c", get.format(auth)).stdout.strip()

    assert eventually(lambda: status(login), timeout=60) == "200"
    assert status(None) == "401"
    flower.close()


def test_redis_needs_its_password_and_never_evicts(stack):
    assert "NOAUTH" in stack.redis.run("env", "-u", "REDISCLI_AUTH", "redis-cli", "ping").stdout
    assert redis_setting(stack, "maxmemory-policy") == "noeviction"
    assert redis_setting(stack, "appendfsync") == "always"
    assert 0 < int(redis_setting(stack, "maxmemory")) <= int(stack.services["redis"]["mem_limit"]) / 2


def test_accepted_call_outlives_the_redis_container(stack):
    id = evaluate(stack.worker, "client.submit('calculate', {'expression': '6*7'}, countdown=3).id")
    stack.redis.send("KILL")
    stack.redis.process.wait(30)
    assert not stack.worker.is_healthy()
    stack.redis = stack.start("redis")
    assert evaluate(stack.worker, f"client.wait({id!r}, 60).result") == 42
    eventually(stack.worker.is_healthy, timeout=60)


def test_stopped_worker_finishes_its_call_and_exits(stack, prober):
    id = evaluate(stack.worker, "client.submit('hold', {'seconds': 10}).id")
    eventually(lambda: count_holding(stack.worker, [id]))
    prober.send("TERM")
    assert prober.process.wait(seconds(prober.service["stop_grace_period"])) == 0
    assert evaluate(stack.worker, f"client.result({id!r}).result") == "finished"


def test_limits_leave_room_for_every_runner(stack, prober):
    most = Settings().max_runners
    ids = evaluate(stack.worker, f"[client.submit('hold', {{'seconds': 280}}).id for _ in range({most})]")
    eventually(lambda: count_holding(stack.worker, ids) == most, timeout=120)
    assert prober.is_healthy()
    assert evaluate(stack.worker, f"[client.cancel(id).attempts for id in {ids}]") == [1] * most
