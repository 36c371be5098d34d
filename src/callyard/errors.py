"""Exceptions. A failed call is a `Result`; these are for the caller's own trouble, and for tools to raise."""

from typing import Literal, get_args

RetryableType = Literal[
    "network_error", "timeout", "temporary_unavailable", "rate_limit", "server_error", "database_connection"
]
ErrorType = Literal[
    RetryableType,
    "not_found",
    "validation",
    "execution",
    "result_validation",
    "resource_limit",
    "security",
    "denied",
    "cancelled",
    "expired",
    "worker_lost",
    "dependency_failed",
    "max_retries_exceeded",
    "outcome_unknown",
]
RETRYABLE: frozenset[str] = frozenset(get_args(RetryableType))


class CallyardError(Exception):
    """The base of everything a client raises. The message says what to do."""


class Unavailable(CallyardError):
    """Redis did not answer in time."""


class Overloaded(CallyardError):
    """The queue or Redis is full. Nothing was stored."""


class UnknownCall(CallyardError):
    """No call or batch has this id, or its result is no longer kept."""


class InvalidBatch(CallyardError, ValueError):
    """A batch was refused before any of its steps ran."""


class SetupError(CallyardError):
    """A toolbox, setting or server cannot be used as it is."""


class InvalidSandbox(SetupError, ValueError):
    """A `Sandbox` was given a setting that it does not have, or a value that does not fit."""


class ToolError(Exception):
    """Raised by a tool to give the model exactly this message."""

    def __init__(self, message: str, type: ErrorType = "execution", retry_after: float | None = None) -> None:
        if type not in get_args(ErrorType):
            raise ValueError(f"{type!r} is not an error type. Use one of: {', '.join(get_args(ErrorType))}")
        super().__init__(message)
        self.message = str(message)
        self.type = type
        self.retry_after = retry_after


class SoftTimeLimitExceeded(BaseException):
    """Raised inside a plain tool at its soft limit. `except Exception` does not catch it."""
