"""The calls of one model turn, run side by side. A provider rejects a conversation that lacks a result."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from typing import Any

from callyard.errors import CallyardError, Overloaded
from callyard.results import Failure, Result

_log = logging.getLogger(__name__)
_NOT_RUN = Failure.of("temporary_unavailable", "The tools are overloaded, so this call did not run. Try again.")
_LOST_TOUCH = Failure.of(
    "outcome_unknown", "Contact with the tools was lost. This call may have run, so check before you repeat it."
)


async def side_by_side(calls: Sequence[Coroutine[Any, Any, Result]]) -> list[Result]:
    """A result for each call. The client's own trouble is raised only if that discards no result."""
    if len(calls) == 1:
        return [await calls[0]]
    tasks = [asyncio.create_task(_outcome(call)) for call in calls]
    try:
        outcomes = await asyncio.gather(*tasks)
    except Exception:
        for task in tasks:
            task.cancel()
        raise
    troubles = [each for each in outcomes if isinstance(each, CallyardError)]
    if troubles and len(troubles) == len(outcomes):
        # Overloaded promises that nothing was stored, so any other trouble comes first.
        raise min(troubles, key=lambda each: isinstance(each, Overloaded))
    return [trouble_as_result(each) if isinstance(each, CallyardError) else each for each in outcomes]


async def _outcome(call: Coroutine[Any, Any, Result]) -> Result | CallyardError:
    try:
        return await call
    except CallyardError as trouble:
        return trouble


def trouble_as_result(trouble: CallyardError) -> Result:
    """What a model is told. The operator gets the reason."""
    _log.warning("A tool call failed in the client: %s", trouble)
    return Result(id="", tool="", status="error", error=_NOT_RUN if isinstance(trouble, Overloaded) else _LOST_TOUCH)
