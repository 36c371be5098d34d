"""The catalog as tools of the OpenAI Agents SDK."""

from typing import Any

from callyard import providers
from callyard.adapters.remote import RemoteTool, Reply, remote_tools
from callyard.client.aio import AsyncClient
from callyard.client.plain import Client
from callyard.extras import needing

with needing("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, Tool, ToolOutputImage, ToolOutputText
    from agents.tool_context import ToolContext

_SHORTEST_RANDOM_ID = 24


def as_tools(
    client: Client | AsyncClient, *, framework_approval: bool = False, timeout: float | None = None
) -> list[Tool]:
    """For `Agent(tools=...)`. With `framework_approval`, a gated call is one of the run's `interruptions`."""
    return [_function_tool(remote, framework_approval) for remote in remote_tools(client, timeout)]


def _function_tool(remote: RemoteTool, framework_approval: bool) -> FunctionTool:
    asks = framework_approval and remote.spec.options.approval

    async def needs_approval(context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
        return await remote.needs_a_person(arguments)

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        # Being invoked proves nothing: the SDK also invokes a tool when it saw no need to ask.
        if asks and context.is_tool_approved(context.tool_name, context.tool_call_id):
            work = remote.call_approved(arguments, _key(remote, context, arguments), by="openai-agents")
        else:
            work = remote.call(arguments)
        return _output(await remote.areply(work))

    return FunctionTool(
        remote.name,
        remote.spec.description,
        providers.parameters(remote.spec),
        invoke,
        strict_json_schema=False,
        needs_approval=needs_approval if asks else False,
    )


def _key(remote: RemoteTool, context: ToolContext[Any], arguments: str) -> str | None:
    """A saved run has no id. Only the Responses API's random item ids tell it from a run that looks the same."""
    item = (context.tool_call and context.tool_call.id) or ""
    is_unique = item.startswith("fc_") and len(item) >= _SHORTEST_RANDOM_ID
    return remote.key(item, context.tool_call_id, arguments) if is_unique else None


def _output(reply: Reply) -> str | list[ToolOutputText | ToolOutputImage]:
    if not reply.pictures:
        return reply.text
    urls = (f"data:{each['media_type']};base64,{each['data']}" for each in reply.pictures)
    return [ToolOutputText(text=reply.text), *(ToolOutputImage(image_url=url) for url in urls)]
