"""Commands that run a worker, or ask after one."""

import json
import os
import signal
import sys
from typing import TYPE_CHECKING

import click

from callyard.cli.connecting import env_file_option, read_env_file, sandbox_option, url_option
from callyard.cli.dashboard import flower_beside
from callyard.errors import CallyardError, Unavailable

if TYPE_CHECKING:
    from callyard.sandbox.policy import Level

_toolboxes = click.argument("toolboxes", metavar="TOOLBOX...", nargs=-1, required=True)
_log_level_option = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="warning, the default, logs failed attempts, and info every call.",
)


@click.command()
@_toolboxes
@url_option
@click.option("--queues", "-Q", multiple=True, metavar="NAME,...", help="Serve only the tools on these queues.")
@sandbox_option
@env_file_option
@_log_level_option
@click.option("--path", multiple=True, hidden=True)
@click.option("--tied", is_flag=True, hidden=True)  # to `callyard.local`, which reads one line: null or the error
def worker(
    toolboxes: tuple[str, ...],
    url: str | None,
    queues: tuple[str, ...],
    sandbox: "Level | None",
    env_file: str | None,
    log_level: str | None,
    path: tuple[str, ...],
    tied: bool,
) -> None:
    """Run the tools of each TOOLBOX, given as module:attribute or a file's path."""
    from callyard.runtime.engine import Brief
    from callyard.runtime.worker import serve
    from callyard.settings import load_settings

    read_env_file(env_file)
    brief = Brief(toolboxes, [name for names in queues for name in names.split(",") if name], path)
    try:
        settings = load_settings(url=url, sandbox=sandbox, log_level=log_level)
        serve(brief, settings, lambda: print("null", flush=True) if tied else None, tied_to_stdin=tied)
    except CallyardError as error:
        if not tied:
            raise
        print(json.dumps(str(error)), flush=True)


@click.command()
@_toolboxes
@sandbox_option
@env_file_option
@_log_level_option
@click.option("--data", default=".callyard/dev", show_default=True, help="The folder where calls are kept.")
def dev(
    toolboxes: tuple[str, ...], sandbox: "Level | None", env_file: str | None, log_level: str | None, data: str
) -> None:
    """Run a private server, a worker and, if it is installed, Flower, until stopped."""
    from callyard import embedded

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.environ["CALLYARD_LOG_LEVEL"] = log_level or os.environ.get("CALLYARD_LOG_LEVEL", "info")
    with (
        embedded.server(data) as url,
        embedded.worker(url, toolboxes, sandbox=sandbox, env_file=env_file) as process,
        flower_beside(url, env_file),
    ):
        click.echo(f"Ready. In another terminal:\n  export CALLYARD_URL={url}")
        sys.exit(process.wait())


@click.command()
@url_option
def health(url: str | None) -> None:
    """Exit with 0 if a worker on this machine holds a lease, and 1 if not. For container probes."""
    import asyncio

    from callyard.settings import load_settings
    from callyard.store import keys
    from callyard.store.ledger import Ledger, host_prefix

    async def live_workers() -> list[str]:
        ledger = Ledger(load_settings(url=url), patience=2)
        try:
            return await ledger.texts("ZRANGE", keys.LEASES, await ledger.now(), "+inf", "BYSCORE")
        finally:
            await ledger.link.close()

    try:
        here = [name for name in asyncio.run(live_workers()) if name.startswith(host_prefix())]
    except Unavailable as error:
        raise click.ClickException(str(error)) from None
    if not here:
        raise click.ClickException("Redis answers, but no worker on this machine holds a lease.")
    click.echo(f"ok: {', '.join(here)}")
