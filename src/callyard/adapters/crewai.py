"""The catalog as tools of CrewAI."""

import copy
import hashlib
from collections import Counter
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from callyard import providers
from callyard.adapters.remote import RemoteTool, Reply, remote_tools
from callyard.approvals import Approval, Decision, terminal_approver
from callyard.client.aio import AsyncClient
from callyard.client.plain import Client
from callyard.extras import needing

with needing("crewai"):
    from crewai.events.event_listener import event_listener
    from crewai.tools import BaseTool
    from crewai.tools.tool_failure import ToolFailure
    from crewai.utilities.string_utils import sanitize_tool_name


def as_tools(client: Client | AsyncClient, *, timeout: float | None = None) -> list[BaseTool]:
    """For `Agent(tools=...)`."""
    remotes = remote_tools(client, timeout)
    _rename(remotes)
    return [
        CallyardTool(
            name=remote.name,
            description=remote.spec.description,
            args_schema=_arguments_model(providers.parameters(remote.spec)),
            cache_function=never_cache,
            remote=remote,
        )
        for remote in remotes
    ]


def console_approver(call: Approval) -> Decision:
    """An approver that asks at CrewAI's console, and stops its live display from drawing over the question."""
    event_listener.formatter.pause_live_updates()
    try:
        return terminal_approver(call)
    finally:
        event_listener.formatter.resume_live_updates()


def never_cache(*_: Any) -> bool:
    """A crew's cache would answer a second refund with the result of the first."""
    return False


class CallyardTool(BaseTool):  # type: ignore[misc]
    remote: RemoteTool = Field(exclude=True, repr=False)

    def _run(self, /, **arguments: Any) -> Any:
        return _output(self.remote.reply(self.remote.call(arguments)))

    async def _arun(self, /, **arguments: Any) -> Any:
        return _output(await self.remote.areply(self.remote.call(arguments)))


def _output(reply: Reply) -> Any:
    return ToolFailure(message=reply.text, retryable=reply.error.retryable) if reply.error else reply.text


def _rename(remotes: list[RemoteTool]) -> None:
    """CrewAI rewrites names, so that `math.gcd` and `mathGcd` would be one tool."""
    names = [sanitize_tool_name(remote.spec.name) for remote in remotes]
    uses = Counter(names)
    for remote, name in zip(remotes, names, strict=True):
        digest = hashlib.blake2b(remote.spec.name.encode(), digest_size=4).hexdigest()
        remote.name = name if name and uses[name] == 1 else sanitize_tool_name(f"{name[:54]}_{digest}")


def _arguments_model(schema: dict[str, Any]) -> type[BaseModel]:
    """A model that shows the tool's schema and lets everything through, for callyard to check."""
    _let_optionals_be_null(schema)

    class Arguments(BaseModel):
        model_config = ConfigDict(extra="allow")

        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            return copy.deepcopy(schema)

    return Arguments


def _let_optionals_be_null(schema: Any) -> None:
    """CrewAI makes every parameter required, so null is a model's only way to leave one out."""
    if not isinstance(schema, dict):
        return
    properties = schema.get("properties", {})
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for each in [*inner, schema.get("items")]:
        _let_optionals_be_null(each)
    for name, each in properties.items():
        is_optional = name not in schema.get("required", ())
        if is_optional and isinstance(each, dict) and {"type": "null"} not in each.get("anyOf", ()):
            notes = {word: each.pop(word) for word in ("description", "default") if word in each}
            properties[name] = {"anyOf": [each, {"type": "null"}], **notes}
