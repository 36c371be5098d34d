"""Rows from JSON Lines or a JSON array. Arguments go on as text, for the checker to judge."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from callyard import providers
from callyard.client.drafts import CallOptions
from callyard.files.jsonvalues import CutOff, values
from callyard.files.rows import Row, bad_row
from callyard.files.source import Source, is_undecoded
from callyard.jsontext import Unreadable, from_text
from callyard.limits import JsonLimits
from callyard.refusals import shorten

Texts = Iterable[tuple[int, str]]

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_STEP_FIELDS = {"inputs", "after"}
_PROVIDER_FIELDS = {"type", "role", "function", "call_id", "input", "args"}
_WRAPPING_DEPTH, _WRAPPING_BYTES = 8, 2**20
_SHAPES = 'Expected {"tool": ..., "arguments": ...} or a provider\'s tool call. For bare arguments, add --tool.'


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    tool: str
    arguments: msgspec.Raw = msgspec.Raw(b"{}")


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def with_wrapping(limits: JsonLimits) -> JsonLimits:
    """Limits that leave room for what surrounds the arguments, which get their own check later."""
    return JsonLimits(limits.max_bytes + _WRAPPING_BYTES, limits.max_depth + _WRAPPING_DEPTH)


def json_texts(source: Source, limits: JsonLimits) -> Iterator[tuple[int, str]]:
    if _spans_lines(source):
        return values(source.pieces(), source.first_line, 2 * with_wrapping(limits).max_bytes)
    return (each for each in enumerate(source.lines(), source.first_line) if not each[1].isspace())


def _spans_lines(source: Source) -> bool:
    first = source.first.strip()
    if source.suffix in _LINES_SUFFIXES:
        return first in ("[", "{")
    if source.suffix == ".json":
        return first.startswith("[") or not first.endswith("}")
    return first.startswith("[") or first.endswith(("[", "{"))


def json_rows(source: Source, texts: Texts, tool: str, limits: JsonLimits) -> Iterator[Row]:
    """With a `tool`, each text is its arguments."""
    limits = with_wrapping(limits)
    try:
        for line, text in texts:
            if not text.isascii():
                text = text.removeprefix("\ufeff")  # Files that were joined have a mark each.
                if is_undecoded(text):
                    yield bad_row(line, tool, source.wrong_encoding)
                    continue
            if tool:
                yield line, tool, text
            elif envelope := _plain_envelope(text):
                yield line, envelope.tool, bytes(envelope.arguments)
            else:
                yield from _other_rows(line, text, limits)
    except CutOff as error:
        yield bad_row(error.line, tool, "The JSON that starts here is not closed, so rows may be missing.")


def _plain_envelope(text: str) -> _Envelope | None:
    # msgspec keeps the last of two equal keys, so a line that might repeat one takes the slow way.
    if text.count('"tool"') != 1 or text.count('"arguments"') > 1 or "\\u00" in text:
        return None
    try:
        return _decode_envelope(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _other_rows(line: int, text: str, limits: JsonLimits) -> list[Row]:
    try:
        value = from_text(text, limits)[0]
    except Unreadable as error:
        error.detail.parameter = error.detail.parameter.removeprefix("arguments.")
        return [bad_row(line, _tool_named_in(text), [error.detail], error.limit)]
    if isinstance(value, dict) and _is_envelope(value):
        return [_envelope_row(line, value)]
    try:
        calls = providers.read_calls(value)
    except TypeError:
        calls = []
    return [(line, call.tool, call.arguments) for call in calls] or [bad_row(line, "", _SHAPES)]


def _is_envelope(fields: dict[str, Any]) -> bool:
    """A `name` alone would pass as Gemini's call without arguments, and whatever stood beside it would be lost."""
    if "name" in fields and ("arguments" in fields or _PROVIDER_FIELDS.isdisjoint(fields)):
        return True
    return "tool" in fields


def _envelope_row(line: int, fields: dict[str, Any]) -> Row:
    """Fields of the user's own may ride along, but not those that look as if they had an effect."""
    naming = "tool" if "tool" in fields else "name"
    tool = fields[naming]
    if not isinstance(tool, str):
        return bad_row(line, "", f'"tool" must be text. {_SHAPES}')
    others = fields.keys() - {naming, "arguments", "id"}
    if misplaced := others & _STEP_FIELDS:
        return bad_row(line, tool, f'"{min(misplaced)}" belongs to a step. Write steps as {{"steps": [...]}}.')
    if misplaced := others & CallOptions.__optional_keys__:
        return bad_row(line, tool, f'A row cannot set "{min(misplaced)}". Leave it out.')
    if others and "arguments" not in fields:
        return bad_row(line, tool, f'There is "{shorten(min(others), 64)}" but no "arguments". {_SHAPES}')
    return line, tool, fields.get("arguments")


def _tool_named_in(text: str) -> str:
    try:
        tool = json.loads(text, parse_int=str)["tool"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return tool if isinstance(tool, str) else ""
