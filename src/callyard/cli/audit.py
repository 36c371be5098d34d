"""The command that shows what happened to calls."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from callyard.cli.connecting import connect, url_option
from callyard.cli.printing import show
from callyard.errors import CallyardError

if TYPE_CHECKING:
    from callyard.client.plain import Client
    from callyard.store.audit import Event

_FOLLOW_EVERY = 0.25


@click.command()
@click.argument("id", required=False)
@click.option("--follow", "-f", is_flag=True, help="Go on printing events. With an ID, until that call ends.")
@click.option("--limit", default=100, show_default=True, type=click.IntRange(min=1), help="The latest, without an ID.")
@url_option
def audit(id: str | None, follow: bool, limit: int, url: str | None) -> None:
    """Show the audit trail, oldest first: one call's events, or the latest."""
    with connect(url) as client:
        events = client.audit(id, limit=limit)
        if id is not None and not events:
            raise CallyardError(f"The audit trail has nothing about {id!r}. It may be too old.")
        if follow:
            _follow(client, id, events)
        else:
            columns = ("time", "id", "tool", "caller", "event", "attempt", "detail")
            show(events, columns, _event_row, "Nothing has happened yet.")


def _event_row(event: "Event") -> Sequence[object]:
    at = f"{event.at.astimezone():%m-%d %H:%M:%S}"
    return at, event.call_id, event.tool, event.caller, event.event, event.attempt or None, event.detail


def _follow(client: "Client", id: str | None, events: list["Event"]) -> None:
    from callyard.approvals import printable
    from callyard.states import FINAL

    last = "0-0-0"
    while True:
        shown = [event for event in events if id in (None, event.call_id)]
        for event in shown:
            line = printable("  ".join(str(cell) for cell in _event_row(event) if cell))
            click.echo(line if sys.stdout.isatty() else event.model_dump_json())
        if id and any(event.event in FINAL for event in shown):
            return
        if events:
            last = events[-1].id
        else:
            time.sleep(_FOLLOW_EVERY)
        events = client.audit(after=last)
