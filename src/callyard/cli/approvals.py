"""The permission gate at the command line."""

import getpass
import json
import os
from typing import TYPE_CHECKING

import click

from callyard.cli.connecting import caller_option, connect, url_option
from callyard.cli.printing import show, show_results

if TYPE_CHECKING:
    from callyard.approvals import Approval
    from callyard.client.plain import Client


@click.command()
@click.option("--ask", is_flag=True, help="Ask about each waiting call in turn.")
@click.option("--approve", metavar="ID", help="Let this call run.")
@click.option("--always", is_flag=True, help="With --approve: also allow this caller's later calls to the tool.")
@click.option("--deny", metavar="ID", help="Refuse this call.")
@click.option("--reason", help="With --deny: what the model is told.")
@click.option("--standing", is_flag=True, help="List the standing permissions.")
@click.option("--revoke", metavar="TOOL", help="Withdraw a standing permission.")
@caller_option("Only this caller's.")
@url_option
def approvals(
    ask: bool,
    approve: str | None,
    always: bool,
    deny: str | None,
    reason: str | None,
    standing: bool,
    revoke: str | None,
    caller: str | None,
    url: str | None,
) -> None:
    """List the calls that wait for a person, or answer them."""
    if sum(map(bool, (ask, approve, deny, standing, revoke))) > 1:
        raise click.UsageError("Give only one of --ask, --approve, --deny, --standing and --revoke.")
    with connect(url) as everyone:
        client = everyone.bind(caller=caller)
        if ask:
            _ask_each(client)
        elif approve:
            show_results([client.approve(approve, always=always, by=_user())])
        elif deny:
            show_results([client.deny(deny, reason, by=_user())])
        elif standing:
            show(client.permissions(), ("tool", "caller"), lambda each: (each.tool, each.caller), "None.")
        elif revoke:
            if not client.revoke(revoke):
                raise click.UsageError("There is no such permission. See --standing, and name its --caller.")
        else:
            show(client.approvals(), ("id", "tool", "caller", "arguments", "expires"), _row, "No call is waiting.")


def _row(call: "Approval") -> tuple[object, ...]:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return call.id, call.tool, call.caller, arguments, f"{call.expires.astimezone():%Y-%m-%d %H:%M}"


def _ask_each(client: "Client") -> None:
    from callyard.approvals import ask_at_terminal

    for call in client.approvals():
        decision = ask_at_terminal(call)
        if decision is None:
            raise click.UsageError("The input ended, so the remaining calls still wait. --ask needs a terminal.")
        if decision.answer == "deny":
            client.deny(call.id, decision.reason, by=_user())
        else:
            client.approve(call.id, always=decision.answer == "always", by=_user())


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"
