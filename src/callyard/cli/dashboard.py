"""The command that runs Flower."""

import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import click

from callyard.cli.connecting import env_file_option, read_env_file, url_option
from callyard.errors import SetupError
from callyard.extras import needing


@click.command()
@url_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=5555, show_default=True, type=click.IntRange(0, 65535))
@env_file_option
@click.option("--tied", is_flag=True, hidden=True)  # to `callyard dev`: it ends when standard input stirs
def flower(url: str | None, host: str, port: int, env_file: str | None, tied: bool) -> None:
    """Run Flower. Its login is CALLYARD_FLOWER_LOGIN, as user:password, or else is made and printed."""
    if tied:
        threading.Thread(target=_follow_stdin, daemon=True).start()
    # Flower has nothing to save, and its threads wait for ever on a Redis that is away.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))

    import asyncio

    from callyard.settings import load_settings

    with needing("flower"):
        from callyard.monitoring.dashboard import serve

    read_env_file(env_file)
    settings = load_settings(url=url)
    given = settings.flower_login and settings.flower_login.get_secret_value()
    login = given or f"callyard:{secrets.token_urlsafe(12)}"
    user, _, password = login.partition(":")
    if not (user and password and login.isascii()):
        raise SetupError("CALLYARD_FLOWER_LOGIN must be user:password, in ASCII.")

    def announce(port: int) -> None:
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        hint = "CALLYARD_FLOWER_LOGIN" if given else f"user {user}, password {password}"
        click.echo(f"Flower is at {address} (log in with {hint})", err=tied)

    asyncio.run(serve(settings, login, host, port, announce, or_any=tied))


def _follow_stdin() -> None:
    os.read(0, 1)
    os._exit(0)


@contextmanager
def flower_beside(url: str, env_file: str | None) -> Iterator[None]:
    """Keep a Flower running, if it is installed. Its failure is not ours."""
    from callyard.embedded import tied

    if not find_spec("flower"):
        yield
        return
    env_file = env_file or (".env" if os.path.isfile(".env") else None)
    command = [sys.executable, "-P", "-m", "callyard", "flower", "--tied", "--url", url]
    with tied([*command, *([f"--env-file={env_file}"] if env_file else [])]):
        yield
