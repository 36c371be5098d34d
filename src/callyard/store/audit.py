"""Reading the audit trail."""

from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from pydantic import BaseModel, Field

from callyard.store import keys
from callyard.store.ledger import Ledger

_GROUP_HEAD = 7
_PAGE = 200


class Event(BaseModel):
    """One thing that happened to a call: a new status, or `approved`, `approved_always`, `denied`, `violation`.

    `detail` is the worker, the error type, the reason for a return to the queue, or who decided.
    """

    id: str
    at: datetime
    call_id: str
    tool: str
    caller: str | None
    event: str
    attempt: int
    detail: str | None
    payload: dict[str, Any] | None = Field(default=None, exclude_if=lambda value: value is None)


def read_entry(entry_id: str, packed: bytes, call_id: str | None = None) -> Iterator[Event]:
    """The events in one entry of the audit or webhook stream, or those of one call."""
    values = msgspec.msgpack.decode(packed)
    at = datetime.fromtimestamp(int(entry_id.partition("-")[0]) / 1000, UTC)
    end = position = 0
    while end < len(values):
        start = end + _GROUP_HEAD
        event, tool, caller, attempt, detail, payload, count = values[end:start]
        end = start + count
        for id in values[start:end]:
            if call_id in (None, id):
                yield Event(
                    id=f"{entry_id}-{position}",
                    at=at,
                    call_id=id,
                    tool=tool,
                    caller=caller or None,
                    event=event,
                    attempt=attempt,
                    detail=detail or None,
                    payload=msgspec.json.decode(payload) if payload else None,
                )
            position += 1


async def events_of(ledger: Ledger, call_id: str) -> list[Event]:
    """A call's events, oldest first. Once the call itself is gone, the whole trail must be searched."""
    start, end = "-", "+"
    for record in await ledger.read([call_id]):
        start = str(record.created // 1000 - 1000)
        end = str(record.finished // 1000 + 5000) if record.finished else "+"
    needle = call_id.encode()
    return [
        event
        async for entry_id, packed in _entries(ledger, "XRANGE", start, end)
        if needle in packed
        for event in read_entry(entry_id, packed, call_id)
    ]


async def newest_first(ledger: Ledger) -> AsyncIterator[Event]:
    async for entry_id, packed in _entries(ledger, "XREVRANGE", "+", "-"):
        for event in reversed(list(read_entry(entry_id, packed))):
            yield event


async def events_after(ledger: Ledger, event_id: str) -> AsyncIterator[Event]:
    last_entry, _, last_index = event_id.rpartition("-")
    async for entry_id, packed in _entries(ledger, "XRANGE", last_entry, "+"):
        for index, event in enumerate(read_entry(entry_id, packed)):
            if entry_id != last_entry or index > int(last_index):
                yield event


async def _entries(ledger: Ledger, command: str, start: str, end: str) -> AsyncIterator[tuple[str, bytes]]:
    while page := await ledger.link.send(command, keys.AUDIT, start, end, "COUNT", _PAGE):
        for entry_id, (_, packed) in page:
            yield entry_id.decode(), packed
        start = "(" + page[-1][0].decode()
