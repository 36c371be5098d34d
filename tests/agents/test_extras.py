"""What is said when an extra is not installed."""

import signal
import sys
from importlib import import_module
from types import ModuleType

import pytest
from click.testing import CliRunner

from callyard.cli.main import main

IMPORTERS = (
    *(f"callyard.adapters.{name}" for name in ("crewai", "langchain", "interrupts", "openai_agents", "pydantic_ai")),
    "callyard.gateway.http",
    "callyard.gateway.mcp.http",
    "callyard.gateway.mcp.stdio",
    "callyard.monitoring.dashboard",
)


@pytest.fixture
def replace(monkeypatch):
    """Put a module in a package's place, or None for a package that is absent, and forget what imported it."""

    def replace(package, module=None):
        for name in list(sys.modules):
            if name in IMPORTERS or name.startswith(f"{package}."):
                monkeypatch.delitem(sys.modules, name)
        monkeypatch.setitem(sys.modules, package, module)

    return replace


@pytest.mark.parametrize(
    ("adapter", "package", "extra"),
    [
        ("crewai", "crewai", "crewai"),
        ("langchain", "langchain_core", "langchain"),
        ("interrupts", "langgraph", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
    ],
)
def test_an_adapter_names_its_extra(replace, adapter, package, extra):
    replace(package)
    with pytest.raises(ImportError, match=rf"pip install 'callyard\[{extra}\]'"):
        import_module(f"callyard.adapters.{adapter}")


@pytest.mark.parametrize("module", [None, ModuleType("old")], ids=["absent", "too old"])
@pytest.mark.parametrize(
    ("command", "package", "extra"),
    [
        ("serve", "starlette", "http"),
        ("mcp", "mcp", "mcp"),
        ("mcp --http", "mcp", "mcp"),
        ("flower", "flower", "flower"),
    ],
)
def test_a_command_names_its_extra(replace, monkeypatch, command, package, extra, module):
    replace(package, module)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    ended = CliRunner().invoke(main, command.split())
    assert ended.exit_code == 2
    assert f"pip install 'callyard[{extra}]'" in ended.output
