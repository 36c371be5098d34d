"""The client's side of the permission gate."""

import asyncio
import concurrent.futures
import inspect
import threading
from collections.abc import Sequence

import msgspec

from callyard.approvals import Answer, Approval, Approver, Decision, Permission
from callyard.client.session import Session, Waiter
from callyard.results import Failure
from callyard.store import keys
from callyard.store.records import Record, as_datetime

_MAX_REASON = 2000


def permission_name(tool: str, caller: str | None) -> str:
    return f"{tool}\n{caller or ''}"


async def permissions(session: Session) -> list[Permission]:
    names = (name.partition("\n") for name in sorted(await session.ledger.texts("SMEMBERS", keys.STANDING)))
    return [Permission(tool=tool, caller=caller or None) for tool, _, caller in names]


async def parked(session: Session, records: Sequence[Record]) -> list[Approval]:
    records = [record for record in records if record.status == "awaiting_approval"]
    texts = [await session.ledger.arguments(record) for record in records]
    return [
        Approval(
            id=record.id,
            tool=record.tool,
            arguments=msgspec.json.decode(text),
            caller=record.caller,
            created=as_datetime(record.created),
            expires=as_datetime(record.timer),
        )
        for record, text in zip(records, texts, strict=True)
        if text is not None
    ]


async def decide(session: Session, id: str, decision: Decision) -> list[Record]:
    denial = None
    if decision.answer == "deny":
        reason = f": {decision.reason[:_MAX_REASON]}" if decision.reason else "."
        denial = Failure.of("denied", f"This call was denied by user{reason}")
    by = decision.by or "unnamed"
    return await session.ledger.decide(id, by[:256], denial, always=decision.answer == "always")


async def ask(session: Session, approver: Approver, waiter: Waiter, id: str) -> None:
    """Put a parked call to the approver. If the approver raises, so does whoever waits for the call."""
    try:
        async with session.asking:
            # While this question waited its turn, the call may have been answered, or its tool always allowed.
            for approval in await parked(session, await session.ledger.read([id])):
                standing = permission_name(approval.tool, approval.caller)
                if await session.ledger.link.send("SISMEMBER", keys.STANDING, standing):
                    await decide(session, id, Decision("allow", by="standing permission"))
                elif not waiter.future.done():
                    await decide(session, id, Decision.of(await _consult(approver, approval)))
    except Exception as error:
        waiter.fail(error)


async def _consult(approver: Approver, approval: Approval) -> Answer:
    """An approver may block on a prompt, so it gets a thread, and one that does not hold up the exit."""
    outcome: concurrent.futures.Future[Answer | asyncio.Future[Answer]] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(approver(approval))  # type: ignore[arg-type]
        except Exception as error:
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    threading.Thread(target=run, name="callyard-approver", daemon=True).start()
    answer = await asyncio.wrap_future(outcome)
    return await answer if inspect.isawaitable(answer) else answer
