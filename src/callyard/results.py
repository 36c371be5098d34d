"""What a call ends in. These models are also the JSON of a result in every interface."""

import base64
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from callyard.errors import RETRYABLE, ErrorType
from callyard.states import FINAL, Status


class Detail(BaseModel):
    """What is wrong with one parameter, named by its path, such as `where.lat` or `pages.1`."""

    parameter: str
    message: str


class Limit(BaseModel):
    """The limit or rule that a call hit."""

    name: str
    value: Any


class Failure(BaseModel):
    """Why a call failed, written for a model to act on."""

    type: ErrorType
    message: str
    retryable: bool = False
    details: list[Detail] = []
    cause: str | None = None
    limit: Limit | None = None
    retry_after: float | None = Field(default=None, exclude_if=lambda value: value is None)

    @classmethod
    def of(cls, type: ErrorType, message: str, **fields: Any) -> Self:
        """A failure that is retryable if its type is."""
        return cls(type=type, message=message, retryable=type in RETRYABLE, **fields)


class Usage(BaseModel):
    """What the latest attempt used. A figure that cannot be attributed to this one call is None."""

    seconds: float = 0.0
    cpu_seconds: float | None = None
    cpu_percent: float | None = None
    memory_mb: float | None = None
    network_bytes: int | None = None


class Result(BaseModel):
    """A call as it stands. `index` is the position of its input in a `map`."""

    id: str
    tool: str
    status: Status
    result: Any = None
    error: Failure | None = None
    attempts: int = 0
    usage: Usage = Field(default_factory=Usage)
    progress: dict[str, Any] | None = Field(default=None, exclude_if=lambda value: value is None)
    index: int | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def final(self) -> bool:
        return self.status in FINAL

    @property
    def ok(self) -> bool:
        return self.status == "success"


@dataclass(frozen=True)
class Image:
    """A picture that a tool returns, alone or in a list. Its JSON is that of `as_json`."""

    data: bytes
    media_type: str

    def as_json(self) -> dict[str, str]:
        return {"type": "image", "media_type": self.media_type, "data": base64.b64encode(self.data).decode()}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        as_json = core_schema.plain_serializer_function_ser_schema(cls.as_json, return_schema=core_schema.dict_schema())
        return core_schema.is_instance_schema(cls, serialization=as_json)
