"""Why a request was not served. A call that fails is not refused: it has a `Result`."""

import logging
from typing import Literal

from pydantic import BaseModel
from starlette.responses import Response

from callyard.errors import Overloaded, Unavailable, UnknownCall

Cause = Literal[
    "bad_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "too_slow",
    "conflict",
    "too_large",
    "wrong_host",
    "overloaded",
    "internal",
    "unavailable",
]
STATUS: dict[Cause, int] = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "too_slow": 408,
    "conflict": 409,
    "too_large": 413,
    "wrong_host": 421,
    "overloaded": 429,
    "internal": 500,
    "unavailable": 503,
}
HEADERS: dict[Cause, dict[str, str]] = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "too_slow": {"Connection": "close"},
    "overloaded": {"Retry-After": "1"},
    "unavailable": {"Retry-After": "5"},
}
_MAX_MESSAGE = 500

log = logging.getLogger("callyard.gateway")


class Reason(BaseModel):
    type: Cause
    message: str


class Refused(BaseModel):
    """The body of every 4xx and 5xx response."""

    error: Reason


class Refusal(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause, self.message = cause, message[:_MAX_MESSAGE]

    def response(self) -> Response:
        body = Refused(error=Reason(type=self.cause, message=self.message)).model_dump_json()
        return Response(body, STATUS[self.cause], HEADERS.get(self.cause), "application/json")


def refusal_for(error: Exception) -> Refusal:
    """What a token's holder may know of an exception. Addresses and tracebacks go to the log."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, UnknownCall):
        return Refusal("not_found", str(error))
    if isinstance(error, Overloaded):
        return Refusal("overloaded", str(error))
    if isinstance(error, Unavailable):
        log.warning("%s", error)
        return Refusal(
            "unavailable",
            "The gateway cannot reach Redis. A call that was being sent may have been stored, "
            "so repeat it only with the same key.",
        )
    log.error("A request failed.", exc_info=error)
    return Refusal("internal", "The gateway failed. The reason is in its log.")
