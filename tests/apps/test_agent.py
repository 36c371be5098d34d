import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from callyard import Client
from producer.agent import Agent, OutOfTurns
from producer.models import Endpoint, ModelError
from tests.apps.programs import run_module


class MockEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        status, answer = self.server.answers.pop(0)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with HTTPServer(("127.0.0.1", 0), MockEndpoint) as server:
        server.url, server.answers, server.requests = f"http://127.0.0.1:{server.server_port}/v1", [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def says(content=None, tool_calls=()):
    return 200, {"choices": [{"message": {"role": "assistant", "content": content, "tool_calls": tool_calls}}]}


def calls(name, arguments):
    return says(tool_calls=[{"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Where is order A-1001?", "shipped"),
        ("Where is order B-7?", "There is no order"),
        ("What is (1 + 5) * 7?", "42"),
        ("What is 249.5 USD in EUR?", "229.54"),
        ("Read returns.md", "30 days"),
    ],
)
def test_scripted_model_answers_from_one_call(client, question, answer):
    agent = Agent(client)
    assert answer in agent.ask(question)
    assert [each["role"] for each in agent.history] == ["system", "user", "assistant", "tool", "assistant"]


def test_scripted_model_says_what_it_understands(client):
    assert "Where is order A-1001?" in Agent(client).ask("Hello")


@pytest.mark.parametrize(("decision", "answer"), [("allow", "reference"), ("deny", "denied")])
def test_refund_follows_the_approver(shop, decision, answer):
    with Client(shop.url, approver=lambda _: decision) as client:
        assert answer in Agent(client).ask("Refund 20 of A-1001")


def test_agent_runs_with_nothing_set_up():
    done = run_module("producer.agent")
    assert done.returncode == 0, done.stderr
    assert "shipped" in done.stdout
    assert "124.75" in done.stdout


def test_endpoint_gets_the_tools_and_history_and_mends_a_bad_call(shop, endpoint):
    endpoint.answers += [
        calls("lookup_order", '{"orderid": "A-1001"}'),
        calls("lookup_order", '{"order_id": "A-1001"}'),
        says("It has shipped."),
        says("You are welcome."),
    ]
    env = {"CALLYARD_URL": shop.url, "OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "planted"}
    done = run_module("producer.agent", "--model", "mock", "Where is it?", "Thanks", env=env)
    assert done.stdout == "> Where is it?\nIt has shipped.\n> Thanks\nYou are welcome.\n", done.stderr

    last = endpoint.requests[-1]
    assert (last["path"], last["key"], last["model"]) == ("/v1/chat/completions", "Bearer planted", "mock")
    assert "lookup_order" in [tool["function"]["name"] for tool in last["tools"]]
    _, question, _, refusal, _, order, answer, thanks = last["messages"]
    assert (question["content"], thanks["content"]) == ("Where is it?", "Thanks")
    assert "Did you mean" in refusal["content"]
    assert (order["tool_call_id"], json.loads(order["content"])["status"]) == ("1", "shipped")
    assert answer == {"role": "assistant", "content": "It has shipped."}


def test_model_that_never_answers_is_stopped_and_can_be_asked_again(client, endpoint):
    endpoint.answers += [calls("calculate", '{"expression": "1+1"}')] * 3 + [says("2")]
    agent = Agent(client, Endpoint(endpoint.url, "mock"), max_turns=3)
    with pytest.raises(OutOfTurns, match="3 turns"):
        agent.ask("Go on for ever")
    assert len(endpoint.requests) == 3
    assert agent.history[-1]["role"] == "tool"
    assert agent.ask("Stop") == "2"


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ((401, {"error": "bad key"}), "answered 401.*bad key"),
        ((200, {"choices": []}), "did not answer with a chat completion"),
        ((200, "hello"), "did not answer with a chat completion"),
    ],
)
def test_unusable_answer_is_reported(client, endpoint, answer, complaint):
    endpoint.answers.append(answer)
    with pytest.raises(ModelError, match=complaint):
        Agent(client, Endpoint(endpoint.url, "mock")).ask("Hello")


def test_unreachable_endpoint_is_reported(client):
    with socket.socket() as deaf, pytest.raises(ModelError, match="cannot be reached"):
        deaf.bind(("127.0.0.1", 0))
        Agent(client, Endpoint(f"http://127.0.0.1:{deaf.getsockname()[1]}", "mock")).ask("Hello")
