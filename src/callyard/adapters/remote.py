"""A tool of the catalog as every adapter needs it, whichever client it came from."""

import copy
from collections.abc import Coroutine
from typing import Any, NamedTuple

from callyard import providers
from callyard.client import portal
from callyard.client.aio import AsyncClient
from callyard.client.drafts import checked_seconds
from callyard.client.ids import new_id
from callyard.client.plain import Client
from callyard.client.turn import trouble_as_result
from callyard.errors import CallyardError, SetupError
from callyard.results import Failure, Result
from callyard.specs import ToolSpec


class Reply(NamedTuple):
    """What the model gets."""

    text: str
    pictures: list[dict[str, str]]
    error: Failure | None


class RemoteTool:
    def __init__(self, client: Client | AsyncClient, spec: ToolSpec, timeout: float | None) -> None:
        self.client = client.aio if isinstance(client, Client) else client
        self.spec, self.name = spec, providers.alias(spec.name)
        self._is_plain, self._timeout = isinstance(client, Client), timeout

    def __deepcopy__(self, memo: object) -> "RemoteTool":
        """Frameworks copy their agents, and connections cannot be copied."""
        return copy.copy(self)

    def key(self, turn: str, call_id: str | None, arguments: Any) -> str:
        """The key of a call, given text that no other turn of any conversation shares."""
        return providers.ToolCall("openai", call_id, self.spec.name, arguments).key(turn, 0)

    def reply(self, work: Coroutine[Any, Any, Result]) -> Reply:
        return portal.run(self._reply(work))

    async def areply(self, work: Coroutine[Any, Any, Result]) -> Reply:
        reply = self._reply(work)
        # A plain client's connections are on its own loop, where `close` finds them.
        return await (portal.awaited(reply) if self._is_plain else reply)

    async def needs_a_person(self, arguments: Any) -> bool:
        """Whether the gate would park this call. Nobody is asked about arguments that will be refused."""
        if not self.spec.options.approval:
            return False
        return await (portal.awaited(self._would_park(arguments)) if self._is_plain else self._would_park(arguments))

    async def call(self, arguments: Any, key: str | None = None) -> Result:
        return await self.client.call(self.spec.name, arguments, timeout=self._timeout, key=key)

    async def call_approved(self, arguments: Any, key: str | None, by: str) -> Result:
        """Run a call that a person has allowed in the framework, and record that in the ledger."""
        key = key or new_id()
        result = await self.client.submit(self.spec.name, arguments, key=key)
        if result.status == "awaiting_approval":
            await self.client.approve(result.id, by=by)
        return result if result.final else await self.finish(arguments, key)

    async def finish(self, arguments: Any, key: str) -> Result:
        """Wait for a submitted call that is past the gate. It has no expiry, so this wait needs an end."""
        longest = self.client.settings.call_expires + self.spec.options.time_limit
        return await self.client.call(self.spec.name, arguments, timeout=self._timeout or longest, key=key)

    async def _would_park(self, arguments: Any) -> bool:
        if not (await self.client.validate(self.spec.name, arguments)).valid:
            return False
        standing = {(each.tool, each.caller) for each in await self.client.permissions()}
        return (self.spec.name, self.client.caller) not in standing

    async def _reply(self, work: Coroutine[Any, Any, Result]) -> Reply:
        try:
            result = providers.aliased(await work, self.name)
        except CallyardError as trouble:  # Frameworks answer an exception by calling again, or by giving up.
            result = trouble_as_result(trouble)
        text = providers.model_text(result, self.client.settings.max_model_chars)
        return Reply(text, providers.pictures_for(result, "responses"), result.error)


def remote_tools(client: Client | AsyncClient, timeout: float | None) -> list[RemoteTool]:
    """The tools that the client sees now."""
    if timeout is not None:
        checked_seconds("timeout", timeout)
    specs = client.tools() if isinstance(client, Client) else portal.run(_list_apart(client))
    if not specs:
        raise SetupError(
            "This client sees no tools. Start a worker first, or give the client toolbox=; "
            "for a view, check its tools= patterns."
        )
    return [RemoteTool(client, spec, timeout) for spec in specs]


async def _list_apart(client: AsyncClient) -> list[ToolSpec]:
    """An async client closes only its own loop's connections, so it must leave none on this one."""
    async with client._twin() as twin:
        return await twin.tools()
