"""Listing and calling tools over MCP, whatever the transport."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from callyard.approvals import Approval
from callyard.errors import CallyardError, UnknownCall
from callyard.gateway.mcp import content
from callyard.gateway.mcp.following import Following
from callyard.gateway.refusals import Refusal, log, refusal_for
from callyard.gateway.tokens import Grant
from callyard.results import Result
from callyard.settings import Settings

KEY_META = "callyard/key"
_QUESTION = "approval"
_FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))

Context = ServerRequestContext[Any, Any]
Reply = types.CallToolResult | types.InputRequiredResult


@dataclass(frozen=True, slots=True)
class Host:
    """Who is at the other end. Without an `approver`, it is never asked and its answers count for nothing."""

    agent: Grant
    approver: Grant | None


class ToolServer:
    """The handlers, and in `sdk` the SDK's server that a transport runs."""

    def __init__(self, host_of: Callable[[Context], Host], settings: Settings) -> None:
        self._host_of, self._max_chars = host_of, settings.max_model_chars
        self._parked: dict[str, Following] = {}
        self._tasks: set[asyncio.Task[Result]] = set()
        self.sdk = Server(
            "callyard",
            version=version("callyard"),
            lifespan=self._lifespan,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda _: None,  # or the SDK lists every tool before each call
        )
        # The id of the call in question travels sealed to its tool, arguments and token, so that an answer
        # can only ever decide the call that was shown.
        seal = RequestStateSecurity.ephemeral(ttl=settings.approval_expires)
        seal.bind_principal = lambda context: host_of(context).agent.name
        self.sdk.middleware.append(RequestStateBoundary(seal, default_audience="callyard"))

    def give_up(self) -> None:
        """Stop awaiting every call, which cancels those without a key."""
        for task in self._tasks:
            task.cancel()

    @asynccontextmanager
    async def _lifespan(self, _: Server[Any]) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self.give_up()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        try:
            specs = await self._host_of(context).agent.client.tools()
        except Exception as error:
            raise MCPError(types.INTERNAL_ERROR, refusal_for(error).message) from None
        return types.ListToolsResult(tools=[content.as_tool(spec) for spec in specs])

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        host = self._host_of(context)
        key = (context.meta or {}).get(KEY_META)
        if key is not None and not (isinstance(key, str) and key):
            raise MCPError(types.INVALID_PARAMS, f"{KEY_META} must be text that is not empty.")
        try:
            if params.request_state is None:
                call = self._start(partial(host.agent.client.call, params.name, params.arguments, key=key))
            else:
                call = await self._resume(host, params.request_state, params.input_responses or {})
            return await self._follow(context, host, call)
        except Exception as error:
            return content.as_trouble(refusal_for(error).message)

    def _start(self, awaiting: Callable[..., Any]) -> Following:
        call = Following(awaiting)
        self._tasks.add(call.task)
        call.task.add_done_callback(self._tasks.discard)
        return call

    async def _resume(self, host: Host, id: str, replies: types.InputResponses) -> Following:
        reply = replies.get(_QUESTION)
        if not (host.approver and isinstance(reply, types.ElicitResult)):
            raise Refusal("forbidden", f"Call {id} still waits for an answer from someone who may approve.")
        await _decide(host.approver, id, reply)
        return self._parked.pop(id, None) or self._start(partial(host.agent.client.wait, id))

    async def _follow(self, context: Context, host: Host, call: Following) -> Reply:
        """Leaving early, as when the request is cancelled, cancels the call unless it has a key."""
        progress, was_parked = _Progress(context), False
        with ExitStack() as leaving:
            leaving.callback(call.task.cancel)
            while not (update := await call.next()).final:
                if update.status == "awaiting_approval" and not was_parked:
                    was_parked = True
                    approval = await _to_ask(context, host, update.id)
                    if approval and context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                        leaving.pop_all()
                        return self._park(call, approval)
                    if approval and host.approver:
                        asking = asyncio.create_task(_ask(context, host.approver, approval))
                        leaving.callback(asking.cancel)
                await progress.report(update)
        return content.as_tool_result(update, self._max_chars)

    def _park(self, call: Following, approval: Approval) -> types.InputRequiredResult:
        """Since 2026-07-28 a question ends the request, and the client sends it again with the answer."""
        self._parked[approval.id] = call
        call.task.add_done_callback(lambda _: self._parked.pop(approval.id, None))
        question = types.ElicitRequest(params=content.as_question(approval))
        return types.InputRequiredResult(input_requests={_QUESTION: question}, request_state=approval.id)


class _Progress:
    def __init__(self, context: Context) -> None:
        self._session, self._done = context.session, -1.0

    async def report(self, update: Result) -> None:
        progress = update.progress or {}
        if update.status == "awaiting_approval":
            progress = {"done": 0, "message": f"Call {update.id} waits for approval."}
        done, total = progress.get("done"), progress.get("total")
        # MCP's progress must rise, and a retry starts counting again.
        if isinstance(done, int | float) and done > self._done:
            self._done = done
            total = total if isinstance(total, int | float) else None
            await self._session.report_progress(done, total, progress.get("message"))


async def _to_ask(context: Context, host: Host, id: str) -> Approval | None:
    """The parked call, if this host can show a form and may decide it."""
    if host.approver and context.session.check_client_capability(_FORMS):
        with suppress(UnknownCall):
            return await host.approver.client.approval(id)
    log.warning("Call %s waits for approval. Answer it with `callyard approvals`.", id)
    return None


async def _ask(context: Context, approver: Grant, approval: Approval) -> None:
    """Before 2026-07-28 a question is a request from the server. Someone else may answer meanwhile."""
    question = content.as_question(approval)
    try:
        reply = await context.session.elicit_form(question.message, question.requested_schema, context.request_id)
        await _decide(approver, approval.id, reply)
    except (MCPError, CallyardError, ValueError) as error:
        log.warning("Call %s still waits for approval, as asking failed: %s", approval.id, error)


async def _decide(approver: Grant, id: str, reply: types.ElicitResult) -> None:
    decision = content.as_decision(reply)
    if decision.answer == "deny":
        await approver.client.deny(id, decision.reason, by=approver.name)
    else:
        await approver.client.approve(id, always=decision.answer == "always", by=approver.name)
