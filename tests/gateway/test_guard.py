"""What both gateways refuse."""

from contextlib import suppress

import pytest

from tests.gateway.running import head, refusal, secret, start


@pytest.fixture(params=["/v1/calls", "/mcp"])
def post(request, fleet):
    gateway = request.getfixturevalue("mcp_http" if request.param == "/mcp" else "api")
    return lambda headers: gateway.http.post(request.param, headers=headers, json={})


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", f"Basic {secret('ada')}", b"Bearer \xff"])
def test_missing_or_wrong_token_is_unauthorized(post, header):
    response = post({"Authorization": header} if header else {})
    assert refusal(response) == (401, "unauthorized")
    assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "evil.example"}, (421, "wrong_host")),
        ({"Host": "localhost.evil.example:80"}, (421, "wrong_host")),
        ({"Host": "127.0.0.1.evil.example"}, (421, "wrong_host")),
        ({"Origin": "https://evil.example"}, (403, "forbidden")),
        ({"Origin": "null"}, (403, "forbidden")),
        ({"Callyard-Approver": secret("ada")}, (403, "forbidden")),
        ({"Authorization": f"Bearer {secret('boss')}"}, (403, "forbidden")),
    ],
)
def test_good_token_does_not_excuse_the_rest(post, headers, expected):
    assert refusal(post({"Authorization": f"Bearer {secret('ada')}"} | headers)) == expected


@pytest.mark.parametrize("host", ["localhost:1", "[::1]:8000", "Tools.Example.com"])
def test_own_hosts_are_served(api, host):
    assert api.http.get("/health", headers={"Host": host}).json() == {"status": "ok"}


def test_allowed_origin_gets_cors_headers(api):
    origin = {"Origin": "https://app.example.com"}
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for response in (
        api.http.options("/v1/calls", headers=origin | asked),
        api.call("ada", "echo", headers=origin),
    ):
        assert response.status_code == 200
        assert response.headers["Access-Control-Allow-Origin"] == origin["Origin"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{}",
        b'{"tool": 1}',
        b'{"tool": "echo"',
        b'{"tool": "\xff"}',
        b'{"tool": "\\ud800"}',
        b'{"tool": "echo", "priority": 1000}',
        b'{"tool": "echo", "arguments": {"value": NaN}}',
        pytest.param(b'{"tool": "echo", "arguments": ' + b"[" * 200_000, id="deep"),
    ],
)
def test_malformed_body_is_a_bad_request(api, body):
    assert refusal(api.ask("ada", "POST", "/v1/calls", content=body)) == (400, "bad_request")


@pytest.mark.parametrize("query", ["wait=soon", "wait=-1", "wait=nan", "wait=301", "timeout=1"])
def test_malformed_query_is_a_bad_request(api, query):
    assert refusal(api.ask("ada", "POST", f"/v1/calls?{query}", json={"tool": "echo"})) == (
        400,
        "bad_request",
    )


def test_unknown_route_and_method_are_refused_in_json(api):
    assert refusal(api.ask("ada", "GET", "/v1/failed")) == (404, "not_found")
    assert refusal(api.ask("ada", "PUT", "/v1/calls")) == (405, "method_not_allowed")


@pytest.mark.parametrize("content", [b" " * 400_000, [b" " * 100_000] * 4], ids=["whole", "chunked"])
def test_oversized_body_is_refused(api, content):
    assert refusal(api.ask("ada", "POST", "/v1/calls", content=content)) == (413, "too_large")


def test_oversized_body_is_refused_before_it_is_sent(mcp_http):
    with mcp_http.open(head("ada", "POST", "/mcp", "Content-Length: 99999999999")) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_slow_requests_are_cut_off(rig, fleet):
    api = start(rig, "serve", fleet.server.url, "--read-timeout", 1)
    with (
        api.open(head("ada", "POST", "/v1/calls", "Content-Length: 10") + "{") as slow_body,
        api.open(head("nobody", "POST", "/v1/calls", "Content-Length: 10") + "{") as refused,
        api.open("GET /health HTTP/1.1\r\nHo") as slow_head,
        api.open() as silent,
    ):
        assert slow_body.makefile("rb").read().startswith(b"HTTP/1.1 408")
        assert refused.makefile("rb").read().startswith(b"HTTP/1.1 401")
        assert slow_head.recv(1) == silent.recv(1) == b""


def test_endless_headers_are_cut_off(mcp_http):
    answer = b""
    with mcp_http.open("GET /mcp HTTP/1.1\r\nHost: localhost\r\n") as connection, suppress(ConnectionError):
        connection.sendall(b"Padding: " + b"x" * 2_000_000 + b"\r\n\r\n")
        answer = connection.recv(100)
    assert answer == b""


def test_no_secret_reaches_the_log(api, mcp_http):
    for gateway in (api, mcp_http):
        gateway.ask("nobody", "GET", "/mcp")
        gateway.ask("ada", "POST", "/mcp", content="{")
        assert "secret-of" not in gateway.logs()
