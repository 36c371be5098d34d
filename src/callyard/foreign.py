"""Takes tools written for agent frameworks. Each is known by its shape, so no framework is imported."""

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from pydantic import BaseModel, ValidationError

from callyard.errors import SetupError, ToolError
from callyard.signatures import QuietSchema
from callyard.tool import refused_by_pydantic


@dataclass
class Source:
    """What `Toolbox.add` was given, as a function. What is None is read from that function."""

    function: Callable[..., Any]
    name: str | None
    description: str | None = None
    schema: dict[str, Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)


def adopt(thing: Any) -> Source:
    if inspect.isclass(thing):
        raise SetupError(f"{thing.__name__} is a class. Add a function, or an instance of the class.")
    if hasattr(thing, "on_invoke_tool") and hasattr(thing, "params_json_schema"):
        return _from_agents_sdk(thing)
    if hasattr(thing, "ainvoke") and hasattr(thing, "get_input_schema") and hasattr(thing, "_run"):
        return _from_langchain(thing)
    if hasattr(thing, "_run") and hasattr(thing, "name"):
        return _from_crewai(thing)
    if callable(thing):
        return Source(thing, getattr(thing, "__name__", None))
    advice = 'To name a tool, write name="...".' if isinstance(thing, str) else "Add a function."
    raise SetupError(f"A value of type {type(thing).__name__} cannot be a tool. {advice}")


def _from_agents_sdk(tool: Any) -> Source:
    if getattr(tool, "tool_input_guardrails", None) or getattr(tool, "tool_output_guardrails", None):
        raise SetupError(
            f"{tool.name} has guardrails, which run only within the Agents SDK. "
            "Move their checks into the function, or keep them on the agent's side."
        )
    options: dict[str, Any] = {}
    if getattr(tool, "needs_approval", False):
        options["approval"] = True
    if getattr(tool, "timeout_seconds", None):
        options["soft_time_limit"] = tool.timeout_seconds

    # The SDK's own invoker turns exceptions into text, which would hide failures from retries.
    if function := getattr(tool, "__wrapped__", None):
        annotations = [str(each.annotation) for each in inspect.signature(function).parameters.values()]
        if annotations and re.search(r"\b(RunContextWrapper|ToolContext)\b", annotations[0]):
            raise SetupError(
                f"{tool.name} takes the agent's run context, which does not reach a worker. "
                "Remove that parameter and read current_call().context."
            )
        return Source(function, _name(tool), tool.description, None, options)

    async def invoke(**arguments: Any) -> Any:
        return await tool.on_invoke_tool(None, json.dumps(arguments))

    return Source(invoke, _name(tool), tool.description, tool.params_json_schema, options)


def _from_langchain(tool: Any) -> Source:
    declared = tool.tool_call_schema
    if isinstance(declared, dict):
        schema = declared
    elif tool.args_schema is None and hasattr(tool, "func"):  # The single-input Tool declares nothing.
        schema = {"type": "object", "properties": tool.args, "required": list(tool.args)}
    else:
        schema = _schema_of(declared)
        if injected := set(_required(tool.get_input_schema())) - set(declared.model_fields):
            raise SetupError(
                f"{tool.name} needs {', '.join(sorted(injected))} injected by LangChain, which does not "
                "reach a worker. Remove that parameter and read current_call().context."
            )
    model = tool.args_schema if _is_model(tool.args_schema) else None

    def invoke(**arguments: Any) -> Any:
        _validated(tool, model, schema, arguments)
        return tool.invoke(arguments)

    async def ainvoke(**arguments: Any) -> Any:
        _validated(tool, model, schema, arguments)
        return await tool.ainvoke(arguments)

    function = ainvoke if getattr(tool, "coroutine", None) else invoke
    return Source(function, _name(tool), tool.description, schema)


def _from_crewai(tool: Any) -> Source:
    # CrewAI puts the name and the schema in front of the description.
    description = str(getattr(tool, "description", "")).rpartition("Tool Description: ")[2] or None
    model = getattr(tool, "args_schema", None)
    if not (model and _is_model(model) and model.model_fields):
        return Source(_raising(getattr(tool, "func", tool._run)), _name(tool), description)
    schema = _schema_of(model)

    def run(**arguments: Any) -> Any:
        return tool._run(**_validated(tool, model, schema, arguments))

    async def arun(**arguments: Any) -> Any:
        return await run(**arguments)

    is_async = inspect.iscoroutinefunction(getattr(tool, "func", tool._run))
    return Source(_raising(arun if is_async else run), _name(tool), description, schema)


def _raising(function: Callable[..., Any]) -> Callable[..., Any]:
    """A CrewAI tool reports a failure by returning a `ToolFailure`, which must not pass for a result."""

    def checked(value: Any) -> Any:
        if isinstance(value, BaseModel) and hasattr(value, "as_agent_message"):
            retryable = getattr(value, "retryable", False)
            raise ToolError(value.as_agent_message(), "temporary_unavailable" if retryable else "execution")
        return value

    def run(*args: Any, **kwargs: Any) -> Any:
        return checked(function(*args, **kwargs))

    async def arun(*args: Any, **kwargs: Any) -> Any:
        return checked(await function(*args, **kwargs))

    return wraps(function)(arun if inspect.iscoroutinefunction(function) else run)


def _name(tool: Any) -> str:
    return re.sub(r"[^\w.-]+", "_", tool.name.strip())


def _is_model(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, BaseModel)


def _required(model: type[BaseModel]) -> list[str]:
    return [name for name, info in model.model_fields.items() if info.is_required()]


def _schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = {"additionalProperties": False, **model.model_json_schema(schema_generator=QuietSchema)}
    schema.pop("description", None)
    return schema


def _validated(
    tool: Any, model: type[BaseModel] | None, schema: dict[str, Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    """Runs the model's own validators, so that their refusal is not taken for a fault of the tool."""
    if model is None:
        return arguments
    try:
        return dict(model.model_validate(arguments))
    except ValidationError as error:
        failure = refused_by_pydantic(_name(tool), schema, arguments, error)
        raise ToolError(failure.message, type="validation") from None
