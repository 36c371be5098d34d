"""Strict JSON within limits, read from text or from Python values."""

import json
import math
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import accumulate
from typing import Any

import msgspec
from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import from_json, to_jsonable_python

from callyard.limits import JsonLimits
from callyard.refusals import Path, detail, shorten, well_formed
from callyard.results import Limit

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

MAX_DIGITS = 4300  # Python and pydantic refuse to read longer integers, since that takes quadratic time.
TOO_LARGE_AN_INTEGER = 10**MAX_DIGITS

_LONG = 2000
_EXACT = {str, int, bool, type(None)}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class Unreadable(Exception):
    """A value is not JSON, or is beyond a limit. The message never quotes it: it may hold a secret."""

    def __init__(self, message: str, path: Path = (), limit: Limit | None = None) -> None:
        super().__init__(message)
        self.detail = detail(path, message)
        self.limit = limit


def decode_checked(text: str | bytes) -> Any:
    """The value of JSON that has passed our checks. pydantic's parser starts slower, and skips through long strings."""
    return from_json(text) if len(text) > _LONG else decode(text)


def _count(text: str, mark: str) -> int:
    """`str.count` looks at each character, while `find` skips through long text that has few."""
    at = -1
    for found in range(32 if len(text) > _LONG else 0):
        if (at := text.find(mark, at + 1)) < 0:
            return found
    return text.count(mark)


def too_deep(text: str, max_depth: int) -> bool:
    """Whether JSON text nests more than `max_depth` arrays and objects. The text is not parsed."""
    if len(text) <= max_depth or _count(text, "[") + _count(text, "{") <= max_depth:
        return False
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max_depth + 1 in accumulate(array("b", outside_strings))


def nested_too_deeply(limits: JsonLimits) -> Unreadable:
    message = f"The arguments are nested more than {limits.max_depth} deep. Send a flatter value."
    return Unreadable(message, limit=Limit(name="max_depth", value=limits.max_depth))


def _too_large(limits: JsonLimits) -> Unreadable:
    message = f"The arguments are larger than {limits.max_bytes:,} bytes. Send less in one call."
    return Unreadable(message, limit=Limit(name="max_bytes", value=limits.max_bytes))


def within(limits: JsonLimits, data: bytes) -> str:
    """The text of encoded JSON that keeps to the limits."""
    if len(data) > limits.max_bytes:
        raise _too_large(limits)
    text = data.decode()
    if too_deep(text, limits.max_depth):
        raise nested_too_deeply(limits)
    return text


def from_text(source: str | bytes | bytearray, limits: JsonLimits) -> tuple[Any, str]:
    """The value of JSON text, and its compact spelling. Blank text is null."""
    if len(source) > limits.max_bytes:
        raise _too_large(limits)
    if not isinstance(source, str):
        try:
            source = source.decode()
        except UnicodeDecodeError:
            raise Unreadable("The text is not valid UTF-8.") from None
    if too_deep(source, limits.max_depth):
        raise nested_too_deeply(limits)
    try:
        value = decode(source)
    except (ValueError, msgspec.DecodeError):
        return from_python(_parse_slowly(source), limits)
    text = within(limits, encode(value))
    # msgspec keeps the last of two equal keys, which loses a colon, unless an escaped colon makes up for it.
    if text != source and (_count(text, ":") != _count(source, ":") or "\\u003" in source):
        _parse_slowly(source)
    return value, text


def _parse_slowly(source: str) -> Any:
    """The standard parser sees repeated keys, and says better what is wrong."""
    if not source.strip():
        return None
    try:
        return json.loads(source, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            problem = f"more follows the first value, at character {error.pos}. Send one value"
        elif error.msg.startswith("Unterminated") or error.pos >= len(source.rstrip()):
            problem = "it is cut off. Send all of it"
        else:
            problem = f"{error.msg.removesuffix(' at')} at character {error.pos}"
        raise Unreadable(f"The text is not valid JSON: {problem}.") from None
    except ValueError:
        raise Unreadable(f"An integer has more than {MAX_DIGITS} digits.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for key, value in pairs:
        if key in members:
            raise Unreadable(f'The key "{shorten(key, 64)}" is given twice. Give it once.', (key,))
        members[key] = value
    return members


def is_plain(value: Any) -> bool:
    """Whether a value is made only of what JSON holds exactly."""
    try:
        return bool(decode(encode(value)) == value)
    except Exception:
        return False


def from_python(value: Any, limits: JsonLimits) -> tuple[Any, str]:
    """A copy of a Python value made only of JSON's types, and its compact text."""
    try:
        data = encode(value)
        text = within(limits, data)
        if len(data) > _LONG and type(value) is dict and _is_flat(value):
            return value.copy(), text
        # msgspec writes NaN as null and 1 as the key "1". Only plain JSON comes back equal.
        if (copy := decode(data)) == value:
            return copy, text
    except Unreadable:
        raise
    except Exception:
        pass  # The walk below finds the value at fault, or a way to write it.
    data = encode(_plain(value, (), limits))
    text = within(limits, data)
    return decode(data), text


def _is_flat(members: dict[Any, Any]) -> bool:
    return set(map(type, members)) == {str} and _EXACT.issuperset(map(type, members.values()))


def _plain(value: Any, path: Path, limits: JsonLimits) -> Any:
    if len(path) > limits.max_depth:
        raise nested_too_deeply(limits)
    if value is None or type(value) in (bool, int, float, str):
        return _scalar(value, path)
    if isinstance(value, Mapping):
        members = {_key(key, path): item for key, item in value.items()}
        if len(members) < len(value):
            raise Unreadable("Two keys are the same once written as text.", path)
        return {key: _plain(item, (*path, key), limits) for key, item in members.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, (*path, index), limits) for index, item in enumerate(value)]
    try:
        simpler = _simplify(value)
    except Exception:
        raise Unreadable(f"A value of type {type(value).__name__} cannot be sent as JSON.", path) from None
    return _plain(simpler, path, limits)


def _simplify(value: Any) -> Any:
    # Models are opened one level at a time, since pydantic's JSON would turn NaN to null and mask secrets.
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return value.get_secret_value()
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, round_trip=True, warnings=False)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Iterator):
        raise TypeError("an iterator may never end")
    return to_jsonable_python(value)


def _scalar(value: Any, path: Path) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise Unreadable("Expected a finite number, got NaN or an infinity.", path)
    if isinstance(value, int) and abs(value) >= TOO_LARGE_AN_INTEGER:
        raise Unreadable(f"The integer has more than {MAX_DIGITS} digits.", path)
    if isinstance(value, str) and well_formed(value) != value:
        raise Unreadable("The text holds half of a surrogate pair, which is not a character.", path)
    return value


def _key(key: Any, path: Path) -> str:
    try:
        simple = key if type(key) is str else _simplify(key)
    except Exception:
        simple = None
    if type(simple) not in (str, int):
        raise Unreadable(f"A key must be text, not {type(key).__name__}.", path)
    return str(_scalar(simple, path))
