"""The async client. Every other interface goes through it."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import msgspec

from callyard import providers
from callyard.approvals import Approval, Approver, Decision, Permission
from callyard.arguments import Validation
from callyard.batches import Mode, Step, plan
from callyard.client import batch, failures, gate, turn
from callyard.client.batch import AsyncBatch
from callyard.client.drafts import CallOptions, Drafter, checked_seconds
from callyard.client.ids import new_id
from callyard.client.scope import Scope, checked_caller
from callyard.client.session import OnChange, Session, Waiter, unknown_call
from callyard.client.sessions import Sessions
from callyard.client.window import DEFAULT_SIZE, Window
from callyard.errors import CallyardError, SetupError
from callyard.refusals import not_found
from callyard.results import Detail, Failure, Limit, Result
from callyard.settings import load_settings
from callyard.specs import ToolSpec
from callyard.store import audit, keys
from callyard.store.address import Address
from callyard.store.metrics import Metrics, read_metrics
from callyard.store.records import Record, as_result, micros

if TYPE_CHECKING:
    from callyard.toolbox import Toolbox

OnUpdate = Callable[[Result], None]
_CANCELLED = Failure.of("cancelled", "The call was cancelled.")


class AsyncClient:
    """Sends calls and reads results. `url` defaults to `CALLYARD_URL`. It may be used from any event loop."""

    def __init__(
        self,
        url: str | None = None,
        *,
        toolbox: "Toolbox | None" = None,
        caller: str | None = None,
        approver: Approver | None = None,
    ) -> None:
        if toolbox is not None and not hasattr(toolbox, "tools"):
            raise SetupError(f"toolbox= takes a Toolbox, not {toolbox!r}. To run one by name, use callyard.local(...).")
        self.settings = load_settings(url=url)
        Address.parse(self.settings.url)
        self._toolbox, self._approver = toolbox, approver
        self._scope = Scope(checked_caller(caller))
        self._sessions = Sessions(self.settings, toolbox)
        self._here: tuple[Session, Drafter] | None = None
        self._is_view = False
        self._call_expires = micros(self.settings.call_expires)

    @property
    def url(self) -> str:
        return self.settings.url

    @property
    def caller(self) -> str | None:
        return self._scope.caller

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close this event loop's connections. Closing a view does nothing."""
        if not self._is_view:
            await self._sessions.close_here()

    def bind(self, *, caller: str | None = None, context: Any = None, tools: Sequence[str] | None = None) -> Self:
        """A view that lists and runs only `tools` (patterns like "shop.*"), and sees only `caller`'s calls."""
        view = copy.copy(self)
        view._scope, view._here, view._is_view = self._scope.narrowed(caller, context, tools), None, True
        return view

    async def call(
        self,
        tool: str,
        arguments: Any = None,
        *,
        timeout: float | None = None,
        on_update: OnUpdate | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Run a call to its end. `on_update` hears of progress, and of a wait for approval."""
        session, drafter = self._parts()
        if timeout is not None:
            checked_seconds("timeout", timeout)
        draft = await drafter.confirmed(tool, arguments, options)
        sent = draft[0]
        sent.expires = sent.expires or self._call_expires
        waiter = session.submit(draft, to_end=True)
        if on_update or self._approver:
            waiter.on_change = self._listener(on_update)
        try:
            record = await (waiter.future if timeout is None else self._within(timeout, session, waiter, sent))
        except BaseException as error:
            if not sent.digest and not isinstance(error, CallyardError | GeneratorExit):
                session.cancel_soon([sent.id], _CANCELLED)
            raise
        session.releases.delivered(record)
        return as_result(record)

    async def submit(self, tool: str, arguments: Any = None, **options: Unpack[CallOptions]) -> Result:
        """Store a call, and return it as it stands."""
        session, drafter = self._parts()
        return as_result(await session.submit(await drafter.confirmed(tool, arguments, options), to_end=False).future)

    async def result(self, id: str) -> Result:
        return await self._deliver(id, [await self._record(id)])

    async def wait(self, id: str, timeout: float | None = None, *, on_update: OnUpdate | None = None) -> Result:
        """The result once it is final, or as it stands at the timeout."""
        session = self._sessions.here()
        if self._is_view or not _could_be_id(id):
            await self._record(id)
        waiter = session.watch(id)
        waiter.on_change = self._listener(on_update)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._deliver(id, [await waiter.future])
        return await self.result(id)

    async def cancel(self, id: str) -> Result:
        """End a call now, and stop its tool if it runs. A final result stays as it is."""
        await self._record(id)
        return await self._deliver(id, await self._sessions.here().ledger.cancel([id], _CANCELLED))

    async def validate(self, tool: str, arguments: Any = None) -> Validation:
        """Convert and check arguments, and queue nothing."""
        drafter = await self._up_to_date()
        if entry := drafter.find(tool):
            return entry.checker.check(arguments)
        return Validation(False, None, [Detail(parameter="", message=drafter.not_found(tool).message)], "")

    async def tool(self, name: str) -> ToolSpec | None:
        entry = (await self._up_to_date()).find(name)
        return entry.spec if entry else None

    @overload
    async def tools(self, format: None = None) -> list[ToolSpec]: ...
    @overload
    async def tools(self, format: providers.Format) -> list[Any]: ...
    async def tools(self, format: providers.Format | None = None) -> list[Any]:
        """The tools' details, or their definitions in a provider's format."""
        drafter = await self._up_to_date()
        specs = [entry.spec for entry in map(drafter.find, drafter.names()) if entry]
        if format is None:
            return specs
        return providers.definitions(specs, format)

    async def answer(
        self, tool_calls: Any, run: str | None = None, *, timeout: float | None = None, **options: Unpack[CallOptions]
    ) -> list[Any]:
        """Run one provider's tool calls side by side, and give that provider's result items, in order.

        `run` names one model turn: answering the same turn again does not run its calls again.
        """
        if "key" in options:
            raise TypeError("answer takes run, not key.")

        async def run_one(position: int, call: providers.ToolCall) -> Result:
            own: CallOptions = options if run is None else {**options, "key": call.key(run, position)}
            result = await self.call(call.tool, call.arguments, timeout=timeout, **own)
            if result.error and not (drafter := self._parts()[1]).find(call.tool):
                result.error = not_found(call.name, map(providers.alias, drafter.names()))
            return result

        calls, max_chars = providers.read_calls(tool_calls), self.settings.max_model_chars
        results = await turn.side_by_side([run_one(position, call) for position, call in enumerate(calls)])
        return [providers.result_item(*each, max_chars) for each in zip(calls, results, strict=True)]

    async def map(
        self,
        tool: str,
        iterable: Iterable[Any] | AsyncIterable[Any],
        ordered: bool = True,
        *,
        window: int = DEFAULT_SIZE,
        release: bool = True,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Result, None]:
        """Call a tool for each item, with at most `window` calls under way. An item may be a `Call`."""
        calls = await self._window(tool, iterable, ordered, window, release, options)
        feeder = asyncio.create_task(calls.feed(iterable))
        try:
            while ended := await calls.take():
                for index, record in ended:
                    yield as_result(record, index)
        finally:
            feeder.cancel()
            calls.abandon()

    async def release(self, results: Iterable[Result]) -> None:
        """Let the ledger forget final results, keys included. Failures stay while there is space for them."""
        session = self._sessions.here()
        for result in results:
            if result.ok:
                session.releases.drop(result.id, may_be_large=True)
            elif result.final:
                session.releases.mark_read(result.id, size=0)

    async def batch(
        self,
        steps: Iterable[Step],
        mode: Mode = "parallel",
        continue_on_error: bool = False,
        **options: Unpack[CallOptions],
    ) -> AsyncBatch:
        """Store all the steps, or raise `InvalidBatch` and store none."""
        steps, id, session = list(steps), new_id(), self._sessions.here()
        links = plan(steps, mode, continue_on_error)
        await batch.store(session, batch.draft_steps(await self._up_to_date(), id, steps, links, options))
        return AsyncBatch(self._sessions, id, len(steps), self._listener())

    async def get_batch(self, id: str) -> AsyncBatch:
        first = await self._record(batch.step_id(id, 0))
        return AsyncBatch(self._sessions, id, first.steps, self._listener())

    async def approvals(self, limit: int = 1000) -> list[Approval]:
        """The calls that wait for a person, oldest first."""
        session, found = self._sessions.here(), list[Approval]()
        ids = await session.ledger.texts("ZRANGE", keys.APPROVALS, 0, -1)
        for start in range(0, len(ids), 500):
            records = await session.ledger.read(ids[start : start + 500])
            records = [each for each in records if self._scope.governs(each.tool, each.caller)]
            found += await gate.parked(session, records[: limit - len(found)])
            if len(found) >= limit:
                break
        return found

    async def approval(self, id: str) -> Approval | None:
        """What a person is shown about this call, or None if it does not wait for one."""
        return next(iter(await gate.parked(self._sessions.here(), [await self._governed(id)])), None)

    async def approve(self, id: str, *, always: bool = False, by: str | None = None) -> Result:
        """Let a parked call run. `always` also allows this caller's later calls to the tool."""
        return await self._decide(id, Decision("always" if always else "allow", by=by))

    async def deny(self, id: str, reason: str | None = None, *, by: str | None = None) -> Result:
        return await self._decide(id, Decision("deny", reason, by))

    async def permissions(self) -> list[Permission]:
        """The standing permissions."""
        return [
            each
            for each in await gate.permissions(self._sessions.here())
            if self._scope.governs(each.tool, each.caller)
        ]

    async def revoke(self, tool: str, caller: str | None = None) -> bool:
        """Withdraw a standing permission. False if there was none."""
        if not self._scope.has_tool(tool):
            return False
        name = gate.permission_name(tool, self._scope.caller_for(caller))
        return bool(await self._sessions.here().ledger.link.send("SREM", keys.STANDING, name))

    async def failed(
        self, *, tool: str | None = None, type: str | None = None, limit: int = 100
    ) -> list[failures.FailedCall]:
        """Failed calls with their tracebacks, newest first. They are for an operator, not for a model."""
        return await failures.list_failed(self._sessions.here().ledger, self._scope, tool, type, limit)

    async def retry(self, id: str) -> Result:
        """Submit a new call like one that failed."""
        record = await self._record(id)
        if record.status != "error":
            raise CallyardError(f"Call {id} has not failed: its status is {record.status}.")
        arguments = await self._sessions.here().ledger.arguments(record)
        if arguments is None or record.inputs:
            raise CallyardError(f"Call {id} never had valid arguments, so there is nothing to retry.")
        context = record.context and msgspec.json.decode(record.context)
        return await self.submit(
            record.tool, arguments, caller=record.caller, context=context, priority=record.priority
        )

    async def forget(self, tool: str) -> None:
        """Take a retired tool out of the catalog."""
        if self._scope.has_tool(tool):
            await self._sessions.here().ledger.publish(forget=[tool])

    async def metrics(self) -> Metrics:
        return await read_metrics(self._sessions.here().ledger, self._scope.has_tool)

    async def audit(
        self, call_id: str | None = None, *, after: str | None = None, limit: int = 1000
    ) -> list[audit.Event]:
        """Events, oldest first: all of one call's, or the latest `limit`, or the next after an event's id."""
        ledger = self._sessions.here().ledger
        if call_id is not None:
            return [
                each for each in await audit.events_of(ledger, call_id) if self._scope.shows(each.tool, each.caller)
            ]
        found = []
        async for event in audit.events_after(ledger, after) if after else audit.newest_first(ledger):
            if self._scope.shows(event.tool, event.caller):
                found.append(event)
            if len(found) >= limit:
                break
        return found if after else found[::-1]

    def _twin(self) -> Self:
        """The same client or view, with connections of its own to close."""
        twin = copy.copy(self)
        twin._sessions, twin._here, twin._is_view = Sessions(self.settings, self._toolbox), None, False
        return twin

    def _parts(self) -> tuple[Session, Drafter]:
        session, here = self._sessions.here(), self._here
        if here is None or here[0] is not session:
            here = self._here = (
                session,
                Drafter(session.catalog, session.ids, self._scope, self.settings.approval_expires),
            )
        return here

    async def _up_to_date(self) -> Drafter:
        session, drafter = self._parts()
        await session.catalog.refresh()
        return drafter

    async def _window(
        self, tool: str, items: object, ordered: bool, size: int, release: bool, options: CallOptions
    ) -> Window:
        if isinstance(items, dict | str | bytes):
            raise TypeError("map takes the arguments of many calls, such as a list of dicts. For one, use call.")
        session, drafter = self._parts()
        on_change = self._listener()
        return Window(session, drafter, tool, options, ordered=ordered, size=size, release=release, on_change=on_change)

    def _listener(self, on_update: OnUpdate | None = None) -> OnChange | None:
        approver, asked = self._approver, set[str]()

        def on_change(waiter: Waiter, record: Record) -> None:
            session = self._sessions.here()
            if approver and record.status == "awaiting_approval" and record.id not in asked:
                asked.add(record.id)
                waiter.future.add_done_callback(lambda _: asked.discard(record.id))
                session.spawn(gate.ask(session, approver, waiter, record.id))
            if on_update:
                session.loop.call_soon(on_update, as_result(record))

        return on_change if approver or on_update else None

    async def _within(self, timeout: float, session: Session, waiter: Waiter, sent: Record) -> Record:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await waiter.future
        message = f"The call did not finish within {timeout:g} s, so it was cancelled."
        failure = Failure.of("cancelled", message, cause="timeout", limit=Limit(name="timeout", value=timeout))
        session.send()
        return await self._filled(sent.id, await session.ledger.cancel([sent.id], failure))

    async def _record(self, id: str) -> Record:
        for record in await self._sessions.here().ledger.read([id]) if _could_be_id(id) else ():
            if self._scope.sees(record):
                return record
        raise unknown_call(id)

    async def _governed(self, id: str) -> Record:
        record = await self._record(id)
        if not self._scope.governs(record.tool, record.caller):
            raise unknown_call(id)
        return record

    async def _filled(self, id: str, records: list[Record]) -> Record:
        if records and await self._sessions.here().ledger.fill(records[0]):
            return records[0]
        raise unknown_call(id)

    async def _deliver(self, id: str, records: list[Record]) -> Result:
        record = await self._filled(id, records)
        if record.finished:
            self._sessions.here().releases.delivered(record)
        return as_result(record)

    async def _decide(self, id: str, decision: Decision) -> Result:
        await self._governed(id)
        return as_result(await self._filled(id, await gate.decide(self._sessions.here(), id, decision)))


def _could_be_id(id: object) -> bool:
    return isinstance(id, str) and len(id) <= 256 and id.isprintable()
