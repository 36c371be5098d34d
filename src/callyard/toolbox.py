"""A set of tools with the environment, resources and default options that they share."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, TypeVar, Unpack, overload

from callyard.errors import SetupError
from callyard.foreign import adopt
from callyard.options import Options, resolve
from callyard.tool import Tool

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_NAME = re.compile(r"[\w.-]{1,128}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Toolbox:
    """`env` names the environment variables that its tools may read. Any tool option serves as a default."""

    def __init__(self, namespace: str | None = None, env: Iterable[str] = (), **defaults: Unpack[Options]) -> None:
        self.namespace = None if namespace is None else _checked_name(namespace, "namespace")
        self.env = _checked_env(env)
        self.defaults = defaults
        self.tools: dict[str, Tool] = {}
        self._lifespan: Callable[[], Any] | None = None
        resolve("Toolbox", defaults, {})

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(
        self, /, *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Decorate a function to make it a tool. It stays an ordinary function."""

        def register(function: F) -> F:
            return self.add(function, name=name, description=description, **options)

        return register if function is None else register(function)

    def add(
        self,
        function: T,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: dict[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> T:
        """Add a function, or a tool of the OpenAI Agents SDK, LangChain or CrewAI.

        With `schema`, a JSON Schema, the function is called with the checked arguments as keywords.
        """
        source = adopt(function)
        name = _checked_name(source.name if name is None else name, "name")
        tool = Tool(
            self,
            f"{self.namespace}.{name}" if self.namespace else name,
            source.function,
            source.description if description is None else description,
            source.schema if schema is None else schema,
            {**source.options, **options},
        )
        self._register([tool])
        return function

    def include(self, other: "Toolbox") -> None:
        """Add the tools that `other` has now. They keep its namespace, env, lifespan and defaults."""
        if not isinstance(other, Toolbox):
            raise SetupError(f"include() takes a Toolbox, not {type(other).__name__}. For one tool, use add().")
        self._register(list(other.tools.values()))

    def lifespan(self, function: F) -> F:
        """Decorate a generator or context manager. Each runner enters it once, for `current_call().state`."""
        if self._lifespan is not None:
            raise SetupError("This toolbox already has a lifespan. Open all its resources in that one.")
        if inspect.isasyncgenfunction(function):
            self._lifespan = asynccontextmanager(function)
        elif inspect.isgeneratorfunction(function):
            self._lifespan = contextmanager(function)
        elif callable(function) and not inspect.iscoroutinefunction(function):
            self._lifespan = function
        else:
            raise SetupError("A lifespan must yield its state, not return it.")
        return function

    @property
    def has_lifespan(self) -> bool:
        return self._lifespan is not None

    @asynccontextmanager
    async def open_lifespan(self) -> AsyncIterator[Any]:
        """Enter the lifespan and give its state, or None if there is no lifespan."""
        if self._lifespan is None:
            yield None
        elif isinstance(manager := self._lifespan(), AbstractAsyncContextManager):
            async with manager as state:
                yield state
        elif isinstance(manager, AbstractContextManager):
            with manager as state:
                yield state
        else:
            raise SetupError("A lifespan must yield its state, or return a context manager.")

    def _register(self, tools: list[Tool]) -> None:
        for tool in tools:
            if self.tools.get(tool.name, tool) is not tool:
                raise SetupError(
                    f'Two tools are named "{tool.name}". Give one another name=, or its toolbox a namespace=.'
                )
        self.tools.update({tool.name: tool for tool in tools})


def _checked_name(name: Any, option: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise SetupError(f'{name!r} cannot be a {option}. Give {option}= up to 128 letters, digits, "_", "-" or ".".')
    return name


def _checked_env(env: Iterable[str]) -> tuple[str, ...]:
    if isinstance(env, str | dict):
        raise SetupError('Give env a list of names, such as env=["RATES_KEY"]. The worker supplies the values.')
    names = tuple(env)
    for name in names:
        if not isinstance(name, str) or not _VARIABLE.fullmatch(name):
            shown = re.sub(r"=.*", "=...", str(name), flags=re.DOTALL)
            raise SetupError(f'"{shown}" cannot be in env. Give only a variable\'s name, such as "RATES_KEY".')
    return tuple(dict.fromkeys(names))
