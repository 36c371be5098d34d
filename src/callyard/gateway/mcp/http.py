"""MCP over streamable HTTP, behind the same guard as the HTTP API."""

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Receive, Scope, Send

from callyard.gateway.guard import APPROVER, GRANT, Rules
from callyard.gateway.mcp.server import Context, Host, ToolServer
from callyard.gateway.refusals import Refusal
from callyard.gateway.server import Gateway
from callyard.settings import Settings


def mcp_gateway(settings: Settings, rules: Rules) -> Gateway:
    server = ToolServer(_host_of, settings)
    transport = server.sdk.streamable_http_app(
        max_request_body_size=rules.max_body,
        # The guard has already checked Host and Origin.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if grant := scope.get(GRANT):
            if grant.right != "call":
                refusal = Refusal("forbidden", "MCP takes a token with the right to call.")
                return await refusal.response()(scope, receive, send)
            # The SDK keeps a session to the user who opened it.
            scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=grant.name, scopes=[]))
        return await transport(scope, receive, send)

    return Gateway(app, before_stopping=server.give_up)


def _host_of(context: Context) -> Host:
    assert context.request
    return Host(context.request.scope[GRANT], context.request.scope[APPROVER])
