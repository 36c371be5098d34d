import asyncio

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from callyard import AsyncClient
from callyard.adapters.pydantic_ai import as_tools
from tests.agents import story
from tests.agents.story import ANSWER, LARGE, LOOKUP, MISSPELT, QUESTION, SMALL, attempts


def agent(client, *calls, **options):
    def model(messages, info):
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        return ModelResponse([ToolCallPart(*calls[turn], f"call_{turn}") if calls[turn:] else TextPart(ANSWER)])

    return Agent(FunctionModel(model), tools=as_tools(client, **options), output_type=[str, DeferredToolRequests])


def returns(result):
    parts = (part for message in result.all_messages() for part in message.parts)
    return [part for part in parts if isinstance(part, ToolReturnPart)]


def outputs(result):
    return [part.content for part in returns(result)]


def resume(support, paused, answer):
    [call] = paused.output.approvals
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    answers = DeferredToolResults(approvals={call.tool_call_id: answer})
    return support.run_sync(message_history=history, deferred_tool_results=answers)


def test_the_model_recovers_from_repeated_bad_arguments(view):
    result = agent(view, MISSPELT, MISSPELT, LOOKUP).run_sync(QUESTION)
    assert [part.outcome for part in returns(result)] == ["failed", "failed", "success"]
    assert story.explains_the_misspelling(outputs(result)[0])
    assert (outputs(result)[2], result.output) == (story.SHIPPED, ANSWER)


def test_an_async_client_serves_an_async_run(fleet):
    async def main():
        async with AsyncClient(fleet.server.url) as client:
            return await agent(client, LOOKUP, ("picture", {})).run(QUESTION)

    shipped, [_, picture] = outputs(asyncio.run(main()))
    assert (shipped, picture.data, picture.media_type) == (story.SHIPPED, b"\x89PNG", "image/png")


def test_a_model_cannot_replace_the_run_context(view):
    [refusal] = outputs(agent(view, ("add", {"a": 1, "b": 2, "context": 3})).run_sync(QUESTION))
    assert refusal.startswith("Error (validation)")


def test_the_approver_allows_and_denies(supervised, asked):
    assert outputs(agent(supervised, LARGE, SMALL).run_sync(QUESTION)) == [story.DENIED, story.REFUNDED]
    assert asked == [LARGE[1], SMALL[1]]


def test_a_deferred_call_is_denied_and_another_approved(view):
    support = agent(view, LARGE, SMALL, framework_approval=True)
    paused = resume(support, support.run_sync(QUESTION), ToolDenied("denied by user: too much"))
    assert attempts(view) == []
    assert outputs(resume(support, paused, True)) == ["denied by user: too much", story.REFUNDED]
    assert attempts(view) == [1]


def test_a_run_acts_once_however_often_it_is_resumed_and_its_twin_acts_too(view):
    support = agent(view, SMALL, framework_approval=True)
    paused = support.run_sync(QUESTION)
    assert [outputs(resume(support, paused, True)) for _ in range(2)] == [[story.REFUNDED]] * 2
    assert attempts(view) == [1]
    resume(support, support.run_sync(QUESTION), True)
    assert attempts(view) == [1, 1]


def test_the_arguments_that_a_person_wrote_are_those_that_run(view):
    support = agent(view, LARGE, framework_approval=True)
    result = resume(support, support.run_sync(QUESTION), ToolApproved(override_args=SMALL[1]))
    assert outputs(result) == [story.REFUNDED]
