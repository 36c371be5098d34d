"""A file of steps: `{"steps": [...], "mode": ..., "continue_on_error": ...}`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from callyard.batches import Mode, Step
from callyard.files.jsonrows import with_wrapping
from callyard.files.rows import FileError, Row
from callyard.files.source import Source, is_undecoded
from callyard.jsontext import Unreadable, from_text
from callyard.limits import JsonLimits
from callyard.refusals import summary


class _Step(msgspec.Struct, forbid_unknown_fields=True):
    tool: str
    arguments: dict[str, Any] | str | None = None
    name: str | None = None
    inputs: dict[str, str] = {}
    after: list[str] | str = []


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    steps: list[msgspec.Raw]
    mode: Mode = "parallel"
    continue_on_error: bool = False


@dataclass
class Steps:
    steps: list[Step]
    lines: list[int]
    mode: Mode
    continue_on_error: bool

    def rows(self) -> list[Row]:
        return [(line, step.tool, step.arguments) for line, step in zip(self.lines, self.steps, strict=True)]


def holds_steps(text: str) -> bool:
    """Whether this is meant as a file of steps, valid or not."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        return "steps" in fields and "tool" not in fields
    return '"steps"' in text.partition('"tool"')[0] and '"tool"' in text


def read_steps(source: Source, line: int, text: str, limits: JsonLimits) -> Steps:
    """Steps depend on each other, so a mistake in one refuses them all."""
    if is_undecoded(text):
        raise FileError(f"{source.name}: {source.wrong_encoding}")
    try:
        from_text(text, with_wrapping(limits))
        document = msgspec.json.decode(text, type=_Document)
        found, at = Steps([], [], document.mode, document.continue_on_error), 0
        for raw in document.steps:
            own = bytes(raw).decode()
            start = text.index(own, at)
            line += text.count("\n", at, start)
            found.steps.append(Step(**msgspec.structs.asdict(msgspec.json.decode(own, type=_Step))))
            found.lines.append(line)
            line, at = line + own.count("\n"), start + len(own)
    except Unreadable as error:
        raise FileError(f"{source.name}: {summary([error.detail])}") from None
    except msgspec.DecodeError as error:
        raise FileError(f"{source.name}, line {line}: {error}") from None
    return found
