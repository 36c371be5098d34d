"""Messages from stock Celery producers. Each becomes a call in the ledger, under its task's id."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from callyard.client.drafts import CallOptions, Draft, Drafter, refuse
from callyard.client.scope import Scope
from callyard.errors import Overloaded, Unavailable
from callyard.results import Failure
from callyard.runtime.engine import Engine
from callyard.runtime.logs import fields, log
from callyard.store import keys

_NO_CANVAS = Failure.of(
    "validation",
    "callyard runs no Celery chains, chords or links. Use Client.batch, whose steps pipe results.",
)
_NO_POSITIONS = Failure.of("validation", "Tools take named arguments. Use send_task(tool, kwargs={...}).")


@dataclass(frozen=True)
class Task:
    """`followers` are the ids of the tasks that a chain, chord or link would have run after it."""

    id: str
    tool: str
    arguments: bytes
    options: CallOptions
    refusal: Failure | None
    followers: list[str]


def read_task(headers: Mapping[str, Any], body: bytes | str) -> Task:
    """Read a message of Celery's protocol 2. kombu's own decoder would turn marked objects into Python's."""
    id, tool = headers["id"], headers["task"]
    if not (_is_id(id) and isinstance(tool, str)):
        raise ValueError("no id or task")
    positional, named, embedded = msgspec.json.decode(
        body, type=tuple[list[Any], msgspec.Raw, dict[str, Any] | None]
    )
    options: CallOptions = {}
    if headers.get("eta"):
        options["countdown"] = _seconds_until(headers["eta"])
    if headers.get("expires"):
        options["expires"] = max(0, _seconds_until(headers["expires"]) - (options.get("countdown") or 0))
    canvas = [
        each
        for value in (embedded or {}).values()
        for each in (value if isinstance(value, list) else [value])
    ]
    followers = [each.get("options", {}).get("task_id") for each in canvas if each]
    refusal = _NO_CANVAS if followers else _NO_POSITIONS if positional else None
    return Task(id, tool, bytes(named), options, refusal, list(filter(_is_id, followers))[:1000])


def _is_id(id: Any) -> bool:
    return isinstance(id, str) and 0 < len(id) <= 200 and id.isprintable()


def _seconds_until(moment: str) -> float:
    return max(0.0, (datetime.fromisoformat(moment).astimezone(UTC) - datetime.now(UTC)).total_seconds())


async def record(engine: Engine, task: Task) -> None:
    """Store the call, however long Redis is away or full: the message is no longer anywhere else."""
    session = engine.session
    while True:
        try:
            drafts = await _draft(Drafter(session.catalog, Scope(), session.settings.approval_expires), task)
            stored = [await session.submit(draft, to_end=False).future for draft in drafts]
        except (Overloaded, Unavailable):
            await asyncio.sleep(0.5)
        except ValueError:
            return await drop(engine, "its eta or expiry is out of range")
        else:
            return engine.upkeep.on_followups() if stored[0].finished else None


async def _draft(drafter: Drafter, task: Task) -> list[Draft]:
    drafts = [await drafter.confirmed(task.tool, task.arguments, task.options)]
    if task.refusal:
        entry = drafter.find(task.tool)
        drafts = [
            refuse(drafter.blank(task.tool, entry, {}), task.refusal) for _ in range(1 + len(task.followers))
        ]
    for (call, _), id in zip(drafts, [task.id, *task.followers], strict=True):
        call.id, call.celery = id, True
    return drafts


async def drop(engine: Engine, why: str) -> None:
    """Count a malformed message. Its body may hold secrets, so it is never logged."""
    log.warning("Dropped a malformed Celery message.", extra=fields(reason=why))
    await engine.session.ledger.link.send("HINCRBY", keys.TOTALS, "dropped_messages", 1)
