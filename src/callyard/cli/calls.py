"""Commands about single calls and the catalog."""

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from callyard.cli.connecting import caller_option, connect, server_options, url_option
from callyard.cli.printing import show, show_results

if TYPE_CHECKING:
    from callyard.providers import Format
    from callyard.results import Result
    from callyard.specs import ToolSpec


@click.command()
@click.option(
    "--format",
    type=click.Choice(["openai", "responses", "anthropic", "gemini"]),
    help="Print the definitions in a provider's format.",
)
@click.option("--forget", metavar="TOOL", help="Take a retired tool out of the catalog.")
@server_options
def tools(format: "Format | None", forget: str | None, **server: Any) -> None:
    """List the tools."""
    with connect(**server) as client:
        if forget:
            if client.tool(forget) is None:
                raise click.UsageError(f"There is no tool {forget!r}.")
            client.forget(forget)
        elif format:
            click.echo(json.dumps(client.tools(format), indent=2))
        else:
            show(client.tools(), ("tool", "parameters", "description"), _tool_row, "No worker has published tools yet.")


def _tool_row(spec: "ToolSpec") -> tuple[str, str, str]:
    required = spec.parameters.get("required", ())
    names = (name if name in required else f"[{name}]" for name in spec.parameters.get("properties", {}))
    return spec.name, ", ".join(names), spec.description.partition("\n")[0]


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="")
@click.option("--key", help="Run it once, however often it is sent with this key.")
@caller_option("Whose call it is.")
@click.option("--timeout", type=click.FloatRange(min=0), help="Cancel it after this many seconds.")
@click.option("--no-wait", is_flag=True, help="Queue it, and print its id.")
@server_options
def call(
    tool: str, arguments: str, key: str | None, caller: str | None, timeout: float | None, no_wait: bool, **server: Any
) -> None:
    """Run one call. JSON is its arguments, or - for standard input."""
    from callyard.approvals import terminal_approver

    if no_wait and server["local"]:
        raise click.UsageError("--no-wait needs a server that stays. Start one with `callyard dev`.")
    given = sys.stdin.buffer.read() if arguments == "-" else arguments
    # Nobody else can reach a private server, so this terminal is where its calls are approved.
    with connect(**server, approver=terminal_approver if server["local"] else None) as client:
        try:
            if no_wait:
                outcome = client.submit(tool, given, key=key, caller=caller)
            else:
                outcome = client.call(tool, given, key=key, caller=caller, timeout=timeout, on_update=_mention)
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        _finish(outcome)


def _mention(update: "Result") -> None:
    if update.status == "awaiting_approval":
        click.echo(f"Call {update.id} waits for approval.", err=True)


@click.command()
@click.argument("id")
@click.option("--wait", is_flag=True, help="Wait until it is final.")
@url_option
def result(id: str, wait: bool, url: str | None) -> None:
    """Show a call's result so far."""
    with connect(url) as client:
        _finish(client.wait(id) if wait else client.result(id))


@click.command()
@click.argument("id")
@url_option
def cancel(id: str, url: str | None) -> None:
    """Cancel a call, and stop its tool if it runs."""
    with connect(url) as client:
        show_results([client.cancel(id)])


def _finish(outcome: "Result") -> None:
    show_results([outcome])
    sys.exit(1 if outcome.error else 0)
