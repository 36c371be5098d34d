"""What a running tool can know about its call."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from callyard.errors import CallyardError


@dataclass(slots=True)
class CurrentCall:
    """`id` is the same on every attempt, so it serves as an idempotency key. `state` is the lifespan's."""

    id: str
    attempt: int
    caller: str | None
    context: Any
    state: Any
    _report: Callable[[str, dict[str, Any]], None]

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Show how far the call has come, as `Result.progress`."""
        self._report(self.id, {"done": done, "total": total, "message": message})


CURRENT: ContextVar[CurrentCall | None] = ContextVar("callyard_call", default=None)


def current_call() -> CurrentCall:
    """The call that this tool is running."""
    call = CURRENT.get()
    if call is None:
        raise CallyardError("current_call() works only while a worker runs the tool. Call it through a Client.")
    return call
