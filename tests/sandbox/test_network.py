"""What each network grant reaches. Every address here is that of a listener that the tests made."""

import pytest

from tests.rig import eventually

CLIENTS = ["httpx_get", "httpx_async_get", "requests_get", "urllib_get"]


def refused_by(result):
    assert result.error and result.error.type == "security", result
    return result.error.limit.name


@pytest.mark.parametrize("client", CLIENTS)
def test_a_listed_host_is_reached_by_name_with_and_without_tls(run, sites, client):
    for url in (f"https://localhost:{sites.secure.port}/", f"http://localhost:{sites.plain.port}/"):
        result = run("listed", client, url=url)
        assert (result.error, result.result) == (None, "hello")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_unlisted_host_is_refused(run, sites, client, scheme):
    visits = sites.unlisted.visits
    assert refused_by(run("listed", client, url=f"{scheme}://localhost:{sites.unlisted.port}/")) == "network"
    assert sites.unlisted.visits == visits


@pytest.mark.parametrize("client", CLIENTS)
def test_a_redirect_is_judged_like_any_request(run, sites, client):
    url = f"http://localhost:{sites.plain.port}/redirect?http://localhost:{sites.unlisted.port}/"
    assert refused_by(run("listed", client, url=url)) == "network"
    assert run("unrestricted", client, url=url).result == "hello"


@pytest.mark.parametrize("client", CLIENTS)
def test_by_default_there_is_no_network(run, sites, client):
    assert refused_by(run("default", client, url=f"http://localhost:{sites.plain.port}/")) == "network"


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "LOCALHOST.", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]"]
)
def test_public_does_not_include_loopback_in_any_spelling(run, sites, host):
    visits = sites.plain.visits
    assert refused_by(run("public", "urllib_get", url=f"http://{host}:{sites.plain.port}/")) == "network"
    assert sites.plain.visits == visits


@pytest.mark.parametrize("policy", ["public", "listed", "generous"])
def test_the_proxy_cannot_be_bypassed(run, sites, policy):
    assert refused_by(run(policy, "ping", address=["127.0.0.1", sites.plain.port])) == "tcp_ports"


def test_a_granted_port_is_reached_directly_by_name(run, sites):
    assert run("generous", "ping", address=["localhost", sites.by_port.port]).result


def test_a_refusal_is_audited_even_when_the_tool_catches_it(yard, run, sites):
    result = run("listed", "swallow_a_refusal", url=f"http://localhost:{sites.unlisted.port}/")
    assert result.ok
    eventually(lambda: f"localhost:{sites.unlisted.port}" in str(yard.audit(result.id)))


def test_usage_counts_bytes_where_all_of_them_are_seen(run, sites):
    result = run("listed", "post", url=f"http://localhost:{sites.plain.port}/", size=3_000_000)
    assert result.result == 3_000_000
    assert result.usage.network_bytes == pytest.approx(6_000_000, abs=1000)
    assert run("default", "sqlite").usage.network_bytes == 0
    assert run("unrestricted", "sqlite").usage.network_bytes is None
