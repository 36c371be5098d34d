"""A tool's options as they are written, and how they and a toolbox's defaults become `ToolOptions`."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

from pydantic import ValidationError

from callyard.errors import SetupError
from callyard.refusals import suggestion
from callyard.sandbox.policy import Sandbox
from callyard.specs import ToolOptions

_SECONDS_FROM_SOFT_TO_HARD = 5


class Options(TypedDict, total=False):
    soft_time_limit: float | None
    time_limit: float
    max_retries: int
    retry_backoff: float
    retry_backoff_max: float
    retry_jitter: bool
    autoretry_for: tuple[type[BaseException], ...]
    at_most_once: bool
    approval: bool
    sandbox: Sandbox
    rate_limit: str | None
    max_concurrency: int | None
    per_caller: bool
    max_runners: int | None
    calls_per_runner: int
    queue: str


def resolve(owner: str, own: Mapping[str, Any], defaults: Mapping[str, Any]) -> ToolOptions:
    """The options of `owner`, which is named in errors."""
    written = {**defaults, **own}
    options = _parse(owner, written)
    soft, hard = options.soft_time_limit, options.time_limit
    has_soft, has_hard = "soft_time_limit" in written and soft is not None, "time_limit" in written
    if soft is not None and has_soft and has_hard and hard <= soft:
        # A limit on the tool overrules a default of its toolbox that contradicts it.
        has_soft, has_hard = "soft_time_limit" in own, "time_limit" in own
        if has_soft == has_hard:
            raise SetupError(
                f"{owner}: time_limit ({hard:g} s) must exceed soft_time_limit ({soft:g} s). "
                "Raise it, or give only one of them."
            )
    if soft is not None and has_soft and not has_hard:
        options.time_limit = soft + _SECONDS_FROM_SOFT_TO_HARD
    elif has_hard and not has_soft:
        options.soft_time_limit = None
    if "at_most_once" not in written:
        options.at_most_once = options.approval
    if options.at_most_once:
        options.max_retries = 0
    return options


def _parse(owner: str, written: dict[str, Any]) -> ToolOptions:
    known = Options.__annotations__
    for name, value in written.items():
        if name in Sandbox.model_fields:
            raise SetupError(f"{owner}: {name} is a setting of the sandbox. Write sandbox=Sandbox({name}=...).")
        if name not in known:
            advice = suggestion(name, known) or f" The options are: {', '.join(known)}."
            raise SetupError(f'{owner}: there is no option "{name}".{advice}')
        if isinstance(value, float) and not math.isfinite(value):
            raise SetupError(f"{owner}: {name} cannot be {value}. Give a finite number.")
    classes = written.get("autoretry_for", ())
    if not isinstance(classes, tuple | list) or not all(map(_is_exception_class, classes)):
        raise SetupError(f"{owner}: give autoretry_for a tuple of exception classes, such as (KeyError,).")
    try:
        return ToolOptions.model_validate(written)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise SetupError(f"{owner}: {problems}.") from None


def _is_exception_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)
