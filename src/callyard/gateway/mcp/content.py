"""Tools, results and questions in MCP's shapes."""

import json
from typing import Any

from mcp import types

from callyard import providers
from callyard.approvals import Approval, Decision, printable
from callyard.results import Result
from callyard.specs import ToolSpec

CALL_META = "callyard/call"

_FORM = {
    "type": "object",
    "properties": {
        "answer": {
            "type": "string",
            "title": "Allow this call?",
            "description": "`always` also allows this caller's later calls to the tool.",
            "enum": ["allow", "always", "deny"],
        },
        "reason": {
            "type": "string",
            "title": "Reason",
            "description": "The model is told why you denied it.",
        },
    },
    "required": ["answer"],
}


def as_tool(spec: ToolSpec) -> types.Tool:
    schema = {**spec.parameters, "type": "object"}
    return types.Tool(name=spec.name, description=spec.description, input_schema=schema)


def as_tool_result(result: Result, max_chars: int) -> types.CallToolResult:
    text, images = providers.model_text(result, max_chars), providers.images(result)
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    content += [types.ImageContent(data=image["data"], mime_type=image["media_type"]) for image in images]
    # Hosts may show the structured form to the model, so it goes only where the text was not cut.
    is_whole_object = isinstance(result.result, dict) and not images and len(text) < max_chars
    return types.CallToolResult(
        content=content,
        structured_content=result.result if is_whole_object else None,
        is_error=not result.ok,
        _meta={CALL_META: result.model_dump(mode="json", exclude={"result"})},
    )


def as_trouble(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)


def as_question(call: Approval) -> types.ElicitRequestFormParams:
    arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False)
    message = printable(f"{call.caller or 'The agent'} wants to run {call.tool} with {arguments}")
    return types.ElicitRequestFormParams(message=message, requested_schema=_FORM)


def as_decision(reply: types.ElicitResult) -> Decision:
    """Anything but a clear yes is a denial."""
    form: dict[str, Any] = reply.content or {}
    if reply.action == "accept" and form.get("answer") in ("allow", "always"):
        return Decision(form["answer"])
    reason = form.get("reason")
    return Decision("deny", reason if isinstance(reason, str) else None)
