"""Checks what a tool returned against its annotation, and writes it as JSON."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from callyard.jsontext import MAX_DIGITS, TOO_LARGE_AN_INTEGER, encode, is_plain
from callyard.limits import JsonLimits
from callyard.refusals import MAX_DETAILS, Path, ResultRefused, detail, summary, well_formed
from callyard.results import Detail, Failure, Image, Limit
from callyard.signatures import QuietSchema

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
_DEEPEST = 200  # Near where pydantic gives up. The runner holds shallower results to the configured limit.


class Returns:
    """The return annotation of one tool."""

    def __init__(self, tool: str, annotation: Any) -> None:
        self._tool = tool
        self._annotation = annotation
        # An integer passes for a float, and stays exact.
        checked: Any = int | float if annotation is float else annotation
        adapter = _ANYTHING if annotation is Any else TypeAdapter(checked)
        self._validate = adapter.validator.validate_python
        self._serializer = adapter.serializer
        self._need_no_check = {kind for kind in (str, int, bool) if annotation in (kind, Any)}

    def schema(self) -> dict[str, Any] | None:
        if self._annotation is Any:
            return None
        return TypeAdapter(self._annotation).json_schema(mode="serialization", schema_generator=QuietSchema)

    def dump(self, value: Any) -> str:
        if type(value) in self._need_no_check and (type(value) is not int or abs(value) < 2**63):
            try:
                return encode(value).decode()
            except UnicodeError:
                pass  # a lone surrogate, which is mended below
        if self._annotation is not Any:
            try:
                value = self._validate(value, strict=True, by_name=True)
            except ValidationError as error:
                raise self._refusal("does not match its return annotation", _mismatches(error)) from error
        serializer = self._serializer
        if isinstance(value, Image):
            value, serializer = value.as_json(), _ANYTHING.serializer
        elif isinstance(value, (list, tuple)) and Image in map(type, value):
            value = [item.as_json() if isinstance(item, Image) else item for item in value]
            serializer = _ANYTHING.serializer
        try:
            # pydantic's JSON would hide trouble: it writes NaN as null, and drains a generator.
            shape = serializer.to_python(value, by_alias=True, warnings="error")
            if not is_plain(shape):
                shape = self._inspect(shape, (), set())
            try:
                return serializer.to_json(value, by_alias=True).decode()
            except ValueError as error:
                shape = self._inspect(shape, (), set())
                if "surrogates" not in str(error):
                    raise
                return to_json(shape).decode()
        except (PydanticSerializationError, ValueError, TypeError) as error:
            raise self._refusal("cannot be written as JSON", [detail((), _reason(error))]) from error

    def _inspect(self, value: Any, path: Path, ancestors: set[int]) -> Any:
        """A copy of the value with its text well formed. Refuses what JSON cannot hold."""
        if isinstance(value, str):
            return well_formed(value)
        if problem := _problem(value, ancestors):
            raise self._refusal("cannot be written as JSON", [detail(path, problem)])
        if not isinstance(value, dict | list | tuple | set | frozenset | deque):
            return value
        if len(path) > _DEEPEST:
            limit = Limit(name="max_depth", value=JsonLimits().max_depth)
            message = f"The result of {self._tool} is nested too deeply."
            raise ResultRefused(Failure.of("resource_limit", message, limit=limit))
        above = ancestors | {id(value)}
        if not isinstance(value, dict):
            return [self._inspect(item, (*path, index), above) for index, item in enumerate(value)]
        return {
            well_formed(key) if isinstance(key, str) else key: self._inspect(item, (*path, key), above)
            for key, item in value.items()
        }

    def _refusal(self, problem: str, details: list[Detail]) -> ResultRefused:
        message = f"{self._tool} ran, but its result {problem}. {summary(details)} The fault is the tool's."
        return ResultRefused(Failure.of("result_validation", message, details=details))


def _problem(value: Any, ancestors: set[int]) -> str | None:
    if isinstance(value, float) and not math.isfinite(value):
        return f"JSON has no {value}."
    if isinstance(value, int) and abs(value) >= TOO_LARGE_AN_INTEGER:
        return f"The integer has more than {MAX_DIGITS} digits."
    if isinstance(value, Iterator):
        return "It is a generator or an iterator, where a list is needed."
    return "It contains itself." if id(value) in ancestors else None


def _mismatches(error: ValidationError) -> list[Detail]:
    errors = error.errors(include_url=False, include_context=False)[:MAX_DETAILS]
    return [detail(each["loc"], f"{each['msg']}, not {type(each['input']).__name__}.") for each in errors]


def _reason(error: Exception) -> str:
    """pydantic's other messages quote the value, which is the operator's to see and not the model's."""
    text = str(error)
    if "unknown type" in text:
        return f"It holds a value of type {text.rpartition('unknown type: ')[2]}."
    if "utf-8" in text:
        return "It holds bytes that are not UTF-8."
    return "A value is not of its declared type, or its serializer failed."
