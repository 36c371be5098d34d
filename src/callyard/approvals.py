"""What a person is shown before a gated call runs, and how they answer."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel


class Approval(BaseModel):
    """A parked call. If allowed, it runs with exactly these arguments."""

    id: str
    tool: str
    arguments: dict[str, Any]
    caller: str | None
    created: datetime
    expires: datetime


class Permission(BaseModel):
    """A standing permission: this caller's calls to this tool need no approval."""

    tool: str
    caller: str | None


@dataclass(frozen=True)
class Decision:
    """An approver's answer in full. The model is told a denial's `reason`, and the audit trail keeps `by`."""

    answer: Literal["allow", "deny", "always"]
    reason: str | None = None
    by: str | None = None

    @classmethod
    def of(cls, answer: "Answer") -> "Decision":
        if isinstance(answer, bool):
            return cls("allow" if answer else "deny")
        decision = answer if isinstance(answer, Decision) else cls(answer)
        if decision.answer not in ("allow", "deny", "always"):
            raise ValueError(f'An approver returns "allow", "deny", "always" or a Decision, not {answer!r}.')
        return decision


Answer = Decision | bool | Literal["allow", "deny", "always"]
Approver = Callable[[Approval], Answer | Awaitable[Answer]]


def printable(text: str) -> str:
    """Text with everything escaped that a terminal would act on or hide, line breaks aside."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def terminal_approver(call: Approval) -> Decision:
    """Ask at the terminal. Anything but a clear yes is a denial."""
    return ask_at_terminal(call) or Decision("deny")


def ask_at_terminal(call: Approval) -> Decision | None:
    """None if the input ended before there was an answer."""
    arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False)
    who = repr(call.caller) if call.caller else "The agent"
    print(printable(f"{who} wants to run {call.tool} with {arguments}"))
    decision = None
    with suppress(EOFError):
        answer = input("Allow? [y]es, [a]lways, or [n]o: ").strip().lower()
        if answer in ("y", "yes"):
            return Decision("allow")
        if answer in ("a", "always"):
            return Decision("always")
        decision = Decision("deny")
        decision = Decision("deny", input("Reason (optional): ").strip() or None)
    return decision
