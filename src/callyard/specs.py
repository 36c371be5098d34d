"""A tool as the catalog describes it: all that clients and workers know without its code."""

import re
from typing import Any

from pydantic import BaseModel, Field, field_validator

from callyard.sandbox.policy import Sandbox

_RATE = re.compile(r"(\d+(?:\.\d+)?)/([smh])")
_PERIODS = {"s": 1, "m": 60, "h": 3600}


class ToolOptions(BaseModel):
    """A tool's options, with every default resolved."""

    soft_time_limit: float | None = Field(default=30, gt=0)
    time_limit: float = Field(default=35, gt=0)
    max_retries: int = Field(default=3, ge=0)
    retry_backoff: float = Field(default=1, ge=0)
    retry_backoff_max: float = Field(default=600, ge=0)
    retry_jitter: bool = True
    at_most_once: bool = False
    approval: bool = False
    sandbox: Sandbox = Sandbox()
    rate_limit: str | None = None
    max_concurrency: int | None = Field(default=None, gt=0)
    per_caller: bool = False
    max_runners: int | None = Field(default=None, gt=0)
    calls_per_runner: int = Field(default=1000, gt=0)
    queue: str = Field(default="callyard", min_length=1)

    @field_validator("rate_limit")
    @classmethod
    def _is_a_rate(cls, rate: str | None) -> str | None:
        if rate is not None and not ((match := _RATE.fullmatch(rate)) and float(match[1]) > 0):
            raise ValueError('write a rate above zero as "100/s", "100/m" or "100/h"')
        return rate

    @property
    def seconds_between_starts(self) -> float | None:
        match = _RATE.fullmatch(self.rate_limit or "")
        return _PERIODS[match[2]] / float(match[1]) if match else None


class ToolSpec(BaseModel):
    """One entry of the catalog. `parameters` and `returns` are JSON Schemas."""

    name: str
    description: str = ""
    parameters: dict[str, Any]
    returns: dict[str, Any] | None = None
    is_async: bool = False
    options: ToolOptions = ToolOptions()
