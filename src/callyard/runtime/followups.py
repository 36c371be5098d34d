"""What a script leaves for Python to finish: piping results into steps, and answering stock Celery producers."""

import asyncio
from datetime import UTC, datetime

import msgspec

from callyard.batches import pick
from callyard.client.session import Session
from callyard.results import Failure
from callyard.store import keys
from callyard.store.records import Record, as_result

_AT_ONCE = 100

Done = tuple[dict[str, str], str]


class FollowUps:
    def __init__(self, session: Session) -> None:
        self._session, self._ledger = session, session.ledger
        self.due = asyncio.Event()

    async def do_some(self) -> bool:
        """True if there may be more."""
        self.due.clear()
        ids = await self._ledger.texts("SRANDMEMBER", keys.FOLLOWUPS, _AT_ONCE)
        if not ids:
            return False
        records = {record.id: record for record in await self._ledger.read(ids)}
        if any(record.inputs for record in records.values()):
            await self._session.catalog.refresh()
        await self._ledger.follow_up([await self._do(id, records.get(id)) for id in ids])
        return len(ids) == _AT_ONCE

    async def _do(self, id: str, record: Record | None) -> Done:
        if record and record.celery and record.finished:
            return await self._answer_celery(record)
        if record and record.status == "blocked":
            outcome = await self._pipe(record)
            if isinstance(outcome, Failure):
                return {"id": id, "error_type": outcome.type}, outcome.model_dump_json()
            return {"id": id}, outcome
        return {"id": id}, ""

    async def _answer_celery(self, record: Record) -> Done:
        """A result as Celery's Redis backend stores it. A failed call is a result too, and so a SUCCESS."""
        await self._ledger.fill(record)
        meta: dict[str, object] = {
            "task_id": record.id,
            "status": "SUCCESS",
            "result": msgspec.Raw(as_result(record).model_dump_json()),
            "traceback": None,
            "children": [],
            "date_done": datetime.now(UTC).isoformat(),
        }
        return {"id": record.id, "backend_key": f"celery-task-meta-{record.id}"}, msgspec.json.encode(meta).decode()

    async def _pipe(self, step: Record) -> str | Failure:
        """A step's whole arguments, checked, now that the results that it needs are in."""
        inputs = msgspec.json.decode(step.inputs or "{}", type=dict[str, tuple[str, list[str]]])
        literal = await self._ledger.arguments(step)
        arguments = msgspec.json.decode(literal or b"{}")
        sources = {each.id: each for each in await self._ledger.read([id for id, _ in inputs.values()])}
        for parameter, (id, path) in inputs.items():
            if id not in sources or not await self._ledger.fill(sources[id]):
                return Failure.of("dependency_failed", f"The result that fills {parameter!r} is no longer kept.")
            try:
                arguments[parameter] = pick(as_result(sources[id]).result, path)
            except LookupError:
                message = f"The result of {sources[id].tool} has no field {'.'.join(path)!r} to fill {parameter!r}."
                return Failure.of("validation", message, details=[{"parameter": parameter, "message": message}])
        entry = self._session.catalog.find(step.tool)
        if entry is None:  # only its producer knows the tool so far, and the worker that takes it will check
            return msgspec.json.encode(arguments).decode()
        checked = entry.checker.check(arguments)
        return checked.text if checked.valid else checked.failure()
