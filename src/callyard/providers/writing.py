"""Writes tool definitions and result items in each provider's format."""

import copy
from collections.abc import Iterable
from typing import Any, get_args

from callyard.providers.calls import Format, ToolCall
from callyard.providers.names import alias, aliased
from callyard.providers.text import images, model_text
from callyard.results import Result
from callyard.specs import ToolSpec

# A provider rejects the whole request over one picture of a type that it does not take.
_WEB_IMAGES = {"image/png", "image/jpeg", "image/webp"}
_IMAGE_TYPES: dict[Format, set[str]] = {
    "openai": set(),
    "responses": _WEB_IMAGES | {"image/gif"},
    "anthropic": _WEB_IMAGES | {"image/gif"},
    "gemini": _WEB_IMAGES,
}


def definitions(specs: Iterable[ToolSpec], format: Format) -> list[Any]:
    if format not in get_args(Format):
        raise ValueError(f"There is no format {format!r}. The formats are: {', '.join(get_args(Format))}.")
    return [_definition(spec, format) for spec in specs]


def parameters(spec: ToolSpec) -> dict[str, Any]:
    """The tool's schema. It is a copy, because frameworks edit schemas in place."""
    return {"type": "object", "properties": {}, **copy.deepcopy(spec.parameters)}


def _definition(spec: ToolSpec, format: Format) -> dict[str, Any]:
    head = {"name": alias(spec.name), "description": spec.description}
    schema = parameters(spec)
    match format:
        case "openai":
            return {"type": "function", "function": {**head, "parameters": schema}}
        case "responses":  # Strict, which is its default, would make every optional parameter required.
            return {"type": "function", **head, "parameters": schema, "strict": False}
        case "anthropic":
            return {**head, "input_schema": schema}
        case "gemini":
            return {**head, "parameters_json_schema": schema}


def pictures_for(result: Result, format: Format) -> list[dict[str, str]]:
    """The result's pictures that this format can carry."""
    return [each for each in images(result) if each["media_type"] in _IMAGE_TYPES[format]]


def result_item(call: ToolCall, result: Result, max_chars: int) -> dict[str, Any]:
    text, pictures = model_text(aliased(result), max_chars), pictures_for(result, call.format)
    id = "" if call.id is None else call.id
    match call.format:
        case "openai":
            return {"role": "tool", "tool_call_id": id, "content": text}
        case "responses":
            output = [{"type": "input_text", "text": text}, *map(_responses_image, pictures)]
            return {"type": "function_call_output", "call_id": id, "output": output if pictures else text}
        case "anthropic":
            blocks = [{"type": "text", "text": text}, *map(_anthropic_image, pictures)]
            body = blocks if pictures else text
            return {"type": "tool_result", "tool_use_id": id, "content": body, "is_error": not result.ok}
        case "gemini":
            is_whole_value = result.ok and not images(result) and len(text) < max_chars
            response = {"output" if result.ok else "error": result.result if is_whole_value else text}
            item = {"id": call.id, "name": call.name, "response": response}
            parts = [{"inline_data": {"mime_type": p["media_type"], "data": p["data"]}} for p in pictures]
            return {name: value for name, value in (item | {"parts": parts or None}).items() if value is not None}


def _responses_image(picture: dict[str, str]) -> dict[str, Any]:
    return {"type": "input_image", "image_url": f"data:{picture['media_type']};base64,{picture['data']}"}


def _anthropic_image(picture: dict[str, str]) -> dict[str, Any]:
    return {"type": "image", "source": {**picture, "type": "base64"}}
