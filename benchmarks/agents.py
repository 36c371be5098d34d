"""What `answer` and the adapters add to a call.

Run `python -m benchmarks.agents URL` against a worker of benchmarks/toolbox.py. An adapter is timed through its
framework's tool object, so its figure includes what the framework does for every tool.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import Any

from callyard import AsyncClient

TOOL, ARGUMENTS, TEXT, EXPECTED = "increment", {"n": 1}, '{"n": 1}', "2"
WARM_UP = 50

Invoke = Callable[[], Awaitable[Any]]


def _call(client: AsyncClient) -> Invoke:
    async def invoke() -> str:
        return str((await client.call(TOOL, TEXT)).result)

    return invoke


def _answer(client: AsyncClient) -> Invoke:
    calls = [{"id": "call_0", "type": "function", "function": {"name": TOOL, "arguments": TEXT}}]

    async def invoke() -> Any:
        return (await client.answer(calls))[0]["content"]

    return invoke


def _openai_agents(client: AsyncClient) -> Invoke:
    from agents.tool_context import ToolContext

    from callyard.adapters.openai_agents import as_tools

    tool: Any = as_tools(client)[0]
    context = ToolContext(None, tool_name=TOOL, tool_call_id="call_0", tool_arguments=TEXT)
    return lambda: tool.on_invoke_tool(context, TEXT)


def _langchain(client: AsyncClient) -> Invoke:
    from callyard.adapters.langchain import as_tools

    [tool] = as_tools(client)

    async def invoke() -> Any:
        call = {"type": "tool_call", "id": "call_0", "name": TOOL, "args": ARGUMENTS}
        return (await tool.ainvoke(call)).content

    return invoke


def _pydantic_ai(client: AsyncClient) -> Invoke:
    from pydantic_ai import RunContext, RunUsage
    from pydantic_ai.models.test import TestModel

    from callyard.adapters.pydantic_ai import as_tools

    [tool] = as_tools(client)
    context = RunContext(deps=None, model=TestModel(), usage=RunUsage())
    return lambda: tool.function_schema.call(dict(ARGUMENTS), context)


def _crewai(client: AsyncClient) -> Invoke:
    from callyard.adapters.crewai import as_tools

    [tool] = as_tools(client)
    return lambda: tool.arun(**ARGUMENTS)


# The name of each figure, the package that it needs, and how to invoke the tool.
ROUTES = [
    ("call", "callyard", _call),
    ("answer", "callyard", _answer),
    ("openai-agents", "agents.tool_context", _openai_agents),
    ("langchain", "langchain_core", _langchain),
    ("pydantic-ai", "pydantic_ai", _pydantic_ai),
    ("crewai", "crewai", _crewai),
]


def measure(url: str, rounds: int = 1000) -> dict[str, float]:
    """The median milliseconds of one call by each route that is installed."""
    return asyncio.run(_measure(url, rounds))


async def _measure(url: str, rounds: int) -> dict[str, float]:
    async with AsyncClient(url) as client:
        view = client.bind(tools=[TOOL])
        routes = {name: prepare(view) for name, package, prepare in ROUTES if _is_installed(package)}
        seconds: dict[str, list[float]] = {name: [] for name in routes}
        # The routes take turns, so a busy moment on the machine falls on all of them.
        for _ in range(WARM_UP + rounds):
            for name, invoke in routes.items():
                start = time.perf_counter()
                output = await invoke()
                seconds[name].append(time.perf_counter() - start)
                if output != EXPECTED:
                    raise RuntimeError(f"{name} gave {output!r}, not {EXPECTED!r}.")
    return {name: statistics.median(each[WARM_UP:]) * 1000 for name, each in seconds.items()}


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


if __name__ == "__main__":
    for route, milliseconds in measure(sys.argv[1]).items():
        print(f"{route:<14}{milliseconds:6.2f} ms")
