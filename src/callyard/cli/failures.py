"""Commands about failed calls."""

import sys
from typing import TYPE_CHECKING, get_args

import click

from callyard.cli.connecting import connect, url_option
from callyard.cli.printing import show, show_results
from callyard.errors import CallyardError, ErrorType, Overloaded, Unavailable

if TYPE_CHECKING:
    from callyard.client.failures import FailedCall

_tool_option = click.option("--tool", help="Only this tool's.")
_type_option = click.option(
    "--type", type=click.Choice(get_args(ErrorType)), metavar="TYPE", help="Only those with this error type."
)
_limit_option = click.option("--limit", default=100, show_default=True, type=click.IntRange(min=1), help="At most.")


@click.command()
@_tool_option
@_type_option
@_limit_option
@click.option("--verbose", "-v", is_flag=True, help="Show each attempt's error and traceback.")
@url_option
def failed(tool: str | None, type: str | None, limit: int, verbose: bool, url: str | None) -> None:
    """List failed calls, newest first."""

    def row(call: "FailedCall") -> tuple[object, ...]:
        attempts = (f"\n\nAttempt {each.attempt}: {each.traceback or each.error.message}" for each in call.attempts)
        message = call.error.message + ("".join(attempts) if verbose else "")
        return call.id, f"{call.at.astimezone():%m-%d %H:%M:%S}", call.tool, call.error.type, message

    with connect(url) as client:
        calls = client.failed(tool=tool, type=type, limit=limit)
    show(calls, ("id", "time", "tool", "type", "message"), row, "No call has failed.")


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@_tool_option
@_type_option
@_limit_option
@url_option
def retry(ids: tuple[str, ...], tool: str | None, type: str | None, limit: int, url: str | None) -> None:
    """Queue new calls like failed ones, chosen by id or by --tool and --type."""
    if bool(ids) == bool(tool or type):
        raise click.UsageError("Give ids, or choose with --tool and --type.")
    with connect(url) as client:
        if not ids:
            # A person refused these, or they may have taken effect: only naming them retries them.
            spared = {"outcome_unknown", "denied", "cancelled"} - {type}
            calls = client.failed(tool=tool, type=type, limit=limit)
            ids = tuple(call.id for call in calls if call.error.type not in spared)
        results, skipped = [], 0
        try:
            for id in ids:
                try:
                    results.append(client.retry(id))
                except (Overloaded, Unavailable):
                    raise
                except CallyardError as error:
                    click.echo(f"callyard: {error}", err=True)
                    skipped += 1
        finally:
            show_results(results)
    sys.exit(2 if skipped and not results else 1 if skipped or any(each.error for each in results) else 0)
