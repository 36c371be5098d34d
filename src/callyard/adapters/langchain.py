"""The catalog as tools of LangChain and LangGraph."""

from collections.abc import Coroutine
from typing import Any

from pydantic import Field

from callyard import providers
from callyard.adapters.remote import RemoteTool, Reply, remote_tools
from callyard.client.aio import AsyncClient
from callyard.client.plain import Client
from callyard.extras import needing
from callyard.results import Result

with needing("langchain"):
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool


def as_tools(
    client: Client | AsyncClient, *, framework_approval: bool = False, timeout: float | None = None
) -> list[BaseTool]:
    """For `bind_tools` and `ToolNode`. With `framework_approval`, a gated call interrupts the graph."""
    return [
        CallyardTool(
            name=remote.name,
            description=remote.spec.description,
            args_schema=providers.parameters(remote.spec),
            remote=remote,
            framework_approval=framework_approval,
        )
        for remote in remote_tools(client, timeout)
    ]


class CallyardTool(BaseTool):
    remote: RemoteTool = Field(exclude=True, repr=False)
    framework_approval: bool = False

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        # With a JSON Schema, LangChain has no other way to hand a tool its call's id.
        return (), {"arguments": tool_input, "call_id": tool_call_id}

    def _run(self, arguments: Any, call_id: str | None) -> Any:
        return self._output(self.remote.reply(self._call(arguments, call_id)), call_id)

    async def _arun(self, arguments: Any, call_id: str | None) -> Any:
        return self._output(await self.remote.areply(self._call(arguments, call_id)), call_id)

    def _call(self, arguments: Any, call_id: str | None) -> Coroutine[Any, Any, Result]:
        if not self.framework_approval:
            return self.remote.call(arguments)
        from callyard.adapters.interrupts import call_in_graph  # Plain LangChain comes without LangGraph.

        return call_in_graph(self.remote, arguments, call_id)

    def _output(self, reply: Reply, call_id: str | None) -> Any:
        blocks = [{"type": "image", "base64": p["data"], "mime_type": p["media_type"]} for p in reply.pictures]
        content: Any = [{"type": "text", "text": reply.text}, *blocks] if blocks else reply.text
        if call_id is None:
            return content
        return ToolMessage(content, tool_call_id=call_id, name=self.name, status="error" if reply.error else "success")
