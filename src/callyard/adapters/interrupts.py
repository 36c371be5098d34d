"""Approval through LangGraph's interrupts.

Resuming runs a node again from its start, and hands out the answers by position to calls that race each other.
So calls have keys, an answer names its call, and the ledger remembers what was decided.
"""

import asyncio
from contextlib import suppress
from typing import Any, Literal
from weakref import WeakValueDictionary

from pydantic import BaseModel, ValidationError

from callyard.adapters.remote import RemoteTool
from callyard.client.aio import AsyncClient
from callyard.errors import UnknownCall
from callyard.extras import needing
from callyard.results import Result

with needing("langchain"):
    from langgraph.config import get_config
    from langgraph.types import interrupt


class Resume(BaseModel):
    """A person's answer to the call with this id."""

    id: str
    answer: Literal["allow", "deny", "always"]
    reason: str | None = None
    by: str = "langgraph"


_RESUME_SCHEMA = Resume.model_json_schema()
_asking = WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]()


async def call_in_graph(remote: RemoteTool, arguments: Any, call_id: str | None) -> Result:
    step, client = _graph_step(), remote.client
    key = remote.key(step, call_id, arguments)
    if not remote.spec.options.approval:
        # Without an id it is the node's own code that calls, and it may mean to call twice.
        return await remote.call(arguments, key if call_id else None)
    result = await client.submit(remote.spec.name, arguments, key=key)
    if result.final:
        return result
    shown = (await client.validate(remote.spec.name, arguments)).arguments
    question = {"id": result.id, "tool": result.tool, "arguments": shown, "caller": client.caller}
    # One at a time, or a call could ask again while another is still recording its answer.
    async with _asking.setdefault((asyncio.get_running_loop(), step), asyncio.Lock()):
        while (await client.result(result.id)).status == "awaiting_approval":
            await _record(client, interrupt(question, response_schema=_RESUME_SCHEMA))
    return await remote.finish(arguments, key)


def _graph_step() -> str:
    """Names one run of one node. It stays the same when the graph resumes."""
    place = get_config().get("configurable", {})
    if not place.get("checkpoint_ns") or place.get("thread_id") is None:
        raise RuntimeError("framework_approval needs a LangGraph graph with a checkpointer and a thread_id.")
    return f"{place['thread_id']} {place['checkpoint_ns']}"


async def _record(client: AsyncClient, value: Any) -> None:
    """A value that answers no call decides nothing. Raising would jam the graph, which replays its values."""
    with suppress(ValidationError, UnknownCall):
        resume = Resume.model_validate(value)
        if resume.answer == "deny":
            await client.deny(resume.id, resume.reason, by=resume.by)
        else:
            await client.approve(resume.id, always=resume.answer == "always", by=resume.by)
