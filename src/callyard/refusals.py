"""How a refusal is worded: short enough for a model to read, whatever was sent."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from callyard.results import Detail, Failure, Limit

MAX_DETAILS = 50
_DETAILS_IN_MESSAGE = 8
_LONGEST_NAME = 128
_SURROGATE = re.compile("[\ud800-\udfff]")

Path = tuple[str | int, ...]


class Refused(Exception):
    """A call's arguments or result cannot be used. `failure` is what the model is told."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class ArgumentsRefused(Refused):
    """The tool's own types or validators refused its arguments."""


class ResultRefused(Refused):
    """The tool returned something that is not JSON, or not what its annotation promises."""


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def shorten(text: str, length: int) -> str:
    return well_formed(text if len(text) <= length else text[: length - 3] + "...")


def detail(path: Path, message: str) -> Detail:
    parameter = ".".join(shorten(str(step), _LONGEST_NAME) for step in path)
    return Detail(parameter=shorten(parameter, 300), message=shorten(message, 400))


def summary(details: Sequence[Detail]) -> str:
    """The first few details as running text."""
    shown = details[:_DETAILS_IN_MESSAGE]
    lines = [f"{each.parameter}: {each.message}" if each.parameter else each.message for each in shown]
    if len(details) > len(shown):
        rest = ", ".join(each.parameter for each in details[len(shown) :])
        lines.append(f"Also wrong: {rest}.")
    return shorten(" ".join(lines), 1800)


def invalid_arguments(tool: str, details: list[Detail], limit: Limit | None = None) -> Failure:
    message = f"Invalid arguments for {shorten(tool, _LONGEST_NAME)}. {summary(details)}"
    return Failure.of("validation", message, details=details, limit=limit)


def suggestion(name: str, known: Iterable[str], count: int = 1) -> str:
    """A sentence that offers the nearest known names, with a space before it; or nothing."""
    wanted = name[:_LONGEST_NAME].lower()
    names = {each.lower(): each for each in known}
    # Models often leave out a namespace, which changes too much of the name for a likeness to show.
    near = [each for each in names if each.endswith((f".{wanted}", f"__{wanted}"))][:count]
    near = near or get_close_matches(wanted, names, n=count)
    offers = " or ".join(f'"{shorten(names[each], _LONGEST_NAME)}"' for each in near)
    return f" Did you mean {offers}?" if near else ""


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(shorten(name, 64) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def not_found(name: str, known: Iterable[str]) -> Failure:
    """The failure of a call to a tool that does not exist."""
    names = sorted(known)
    advice = suggestion(name, names, count=3)
    if not advice:
        advice = f" The tools are: {listing(names)}." if names else " No tools are available."
    return Failure.of("not_found", f'There is no tool named "{shorten(name, _LONGEST_NAME)}".{advice}')
