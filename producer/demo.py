"""Start Redis, a worker and the rates service, and show four ways in which a call ends: `make demo`."""

import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import click

import callyard
from producer.display import show
from workers import rates_service

TOOLBOXES = ("workers.tools:tools", "producer.demo_tools:tools")


@dataclass(frozen=True)
class Scene:
    """A call, and the outcome and number of attempts that it must end with."""

    title: str
    tool: str
    arguments: dict[str, Any]
    outcome: str
    attempts: int
    rates_failures: list[int] = field(default_factory=list)


SCENES = [
    Scene("A success", "lookup_order", {"order_id": "A-1001"}, "success", attempts=1),
    Scene(
        "A refused call: a wrong argument never reaches a worker",
        "lookup_order",
        {"orderid": "A-1001"},
        "validation",
        attempts=0,
    ),
    Scene(
        "A retry that recovers: the rates service answers 503 twice",
        "convert",
        {"amount": 249.5, "source": "USD", "target": "EUR"},
        "success",
        attempts=3,
        rates_failures=[503, 503],
    ),
    Scene(
        "A timeout: the tool has 1 s for a 27-digit prime",
        "factorize",
        {"number": 2**89 - 1},
        "timeout",
        attempts=1,
    ),
]


def start_worker(stack: ExitStack) -> callyard.Client:
    try:
        return stack.enter_context(callyard.local(*TOOLBOXES))
    except callyard.SetupError as error:
        if "--sandbox off" not in str(error):
            raise
        click.secho(f"{error}\nThe demo runs only its own tools, so it goes on with the sandbox off.", fg="yellow")
        return stack.enter_context(callyard.local(*TOOLBOXES, sandbox="off"))


def play(scene: Scene, client: callyard.Client, rates: rates_service.RatesService) -> bool:
    click.secho(f"\n{scene.title}", bold=True)
    rates.failures += scene.rates_failures
    result = client.call(scene.tool, scene.arguments, timeout=60)
    show(scene.arguments, result)
    outcome = result.error.type if result.error else result.status
    as_promised = (outcome, result.attempts) == (scene.outcome, scene.attempts)
    if not as_promised:
        click.secho(f"  Expected {scene.outcome} after {scene.attempts} attempts.", fg="red", err=True)
    return as_promised


def main() -> int:
    click.echo("Starting Redis, a worker and a rates service...")
    try:
        with ExitStack() as stack:
            rates = stack.enter_context(rates_service.serving())
            os.environ.update(RATES_URL=rates.url, no_proxy="127.0.0.1")
            os.environ.setdefault("CALLYARD_LOG_LEVEL", "error")  # the failures here are meant
            client = start_worker(stack)
            outcomes = [play(scene, client, rates) for scene in SCENES]
    except callyard.CallyardError as error:
        click.echo(f"demo: {error}", err=True)
        return 2
    except KeyboardInterrupt:
        return 130
    if not all(outcomes):
        return 1
    click.echo("\nNext: `.venv/bin/honcho start` keeps it all running, with Flower to watch it in.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
