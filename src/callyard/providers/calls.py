"""Finds the tool calls in what a provider sent, be it dicts or its SDK's objects."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from callyard.providers.names import unalias

Format = Literal["openai", "responses", "anthropic", "gemini"]

# Where a response, a message or a part keeps its calls. The first that is filled counts.
_HOLDERS = ("tool_calls", "output", "message", "content", "parts", "function_call", "functionCall")
_ALTERNATIVES = ("choices", "candidates")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call as the model made it. `name` is usually an alias, and `arguments` may be anything."""

    format: Format
    id: str | None
    name: str
    arguments: Any

    @property
    def tool(self) -> str:
        return unalias(self.name)

    def key(self, run: str, position: int) -> str:
        """What makes this call the same one when a turn is replayed."""
        identity = [run, position, self.id, self.name]
        try:
            text = json.dumps([*identity, self.arguments], sort_keys=True, default=str)
        except (TypeError, ValueError, RecursionError):  # Not JSON, which the argument check will report.
            text = json.dumps(identity, default=str)
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def read_calls(tool_calls: Any) -> list[ToolCall]:
    """The calls in a list, a message or a whole response. Text and the provider's own tools are passed over."""
    return list(_calls_in(tool_calls))


def _calls_in(thing: Any) -> Iterator[ToolCall]:
    if thing is None or isinstance(thing, str | bytes):
        return
    if isinstance(thing, Iterable) and not isinstance(thing, Mapping | BaseModel):
        for item in thing:
            yield from _calls_in(item)
    elif call := _as_call(thing):
        yield call
    elif alternatives := _first(thing, _ALTERNATIVES):
        if not isinstance(alternatives, Sequence):
            raise TypeError("A response's choices or candidates must be a list.")
        yield from _calls_in(alternatives[0])
    else:
        yield from _calls_in(_first(thing, _HOLDERS))


def _as_call(item: Any) -> ToolCall | None:
    match _field(item, "type") or _untyped_kind(item):
        case "function":
            return _call("openai", _field(item, "id"), _field(item, "function"), "arguments")
        case "custom":
            return _call("openai", _field(item, "id"), _field(item, "custom"), "input")
        case "tool_call":  # LangChain's, which takes OpenAI's messages in return.
            return _call("openai", _field(item, "id"), item, "args")
        case "function_call":
            return _call("responses", _field(item, "call_id"), item, "arguments")
        case "tool_use":
            return _call("anthropic", _field(item, "id"), item, "input")
        case "gemini":
            return _call("gemini", _field(item, "id"), item, "args")
    return None


def _untyped_kind(item: Any) -> str | None:
    """Gemini's calls have no type, and servers that imitate other providers leave theirs out."""
    if _has(item, "role"):
        return None
    marks = {"function": "function", "call_id": "function_call", "input": "tool_use", "args": "gemini"}
    kind = next((kind for mark, kind in marks.items() if _has(item, mark)), None)
    return kind or ("gemini" if _has(item, "name") and not _has(item, "response") else None)


def _call(format: Format, id: Any, body: Any, arguments: str) -> ToolCall:
    name = _field(body, "name")
    return ToolCall(format, id, name if isinstance(name, str) else "", _field(body, arguments))


def _has(item: Any, name: str) -> bool:
    return name in item if isinstance(item, Mapping) else hasattr(item, name)


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _first(item: Any, names: Iterable[str]) -> Any:
    return next(filter(None, (_field(item, name) for name in names)), None)
