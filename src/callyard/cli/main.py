"""The entry point. Commands import what they need only when they run, so that `--help` is quick."""

import sys
from importlib import import_module

import click

from callyard.errors import CallyardError

_COMMANDS = {
    "worker": "workers",
    "dev": "workers",
    "health": "workers",
    "tools": "calls",
    "call": "calls",
    "run": "run",
    "result": "calls",
    "cancel": "calls",
    "approvals": "approvals",
    "failed": "failures",
    "retry": "failures",
    "status": "watching",
    "metrics": "watching",
    "audit": "audit",
    "flower": "dashboard",
    "serve": "gateways",
    "mcp": "gateways",
    "doctor": "doctor",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"callyard.cli.{_COMMANDS[name]}"), name) if name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from callyard.refusals import suggestion

            ctx.fail(f"No such command {args[0]!r}.{suggestion(args[0], _COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CallyardError as error:
            click.echo(f"callyard: {error}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="callyard")
def main() -> None:
    """Run AI agents' tool calls on sandboxed Celery workers.

    Exit status: 0 if all succeeded, 1 if some call failed, 2 if the command could not run.
    """
