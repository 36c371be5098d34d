"""A gateway in a process of its own, on loopback."""

import os
import re
import resource
import signal
import socket
import sys
from functools import partial

import httpx

from tests.rig import ROOT, Process, eventually

TOKENS = """
[ada]
secret = "secret-of-ada-0123456789"
context = { tenant = "north" }

[bob]
secret = "secret-of-bob-0123456789"
tools = ["shop.*", "refund", "add"]

[carol]
secret = "secret-of-carol-0123456789"

[boss]
secret = "secret-of-boss-0123456789"
right = "approve"

[bobs-boss]
secret = "secret-of-bobs-boss-0123456789"
right = "approve"
caller = "bob"

[shop-boss]
secret = "secret-of-shop-boss-0123456789"
right = "approve"
caller = "bob"
tools = ["shop.*"]
"""
REFUND = {"order_id": "A-1", "amount": 5}


def secret(name):
    return f"secret-of-{name}-0123456789"


def bearer(name):
    return {"Authorization": f"Bearer {secret(name)}"}


class Running(Process):
    def __init__(self, log_path, *arguments, env=None, descriptors=None):
        self.log_path = log_path
        command = [sys.executable, "-m", "callyard", *map(str, arguments), "--port", "0"]
        limit = descriptors and partial(resource.setrlimit, resource.RLIMIT_NOFILE, descriptors)
        self._launch(command, env=os.environ | (env or {}), cwd=ROOT, preexec_fn=limit)
        self.http = httpx.Client(timeout=30, trust_env=False)

    def wait_ready(self):
        def announced():
            assert self.process.poll() is None, self.logs()
            return re.search(r"Listening on (http://127\.0\.0\.1:(\d+)\S*)\n", self.logs())

        found = eventually(announced, timeout=60, what="the gateway starts")
        self.url, self.port = found[1], int(found[2])
        self.http.base_url = f"http://127.0.0.1:{self.port}"
        self.http.get("/openapi.json")  # The socket listens before the server serves.
        return self

    def ask(self, who, method, path, *, headers=None, **options):
        return self.http.request(method, path, headers=bearer(who) | (headers or {}), **options)

    def call(self, who, tool, arguments=None, *, wait=20, headers=None, **fields):
        body = {"tool": tool, "arguments": arguments, **fields}
        return self.ask(who, "POST", f"/v1/calls?wait={wait}", json=body, headers=headers)

    def open(self, text=""):
        """A raw connection on which this much has been sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        connection.sendall(text.encode())
        return connection

    def close(self):
        self.http.close()
        self.signal(signal.SIGTERM)
        try:
            self.process.wait(20)
        finally:
            self.kill()


def start(rig, command, url, *arguments, **options):
    """A gateway that knows TOKENS."""
    folder = rig.folder / f"gateway-{os.urandom(4).hex()}"
    folder.mkdir()
    (folder / "tokens.toml").write_text(TOKENS)
    arguments = (*command.split(), "--url", url, "--tokens", folder / "tokens.toml", *arguments)
    return rig.own(Running(folder / "log", *arguments, **options)).wait_ready()


def head(who, method, path, *headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {secret(who)}", *headers]
    return "\r\n".join([*lines, "", ""])


def refusal(response):
    return response.status_code, response.json()["error"]["type"]
