"""The official client, over both transports and in both eras of the protocol."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import mcp
import pytest
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from tests.gateway.running import REFUND, bearer, secret, start
from tests.rig import ROOT, eventually

pytestmark = pytest.mark.anyio
ERAS = ["auto", "legacy"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Person:
    """Gives these replies in turn, and keeps the questions."""

    def __init__(self, *replies):
        self.replies, self.questions = list(replies), []

    async def __call__(self, context, params):
        self.questions.append(params.message)
        return self.replies.pop(0)


def reply(answer, **fields):
    return types.ElicitResult(action="accept", content={"answer": answer, **fields})


@asynccontextmanager
async def over_http(gateway, who, approver=None, **options):
    headers = bearer(who) | ({"Callyard-Approver": secret(approver)} if approver else {})
    async with (
        httpx2.AsyncClient(headers=headers, timeout=30, trust_env=False) as http,
        mcp.Client(streamable_http_client(gateway.url, http_client=http), **options) as host,
    ):
        yield host


def over_stdio(*arguments, **options):
    command = ["-m", "callyard", "mcp", *arguments]
    return mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=command, cwd=ROOT), **options)


async def soon(condition):
    return await asyncio.to_thread(eventually, condition)


def text_of(result):
    return result.content[0].text


async def lists_and_calls(host):
    tools = {tool.name: tool for tool in (await host.list_tools()).tools}
    assert tools["add"].input_schema["required"] == ["a", "b"]
    assert text_of(await host.call_tool("add", {"a": 2, "b": "3"})) == "5"
    order = await host.call_tool("shop.lookup_order", {"order_id": "A-1"})
    assert order.structured_content["status"] == "shipped"
    assert (await host.call_tool("whoami")).structured_content["caller"] == "carol"
    wrong = await host.call_tool("add", {"a": 2})
    assert wrong.is_error
    assert wrong.meta["callyard/call"]["error"]["details"][0]["parameter"] == "b"
    image = (await host.call_tool("picture")).content[-1]
    assert (image.type, image.mime_type, image.data) == ("image", "image/png", "iVBORw==")


async def hears_progress_and_cancels(host, client):
    heard, before = asyncio.Queue(), client.audit(limit=1)[-1].id

    async def hear(*progress):
        heard.put_nowait(progress)

    calling = asyncio.create_task(host.call_tool("steps", {"count": 500, "seconds": 0.05}, progress_callback=hear))
    first, second = await heard.get(), await heard.get()
    assert 1 <= first[0] < second[0]
    assert first[1:] == second[1:] == (500, "working")
    calling.cancel()
    (id,) = {event.call_id for event in client.bind(caller="carol").audit(after=before) if event.tool == "steps"}
    assert (await asyncio.to_thread(client.wait, id, 15)).error.type == "cancelled"


async def approves(host, person, client):
    denials = [types.ElicitResult(action=action) for action in ("decline", "cancel", "accept")]
    person.replies = [reply("allow"), reply("deny", reason="too much"), *denials, reply("always")]
    refund = partial(host.call_tool, "refund", REFUND)
    assert text_of(await refund()) == "refunded 5 on A-1"
    assert json.loads(person.questions[0].partition(" with ")[2]) == REFUND
    assert "denied by user: too much" in text_of(await refund())
    for _ in denials:
        assert "denied by user" in text_of(await refund())
    assert not (await refund()).is_error
    assert not (await refund()).is_error
    assert len(person.questions) == 6
    assert client.revoke("refund", "carol")


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_official_client_lists_calls_cancels_and_approves(transport, era, mcp_http, client):
    person = Person()
    options = {"mode": era, "elicitation_callback": person}
    async with (
        over_stdio("--url", client.url, "--caller", "carol", **options)
        if transport == "stdio"
        else over_http(mcp_http, "carol", "boss", **options)
    ) as host:
        assert (host.protocol_version >= "2026-07-28") == (era == "auto")
        await lists_and_calls(host)
        await hears_progress_and_cancels(host, client)
        await approves(host, person, client)


async def test_token_offers_only_its_tools(mcp_http):
    async with over_http(mcp_http, "bob") as host:
        assert [tool.name for tool in (await host.list_tools()).tools] == [
            "add",
            "refund",
            "shop.lookup_order",
        ]
        assert "not_found" in text_of(await host.call_tool("echo"))


async def test_key_in_meta_names_one_call(mcp_http):
    async with over_http(mcp_http, "ada") as host:
        first, second = [await host.call_tool("whoami", meta={"callyard/key": "once"}) for _ in range(2)]
        assert first.structured_content["id"] == second.structured_content["id"]
        with pytest.raises(mcp.MCPError, match="must be text"):
            await host.call_tool("whoami", meta={"callyard/key": 7})


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("approver", [None, "bobs-boss"])
async def test_host_without_the_right_is_not_asked_and_waits_for_someone_else(mcp_http, client, era, approver):
    person = Person(reply("allow"))
    async with over_http(mcp_http, "ada", approver, mode=era, elicitation_callback=person) as host:
        calling = asyncio.create_task(host.call_tool("refund", REFUND))
        (parked,) = await soon(client.bind(caller="ada").approvals)
        await soon(lambda: parked.id in mcp_http.logs())
        client.deny(parked.id, "not today")
        assert "not today" in text_of(await calling)
    assert person.questions == []


async def test_answer_decides_only_the_call_that_was_shown(mcp_http, client):
    options = {"elicitation_callback": Person()}
    async with (
        over_http(mcp_http, "ada", "boss", **options) as host,
        over_http(mcp_http, "bob", "boss", **options) as stranger,
        over_http(mcp_http, "ada", **options) as agent,
    ):

        async def refund(sender, amount, state=None):
            return await sender.session.call_tool(
                "refund",
                REFUND | {"amount": amount},
                request_state=state,
                input_responses={"approval": reply("allow")},
                allow_input_required=True,
            )

        # An answer that comes before its question is no answer.
        small, _ = await refund(host, 1), await refund(host, 1000)
        small_id, large_id = (call.id for call in client.bind(caller="ada").approvals())
        for forged in [
            (host, 1000, small.request_state),
            (host, 1000, large_id),
            (stranger, 1, small.request_state),
        ]:
            with pytest.raises(mcp.MCPError, match="requestState"):
                await refund(*forged)
        assert (await refund(agent, 1, small.request_state)).is_error
        assert client.result(small_id).status == "awaiting_approval"

        first, replayed = [await refund(host, 1, small.request_state) for _ in range(2)]
        assert text_of(first) == text_of(replayed) == "refunded 1 on A-1"
        assert replayed.meta["callyard/call"]["id"] == small_id
        assert client.result(large_id).status == "awaiting_approval"


async def test_stopping_server_tells_the_host_and_cancels_its_call(rig, client):
    gateway = start(rig, "mcp --http", client.url)
    async with over_http(gateway, "ada") as host:
        calling = asyncio.create_task(host.call_tool("refund", REFUND))
        (parked,) = await soon(client.bind(caller="ada").approvals)
        gateway.signal(signal.SIGTERM)
        assert "stopping" in text_of(await calling)
    gateway.process.wait(20)
    assert client.result(parked.id).error.type == "cancelled"
    assert "Traceback" not in gateway.logs()


HELLO = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"elicitation": {}},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


def test_session_belongs_to_the_token_that_opened_it(mcp_http):
    accept = {"Accept": "application/json, text/event-stream"}
    session = mcp_http.ask("ada", "POST", "/mcp", json=HELLO, headers=accept).headers["Mcp-Session-Id"]
    assert mcp_http.ask("bob", "DELETE", "/mcp", headers={"Mcp-Session-Id": session}).status_code == 404
    assert mcp_http.ask("ada", "DELETE", "/mcp", headers={"Mcp-Session-Id": session}).status_code == 200


@pytest.fixture
def speak():
    """Start `callyard mcp`, and send it a greeting and one call."""
    started = []

    def speak(tool, arguments, *options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        server = subprocess.Popen([sys.executable, "-m", "callyard", "mcp", *options], cwd=ROOT, text=True, **pipes)
        started.append(server)
        call = {"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        for message in (HELLO, {"method": "notifications/initialized"}, call):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
        return server

    yield speak
    for server in started:
        with server:
            server.kill()


def test_signal_stops_stdio_and_cancels_its_calls(speak, client):
    server = speak("refund", REFUND, "--url", client.url, "--caller", "ada", "--no-elicit")
    (parked,) = eventually(client.bind(caller="ada").approvals, timeout=60)
    assert parked.id in server.stderr.readline()
    server.send_signal(signal.SIGTERM)
    assert server.wait(20) == 0
    assert "elicitation/create" not in server.stdout.read()
    assert client.result(parked.id).error.type == "cancelled"


@pytest.mark.ci
def test_nothing_but_protocol_is_on_standard_output(speak):
    server = speak("misbehave", {"how": "print"}, "--local", "tests.toolboxes.everyday:tools", "--tools", "mis*")
    replies = [json.loads(server.stdout.readline()) for _ in range(2)]
    assert replies[1]["result"]["content"][0]["text"] == "fine"
    rest, errors = server.communicate(timeout=60)
    assert (rest, server.returncode) == ("", 0)
    assert "said by C" in errors
