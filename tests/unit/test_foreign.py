import asyncio
import json
from datetime import date
from typing import Annotated

import pytest
from agents import FunctionTool, RunContextWrapper, function_tool
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, Field, field_validator

from callyard import SetupError, Toolbox, ToolError
from callyard.arguments import Checker
from callyard.limits import JsonLimits

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


def adopt(foreign):
    tools = Toolbox()
    assert tools.add(foreign) is foreign
    [tool] = tools.tools.values()
    return tool


def run(tool, **arguments):
    validation = Checker(tool.name, tool.spec.parameters, JsonLimits()).check(arguments)
    assert validation.valid, validation.errors
    value = tool.function(**tool.bind(validation.arguments, validation.text))
    return json.loads(tool.dump(asyncio.run(value) if tool.spec.is_async else value))


def divide(n: int, by: int = 2) -> float:
    """Divide a number."""
    return n / by


async def divide_later(n: int, by: int = 2) -> float:
    """Divide a number."""
    return n / by


@pytest.mark.parametrize("function", [divide, divide_later])
@pytest.mark.parametrize("decorator", [function_tool, langchain_tool])
def test_decorated_tool_keeps_its_interface_and_its_exceptions(decorator, function):
    tool = adopt(decorator(function))
    assert (tool.name, tool.spec.description) == (function.__name__, "Divide a number.")
    assert tool.spec.parameters["required"] == ["n"]
    assert tool.spec.parameters["additionalProperties"] is False
    assert run(tool, n="3") == 1.5
    with pytest.raises(ZeroDivisionError):
        run(tool, n=1, by=0)


def test_agents_sdk_tool_keeps_its_approval_and_timeout():
    options = adopt(function_tool(divide_later, needs_approval=True, timeout=3)).spec.options
    assert (options.approval, options.soft_time_limit) == (True, 3)


def test_agents_sdk_tool_built_from_a_schema_gets_json_text():
    async def invoke(context, text):
        return text

    assert run(adopt(FunctionTool("echo", "Echo.", SCHEMA, invoke)), n="1") == '{"n": 1}'


def test_tool_that_needs_its_frameworks_context_is_refused():
    @function_tool
    def with_context(context: RunContextWrapper[None], n: int) -> int: ...

    @langchain_tool
    def with_injection(n: int, user: Annotated[str, InjectedToolArg]) -> int:
        """Needs a user."""

    for foreign in (with_context, with_injection):
        with pytest.raises(SetupError, match=r"current_call\(\).context"):
            adopt(foreign)


def test_guardrails_are_not_dropped_silently():
    with pytest.raises(SetupError, match="guardrails"):
        adopt(function_tool(divide, tool_input_guardrails=[object()]))


def test_other_kinds_of_langchain_tool_run():
    class Double(BaseTool):
        name: str = "double"
        description: str = "Double a number."

        def _run(self, n: int) -> int:
            return 2 * n

    from_schema = StructuredTool(name="same", description="Same.", args_schema=SCHEMA, func=lambda n: n)
    assert run(adopt(Double()), n="2") == 4
    assert run(adopt(from_schema), n="2") == 2
    assert run(adopt(Tool("shout", str.upper, "Shout.")), tool_input="a") == "A"


class Booking(BaseModel):
    day: date = Field(description="The day of arrival.")

    @field_validator("day")
    @classmethod
    def on_a_weekday(cls, day):
        if day.weekday() > 4:
            raise ValueError("we are closed at weekends")
        return day


class BookRoom:
    """The shape of a CrewAI tool. CrewAI's pins conflict with those of the other frameworks."""

    name = "Book a room"
    description = "Tool Name: Book a room\nTool Arguments: {}\nTool Description: Book it."

    def __init__(self, args_schema):
        self.args_schema = args_schema

    def _run(self, day: date) -> int:
        return day.year


@pytest.mark.parametrize("args_schema", [Booking, None])
def test_object_with_a_run_method_is_a_tool(args_schema):
    tool = adopt(BookRoom(args_schema))
    assert (tool.name, tool.spec.description) == ("Book_a_room", "Book it.")
    assert run(tool, day="2024-05-01") == 2024


def test_validator_of_a_foreign_schema_gives_a_validation_error():
    with pytest.raises(ToolError, match="day: we are closed at weekends") as raised:
        run(adopt(BookRoom(Booking)), day="2024-05-04")
    assert raised.value.type == "validation"
