"""Failed calls as an operator sees them: with every attempt's error and traceback."""

from datetime import datetime

from pydantic import BaseModel

from callyard.client.scope import Scope
from callyard.results import Failure
from callyard.store import keys
from callyard.store.ledger import Ledger
from callyard.store.records import Record, as_datetime

_PAGE = 500


class Attempt(BaseModel):
    attempt: int
    at: datetime
    worker: str
    error: Failure
    traceback: str


class FailedCall(BaseModel):
    id: str
    tool: str
    caller: str | None
    at: datetime
    error: Failure
    attempts: list[Attempt]


def failed_attempts(record: Record) -> list[Attempt]:
    return [
        Attempt(
            attempt=each.attempt,
            at=as_datetime(each.at),
            worker=each.worker,
            error=Failure.model_validate_json(each.error),
            traceback=each.traceback,
        )
        for each in record.history
    ]


async def list_failed(ledger: Ledger, scope: Scope, tool: str | None, type: str | None, limit: int) -> list[FailedCall]:
    found: dict[str, FailedCall] = {}
    start = 0
    while len(found) < limit and (ids := await ledger.texts("ZREVRANGE", keys.FAILED, start, start + _PAGE - 1)):
        start += _PAGE
        for record in await ledger.read(ids):
            if (
                record.error
                and scope.sees(record)
                and tool in (None, record.tool)
                and type in (None, record.error_type)
            ):
                found[record.id] = FailedCall(
                    id=record.id,
                    tool=record.tool,
                    caller=record.caller,
                    at=as_datetime(record.finished),
                    error=Failure.model_validate_json(record.error),
                    attempts=failed_attempts(record),
                )
    return list(found.values())[:limit]
