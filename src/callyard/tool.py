"""One tool: its function, its entry in the catalog, and the passage of values between JSON and Python."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jsonschema_rs
from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, SchemaError

from callyard.errors import SetupError
from callyard.options import resolve
from callyard.redact import Redactor, scrub
from callyard.refusals import MAX_DETAILS, ArgumentsRefused, Path, detail, invalid_arguments
from callyard.results import Failure
from callyard.returns import Returns
from callyard.schemas import compile_schema
from callyard.signatures import QuietSchema, Signature
from callyard.specs import ToolSpec

if TYPE_CHECKING:
    from callyard.toolbox import Toolbox


class Tool:
    """pydantic's work waits for the first use, so that a runner builds only the tools that it runs."""

    def __init__(
        self,
        toolbox: "Toolbox",
        name: str,
        function: Callable[..., Any],
        description: str | None,
        schema: dict[str, Any] | None,
        options: Mapping[str, Any],
    ) -> None:
        self.toolbox = toolbox
        self.name = name
        self.function = function
        self.options = resolve(name, options, toolbox.defaults)
        self.autoretry_for: tuple[type[BaseException], ...] = tuple(
            options.get("autoretry_for", toolbox.defaults.get("autoretry_for", ()))
        )
        self._description = description
        self._signature = Signature(name, function)
        self._schema = None if schema is None else _checked_schema(name, schema)
        if schema is None:
            self._signature.require_keywords()

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool's entry in the catalog. Raises SetupError if an annotation cannot be described."""
        with self._reading_annotations():
            parameters = self._schema
            if parameters is None:
                generated = self._parameters.json_schema(schema_generator=QuietSchema)
                parameters = _checked_schema(self.name, generated)
            returns = self._returns.schema()
        return ToolSpec(
            name=self.name,
            description=self._signature.description if self._description is None else self._description,
            parameters=parameters,
            returns=returns,
            is_async=self._signature.is_async,
            options=self.options,
        )

    def bind(self, arguments: dict[str, Any], text: str | bytes) -> dict[str, Any]:
        """The function's keyword arguments, from converted arguments and their JSON."""
        if self._schema is not None:
            return arguments
        try:
            # From the JSON, because strict types accept a date or a tuple only in that form.
            keywords: dict[str, Any] = self._parameters.validator.validate_json(text)
        except ValidationError as error:
            failure = refused_by_pydantic(self.name, self.spec.parameters, arguments, error)
            raise ArgumentsRefused(failure) from None
        return keywords

    def dump(self, value: Any) -> str:
        """The JSON of what the function returned. Raises ResultRefused."""
        return self._returns.dump(value)

    @cached_property
    def _parameters(self) -> TypeAdapter[dict[str, Any]]:
        with self._reading_annotations():
            return self._signature.parameters()

    @cached_property
    def _returns(self) -> Returns:
        with self._reading_annotations():
            return Returns(self.name, self._signature.returns())

    @contextmanager
    def _reading_annotations(self) -> Iterator[None]:
        try:
            yield
        except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, TypeError, SyntaxError) as error:
            reason = str(error).partition("\n")[0].partition(". Set `arbitrary_types")[0].rstrip(".")
            raise SetupError(
                f"{self.name} has an annotation that does not describe JSON: {reason}. "
                "Use JSON's types, a dataclass or a pydantic model."
            ) from error


def _checked_schema(tool: str, schema: Any) -> dict[str, Any]:
    """A copy of a usable schema, so that later changes to the original do not reach the catalog."""
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise SetupError(f'The schema of {tool} must be a dict with "type": "object" and its "properties".')
    try:
        copy: dict[str, Any] = json.loads(json.dumps(schema, allow_nan=False))
        compile_schema(copy)
    except (TypeError, ValueError, jsonschema_rs.ReferencingError) as error:
        reason = str(error).partition("\n")[0]
        place = ".".join(map(str, getattr(error, "instance_path", ())))
        if isinstance(getattr(error, "kind", None), jsonschema_rs.ValidationErrorKind.Referencing):
            advice = 'A $ref is never fetched: copy its target under "$defs" and refer to it there.'
        else:
            advice = f"Correct it at {place}." if place else "Correct it."
        raise SetupError(f"The schema of {tool} is not valid JSON Schema: {reason}. {advice}") from None
    return copy


def refused_by_pydantic(
    tool: str, schema: dict[str, Any], arguments: dict[str, Any], error: ValidationError
) -> Failure:
    """pydantic's errors as a failure that names parameters and repeats no secret."""
    secrets = Redactor(schema).secrets(arguments)
    details = []
    for each in error.errors(include_url=False, include_context=False, include_input=False)[:MAX_DETAILS]:
        message = scrub(each["msg"].removeprefix("Value error, "), secrets)
        # A validator's own words may quote a secret that is too short to scrub.
        if each["type"] in ("value_error", "assertion_error") and any(text in message for text in secrets):
            message = "The tool does not accept this value"
        details.append(detail(_path(each, arguments), message.removesuffix(".") + "."))
    return invalid_arguments(tool, details)


def _path(error: ErrorDetails, value: Any) -> Path:
    """Where the error lies in the arguments. pydantic's own location also names the branches of unions."""
    path = []
    for step in error["loc"]:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    return (*path, *error["loc"][-1:]) if error["type"] == "missing" else tuple(path)
