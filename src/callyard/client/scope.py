"""Whose calls a client makes, and what it may see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from callyard.store.records import Record

MAX_CALLER = 256
MAX_CONTEXT_BYTES = 64 * 1024


def checked_caller(caller: str | None) -> str | None:
    if caller is None or (isinstance(caller, str) and 0 < len(caller) <= MAX_CALLER and caller.isprintable()):
        return caller
    raise ValueError(f"caller must be printable text of 1 to {MAX_CALLER} characters.")


def context_text(context: Any) -> str | None:
    if context is None:
        return None
    try:
        text = to_json(context)
        from_json(text, allow_inf_nan=False)
    except (PydanticSerializationError, ValueError) as error:
        raise ValueError(f"context must be JSON: {error}") from None
    if len(text) > MAX_CONTEXT_BYTES:
        raise ValueError(f"context must be at most {MAX_CONTEXT_BYTES:,} bytes as JSON.")
    return text.decode()


@dataclass(frozen=True, slots=True)
class Scope:
    """What `bind` has fixed. A tool must match one pattern in each of `patterns`, so a view only ever narrows."""

    caller: str | None = None
    caller_is_fixed: bool = False
    context: str | None = None
    patterns: tuple[tuple[str, ...], ...] = ()

    def narrowed(self, caller: str | None, context: Any, tools: Sequence[str] | None) -> "Scope":
        return replace(
            self,
            caller=self.caller_for(caller),
            caller_is_fixed=self.caller_is_fixed or caller is not None,
            context=self.context_for(context),
            patterns=self.patterns
            if tools is None
            else (*self.patterns, (tools,) if isinstance(tools, str) else tuple(tools)),
        )

    def caller_for(self, caller: str | None) -> str | None:
        if self.caller_is_fixed and caller not in (None, self.caller):
            raise ValueError(f"This view is bound to the caller {self.caller!r}, and cannot act for {caller!r}.")
        return self.caller if caller is None else checked_caller(caller)

    def context_for(self, context: Any) -> str | None:
        text = context_text(context)
        if self.context is not None and text not in (None, self.context):
            raise ValueError("This view is bound to a context, and cannot use another.")
        return text or self.context

    def has_tool(self, name: str) -> bool:
        return all(any(fnmatchcase(name, pattern) for pattern in patterns) for patterns in self.patterns)

    def shows(self, tool: str, caller: str | None) -> bool:
        return caller == self.caller if self.caller_is_fixed else self.has_tool(tool)

    def governs(self, tool: str, caller: str | None) -> bool:
        """A caller sees all its own calls, but a view lets none run that is outside its tools."""
        return self.shows(tool, caller) and self.has_tool(tool)

    def sees(self, record: Record) -> bool:
        return self.shows(record.tool, record.caller)
