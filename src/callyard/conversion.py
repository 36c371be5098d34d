"""Mends the values that models get slightly wrong, where only one reading exists."""

import math
import re
from decimal import Decimal
from typing import Any

from callyard.jsontext import MAX_DIGITS, Unreadable, encode, from_text
from callyard.limits import JsonLimits
from callyard.refusals import MAX_DETAILS
from callyard.schemas import Node, type_of

# JSON Schema takes 30.0 for an integer, but `range(30.0)` fails, so fitting values are searched for these.
WHOLE_FLOAT = re.compile(r"\.0[,\]}]")

_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,4})?", re.ASCII)
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def starts_like_json(text: str) -> bool:
    return text.lstrip().startswith(("[", "{", '"'))


class Conversion:
    """One pass over one call's arguments. What cannot be mended is left for the validator to refuse."""

    def __init__(self, limits: JsonLimits) -> None:
        self._limits = limits
        # Each branch of a recursive union visits the same values, which would double the work at each level.
        # An entry holds its value, so that the id cannot be used again.
        self._done: dict[tuple[Node, int], tuple[Any, Any]] = {}

    def convert(self, node: Node, value: Any) -> Any:
        if not isinstance(value, dict | list):
            return self._convert(node, value)
        key = (node, id(value))
        if key not in self._done:
            self._done[key] = (value, self._convert(node, value))
        return self._done[key][1]

    def _convert(self, node: Node, value: Any) -> Any:
        if node.fits(value) and not _holds_whole_float(value):
            return value
        if isinstance(value, str):
            value = self._text(node, value)
        elif isinstance(value, float) and value.is_integer() and _wants_integer(node):
            value = int(Decimal(repr(value)))
        if isinstance(value, dict):
            value = self._object(node, value)
        elif isinstance(value, list):
            value = self._array(node, value)
        for branches in node.unions:
            value = self._union(branches, value)
        return value

    def _child(self, nodes: list[Node], value: Any) -> Any:
        for node in nodes:
            value = self.convert(node, value)
        return value

    def _object(self, node: Node, value: dict[str, Any]) -> dict[str, Any]:
        converted = {}
        for name, item in value.items():
            nodes = node.children(name)
            optional = item is None and name in node.names and name not in node.required
            if not optional or all(each.fits(None) for each in nodes):
                converted[name] = self._child(nodes, item)
        unchanged = len(converted) == len(value) and all(converted[name] is value[name] for name in value)
        return value if unchanged else converted

    def _array(self, node: Node, value: list[Any]) -> list[Any]:
        converted, misfits = value, 0
        for index, item in enumerate(value):
            nodes = node.children(index)
            if not nodes or misfits >= MAX_DETAILS:
                break
            mended = self._child(nodes, item)
            misfits += not nodes[0].fits(mended)
            if mended is not item:
                converted = list(value) if converted is value else converted
                converted[index] = mended
        return converted

    def _union(self, branches: list[Node], value: Any) -> Any:
        candidates = [branch for branch in branches if branch.fits(value)] or branches
        attempts = [(branch, self.convert(branch, value)) for branch in candidates]
        readings = [reading for branch, reading in attempts if branch.fits(reading)]
        # Half a conversion is kept too, so that the refusal can name the one item at fault.
        return _only(readings or [reading for branch, reading in attempts if branch.resembles(reading)], value)

    def _text(self, node: Node, text: str) -> Any:
        types, word = node.declared_types if node.members is None else node.types, text.strip()
        if "string" in types and node.members is None:
            return text
        readings: list[Any] = [
            member for member in node.members or () if isinstance(member, str) and member.casefold() == text.casefold()
        ]
        if "boolean" in types and word.lower() in _BOOLEANS:
            readings.append(_BOOLEANS[word.lower()])
        if types & {"integer", "number"} and (number := _number(word, "number" not in types)) is not None:
            readings.append(number)
        if starts_like_json(word):
            readings += self._decoded(word, types & {"array", "object"})
        elif "array" in types and not _holds_arrays(node):
            readings.append([piece.strip() for piece in word.split(",")] if word else [])
        return _only(readings, text)

    def _decoded(self, text: str, types: frozenset[str]) -> list[Any]:
        try:
            value = from_text(text, self._limits)[0] if types else None
        except Unreadable as error:
            if error.limit:
                raise
            return []
        return [value] if type_of(value) in types else []


def _only(readings: list[Any], otherwise: Any) -> Any:
    # Compared as JSON, because True == 1 in Python.
    if len(readings) == 1 or len({encode(reading) for reading in readings}) == 1:
        return readings[0]
    return otherwise


def _holds_whole_float(value: Any) -> bool:
    if isinstance(value, dict | list):
        return WHOLE_FLOAT.search(encode(value).decode()) is not None
    return isinstance(value, float) and value.is_integer() and abs(value) < 1e16


def _wants_integer(node: Node) -> bool:
    return "integer" in node.declared_types and "number" not in node.declared_types


def _holds_arrays(node: Node) -> bool:
    """Where the items are arrays too, "1,2" could be [[1, 2]] or [[1], [2]]."""
    return any("array" in item.types and "string" not in item.types for item in node.children(0))


def _number(word: str, whole: bool) -> int | float | None:
    if len(word) > MAX_DIGITS or not _NUMBER.fullmatch(word):
        return None
    if word.lstrip("+-").isdigit():
        return int(word)
    if not math.isfinite(number := float(word)):
        return None
    if not whole:
        return number
    exact = Decimal(word)
    return int(exact) if exact == exact.to_integral_value() else None
