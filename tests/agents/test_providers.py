"""Definitions and result items, held to the types of the providers' own SDKs."""

import json
import re
from collections.abc import Iterator

import anthropic.types
import pytest
from google.genai import types as gemini
from hypothesis import given
from hypothesis import strategies as st
from openai.types import chat, responses
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from callyard import Client, Image, Result, Toolbox, providers
from callyard.providers.names import unalias
from callyard.results import Failure
from tests.rig import ROOT

LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
SDK_TYPES = {
    "openai": (chat.ChatCompletionFunctionToolParam, chat.ChatCompletionToolMessageParam),
    "responses": (responses.FunctionToolParam, FunctionCallOutput),
    "anthropic": (anthropic.types.ToolParam, anthropic.types.ToolResultBlockParam),
    "gemini": (gemini.FunctionDeclaration, gemini.FunctionResponse),
}
ADAPTERS = {format: tuple(map(TypeAdapter, types)) for format, types in SDK_TYPES.items()}
PNG = Image(b"\x89PNG\xff\xfe", "image/png")
every_format = pytest.mark.parametrize("format", SDK_TYPES)


def drained(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {name: drained(each) for name, each in value.items()}
    return [drained(each) for each in value] if isinstance(value, list | Iterator) else value


def check(adapter, value):
    checked = drained(adapter.validate_python(json.loads(json.dumps(value))))
    # A TypedDict drops the fields that it does not know, where Gemini's models refuse them.
    assert not isinstance(checked, dict) or checked == value


def tool_call(format, name, arguments):
    text = json.dumps(arguments)
    return {
        "openai": {"id": "c", "type": "function", "function": {"name": name, "arguments": text}},
        "responses": {"type": "function_call", "call_id": "c", "name": name, "arguments": text},
        "anthropic": {"type": "tool_use", "id": "c", "name": name, "input": arguments},
        "gemini": {"id": "c", "name": name, "args": arguments},
    }[format]


def success(value):
    return Result(id="the-id", tool="t", status="success", result=value)


def item(format, result, max_chars=1000):
    [call] = providers.read_calls([tool_call(format, "t", {})])
    return providers.result_item(call, result, max_chars)


@every_format
def test_definitions_and_items_fit_the_sdk(client, format):
    definition_type, item_type = ADAPTERS[format]
    for definition in client.tools(format):
        check(definition_type, definition)
    calls = [("add", {"a": 1, "b": 2}), ("add", {}), ("picture", {}), ("echo", {}), ("missing", {})]
    items = client.answer([tool_call(format, *call) for call in calls])
    assert len(items) == len(calls)
    for each in items:
        check(item_type, each)


def test_an_unknown_format_is_refused(client):
    with pytest.raises(ValueError, match="anthropic"):
        client.tools("claude")


def test_editing_a_definition_leaves_the_catalog_alone(client):
    client.tools("anthropic")[0]["input_schema"]["properties"].clear()
    assert client.tools("anthropic")[0]["input_schema"]["properties"]


def test_pictures_are_native_where_the_format_has_them():
    result, data = success(["A chart.", PNG.as_json()]), PNG.as_json()["data"]
    assert item("openai", result)["content"] == "A chart.\n[Image: image/png]"
    assert item("responses", result)["output"][1]["image_url"] == f"data:image/png;base64,{data}"
    assert item("anthropic", result)["content"][1]["source"]["data"] == data
    assert gemini.FunctionResponse(**item("gemini", result)).parts[0].inline_data.data == PNG.data


@every_format
def test_a_picture_that_the_provider_would_reject_is_only_mentioned(format):
    written = json.dumps(item(format, success(Image(b"II*", "image/tiff").as_json())))
    assert "[Image: image/tiff]" in written and "SUkq" not in written


@every_format
def test_long_text_is_cut_with_the_calls_id(format):
    written = json.dumps(item(format, success({"text": "x" * 5000}), max_chars=200))
    assert len(written) < 320 and "Cut" in written and "the-id" in written


def test_what_a_model_reads():
    texts = [providers.model_text(success(value), 100) for value in ("é", None, {"a": ["é", True]})]
    assert texts == ["é", "null", '{"a":["é",true]}']
    assert len(providers.model_text(success("x" * 101), 100)) == 100
    failed = Result(id="1", tool="t", status="error", error=Failure.of("execution", "No."))
    assert item("gemini", failed)["response"] == {"error": "Error (execution): No."}
    assert item("gemini", success({"a": 1}))["response"] == {"output": {"a": 1}}
    assert [item("anthropic", each)["is_error"] for each in (failed, success(1))] == [True, False]


def whole_responses():
    text = {"type": "text", "text": "Let me look."}
    message = {"role": "assistant", "content": "Let me look.", "tool_calls": [tool_call("openai", "t", {})]}
    choice = chat.chat_completion.Choice(index=0, finish_reason="tool_calls", message=message)
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    reasoning = {"type": "reasoning", "id": "r", "summary": []}
    parts = [{"text": "Let me look."}, {"function_call": tool_call("gemini", "t", {})}]
    return {
        "openai": chat.ChatCompletion.model_construct(choices=[choice]),
        "responses": responses.Response.model_construct(output=[reasoning, tool_call("responses", "t", {})]),
        "anthropic": anthropic.types.Message.model_construct(
            role="assistant", type="message", content=[text, search, tool_call("anthropic", "t", {})]
        ),
        "gemini": gemini.GenerateContentResponse(candidates=[{"content": {"role": "model", "parts": parts}}]),
    }


@every_format
def test_calls_are_found_in_a_whole_response(format):
    response = whole_responses()[format]
    for shape in (response, response.model_dump(), response.model_dump(by_alias=True, exclude_none=True)):
        [call] = providers.read_calls(shape)
        assert (call.format, call.id, call.name) == (format, "c", "t")


@pytest.mark.parametrize(
    "nothing", [None, [], "text", [None, 5, {}], {"role": "assistant", "name": "Ada", "content": "Hello."}]
)
def test_what_holds_no_call_gives_no_item(client, nothing):
    assert client.answer(nothing) == []


NAMES = st.text("ab._-1é", min_size=1, max_size=8) | st.text("ab.", min_size=60, max_size=128)


@given(st.sets(NAMES, max_size=30))
def test_aliases_are_legal_and_distinct_and_never_another_tools(names):
    aliases = providers.aliases(names)
    assert len(set(aliases.values())) == len(names)
    for name, alias in aliases.items():
        assert LEGAL_NAME.fullmatch(alias)
        assert unalias(alias) == name or unalias(alias) not in names


@pytest.mark.ci
def test_every_tool_of_the_public_leaderboard(rig):
    lines = (ROOT / "../shared/data/bfcl-calls.jsonl").read_text().splitlines()
    toolboxes = []
    # The leaderboard gives one name to different tools, and a catalog has room for one of them.
    for case in map(json.loads, lines):
        home = next((each for each in toolboxes if case["name"] not in each[0].tools), None)
        if home is None:
            toolboxes.append(home := (Toolbox(), {}))
        toolbox, cases = home
        toolbox.add(lambda **_: None, name=case["name"], description=case["description"], schema=case["schema"])
        cases[case["name"]] = case

    url, checked = rig.server().url, 0
    for toolbox, cases in toolboxes:
        with Client(url, toolbox=toolbox) as client:
            for format, (definition_type, item_type) in ADAPTERS.items():
                for spec, definition in zip(client.tools(), client.tools(format), strict=True):
                    check(definition_type, definition)
                    alias, case = definition.get("function", definition)["name"], cases[spec.name]
                    assert LEGAL_NAME.fullmatch(alias)
                    [call] = providers.read_calls(tool_call(format, alias, case["arguments"]))
                    assert client.tool(call.tool).name == spec.name
                    for result in (success(case["arguments"]), client.call(call.tool, "[]")):
                        check(item_type, providers.result_item(call, result, 1000))
                    checked += 1
    assert checked == len(lines) * len(ADAPTERS) > 0
