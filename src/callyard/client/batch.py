"""Storing a batch, and following it."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from pydantic_core import PydanticSerializationError, to_json

from callyard.batches import BatchProgress, Links, Step, label
from callyard.client.catalog import Entry
from callyard.client.drafts import BATCH_PRIORITY, CallOptions, Draft, Drafter
from callyard.client.session import OnChange, Session, overloaded, unknown_call
from callyard.client.sessions import Sessions
from callyard.errors import InvalidBatch
from callyard.results import Failure, Result
from callyard.store.ledger import Submitted
from callyard.store.records import Record, as_result

_CANCELLED = Failure.of("cancelled", "The batch was cancelled.")


def step_id(batch_id: str, position: int) -> str:
    return f"{batch_id}.{position}"


def draft_steps(
    drafter: Drafter, id: str, steps: Sequence[Step], links: list[Links], options: CallOptions
) -> list[Draft]:
    if options.get("key") is not None:
        raise TypeError("A batch takes no key. Keep its id, and find it again with get_batch.")
    drafts, feeds, precedes = [], [list[str]() for _ in steps], [list[str]() for _ in steps]
    for position, (step, link) in enumerate(zip(steps, links, strict=True)):
        entry = drafter.find(step.tool)
        try:
            if entry is None:
                raise InvalidBatch(drafter.not_found(step.tool).message)
            text = _literal_arguments(step, entry)
        except InvalidBatch as error:
            raise InvalidBatch(f"{label(steps, position)}: {error}") from None
        record = drafter.blank(step.tool, entry, options)
        record.id, record.size, record.steps = step_id(id, position), len(text), len(steps)
        record.waits = len(link.must_succeed) + len(link.must_end)
        if options.get("priority") is None:
            record.priority = BATCH_PRIORITY
        if link.inputs:
            inputs = {name: (step_id(id, source), path) for name, (source, path) in link.inputs.items()}
            record.inputs = msgspec.json.encode(inputs).decode()
        for earlier in link.must_succeed:
            feeds[earlier].append(record.id)
        for earlier in link.must_end:
            precedes[earlier].append(record.id)
        drafts.append((record, text))
    for (record, _), fed, preceded in zip(drafts, feeds, precedes, strict=True):
        record.feeds, record.precedes = tuple(fed), tuple(preceded)
    return drafts


def _literal_arguments(step: Step, entry: Entry) -> str:
    """Check all that can be checked before the piped arguments arrive."""
    if not step.inputs:
        checked = entry.checker.check(step.arguments)
        if not checked.valid:
            raise InvalidBatch(checked.failure().message)
        return checked.text
    if isinstance(step.arguments, str):
        raise InvalidBatch("a step with inputs takes its other arguments as a dict, not as text.")
    literal, schema = dict(step.arguments or {}), entry.spec.parameters
    for name in step.inputs:
        if name in literal:
            raise InvalidBatch(f"{name!r} is in both arguments and inputs.")
        closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        if closed and name not in schema.get("properties", {}):
            raise InvalidBatch(f"{entry.spec.name} has no parameter {name!r}.")
    checked = entry.checker.check(literal)
    checked.errors = [each for each in checked.errors if each.parameter not in step.inputs]
    if checked.errors:
        raise InvalidBatch(checked.failure().message)
    try:
        return to_json(literal).decode()
    except PydanticSerializationError as error:
        raise InvalidBatch(str(error)) from None


async def store(session: Session, drafts: list[Draft]) -> None:
    reply = session.ledger.submit([record for record, _ in drafts], [text for _, text in drafts], whole=True)
    if (submitted := Submitted.of(await reply)).refused:
        raise overloaded(submitted.reason, session.settings)


class AsyncBatch:
    """Steps that advance on the workers, whether or not anyone waits for them."""

    def __init__(self, sessions: Sessions, id: str, steps: int, on_change: OnChange | None) -> None:
        self.id = id
        self._sessions, self._on_change = sessions, on_change
        self._ids = [step_id(id, position) for position in range(steps)]

    async def wait(self, timeout: float | None = None) -> list[Result]:
        """The results in step order: all final, or as they stand at the timeout."""
        waiters = [self._sessions.here().watch(id) for id in self._ids]
        for waiter in waiters:
            waiter.on_change = self._on_change
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return list(map(as_result, await asyncio.gather(*(waiter.future for waiter in waiters))))
        return await self._results(await self._sessions.here().ledger.read(self._ids))

    async def progress(self) -> BatchProgress:
        counts = Counter(record.status for record in self._whole(await self._sessions.here().ledger.read(self._ids)))
        return BatchProgress(
            total=len(self._ids),
            finished=counts["success"] + counts["error"],
            succeeded=counts["success"],
            failed=counts["error"],
            running=counts["running"],
        )

    async def cancel(self) -> list[Result]:
        """Cancel every step that has not ended."""
        return await self._results(await self._sessions.here().ledger.cancel(self._ids, _CANCELLED))

    def _whole(self, records: list[Record]) -> list[Record]:
        if len(records) < len(self._ids):
            raise unknown_call(self.id)
        return records

    async def _results(self, records: list[Record]) -> list[Result]:
        for record in self._whole(records):
            await self._sessions.here().ledger.fill(record)
        return list(map(as_result, records))
