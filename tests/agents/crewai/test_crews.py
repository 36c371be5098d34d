import asyncio
import json

import pytest
from crewai import Agent, BaseLLM, Crew, Task
from crewai.utilities.agent_utils import convert_tools_to_openai_schema

from callyard import AsyncClient, Client, Toolbox
from callyard.adapters.crewai import as_tools, console_approver
from tests.agents import story
from tests.agents.story import ANSWER, LARGE, LOOKUP, MISSPELT, QUESTION, SMALL, attempts

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai")


class Scripted(BaseLLM):
    """Calls tools natively, or by the text protocol that CrewAI uses with other models."""

    calls: list
    native: bool
    heard: list[str] = []  # noqa: RUF012

    def supports_function_calling(self):
        return self.native

    def call(self, messages, *_, **__):
        self.heard = [each["content"] for each in messages if each["role"] == "tool"] or [
            each["content"].partition("Observation: ")[2].strip()
            for each in messages
            if each["role"] == "assistant" and "Observation: " in (each["content"] or "")
        ]
        if not self.calls:
            return ANSWER if self.native else f"Thought: I know.\nFinal Answer: {ANSWER}"
        name, arguments = self.calls.pop(0)
        function = {"name": name.replace("__", "_"), "arguments": json.dumps(arguments)}
        if self.native:
            return [{"id": f"call_{len(self.calls)}", "type": "function", "function": function}]
        return f"Thought: I need a tool.\nAction: {function['name']}\nAction Input: {function['arguments']}"

    async def acall(self, messages, *_, **__):
        return self.call(messages)


def crew(client, *calls, native=True):
    model = Scripted(model="scripted", calls=list(calls), native=native)
    agent = Agent(role="Support", goal="Help.", backstory="A shop.", llm=model, tools=as_tools(client))
    task = Task(description=QUESTION, expected_output="An answer.", agent=agent)
    return Crew(agents=[agent], tasks=[task], cache=True), model


@pytest.mark.parametrize("native", [True, False])
def test_the_model_recovers_from_a_bad_argument(view, native):
    support, model = crew(view, MISSPELT, LOOKUP, native=native)
    output = support.kickoff()
    refusal, found = model.heard
    assert refusal.startswith("Error (validation): Invalid arguments for shop_lookup_order.")
    assert "order_id" in refusal
    assert (found, output.raw) == (story.SHIPPED, ANSWER)
    assert [each.tool_name for each in output.tasks_output[0].tool_failures] == ["shop_lookup_order"]


def test_an_async_client_serves_an_async_crew(fleet):
    async def main():
        async with AsyncClient(fleet.server.url) as client:
            support, model = crew(client, LOOKUP)
            await support.akickoff()
            [add] = as_tools(client.bind(tools=["add"]))
            return model.heard, await add.arun(a=1, b=2)

    assert asyncio.run(main()) == ([story.SHIPPED], "3")


def test_a_copied_crew_still_has_its_tools(view):
    assert crew(view, LOOKUP)[0].copy().kickoff().raw == ANSWER
    assert attempts(view) == [1]


@pytest.mark.parametrize("native", [True, False])
def test_the_approver_allows_and_denies_and_nothing_is_cached(supervised, asked, native):
    support, model = crew(supervised, SMALL, LARGE, SMALL, native=native)
    support.kickoff()
    assert [each.splitlines()[0] for each in model.heard] == [story.REFUNDED, story.DENIED, story.REFUNDED]
    assert asked == [SMALL[1], LARGE[1], SMALL[1]]
    assert attempts(supervised) == [1, 0, 1]


def test_a_person_answers_at_the_console(fleet, monkeypatch):
    typed = iter(["n", "too much", "y"])
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    with Client(fleet.server.url, approver=console_approver) as client:
        support, model = crew(client, LARGE, SMALL)
        support.kickoff()
    assert model.heard == [story.DENIED, story.REFUNDED]


def test_null_leaves_an_optional_parameter_out(view):
    [probe] = as_tools(view.bind(tools=["probe"]))
    [definition], _, _ = convert_tools_to_openai_schema([probe])
    properties = definition["function"]["parameters"]["properties"]
    assert all({"type": "null"} in each["anyOf"] for each in properties.values())
    received = json.loads(probe.run(**dict.fromkeys(properties)))
    assert (received["count"], received["unit"]) == (1, "celsius")


def test_names_that_crewai_would_confuse_stay_apart(rig):
    def answer() -> int:
        return 1

    toolbox = Toolbox()
    for name in ("math.gcd", "math_gcd", "mathGcd"):
        toolbox.add(answer, name=name)
    with Client(rig.server().url, toolbox=toolbox) as client:
        tools = as_tools(client)
    _, _, by_name = convert_tools_to_openai_schema(tools)
    assert by_name == {tool.name: tool for tool in tools}
    assert len(by_name) == 3
