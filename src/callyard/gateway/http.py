"""The HTTP API as a gateway that can be served."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from callyard.client.aio import AsyncClient
from callyard.errors import CallyardError
from callyard.gateway.api import OPERATIONS
from callyard.gateway.openapi import document
from callyard.gateway.refusals import Refusal
from callyard.gateway.server import Gateway
from callyard.gateway.waits import Waits


def http_gateway(client: AsyncClient) -> Gateway:
    openapi = document(OPERATIONS)

    async def describe(request: Request) -> Response:
        return JSONResponse(openapi)

    async def health(request: Request) -> Response:
        try:
            await client.tool("")  # the cheapest question that reaches Redis
        except CallyardError:
            return Refusal("unavailable", "The gateway cannot reach Redis.").response()
        return JSONResponse({"status": "ok"})

    public = [Route("/openapi.json", describe), Route("/health", health)]
    routes = [Route(each.path, each.respond, methods=[each.method]) for each in OPERATIONS]
    app = Starlette(routes=[*routes, *public], exception_handlers={HTTPException: _no_such_route})
    app.router.redirect_slashes = False
    waits = app.state.waits = Waits()
    return Gateway(app, public=frozenset(route.path for route in public), before_stopping=waits.stop)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = Refusal(
        "method_not_allowed" if error.status_code == 405 else "not_found",
        f"There is no {request.method} at this path. GET /openapi.json lists the routes.",
    ).response()
    response.headers.update(error.headers or {})
    return response
