"""Messages from stock Celery producers. Each becomes a call in the ledger, under its task's id."""

import asyncio
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from callyard.client.drafts import MAX_SECONDS, CallOptions, Drafter, checked_seconds, refuse
from callyard.client.scope import Scope
from callyard.errors import Overloaded, Unavailable
from callyard.results import Failure
from callyard.runtime.engine import Engine
from callyard.runtime.logs import fields, log
from callyard.store import keys
from callyard.tracing import checked_traceparent

REVOKED = Failure.of("cancelled", "The call was revoked.")
UNREADABLE = Failure.of(
    "validation", "The Celery message could not be read. Send it as JSON, with a valid eta and expiry."
)
_NO_CANVAS = Failure.of(
    "validation", "callyard runs no Celery chains, chords or links. Use Client.batch, whose steps pipe results."
)
_NO_POSITIONS = Failure.of("validation", "Tools take named arguments. Use send_task(tool, kwargs={...}).")
_MAX_FOLLOWERS = 1000


@dataclass(frozen=True)
class Task:
    """`followers` are the ids of the tasks that a chain, chord or link would have run after it."""

    id: str
    tool: str
    traceparent: str | None
    arguments: str = "{}"
    options: CallOptions = field(default_factory=CallOptions)
    refusal: Failure | None = None
    followers: list[str] = field(default_factory=list)


def read_task(headers: Mapping[str, Any], body: bytes | str) -> Task:
    """Read a message of Celery's protocol 2. It raises only if there is no id to answer under."""
    id, tool = headers["id"], headers["task"]
    if not (_is_id(id) and isinstance(tool, str)):
        raise ValueError("no id or task")
    task = Task(id, tool, checked_traceparent(headers.get("traceparent")))
    try:
        # kombu's own decoder would turn marked objects into Python's.
        positional, named, canvas = msgspec.json.decode(body, type=tuple[list[Any], msgspec.Raw, dict[str, Any] | None])
        followers = list(filter(_is_id, _task_ids(canvas)))[:_MAX_FOLLOWERS]
        refusal = _NO_CANVAS if any((canvas or {}).values()) else _NO_POSITIONS if positional else None
        arguments, options = bytes(named).decode(), _timing(headers.get("eta"), headers.get("expires"))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return replace(task, refusal=UNREADABLE)
    return replace(task, arguments=arguments, options=options, refusal=refusal, followers=followers)


def _task_ids(canvas: Any) -> Iterator[Any]:
    """Signatures nest: a chain may hold a group, and that a chord."""
    if isinstance(canvas, dict):
        if "task" in canvas and isinstance(canvas.get("options"), dict):
            yield canvas["options"].get("task_id")
        canvas = list(canvas.values())
    for each in canvas if isinstance(canvas, list) else ():
        yield from _task_ids(each)


def _is_id(id: Any) -> bool:
    return isinstance(id, str) and 0 < len(id) <= 200 and id.isprintable()


def _timing(eta: Any, expiry: Any) -> CallOptions:
    countdown = checked_seconds("eta", _seconds_until(eta)) if eta else 0
    expires = min(max(0, _seconds_until(expiry) - countdown), MAX_SECONDS) if expiry else None
    return {"countdown": countdown, "expires": expires}


def _seconds_until(text: str) -> float:
    moment = datetime.fromisoformat(text)
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return max(0.0, (moment - datetime.now(UTC)).total_seconds())


async def record(engine: Engine, task: Task, revoked: Container[str]) -> None:
    """Store the call, however long Redis is away or full: the message is no longer anywhere else."""
    while True:
        try:
            return await _store(engine, task, revoked)
        except (Overloaded, Unavailable):
            await asyncio.sleep(0.5)
        except Exception as error:
            return await drop(engine, type(error).__name__)


async def _store(engine: Engine, task: Task, revoked: Container[str]) -> None:
    session = engine.session
    drafter = Drafter(session.catalog, session.ids, Scope(), session.settings.approval_expires)
    refusal = REVOKED if task.id in revoked else task.refusal
    if refusal:
        entry = drafter.find(task.tool)
        drafts = [refuse(drafter.blank(task.tool, entry, {}), refusal) for _ in [task.id, *task.followers]]
    else:
        drafts = [await drafter.confirmed(task.tool, task.arguments, task.options)]
    for (call, _), id in zip(drafts, [task.id, *task.followers], strict=True):
        call.id, call.celery, call.traceparent = id, True, task.traceparent
    stored = [await session.submit(draft, to_end=False).future for draft in drafts]
    if task.id in revoked:  # perhaps since we looked, and then it found nothing to cancel
        stored = await session.ledger.cancel([task.id], REVOKED)
    if any(each.finished for each in stored):
        engine.upkeep.on_followups()


async def drop(engine: Engine, why: str) -> None:
    """Count a malformed message. Its body may hold secrets, so it is never logged."""
    log.warning("Dropped a malformed Celery message.", extra=fields(reason=why))
    await engine.session.ledger.link.send("HINCRBY", keys.TOTALS, "dropped_messages", 1)
