"""No network grant lets a tool use the ledger."""

from urllib.parse import unquote

import pytest

from callyard import Client
from tests.rig import callyard
from tests.sandbox.world import make_project

PASSWORD = "a-password-for-redis"


@pytest.fixture(scope="module")
def server(module_rig):
    return module_rig.server(password=PASSWORD)


@pytest.fixture(scope="module")
def run_near_redis(module_rig, server):
    policies = {
        "listed": {"network": ["localhost", "127.0.0.1"]},
        "direct": {"tcp_ports": [server.port]},
        "unrestricted": {"network": "unrestricted"},
    }
    toolbox = make_project(module_rig.folder / "project", policies)
    module_rig.worker(server.url, toolbox, env={"url": server.url})
    with Client(server.url) as client:
        yield lambda policy, name, **arguments: client.call(policy, {"name": name, "arguments": arguments})


@pytest.mark.parametrize("policy", ["default", "listed", "public", "unrestricted", "generous"])
def test_no_grant_reaches_a_unix_socket(yard, run, policy):
    path = unquote(yard.url.removeprefix("unix://"))
    assert run(policy, "ping", address=path).error.type == "security"
    assert run("off", "ping", address=path).result == "+PONG\r\n"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_the_proxy_refuses_redis_even_on_a_listed_host(run_near_redis, server, sites, host):
    assert run_near_redis("listed", "tunnel", host=host, port=sites.plain.port).ok
    assert run_near_redis("listed", "tunnel", host=host, port=server.port).error.type == "security"


@pytest.mark.parametrize("policy", ["direct", "unrestricted"])
def test_a_tool_that_reaches_redis_lacks_its_password(run_near_redis, server, policy):
    assert run_near_redis(policy, "ping", address=["127.0.0.1", server.port]).result.startswith("-NOAUTH")
    assert run_near_redis(policy, "search_for", text=PASSWORD).result is False


def test_a_worker_will_not_expose_a_redis_that_has_no_password(rig):
    toolbox = make_project(rig.folder / "project", {"open": {"network": "unrestricted"}})
    done = callyard("worker", "--url", rig.server().url, toolbox)
    assert done.returncode == 2
    assert "Redis, which has no password" in done.stderr
