import asyncio

import pytest
from agents import Agent, Runner, RunState
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tool_context import ToolContext

from callyard import AsyncClient, Client, SetupError
from callyard.adapters.openai_agents import as_tools
from tests.agents import story
from tests.agents.story import ANSWER, LARGE, LOOKUP, MISSPELT, QUESTION, SMALL, attempts


def agent(client, *calls, endings=1, item_id=None, **options):
    turns = [[function_call(*call, call_id=f"call_{n}", item_id=item_id)] for n, call in enumerate(calls)]
    model = ScriptedModel(turns + [[assistant_message(ANSWER)]] * endings)
    return Agent(name="Support", model=model, tools=as_tools(client, **options))


def run(agent, input=QUESTION):
    return asyncio.run(Runner.run(agent, input))


def outputs(result):
    return [item.raw_item["output"] for item in result.new_items if item.type == "tool_call_output_item"]


def test_a_run_gives_the_usual_three_items(view):
    result = Runner.run_sync(agent(view, LOOKUP), QUESTION)
    kinds = [item.type for item in result.new_items]
    assert kinds == ["tool_call_item", "tool_call_output_item", "message_output_item"]
    assert (outputs(result), result.final_output) == ([story.SHIPPED], ANSWER)


def test_an_async_client_is_left_with_no_connection(fleet):
    async def main():
        async with AsyncClient(fleet.server.url) as client:
            result = await Runner.run(agent(client.bind(tools=["shop.*"]), LOOKUP), QUESTION)
        assert not client._sessions._by_loop
        return result

    assert outputs(asyncio.run(main())) == [story.SHIPPED]


def test_the_model_recovers_from_bad_arguments(view):
    broken, misspelt, found = outputs(run(agent(view, (LOOKUP[0], '{"order_id": '), MISSPELT, LOOKUP)))
    assert broken.startswith("Error (validation)")
    assert story.explains_the_misspelling(misspelt)
    assert found == story.SHIPPED


def test_a_picture_is_native(view):
    [[_, picture]] = outputs(run(agent(view, ("picture", {}))))
    assert picture == {"type": "input_image", "image_url": "data:image/png;base64,iVBORw=="}


def test_a_view_gives_only_its_tools(view):
    assert [tool.name for tool in as_tools(view.bind(tools=["shop.*"]))] == ["shop__lookup_order"]
    with pytest.raises(SetupError, match="sees no tools"):
        as_tools(view.bind(tools=["nothing.*"]))


def test_the_model_hears_of_an_outage(rig, monkeypatch):
    from tests.toolboxes.everyday import tools

    server = rig.server()
    monkeypatch.setenv("CALLYARD_UNAVAILABLE_AFTER", "0.5")
    with Client(server.url, toolbox=tools) as client:
        support = agent(client, LOOKUP)
        server.kill()
        assert outputs(run(support))[0].startswith("Error (outcome_unknown)")


def test_the_approver_allows_and_denies(supervised, asked):
    assert outputs(run(agent(supervised, LARGE, SMALL))) == [story.DENIED, story.REFUNDED]
    assert asked == [LARGE[1], SMALL[1]]
    assert attempts(supervised) == [0, 1]


def test_an_interruption_is_rejected_and_another_approved(supervised, asked):
    support = agent(supervised, LARGE, SMALL, framework_approval=True)
    paused = run(support)
    state = paused.to_state()
    state.reject(paused.interruptions[0], rejection_message="denied by user: too much")
    paused = run(support, state)
    assert attempts(supervised) == []
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert outputs(run(support, state)) == ["denied by user: too much", story.REFUNDED]
    assert (attempts(supervised), asked) == ([1], [])
    assert [each.detail for each in supervised.audit() if each.event == "approved"] == ["openai-agents"]


def approved_state(support):
    paused = run(support)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    return state


def test_a_saved_run_that_is_resumed_twice_acts_once(view, caller):
    support = agent(view, SMALL, endings=2, item_id=f"fc_{caller}", framework_approval=True)
    saved = approved_state(support).to_string()
    for _ in range(2):
        assert outputs(run(support, asyncio.run(RunState.from_string(support, saved)))) == [story.REFUNDED]
    assert attempts(view) == [1]


def test_runs_that_look_the_same_each_act(view):
    for _ in range(2):
        support = agent(view, SMALL, framework_approval=True)
        run(support, approved_state(support))
    assert attempts(view) == [1, 1]


def test_nobody_is_asked_about_bad_arguments_or_under_a_standing_permission(view):
    view.approve(view.submit(*SMALL).id, always=True)
    refused, refunded = outputs(run(agent(view, ("refund", {}), SMALL, framework_approval=True)))
    assert refused.startswith("Error (validation)")
    assert refunded == story.REFUNDED


def test_being_invoked_is_not_being_approved(view):
    [tool] = as_tools(view.bind(tools=["refund"]), framework_approval=True, timeout=0.2)
    arguments = '{"order_id": "A-1", "amount": 5}'
    context = ToolContext(None, tool_name="refund", tool_call_id="call_0", tool_arguments=arguments)
    assert asyncio.run(tool.on_invoke_tool(context, arguments)).startswith("Error (cancelled)")
    assert attempts(view) == [0]
