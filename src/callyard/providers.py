"""The providers' wire formats: tool definitions, calls, and result items."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from callyard.results import Result
from callyard.specs import ToolSpec

Format = Literal["openai", "responses", "anthropic", "gemini"]

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True, slots=True)
class ToolCall:
    format: Format
    id: str | None
    name: str
    arguments: Any

    def key(self, run: str, position: int) -> str:
        """What makes this call the same one when a turn is replayed."""
        identity = json.dumps(
            [run, position, self.id, self.name, self.arguments], sort_keys=True, default=str
        )
        return hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()


def aliases(names: Iterable[str]) -> dict[str, str]:
    """For each tool, a name that every provider takes. No two are the same."""
    plain = {
        name: name if _LEGAL_NAME.fullmatch(name) else re.sub(r"[^\w-]", "__", name, flags=re.A)
        for name in names
    }
    uses = Counter(plain.values())
    return {
        name: alias
        if _LEGAL_NAME.fullmatch(alias) and (alias == name or uses[alias] == 1)
        else f"_{alias[:54]}_{hashlib.blake2b(name.encode(), digest_size=4).hexdigest()}"
        for name, alias in plain.items()
    }


def definitions(specs: Sequence[ToolSpec], format: Format, alias_of: Mapping[str, str]) -> list[Any]:
    raise NotImplementedError


def read_calls(tool_calls: Any) -> list[ToolCall]:
    raise NotImplementedError


def result_item(call: ToolCall, result: Result, max_chars: int) -> Any:
    raise NotImplementedError
