"""How a call and its result look on a terminal."""

import json
from typing import Any

import click

from callyard import Result


def show(arguments: dict[str, Any], result: Result) -> None:
    if result.error:
        outcome = f"{click.style(result.error.type, fg='red')}: {result.error.message}"
    else:
        outcome = f"{click.style(result.status, fg='green')}: {json.dumps(result.result)}"
    click.echo(f"{result.tool} {json.dumps(arguments)}\n  {outcome}")
    if result.attempts:
        cost = f"attempt {result.attempts} took {result.usage.seconds * 1000:,.1f} ms"
        click.secho(f"  {cost}", dim=True)
