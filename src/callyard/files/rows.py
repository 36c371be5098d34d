"""What every reader gives."""

from typing import Any

from callyard.errors import CallyardError
from callyard.refusals import Refused, summary
from callyard.results import Detail, Failure, Limit

Row = tuple[int, str, Any]
"""The line where a call starts, its tool, and its arguments or a `Refused` that says why it has none."""


class FileError(CallyardError):
    """An input or output cannot be used as a whole."""


class BadCell(ValueError):
    """A cell has no reading, or more than one. The message names the value and the fix."""


def bad_row(line: int, tool: str, problem: str | list[Detail], limit: Limit | None = None) -> Row:
    details = [Detail(parameter="", message=problem)] if isinstance(problem, str) else problem
    failure = Failure.of("validation", f"Line {line}: {summary(details)}", details=details, limit=limit)
    return line, tool, Refused(failure)
