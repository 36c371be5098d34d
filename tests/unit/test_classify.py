import asyncio
import socket
import sqlite3
import ssl
import struct
import threading
import time
import urllib.request
from contextlib import closing, contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import httpx
import httpx2
import psycopg
import pytest
import requests
import trustme

from callyard import ToolError
from callyard.classify import classify


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/hang":
            self.rfile.read(1)  # Returns when the client gives up.
        elif url.path == "/cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nshort")
        elif url.path != "/drop":
            self.send_response(int(url.path[1:]))
            for value in parse_qs(url.query).get("after", []):
                self.send_header("Retry-After", value)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def url():
    with serving() as address:
        yield address


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def with_urllib(url, timeout):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=timeout) as response:
        response.read()


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.get(url, timeout=timeout).raise_for_status()


def with_httpx(url, timeout):
    httpx.get(url, timeout=timeout, trust_env=False).raise_for_status()


def with_httpx2(url, timeout):
    httpx2.get(url, timeout=timeout, trust_env=False).raise_for_status()


def with_async_httpx(url, timeout):
    async def get():
        async with httpx.AsyncClient(timeout=timeout, trust_env=False) as client:
            (await client.get(url)).raise_for_status()

    asyncio.run(get())


def failure_of(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return classify(error)
    pytest.fail("nothing was raised")


@pytest.fixture(params=[with_urllib, with_requests, with_httpx, with_httpx2, with_async_httpx])
def fetch(request):
    def fetch(url, timeout=10):
        failure = failure_of(request.param, f"{url}{'&' if '?' in url else '?'}appid=hunter2", timeout)
        assert "hunter2" not in failure.message
        return failure

    return fetch


@pytest.mark.parametrize(
    ("status", "type", "retryable"),
    [
        (404, "execution", False),
        (408, "timeout", True),
        (429, "rate_limit", True),
        (503, "server_error", True),
    ],
)
def test_http_status_decides(fetch, url, status, type, retryable):
    failure = fetch(f"{url}/{status}")
    assert (failure.type, failure.retryable, failure.retry_after) == (type, retryable, None)
    assert str(status) in failure.message


def test_retry_after_is_read_as_seconds_or_as_a_date(fetch, url):
    assert fetch(f"{url}/429?after=7").retry_after == 7
    assert 90 < fetch(f"{url}/503?after={quote(formatdate(time.time() + 120, usegmt=True))}").retry_after <= 120
    assert fetch(f"{url}/429?after=nan").retry_after is None


def test_refused_dropped_and_cut_connections_are_network_errors(fetch, url, closed_port):
    for address in (f"http://127.0.0.1:{closed_port}/", f"{url}/drop", f"{url}/cut"):
        assert fetch(address).type == "network_error"


def test_silent_server_is_a_timeout(fetch, url):
    assert fetch(f"{url}/hang", timeout=0.05).type == "timeout"


def test_bad_certificate_is_not_retried(fetch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with serving(tls) as address:
        failure = fetch(f"{address}/200")
    assert (failure.type, failure.retryable) == ("execution", False)
    assert "certificate" in failure.message


def test_postgres_that_is_down_is_retried(closed_port):
    failure = failure_of(psycopg.connect, host="127.0.0.1", port=closed_port, password="hunter2")
    assert (failure.type, failure.retryable) == ("database_connection", True)


@pytest.mark.parametrize(
    ("state", "words", "type"),
    [
        ("28P01", 'password authentication failed for user "app"', "execution"),
        ("3D000", 'database "shop" does not exist', "execution"),
        ("53300", "sorry, too many clients already", "database_connection"),
    ],
)
def test_postgres_login_is_retried_only_if_it_may_pass(state, words, type):
    def refuse():
        with listener.accept()[0] as connection:
            connection.recv(1024)
            fields = f"SFATAL\0C{state}\0M{words}\0\0".encode()
            connection.sendall(b"E" + struct.pack("!I", len(fields) + 4) + fields)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, daemon=True).start()
        dsn = f"host=127.0.0.1 port={listener.getsockname()[1]} user=app sslmode=disable gssencmode=disable"
        failure = failure_of(psycopg.connect, dsn)
    assert failure.type == type
    assert words in failure.message


def test_locked_sqlite_is_retried_and_bad_sql_is_not(tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as holder, closing(sqlite3.connect(path, timeout=0)) as waiter:
        assert failure_of(waiter.execute, "select * from locked").type == "execution"
        holder.execute("begin exclusive")
        assert failure_of(waiter.execute, "create table orders (id)").type == "temporary_unavailable"


def lookalike(name, *arguments, base=Exception, **attributes):
    """An exception with the name of one from a library that the tests do not install."""
    module, _, cls = name.rpartition(".")
    return type(cls, (base,), {"__module__": module, **attributes})(*arguments)


@pytest.mark.parametrize(
    ("error", "type"),
    [
        (psycopg.errors.AdminShutdown(), "database_connection"),
        (psycopg.errors.DeadlockDetected(), "temporary_unavailable"),
        (psycopg.errors.QueryCanceled(), "timeout"),
        (psycopg.errors.UniqueViolation(), "execution"),
        (lookalike("psycopg2.InterfaceError", "connection already closed"), "database_connection"),
        (lookalike("asyncpg.exceptions.TooManyConnectionsError", sqlstate="53300"), "database_connection"),
        (lookalike("asyncpg.exceptions.InvalidPasswordError", sqlstate="28P01"), "execution"),
        (lookalike("pymysql.err.OperationalError", 2003, "Can't connect"), "database_connection"),
        (lookalike("pymysql.err.OperationalError", 1045, "Access denied"), "execution"),
        (lookalike("sqlalchemy.exc.StatementError", orig=psycopg.OperationalError()), "database_connection"),
        (lookalike("sqlalchemy.exc.StatementError", orig=sqlite3.OperationalError("syntax")), "execution"),
        (lookalike("aiohttp.client_exceptions.ClientResponseError", status=429, headers=None), "rate_limit"),
        (lookalike("aiohttp.client_exceptions.ClientConnectionError"), "network_error"),
        (lookalike("shop.ConnectionError"), "execution"),
        (socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution"), "network_error"),
        (TimeoutError(), "timeout"),
        (MemoryError(), "resource_limit"),
        (FileNotFoundError(), "execution"),
        (SystemExit(3), "execution"),
        (ExceptionGroup("tasks", [ConnectionResetError(), TimeoutError()]), "network_error"),
        (ExceptionGroup("tasks", [ConnectionResetError(), KeyError()]), "execution"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_exception_has_its_type(error, type):
    assert classify(error).type == type


def test_tool_error_is_passed_on_exactly():
    failure = classify(ToolError("see /a/b?c=d", type="rate_limit", retry_after=2), (Exception,))
    assert (failure.message, failure.type, failure.retry_after) == ("see /a/b?c=d", "rate_limit", 2)
    assert not classify(ToolError("no such currency"), (Exception,)).retryable


def test_autoretry_for_adds_classes_and_keeps_known_types():
    assert classify(KeyError("a"), (LookupError,)).type == "temporary_unavailable"
    assert classify(ExceptionGroup("tasks", [KeyError("a")]), (LookupError,)).retryable
    assert classify(TimeoutError(), (Exception,)).type == "timeout"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/2 and/or km/h, is it? yes", "1/2 and/or km/h, is it? yes"),
        ("cannot open '/srv/my app/orders.csv'", "cannot open 'orders.csv'"),
        ("in /srv/app/tools.py, line 3", "in tools.py, line 3"),
        (
            "GET https://ann:p@ss@example.com/v1/rates?key=abc failed",
            "GET https://example.com/v1/rates failed",
        ),
        ("with url: /rates?appid=abc (refused)", "with url: /rates (refused)"),
        ("bad dsn: host=db password=abc user=app", "bad dsn: host=db password=*** user=app"),
        ("sent {'api_key': 'abc', 'n': 1}", "sent {'api_key': ***, 'n': 1}"),
        ("sent Bearer abc123def456", "sent Bearer ***"),
        ('Traceback (most recent call last):\n  File "/a/b.py", line 1, in f\n    f()\nOops', "Oops"),
        ("half \ud800", "half \ufffd"),
    ],
    ids=ascii,
)
def test_message_holds_no_server_detail(text, expected):
    assert classify(ValueError(text)).message == f"ValueError: {expected}"


def test_message_is_short_and_survives_a_broken_exception():
    class Broken(Exception):
        def __str__(self):
            raise RuntimeError

    assert classify(Broken()).message == "Broken"
    assert 500 < len(classify(ValueError("word " * 10**6)).message) < 1100
