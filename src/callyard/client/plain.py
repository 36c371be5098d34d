"""The plain client: the async one, waited for. Its methods are documented on `AsyncClient`."""

import copy
import sys
import time
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

from callyard.approvals import Approver
from callyard.batches import BatchProgress, Mode, Step
from callyard.client import portal
from callyard.client.aio import AsyncClient
from callyard.client.batch import AsyncBatch
from callyard.client.drafts import CallOptions
from callyard.client.window import DEFAULT_SIZE, Window
from callyard.providers import Format
from callyard.results import Result
from callyard.specs import ToolSpec
from callyard.store.records import Record, as_result

if TYPE_CHECKING:
    from callyard.toolbox import Toolbox

P = ParamSpec("P")
T = TypeVar("T")

_PULL_SECONDS = 0.005


def _waited(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def wait(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return portal.run(method(self.aio, *args, **kwargs))

    return wait


class Batch:
    """Steps that advance on the workers, whether or not anyone waits for them."""

    def __init__(self, batch: AsyncBatch) -> None:
        self.id, self._batch = batch.id, batch

    def wait(self, timeout: float | None = None) -> list[Result]:
        return portal.run(self._batch.wait(timeout))

    def progress(self) -> BatchProgress:
        return portal.run(self._batch.progress())

    def cancel(self) -> list[Result]:
        return portal.run(self._batch.cancel())


class Client:
    """Sends calls and reads results. It is safe across threads and forks. `aio` is the same client, awaited."""

    def __init__(
        self,
        url: str | None = None,
        *,
        toolbox: "Toolbox | None" = None,
        caller: str | None = None,
        approver: Approver | None = None,
    ) -> None:
        self.aio = AsyncClient(url, toolbox=toolbox, caller=caller, approver=approver)

    @property
    def url(self) -> str:
        return self.aio.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _waited(AsyncClient.close)
    call = _waited(AsyncClient.call)
    submit = _waited(AsyncClient.submit)
    result = _waited(AsyncClient.result)
    wait = _waited(AsyncClient.wait)
    cancel = _waited(AsyncClient.cancel)
    validate = _waited(AsyncClient.validate)
    tool = _waited(AsyncClient.tool)
    answer = _waited(AsyncClient.answer)
    approvals = _waited(AsyncClient.approvals)
    approval = _waited(AsyncClient.approval)
    approve = _waited(AsyncClient.approve)
    deny = _waited(AsyncClient.deny)
    permissions = _waited(AsyncClient.permissions)
    revoke = _waited(AsyncClient.revoke)
    failed = _waited(AsyncClient.failed)
    retry = _waited(AsyncClient.retry)
    forget = _waited(AsyncClient.forget)
    metrics = _waited(AsyncClient.metrics)
    audit = _waited(AsyncClient.audit)

    def bind(self, *, caller: str | None = None, context: Any = None, tools: Sequence[str] | None = None) -> Self:
        view = copy.copy(self)
        view.aio = self.aio.bind(caller=caller, context=context, tools=tools)
        return view

    @overload
    def tools(self, format: None = None) -> list[ToolSpec]: ...
    @overload
    def tools(self, format: Format) -> list[Any]: ...
    def tools(self, format: Format | None = None) -> list[Any]:
        return portal.run(self.aio.tools(format))

    def release(self, results: Iterable[Result]) -> None:
        portal.run(self.aio.release(list(results)))

    def batch(
        self,
        steps: Iterable[Step],
        mode: Mode = "parallel",
        continue_on_error: bool = False,
        **options: Unpack[CallOptions],
    ) -> Batch:
        return Batch(portal.run(self.aio.batch(list(steps), mode, continue_on_error, **options)))

    def get_batch(self, id: str) -> Batch:
        return Batch(portal.run(self.aio.get_batch(id)))

    def map(
        self,
        tool: str,
        iterable: Iterable[Any],
        ordered: bool = True,
        *,
        window: int = DEFAULT_SIZE,
        release: bool = True,
        **options: Unpack[CallOptions],
    ) -> Generator[Result, None, None]:
        """The items are read on the caller's own thread, as a database cursor needs."""
        calls = portal.run(self.aio._window(tool, iterable, ordered, window, release, options))
        items = iter(iterable)
        try:
            more, error = True, None
            while more:
                pulled, more, error = _pull(items, calls.room())
                yield from (as_result(record, index) for index, record in portal.run(_trade(calls, pulled, more)))
            while ended := portal.run(calls.take()):
                yield from (as_result(record, index) for index, record in ended)
            if error:
                raise error
        finally:
            if not sys.is_finalizing():
                portal.run(_abandon(calls))


def _pull(items: Iterator[Any], count: int) -> tuple[list[Any], bool, Exception | None]:
    """Up to `count` items, as many as come quickly; whether more may follow; and what the iterator raised."""
    pulled: list[Any] = []
    until = time.monotonic() + _PULL_SECONDS
    try:
        while len(pulled) < count and time.monotonic() < until:
            item = next(items)
            # Some iterators fill one dict again and again.
            pulled.append(item.copy() if type(item) is dict else item)
    except StopIteration:
        return pulled, False, None
    except Exception as error:
        return pulled, False, error
    return pulled, True, None


async def _trade(calls: Window, items: list[Any], more: bool) -> list[tuple[int, Record]]:
    for item in items:
        await calls.put(item)
    if not more:
        calls.end()
    return await calls.take(or_room=True)


async def _abandon(calls: Window) -> None:
    calls.abandon()
