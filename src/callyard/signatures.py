"""Reads a function's parameters, annotations and docstring, and gives pydantic types and JSON Schemas."""

import inspect
import math
from collections.abc import Callable
from functools import cached_property, partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, TypeAdapter, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema
from typing_extensions import TypedDict  # pydantic refuses typing's own before Python 3.12

from callyard.errors import SetupError
from callyard.redact import is_secret_name


class QuietSchema(GenerateJsonSchema):
    """Leaves out what costs a model tokens and tells it nothing: titles, and defaults that are not JSON."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        default = schema.get("default")
        if isinstance(default, float) and not math.isfinite(default):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def generate(self, schema: core_schema.CoreSchema, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        generated = super().generate(schema, mode)
        for each in (generated, *generated.get("$defs", {}).values()):
            each.pop("title", None)
            for name, member in each.get("properties", {}).items():
                # The catalog goes to the model's provider, and a default key must not.
                if is_secret_name(name) and member.get("default"):
                    del member["default"]
        return generated

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


class Signature:
    """One function's interface. Annotations are read late, so they may name classes defined further down."""

    def __init__(self, tool: str, function: Callable[..., Any]) -> None:
        self._tool = tool
        self._function = function
        self._fixed: set[str] = set()
        while isinstance(function, partial):
            self._fixed |= set(function.keywords)
            function = function.func
        self._documented = function
        self._code = function if inspect.isroutine(function) else type(function).__call__
        self.is_async = inspect.iscoroutinefunction(self._code)

    @cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self._function)
        except (TypeError, ValueError):
            raise SetupError(f"{self._tool} has no signature. Wrap it in a function of your own.") from None

    @cached_property
    def _docstring(self) -> docstring_parser.Docstring:
        text = inspect.getdoc(self._documented) or ""
        try:
            return docstring_parser.parse(text)
        except (IndexError, docstring_parser.ParseError):  # The reST parser trips on a line of bare colons.
            return docstring_parser.parse(text, docstring_parser.Style.NUMPYDOC)

    @property
    def description(self) -> str:
        return (self._docstring.description or "").strip()

    def require_keywords(self) -> None:
        for parameter in self._signature.parameters.values():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise SetupError(
                    f"{self._tool} takes *{parameter.name}, but a model names every argument. "
                    "Take a list parameter instead."
                )
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                raise SetupError(
                    f'{self._tool} takes "{parameter.name}" only by position, but a model names every '
                    "argument. Remove the / from its signature, or wrap it in a function of your own."
                )

    def parameters(self) -> TypeAdapter[dict[str, Any]]:
        """A TypedDict and not a model, because a model reserves names such as `json` and `_x`."""
        descriptions = {each.arg_name: each.description for each in self._docstring.params}
        fields: dict[str, Any] = {}
        extras: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD and not self._fixed:
                extras["extra_items"] = self._resolve(parameter.annotation)
            elif parameter.kind is not Parameter.VAR_KEYWORD and name not in self._fixed:
                fields[name] = self._field(parameter, descriptions.get(name))
        make_typed_dict: Any = TypedDict  # Type checkers know only the form with literal fields.
        arguments = make_typed_dict("Arguments", fields, **extras)
        config = ConfigDict() if extras else ConfigDict(extra="forbid")
        return TypeAdapter(with_config(config)(arguments))

    def returns(self) -> Any:
        return self._resolve(self._signature.return_annotation)

    def _field(self, parameter: Parameter, description: str | None) -> Any:
        annotation = self._resolve(parameter.annotation)
        default = parameter.default
        if default is not Parameter.empty:
            annotation = Annotated[annotation, default if isinstance(default, FieldInfo) else Field(default)]
        if description and not FieldInfo.from_annotation(annotation).description:
            annotation = Annotated[annotation, Field(description=description)]
        return annotation

    def _resolve(self, annotation: Any) -> Any:
        if annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"value": annotation})
        namespace = getattr(inspect.unwrap(self._code), "__globals__", {})
        try:
            return get_type_hints(holder, namespace, include_extras=True)["value"]
        except NameError as error:
            raise SetupError(
                f"{self._tool} has an annotation that cannot be resolved: {error}. "
                "Define or import it at the top level of the module, outside `if TYPE_CHECKING`."
            ) from None
