"""The options by which commands find a server, and the client that they then get."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from callyard.approvals import Approver
    from callyard.client.plain import Client
    from callyard.sandbox.policy import Level

F = TypeVar("F", bound=Callable[..., Any])

url_option = click.option("--url", metavar="URL", help="Where Redis is. Default: CALLYARD_URL.")
sandbox_option = click.option(
    "--sandbox",
    type=click.Choice(["standard", "strict", "off"], case_sensitive=False),
    help="Override the tools' sandbox level. Default: CALLYARD_SANDBOX.",
)
env_file_option = click.option(
    "--env-file",
    type=click.Path(exists=True, dir_okay=False),
    help="Read variables from this file, outside the sandbox. Default with dev and --local: .env",
)
_local_option = click.option(
    "--local", multiple=True, metavar="TOOLBOX", help="Start a private server and a worker for this toolbox."
)


def caller_option(help: str) -> Callable[[F], F]:
    return click.option("--caller", callback=_caller, help=help)


def _caller(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given is None:
        return None
    from callyard.client.scope import checked_caller

    try:
        return checked_caller(given)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def server_options(command: F) -> F:
    """`--url`, or `--local` with its options. Pass them on to `connect` as keywords."""
    return url_option(_local_option(sandbox_option(env_file_option(command))))


def read_env_file(path: str | None) -> None:
    """Variables that are already set win."""
    if path:
        from dotenv import load_dotenv

        try:
            load_dotenv(path, encoding="utf-8-sig", interpolate=False)
        except (OSError, UnicodeError) as error:
            raise click.UsageError(f"{path} cannot be read as UTF-8 text: {error}") from None


@contextmanager
def connect(
    url: str | None = None,
    local: Sequence[str] = (),
    sandbox: "Level | None" = None,
    env_file: str | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    approver: "Approver | None" = None,
) -> Iterator["Client"]:
    if url and local:
        raise click.UsageError("Give --url or --local, not both.")
    if sandbox and not local:
        raise click.UsageError("--sandbox goes with --local. A running worker has its own.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    read_env_file(env_file or (".env" if local and os.path.isfile(".env") else None))
    if local:
        from callyard import embedded

        with embedded.local(*local, sandbox=sandbox, env_file=env_file, data=data, approver=approver) as client:
            yield client
    else:
        from callyard.client.plain import Client

        with Client(url, approver=approver) as client:
            yield client
