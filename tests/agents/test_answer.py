import subprocess
import sys

import pytest

from callyard import Client, Overloaded, Toolbox
from tests.agents import story
from tests.agents.story import LARGE, LOOKUP, MISSPELT, SMALL, attempts
from tests.rig import eventually
from tests.toolboxes import everyday


def uses(*calls):
    return [{"type": "tool_use", "id": "call_0", "name": name, "input": input} for name, input in calls]


def texts(items):
    return [item["content"] for item in items]


def test_items_keep_the_order_of_their_calls(supervised):
    items = supervised.answer(uses(SMALL, LARGE, LOOKUP, MISSPELT))
    assert texts(items)[:3] == [story.REFUNDED, story.DENIED, story.SHIPPED]
    assert story.explains_the_misspelling(texts(items)[3])


def test_every_malformed_call_gets_an_item(view):
    circle = {}
    circle["value"] = circle
    bodies = [None, "add", {"name": 7}, {"name": "\ud800"}, {"name": "add", "arguments": "{"}]
    bodies += [{"name": "echo", "arguments": circle}, {"name": "add", "arguments": {1: 2, "a": 3}}]
    calls = [{"id": str(n), "type": "function", "function": body} for n, body in enumerate(bodies)]
    calls.append({"id": str(len(calls)), "type": "custom", "custom": {"name": "add", "input": "1 + 1"}})
    items = view.answer(calls, run="turn")
    assert [item["tool_call_id"] for item in items] == [call["id"] for call in calls]
    assert all(text.startswith(("Error (not_found)", "Error (validation)")) for text in texts(items))


def test_errors_offer_only_names_that_the_model_can_call(view):
    near, hidden = texts(view.bind(tools=["shop.*"]).answer(uses(("lookup_order", {}), SMALL)))
    assert near.endswith('Did you mean "shop__lookup_order"?')
    assert hidden.endswith('There is no tool named "refund". The tools are: shop__lookup_order.')


def test_a_replayed_turn_does_not_act_twice(view):
    turn = uses(("whoami", {}), ("whoami", {}))
    first = view.answer(turn, run="turn 1")
    assert view.answer(turn, run="turn 1") == first
    assert len({*texts(first), *texts(view.answer(turn, run="turn 2")), *texts(view.answer(turn))}) == 6


def test_an_alias_keeps_its_tool_when_the_catalog_changes(rig):
    def toolbox(*names):
        tools = Toolbox()
        for name in names:
            tools.add(lambda: None, name=name)
        return tools

    def reached(tools, alias):
        with Client(url, toolbox=tools) as client:
            [text] = texts(client.answer(uses((alias, {})), timeout=0))
            return None if "not_found" in text else client.audit()[-1].tool

    url, rivals = rig.server().url, ["a.b", "a__b", "a_b", "a._b", "a_.b"]
    for name in rivals:
        with Client(url, toolbox=toolbox(name)) as client:
            [definition] = client.tools("anthropic")
        assert reached(toolbox(*rivals), definition["name"]) == name
        assert reached(toolbox(*set(rivals) - {name}), definition["name"]) is None


def test_an_overload_is_raised_only_if_no_result_is_lost(rig, monkeypatch):
    monkeypatch.setenv("CALLYARD_MAX_QUEUE_DEPTH", "1")
    with Client(rig.server().url, toolbox=everyday.tools) as client:
        stored, refused = texts(client.answer(uses(LOOKUP, LOOKUP), timeout=1))
        assert stored.startswith("Error (cancelled)")
        assert refused.startswith("Error (temporary_unavailable)") and "did not run" in refused
        client.submit(*LOOKUP)
        with pytest.raises(Overloaded):
            client.answer(uses(LOOKUP, LOOKUP))


def test_an_approver_that_raises_leaves_no_call_running(fleet, caller):
    def approver(call):
        raise LookupError("no terminal")

    with Client(fleet.server.url, approver=approver) as client:
        view = client.bind(caller=caller)
        with pytest.raises(LookupError):
            view.answer(uses(("nap", {"seconds": 20}), SMALL))
        eventually(lambda: [each.error.type for each in view.failed()] == ["cancelled"] * 2)
        assert attempts(view)[1] == 0


@pytest.mark.parametrize(
    ("code", "also_absent"),
    [
        ("from callyard import *; import callyard.adapters, callyard.providers", []),
        ("import callyard.testing", ["celery", "pydantic", "redis"]),
    ],
)
def test_importing_callyard_imports_no_framework(code, also_absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    frameworks = {"agents", "anthropic", "crewai", "google.genai", "langchain_core", "langgraph", "mcp"}
    assert not loaded & {*frameworks, "openai", "pydantic_ai", *also_absent}
