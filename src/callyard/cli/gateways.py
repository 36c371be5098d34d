"""Commands that offer the tools to agents in other processes."""

import logging
import os
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from callyard.cli.connecting import F, caller_option, connect, server_options
from callyard.errors import SetupError
from callyard.extras import needing

if TYPE_CHECKING:
    from callyard.client.aio import AsyncClient
    from callyard.gateway.guard import Rules
    from callyard.gateway.server import Gateway
    from callyard.gateway.tokens import Token

_HTTP_ONLY = ("host", "port", "tokens", "allow_host", "allow_origin", "max_requests", "read_timeout")


def _gateway_options(port: int) -> Callable[[F], F]:
    options = [
        caller_option("Whose calls these are. A tokens file names its own callers."),
        click.option("--tools", multiple=True, metavar="PATTERN", help='Offer only these, such as "shop.*".'),
        click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on."),
        click.option("--port", type=click.IntRange(0, 65535), default=port, show_default=True, help="0 takes any."),
        click.option(
            "--tokens",
            type=click.Path(exists=True, dir_okay=False),
            help="A TOML file of tokens. Default: CALLYARD_TOKEN and CALLYARD_APPROVER_TOKEN.",
        ),
        click.option("--allow-host", multiple=True, metavar="NAME", help="A name that clients reach it by."),
        click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="A site whose pages may call."),
        click.option(
            "--max-requests",
            type=click.IntRange(min=1),
            default=10_000,
            show_default=True,
            help="Open requests, long-polls included. More get 429.",
        ),
        click.option(
            "--read-timeout",
            type=click.FloatRange(0, 3600, min_open=True),
            default=30,
            show_default=True,
            help="Seconds for a request's body to arrive.",
        ),
    ]

    def apply(command: F) -> F:
        command = server_options(command)
        for option in reversed(options):
            command = option(command)
        return command

    return apply


@click.command()
@_gateway_options(port=8000)
def serve(**options: Any) -> None:
    """Serve the tools as an HTTP API, for agents in any language."""
    with needing("http"):
        from callyard.gateway.http import http_gateway

    _listen(lambda client, _: http_gateway(client), "", **options)


@click.command()
@click.option("--http", is_flag=True, help="Use streamable HTTP, not standard input and output.")
@click.option("--no-elicit", is_flag=True, help="On stdio, never ask the host to approve a call.")
@_gateway_options(port=8001)
def mcp(http: bool, no_elicit: bool, **options: Any) -> None:
    """Serve the tools to an MCP host."""
    if http and no_elicit:
        raise click.UsageError("--no-elicit is for stdio. Over HTTP, only a host that may approve is asked.")
    if http:
        with needing("mcp"):
            from callyard.gateway.mcp.http import mcp_gateway

        return _listen(lambda client, rules: mcp_gateway(client.settings, rules), "/mcp", **options)
    for name in _HTTP_ONLY:
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} goes with --http.")
        del options[name]
    return _converse(elicit=not no_elicit, **options)


def _start_reporting(client: "AsyncClient", *, is_local: bool) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("callyard").setLevel(client.settings.log_level.upper())
    if is_local:
        click.echo(f"Other commands reach this server with --url {client.url}", err=True)


def _converse(*, elicit: bool, caller: str | None, tools: tuple[str, ...], **server: Any) -> None:
    with needing("mcp"):
        from callyard.gateway.mcp.stdio import serve_stdio

    with connect(**server) as client:
        _start_reporting(client.aio, is_local=bool(server["local"]))
        try:
            view = client.aio.bind(caller=caller, tools=tools or None)
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        serve_stdio(client.aio, view, elicit=elicit)


def _listen(
    make_gateway: Callable[["AsyncClient", "Rules"], "Gateway"],
    path: str,
    *,
    caller: str | None,
    tools: tuple[str, ...],
    host: str,
    port: int,
    tokens: str | None,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    max_requests: int,
    read_timeout: float,
    **server: Any,
) -> None:
    from callyard.gateway import server as serving
    from callyard.gateway.guard import Rules
    from callyard.gateway.tokens import Keyring, read_tokens

    if tokens and caller:
        raise click.UsageError("Give --tokens or --caller, not both: each token has its own caller.")
    with serving.listen(host, port) as listener, connect(**server) as client:
        _start_reporting(client.aio, is_local=bool(server["local"]))
        known = read_tokens(tokens) if tokens else _simple_tokens(caller, invent=bool(server["local"]))
        keyring = Keyring(client.aio.bind(tools=tools or None), known)
        rules = Rules(
            max_body=client.aio.settings.max_json_bytes + serving.ENVELOPE_BYTES,
            max_requests=serving.room_for(max_requests),
            read_timeout=read_timeout,
            hosts=frozenset(name.lower().partition(":")[0] for name in (host, *allow_host)),
            origins=frozenset(origin.lower().rstrip("/") for origin in allow_origin),
        )
        if rules.max_requests < max_requests:
            click.echo(f"`ulimit -n` leaves room for only {rules.max_requests:,} open requests.", err=True)
        gateway = make_gateway(client.aio, rules)
        click.echo(f"Listening on {serving.url_of(listener)}{path}", err=True)
        serving.serve(gateway, client.aio, keyring, rules, listener)


def _simple_tokens(caller: str | None, *, invent: bool) -> dict[str, "Token"]:
    """One token to call and one to approve, from the environment. Those that we invent are printed."""
    from callyard.gateway.tokens import checked_token

    tokens = {}
    for name, variable, fields in (
        ("agent", "CALLYARD_TOKEN", {"right": "call", "caller": caller}),
        ("approver", "CALLYARD_APPROVER_TOKEN", {"right": "approve"}),
    ):
        secret = os.environ.get(variable)
        if not secret and invent:
            secret = secrets.token_hex(24)
            click.echo(f"{variable}={secret}")
        if secret:
            tokens[name] = checked_token(variable, {"secret": secret, **fields})
    if not tokens:
        raise SetupError(
            "A gateway always needs a token. Set CALLYARD_TOKEN, as from `openssl rand -hex 24`, or give --tokens FILE."
        )
    return tokens
