"""The catalog as tools of Pydantic AI."""

import base64
from typing import Any

from callyard import providers
from callyard.adapters.remote import RemoteTool, remote_tools
from callyard.client.aio import AsyncClient
from callyard.client.plain import Client
from callyard.extras import needing

with needing("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, ModelResponse, RunContext, Tool, ToolFailed


def as_tools(
    client: Client | AsyncClient, *, framework_approval: bool = False, timeout: float | None = None
) -> list[Tool[Any]]:
    """For `Agent(tools=...)`. With `framework_approval`, a gated call is in the run's `DeferredToolRequests`."""
    return [_tool(remote, framework_approval) for remote in remote_tools(client, timeout)]


def _tool(remote: RemoteTool, framework_approval: bool) -> Tool[Any]:
    async def invoke(context: RunContext[Any], /, **arguments: Any) -> Any:
        if framework_approval and context.tool_call_approved:
            work = remote.call_approved(arguments, _key(remote, context, arguments), by="pydantic-ai")
        elif framework_approval and await remote.needs_a_person(arguments):
            raise ApprovalRequired
        else:
            work = remote.call(arguments)
        text, pictures, error = await remote.areply(work)
        if error:
            raise ToolFailed(text)  # ModelRetry would end the run at the model's second mistake.
        files = [BinaryContent(base64.b64decode(p["data"]), media_type=p["media_type"]) for p in pictures]
        return [text, *files] if files else text

    schema = providers.parameters(remote.spec)
    return Tool.from_schema(invoke, remote.name, remote.spec.description, schema, takes_ctx=True)


def _key(remote: RemoteTool, context: RunContext[Any], arguments: dict[str, Any]) -> str | None:
    """The response that made the call is saved with the history, so every resumption finds the same one."""
    for message in reversed(context.messages):
        if isinstance(message, ModelResponse):
            turn = f"{message.run_id} {message.timestamp.timestamp()}"
            return remote.key(turn, context.tool_call_id, arguments)
    return None
