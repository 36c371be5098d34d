"""Converts and validates a model's arguments against a tool's JSON Schema, before anything is queued."""

from dataclasses import dataclass
from typing import Any

from callyard.conversion import WHOLE_FLOAT, Conversion
from callyard.jsontext import Unreadable, decode_checked, encode, from_python, from_text, nested_too_deeply, within
from callyard.limits import JsonLimits
from callyard.misfits import NOUNS, misfits
from callyard.refusals import invalid_arguments
from callyard.results import Detail, Failure, Limit
from callyard.schemas import Document, compile_schema, type_of


@dataclass(slots=True)
class Validation:
    """The verdict on one call's arguments. `arguments` is as converted, and `text` is its compact JSON."""

    valid: bool
    arguments: dict[str, Any] | None
    errors: list[Detail]
    text: str = ""
    tool: str = ""
    limit: Limit | None = None

    def failure(self) -> Failure:
        """What the model is told about arguments that are not valid."""
        return invalid_arguments(self.tool, self.errors, self.limit)


class Checker:
    """Checks calls to one tool. It keeps nothing from a call, so threads may share it."""

    def __init__(self, name: str, schema: dict[str, Any], limits: JsonLimits) -> None:
        self._name = name
        self._limits = limits
        self._fits = compile_schema(schema).is_valid
        self._root = Document(schema).root
        self._has_integers = b'"integer"' in encode(schema)

    def check(self, arguments: Any) -> Validation:
        """Judge a dict, JSON text or None. Whatever comes, this does not raise."""
        try:
            value, text = self._read(arguments)
            if self._fits(value) and not (self._has_integers and ".0" in text and WHOLE_FLOAT.search(text)):
                return Validation(True, value, [], text, self._name)
            return self._mend(value)
        except Unreadable as error:
            return self._refuse(error)
        except RecursionError:
            return self._refuse(nested_too_deeply(self._limits))
        except Exception as error:  # A caller's own mapping or model can raise anything while it is read.
            return self._refuse(Unreadable(f"The arguments could not be read ({type(error).__name__})."))

    def recheck(self, data: bytes) -> Validation:
        """Like `check`, for JSON that a checker has written: only its schema may have been another.

        `text` is left empty when the JSON needed no change.
        """
        value = decode_checked(data)
        fits = len(data) <= self._limits.max_bytes and type(value) is dict and self._fits(value)
        if fits and not (self._has_integers and b".0" in data):
            return Validation(True, value, [], "", self._name)
        return self.check(data)

    def _read(self, arguments: Any) -> tuple[dict[str, Any], str]:
        if type(arguments) is dict or not isinstance(arguments, str | bytes | bytearray):
            value, text = from_python(arguments, self._limits)
        else:
            value, text = from_text(arguments, self._limits)
            if isinstance(value, str) and value.lstrip()[:1] in ("{", ""):
                value, text = from_text(value, self._limits)
        if isinstance(value, dict):
            return value, text
        if value is None:
            return {}, "{}"
        raise Unreadable(f"Expected one JSON object of named parameters, got {NOUNS[type_of(value)]}.")

    def _mend(self, value: dict[str, Any]) -> Validation:
        converted = Conversion(self._limits).convert(self._root, value)
        text = within(self._limits, encode(converted))
        if self._fits(converted):
            return Validation(True, converted, [], text, self._name)
        return Validation(False, None, misfits(self._root, converted), "", self._name)

    def _refuse(self, error: Unreadable) -> Validation:
        return Validation(False, None, [error.detail], "", self._name, error.limit)
