"""An agent whose tool calls run on callyard: `python -m producer.agent "Where is order A-1001?"`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

import callyard
from producer.models import Endpoint, Message, Model, ModelError, scripted
from workers import rates_service

INSTRUCTIONS = "You help a shop's customers. Use the tools for facts and arithmetic, and answer briefly."
SAMPLE_QUESTION = "Where is order A-1001, and what is 249.5 / 2?"


class OutOfTurns(Exception):
    """The model still wanted tools when its turns ran out."""


class Agent:
    """One conversation. `history` holds every message so far, in the chat completions format."""

    def __init__(self, client: callyard.Client, model: Model = scripted, max_turns: int = 8) -> None:
        self.client, self.model, self.max_turns = client, model, max_turns
        self.history: list[Message] = [{"role": "system", "content": INSTRUCTIONS}]

    def ask(self, question: str) -> str:
        self.history.append({"role": "user", "content": question})
        tools = self.client.tools("openai")
        for _ in range(self.max_turns):
            reply = self.model(self.history, tools)
            if not reply.get("tool_calls"):
                self.history.append(reply)
                return str(reply.get("content") or "")
            # A failed call is a result like any other: the model reads it, and may try again.
            self.history += [reply, *self.client.answer(reply["tool_calls"])]
        raise OutOfTurns(f"The model had no answer after {self.max_turns} turns.")


@contextmanager
def connect() -> Iterator[callyard.Client]:
    """A client of the workers at CALLYARD_URL, or without that, of a private one."""
    if os.environ.get("CALLYARD_URL"):
        with callyard.Client(caller="agent", approver=callyard.terminal_approver) as client:
            yield client
        return
    click.secho("CALLYARD_URL is not set, so a private worker serves this run.", dim=True, err=True)
    with rates_service.serving() as rates:
        os.environ["RATES_URL"] = os.environ.get("RATES_URL") or rates.url
        os.environ.setdefault("CALLYARD_LOG_LEVEL", "error")
        with callyard.local("workers.tools:tools", caller="agent", approver=callyard.terminal_approver) as client:
            yield client


@click.command()
@click.argument("questions", nargs=-1)
@click.option("--model", help="The model's name at the endpoint. Without it, a scripted model answers.")
@click.option("--base-url", envvar="OPENAI_BASE_URL", show_envvar=True, help="Such as http://localhost:8080/v1")
@click.option("--max-turns", type=click.IntRange(min=1), default=8, show_default=True, help="For each question.")
def main(questions: tuple[str, ...], model: str | None, base_url: str | None, max_turns: int) -> None:
    """Ask each of the QUESTIONS in one conversation. The endpoint's key is read from OPENAI_API_KEY."""
    if model and not base_url:
        raise click.UsageError("--model needs --base-url or OPENAI_BASE_URL.")
    ask_model = Endpoint(base_url, model, os.environ.get("OPENAI_API_KEY")) if model and base_url else scripted
    try:
        with connect() as client:
            agent = Agent(client, ask_model, max_turns)
            for question in questions or [SAMPLE_QUESTION]:
                click.secho(f"> {question}", bold=True)
                click.echo(agent.ask(question))
    except (OutOfTurns, ModelError, callyard.CallyardError) as error:
        click.echo(f"agent: {error}", err=True)
        sys.exit(1 if isinstance(error, OutOfTurns) else 2)


if __name__ == "__main__":
    main(prog_name="python -m producer.agent")
