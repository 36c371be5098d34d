"""Run AI agents' tool calls on Celery workers: validated, sandboxed, time-limited and never lost."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callyard.approvals import Approval, Decision, terminal_approver
    from callyard.batches import Step
    from callyard.client.aio import AsyncClient
    from callyard.client.plain import Client
    from callyard.client.window import Call
    from callyard.context import current_call
    from callyard.embedded import local
    from callyard.errors import (
        CallyardError,
        InvalidBatch,
        Overloaded,
        SetupError,
        SoftTimeLimitExceeded,
        ToolError,
        Unavailable,
        UnknownCall,
    )
    from callyard.results import Image, Result
    from callyard.sandbox.policy import Sandbox
    from callyard.toolbox import Toolbox

__all__ = [
    "Approval",
    "AsyncClient",
    "Call",
    "CallyardError",
    "Client",
    "Decision",
    "Image",
    "InvalidBatch",
    "Overloaded",
    "Result",
    "Sandbox",
    "SetupError",
    "SoftTimeLimitExceeded",
    "Step",
    "ToolError",
    "Toolbox",
    "Unavailable",
    "UnknownCall",
    "current_call",
    "local",
    "terminal_approver",
]

# Names load on first use, so that a runner never imports Redis and `callyard --help` imports nothing.
_HOMES = ("errors", "context", "results", "sandbox.policy", "toolbox", "batches", "approvals")
_CLIENT_HOMES = ("client.aio", "client.plain", "client.window", "embedded")

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            for home in _HOMES + _CLIENT_HOMES:
                module = import_module(f"callyard.{home}")
                if hasattr(module, name):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'callyard' has no attribute {name!r}")
