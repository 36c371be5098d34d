"""Starting, stopping and load."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from benchmarks.gateways import measure
from callyard.cli.main import main
from tests.gateway.running import REFUND, Running, head, refusal, start
from tests.rig import ROOT, callyard, eventually


def test_gateway_does_not_start_without_a_token(fleet):
    ended = callyard("serve", "--url", fleet.server.url, "--port", 0)
    assert ended.returncode == 2
    assert "CALLYARD_TOKEN" in ended.stderr


def test_taken_port_is_explained(api):
    ended = CliRunner().invoke(main, ["serve", "--port", str(api.port)])
    assert ended.exit_code == 2
    assert "Choose another" in ended.output


def test_stdio_refuses_options_that_it_would_ignore():
    assert "--port goes with --http" in CliRunner().invoke(main, ["mcp", "--port", "1"]).output


def test_commands_load_no_server_library():
    check = "import sys, callyard.cli.gateways; print({'mcp', 'starlette', 'uvicorn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def is_full(api):
    """An unknown route is refused at once, so asking never takes a long-poll's place."""
    return api.ask("ada", "GET", "/v1/nothing").status_code == 429


def test_long_polls_are_bounded_freed_by_hanging_up_and_answered_at_shutdown(rig, client):
    api = start(rig, "serve", client.url, "--max-requests", 3)
    id = api.call("ada", "refund", REFUND, wait=0).json()["id"]
    poll = head("ada", "GET", f"/v1/calls/{id}?wait=100")
    with ExitStack() as stack:
        polls = [stack.enter_context(api.open(poll)) for _ in range(3)]
        eventually(lambda: is_full(api))
        assert api.http.get("/health").is_success
        refused = api.ask("ada", "GET", "/v1/tools")
        assert (refusal(refused), refused.headers["Retry-After"]) == ((429, "overloaded"), "1")
        polls.pop().close()
        eventually(lambda: api.ask("ada", "GET", "/v1/tools").is_success)
        api.signal(signal.SIGTERM)
        for each in polls:
            assert each.recv(4096).startswith(b"HTTP/1.1 202")
    api.process.wait(20)
    assert "Traceback" not in api.logs()
    assert client.result(id).status == "awaiting_approval"


@pytest.mark.ci
def test_full_queue_is_429_and_lost_redis_is_503(rig):
    server = rig.server()
    rig.worker(server.url, "tests.toolboxes.everyday:tools").close()
    api = start(rig, "serve", server.url, env={"CALLYARD_MAX_QUEUE_DEPTH": "1", "CALLYARD_UNAVAILABLE_AFTER": "1"})
    assert api.call("ada", "echo", wait=0).status_code == 202
    full = api.call("ada", "echo", wait=0)
    assert (refusal(full), full.headers["Retry-After"]) == ((429, "overloaded"), "1")
    server.kill()
    for lost in (api.call("ada", "echo"), api.http.get("/health")):
        assert (refusal(lost), lost.headers["Retry-After"]) == ((503, "unavailable"), "5")
        assert str(server.port) not in lost.text


@pytest.mark.ci
def test_low_descriptor_limit_is_raised_as_far_as_it_goes(rig, client):
    api = start(rig, "serve", client.url, descriptors=(64, 428))
    assert "room for only 300 open requests" in api.logs()
    id = api.call("ada", "refund", REFUND, wait=0).json()["id"]
    with ExitStack() as stack:
        polls = [stack.enter_context(api.open(head("ada", "GET", f"/v1/calls/{id}?wait=100"))) for _ in range(300)]
        eventually(lambda: is_full(api))
        client.approve(id)
        assert sum(each.recv(4096).startswith(b"HTTP/1.1 200") for each in polls) == 300


@pytest.mark.ci
def test_thousand_long_polls_are_each_answered_rightly(rig):
    server = rig.server()
    rig.worker(server.url, "benchmarks.toolbox:tools")
    assert measure(server.url, calls=600, trips=20)["long_polls_answered"] == 1000


@pytest.mark.ci
def test_local_gateway_prints_tokens_with_which_the_docs_examples_run(rig):
    api = rig.own(Running(rig.folder / "log", "serve", "--local", "workers.tools:tools")).wait_ready()
    tokens = dict(re.findall(r"^(CALLYARD_\w+)=(\w+)$", api.logs(), re.MULTILINE))
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)
    script = "\n".join(block for block in blocks if "curl" in block).replace(":8000", f":{api.port}")
    printed = subprocess.check_output(["sh", "-e", "-c", script], env=os.environ | tokens | {"no_proxy": "*"})
    decoder, text, replies = json.JSONDecoder(), printed.decode(), []
    while text:
        value, end = decoder.raw_decode(text)
        replies.append(value)
        text = text[end:].lstrip()
    calculated, waiting, _, refunded = replies
    assert calculated["result"] == 42
    assert [call["tool"] for call in waiting] == ["refund_order"]
    assert refunded["status"] == "success"
