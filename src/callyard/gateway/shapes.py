"""What the HTTP API takes and gives, besides `Result`. Requests use msgspec, which can leave JSON unparsed."""

from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Raw, Struct, field
from pydantic import BaseModel

from callyard.client.drafts import MAX_SECONDS
from callyard.providers import Format
from callyard.results import Detail
from callyard.specs import ToolSpec
from callyard.states import Status

MAX_WAIT = 300
MAX_KEY = 256
MAX_TURN = 256

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Arguments = Annotated[Raw, Meta(description="An object, or a string that holds the model's JSON text.")]


class Strict(Struct, forbid_unknown_fields=True):
    """An unknown field is refused, so that nobody believes they have set `caller` or `context`."""


class Waiting(Strict):
    wait: Annotated[float, Meta(ge=0, le=MAX_WAIT, description="Seconds to wait for the final result.")] = 0


class InFormat(Strict):
    format: Format


class Page(Strict):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000


class OfCaller(Strict):
    caller: str | None = None


class Proposal(Strict):
    """A call to check."""

    tool: str
    arguments: Arguments = field(default_factory=Raw)


class NewCall(Proposal):
    """A call to run. Its caller and context come from the token."""

    priority: Annotated[int, Meta(ge=-100, le=100)] | None = None
    countdown: Seconds | None = None
    expires: Seconds | None = None


class Turn(Strict):
    """One provider's tool calls. Answering the same `run` again does not run them again."""

    tool_calls: list[dict[str, Any]]
    run: Annotated[str, Meta(min_length=1, max_length=MAX_KEY)] | None = None
    timeout: Seconds | None = None


class Verdict(Strict):
    """A person's answer. `always` also allows this caller's later calls to the tool."""

    answer: Literal["allow", "always", "deny"]
    reason: str | None = None


class Tool(BaseModel):
    """A tool as its callers see it. `parameters` and `returns` are JSON Schemas."""

    name: str
    description: str
    parameters: dict[str, Any]
    returns: dict[str, Any] | None
    approval: bool
    at_most_once: bool
    time_limit: float

    @classmethod
    def of(cls, spec: ToolSpec) -> Self:
        """The other options stay behind: a sandbox names the server's paths and hosts."""
        return cls.model_validate(dict(spec) | dict(spec.options))


class Checked(BaseModel):
    """The verdict on a call's arguments, which are given as converted."""

    valid: bool
    arguments: dict[str, Any] | None
    errors: list[Detail]


class Decided(BaseModel):
    """A call that has been answered. Its result is for its caller alone."""

    id: str
    status: Status


class Revoked(BaseModel):
    revoked: bool
