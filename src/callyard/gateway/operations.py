"""An operation of the HTTP API. Its handler's annotations decide both what is parsed and what OpenAPI says."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec
from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from callyard.client.aio import AsyncClient
from callyard.gateway.guard import GRANT
from callyard.gateway.refusals import Cause, Refusal, refusal_for
from callyard.gateway.tokens import Grant, Right
from callyard.gateway.waits import Waits
from callyard.results import Result

T = TypeVar("T")
Handler = Callable[..., Awaitable[Any]]


@dataclass(slots=True)
class Visit:
    """A request from the holder of a token."""

    request: Request
    grant: Grant

    @property
    def client(self) -> AsyncClient:
        return self.grant.client

    def hold(self, work: Awaitable[T], seconds: float | None = None) -> Awaitable[T | None]:
        waits: Waits = self.request.app.state.waits
        return waits.hold(work, self.request.receive, seconds)


class Operation:
    """The handler takes a `Visit`, the path's parameters, and `query` and `body` if it names them."""

    def __init__(
        self, method: str, path: str, right: Right, handler: Handler, refusals: tuple[Cause, ...], keyed: bool
    ) -> None:
        self.method, self.path, self.right, self.handler = method, path, right, handler
        self.refusals, self.keyed = refusals, keyed
        hints = get_type_hints(handler)
        self.query, self.body, self.returns = hints.get("query"), hints.get("body"), hints["return"]
        self.reply = TypeAdapter(self.returns)

    async def respond(self, request: Request) -> Response:
        try:
            grant: Grant = request.scope[GRANT]
            if grant.right != self.right:
                raise Refusal(
                    "forbidden",
                    f"This takes a token with the right to {self.right}. Yours is to {grant.right}.",
                )
            value = await self.handler(Visit(request, grant), **await self._inputs(request))
            status = 202 if isinstance(value, Result) and not value.final else 200
            return Response(self.reply.dump_json(value), status, media_type="application/json")
        except ClientDisconnect:
            return Response(status_code=400)  # which nobody receives
        except Exception as error:
            return refusal_for(error).response()

    async def _inputs(self, request: Request) -> dict[str, Any]:
        inputs = dict(request.path_params)
        if self.query:
            try:
                inputs["query"] = msgspec.convert(dict(request.query_params), self.query, strict=False)
            except msgspec.ValidationError as error:
                raise Refusal("bad_request", f"The query is not valid: {error}.") from None
        if self.body:
            try:
                inputs["body"] = msgspec.json.decode(await request.body(), type=self.body)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise Refusal("bad_request", f"The body is not valid: {error}.") from None
            except RecursionError:
                raise Refusal("bad_request", "The body is nested too deeply.") from None
        return inputs


class Operations(list[Operation]):
    def add(
        self, method: str, path: str, right: Right, *refusals: Cause, keyed: bool = False
    ) -> Callable[[Handler], Handler]:
        """`refusals` are those that only this operation gives, and `keyed` says it reads Idempotency-Key."""

        def register(handler: Handler) -> Handler:
            self.append(Operation(method, path, right, handler, refusals, keyed))
            return handler

        return register
