import asyncio

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from callyard import AsyncClient
from callyard.adapters.langchain import as_tools
from tests.agents import story
from tests.agents.story import ANSWER, LARGE, LOOKUP, MISSPELT, QUESTION, SMALL, attempts

THREAD = {"configurable": {"thread_id": "1"}}
ASK = {"messages": [("user", QUESTION)]}


def graph(client, *turns, **options):
    def message(calls):
        numbered = [{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(calls)]
        return AIMessage("", tool_calls=numbered)

    model = GenericFakeChatModel(messages=iter([*map(message, turns), ANSWER]))
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(as_tools(client, **options)))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    return builder.add_edge("tools", "model").compile(InMemorySaver())


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    if request.param == "invoke":
        return lambda graph, input: graph.invoke(input, THREAD)
    return lambda graph, input: asyncio.run(graph.ainvoke(input, THREAD))


def replies(state):
    return [each for each in state["messages"] if isinstance(each, ToolMessage)]


def outputs(state):
    return [each.content for each in replies(state)]


def question(state):
    return state["__interrupt__"][0].value


def test_the_model_recovers_from_a_bad_argument(view, run):
    state = run(graph(view, [MISSPELT], [LOOKUP]), ASK)
    assert [each.status for each in replies(state)] == ["error", "success"]
    assert story.explains_the_misspelling(outputs(state)[0])
    assert (outputs(state)[1], state["messages"][-1].content) == (story.SHIPPED, ANSWER)


def test_an_async_client_serves_an_async_graph(fleet):
    async def main():
        async with AsyncClient(fleet.server.url) as client:
            return await graph(client, [LOOKUP, ("picture", {})]).ainvoke(ASK, THREAD)

    shipped, [_, picture] = outputs(asyncio.run(main()))
    assert shipped == story.SHIPPED
    assert picture == {"type": "image", "base64": "iVBORw==", "mime_type": "image/png"}


def test_a_tool_works_outside_a_graph(view):
    [add] = as_tools(view.bind(tools=["add"]))
    assert add.invoke({"a": 1, "b": "2"}) == "3"
    assert convert_to_openai_tool(add)["function"]["parameters"] == view.tool("add").parameters


def test_the_approver_allows_and_denies(supervised, asked, run):
    assert outputs(run(graph(supervised, [LARGE], [SMALL]), ASK)) == [story.DENIED, story.REFUNDED]
    assert asked == [LARGE[1], SMALL[1]]


def test_each_call_of_a_turn_gets_its_own_answer_and_runs_once(view, run):
    other = ("refund", {"order_id": "A-2", "amount": "7"})
    support = graph(view, [LOOKUP, LARGE, SMALL, other], framework_approval=True)
    state, shown = run(support, ASK), []
    while "__interrupt__" in state:
        call = question(state)
        shown.append(call["arguments"]["amount"])
        answer = "deny" if shown[-1] > 10 else "allow"
        state = run(support, Command(resume={"id": call["id"], "answer": answer, "reason": "too much"}))
    assert sorted(shown) == [5, 7, 500]
    assert outputs(state) == [story.SHIPPED, story.DENIED, story.REFUNDED, "refunded 7 on A-2"]
    assert sorted(attempts(view)) == [0, 1, 1, 1]


def test_only_an_answer_that_names_the_call_counts(view, run):
    support = graph(view, [SMALL], framework_approval=True)
    call = question(run(support, ASK))
    for value in (True, "allow", {"id": "another", "answer": "allow"}, {"id": call["id"], "answer": "yes"}):
        assert question(run(support, Command(resume=value))) == call
    assert attempts(view) == [0]
    view.approve(call["id"])
    assert outputs(run(support, Command(resume=True))) == [story.REFUNDED]


def test_the_same_call_in_a_later_turn_runs_again(view, run):
    support = graph(view, [SMALL], [SMALL], framework_approval=True)
    always = {"id": question(run(support, ASK))["id"], "answer": "always"}
    assert outputs(run(support, Command(resume=always))) == [story.REFUNDED] * 2
    assert attempts(view) == [1, 1]


def test_interrupts_need_a_graph(view):
    [refund] = as_tools(view.bind(tools=["refund"]), framework_approval=True)
    with pytest.raises(RuntimeError, match="checkpointer"):
        refund.invoke(SMALL[1])
    assert attempts(view) == []
