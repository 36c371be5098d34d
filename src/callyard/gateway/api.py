"""The operations of the HTTP API. Their docstrings are their descriptions in OpenAPI."""

from typing import Any

from starlette.requests import ClientDisconnect

from callyard import providers
from callyard.approvals import Approval, Permission
from callyard.gateway import shapes
from callyard.gateway.operations import Operations, Visit
from callyard.gateway.refusals import Refusal
from callyard.results import Result

OPERATIONS = Operations()


@OPERATIONS.add("GET", "/v1/tools", "call")
async def list_tools(visit: Visit) -> list[shapes.Tool]:
    """List the tools that this token may call."""
    return [shapes.Tool.of(spec) for spec in await visit.client.tools()]


@OPERATIONS.add("GET", "/v1/tools/{name}", "call", "not_found")
async def get_tool(visit: Visit, name: str) -> shapes.Tool:
    """Describe one tool."""
    if spec := await visit.client.tool(name):
        return shapes.Tool.of(spec)
    raise Refusal("not_found", f"There is no tool {name[:128]!r}. GET /v1/tools lists them.")


@OPERATIONS.add("GET", "/v1/definitions", "call")
async def list_definitions(visit: Visit, query: shapes.InFormat) -> list[dict[str, Any]]:
    """Give the tools' definitions in a provider's format."""
    return await visit.client.tools(query.format)


@OPERATIONS.add("POST", "/v1/validate", "call")
async def validate_call(visit: Visit, body: shapes.Proposal) -> shapes.Checked:
    """Convert and check a call's arguments, and queue nothing."""
    checked = await visit.client.validate(body.tool, bytes(body.arguments))
    return shapes.Checked(valid=checked.valid, arguments=checked.arguments, errors=checked.errors)


@OPERATIONS.add("POST", "/v1/calls", "call", keyed=True)
async def submit_call(visit: Visit, query: shapes.Waiting, body: shapes.NewCall) -> Result:
    """Store a call, and give it as it stands after `wait` seconds or once it is final."""
    key = visit.request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= shapes.MAX_KEY:
        raise Refusal("bad_request", f"Idempotency-Key must be 1 to {shapes.MAX_KEY} characters.")
    result = await visit.client.submit(
        body.tool,
        bytes(body.arguments),
        key=key,
        priority=body.priority,
        countdown=body.countdown,
        expires=body.expires,
    )
    if result.final or not query.wait:
        return result
    try:
        return await _long_poll(visit, result.id, query.wait)
    except ClientDisconnect:
        if key is None:  # Nobody has learnt its id, so nobody could ever read its result.
            await visit.client.cancel(result.id)
        raise


@OPERATIONS.add("GET", "/v1/calls/{id}", "call", "not_found")
async def get_call(visit: Visit, id: str, query: shapes.Waiting) -> Result:
    """Give a call as it stands after `wait` seconds or once it is final."""
    return await (_long_poll(visit, id, query.wait) if query.wait else visit.client.result(id))


async def _long_poll(visit: Visit, id: str, seconds: float) -> Result:
    await visit.request.body()
    return await visit.hold(visit.client.wait(id), seconds) or await visit.client.result(id)


@OPERATIONS.add("POST", "/v1/calls/{id}/cancel", "call", "not_found")
async def cancel_call(visit: Visit, id: str) -> Result:
    """End a call now, and stop its tool if it runs. A final result stays as it is."""
    return await visit.client.cancel(id)


@OPERATIONS.add("POST", "/v1/answer", "call")
async def answer_turn(visit: Visit, body: shapes.Turn) -> list[dict[str, Any]]:
    """Run one provider's tool calls side by side, and give that provider's result items, in order."""
    try:
        count = len(providers.read_calls(body.tool_calls))
    except (TypeError, RecursionError):
        raise Refusal("bad_request", "tool_calls is not in any provider's format.") from None
    if count > shapes.MAX_TURN:
        raise Refusal("bad_request", f"A turn has at most {shapes.MAX_TURN} calls. Send fewer at once.")
    items = await visit.hold(visit.client.answer(body.tool_calls, body.run, timeout=body.timeout))
    if items is None:
        raise Refusal("unavailable", "The gateway is stopping. Calls without a `run` were cancelled.")
    return items


@OPERATIONS.add("GET", "/v1/approvals", "approve")
async def list_approvals(visit: Visit, query: shapes.Page) -> list[Approval]:
    """List the calls that wait for a person, oldest first."""
    return await visit.client.approvals(query.limit)


@OPERATIONS.add("POST", "/v1/approvals/{id}", "approve", "not_found", "conflict")
async def decide_call(visit: Visit, id: str, body: shapes.Verdict) -> shapes.Decided:
    """Allow or deny a call that waits for a person. The first answer stands."""
    if await visit.client.approval(id):
        if body.answer == "deny":
            result = await visit.client.deny(id, body.reason, by=visit.grant.name)
        else:
            result = await visit.client.approve(id, always=body.answer == "always", by=visit.grant.name)
        # Someone else may have answered in between.
        if (body.answer == "deny") == (result.error is not None and result.error.type == "denied"):
            return shapes.Decided(id=id, status=result.status)
    raise Refusal("conflict", "This call does not wait for approval: it was answered, or has ended.")


@OPERATIONS.add("GET", "/v1/permissions", "approve")
async def list_permissions(visit: Visit) -> list[Permission]:
    """List the standing permissions."""
    return await visit.client.permissions()


@OPERATIONS.add("DELETE", "/v1/permissions/{tool}", "approve")
async def revoke_permission(visit: Visit, tool: str, query: shapes.OfCaller) -> shapes.Revoked:
    """Withdraw a caller's standing permission for a tool."""
    try:
        return shapes.Revoked(revoked=await visit.client.revoke(tool, query.caller))
    except ValueError as error:
        raise Refusal("bad_request", str(error)) from None
