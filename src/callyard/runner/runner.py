"""A runner's life: open the lifespan, then run parcels until the worker hangs up."""

import asyncio
import os
import signal
import socket
import threading
from collections import deque
from time import monotonic
from typing import Any

import msgspec
import uvloop
from pydantic_core import to_json

from callyard.context import CURRENT, CurrentCall
from callyard.errors import SoftTimeLimitExceeded
from callyard.runner import wire
from callyard.runner.execution import Workshop
from callyard.runner.meter import Meter

_RECEIVE = 2**17
_PROGRESS_EVERY = 0.05
_QUIET_BYTES = 32_768  # half of a pipe


class _Awaited:
    """An async call that is under way."""

    __slots__ = ("blocked_before", "interrupted", "overdue_at", "stopped", "task")

    def __init__(self, task: asyncio.Task[None]) -> None:
        self.task = task
        self.overdue_at = float("inf")
        self.blocked_before = 0.0
        self.stopped = self.interrupted = False


class Runner:
    """Plain calls run outside the event loop, so that they may start their own. Async ones share the runner's."""

    def __init__(self, channel: socket.socket, quiet: int, workshop: Workshop) -> None:
        channel.setblocking(True)
        self._channel, self._quiet, self._workshop = channel, quiet, workshop
        self._frames = wire.Frames[wire.Order](wire.Order)
        self._orders: deque[wire.Order] = deque()
        self._sending = threading.Lock()
        self._meter = Meter()
        self._state: Any = None
        self._hung_up = False
        self._interruptible = self._interrupted = False
        self._last_progress: tuple[str, float] = "", 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._awaited: dict[int, _Awaited] = {}
        self._started: dict[str, _Awaited] = {}
        self._starts = 0
        self._beat_due: float | None = None
        self._blocked = 0.0  # seconds for which the loop has not turned, in all

    def run(self) -> None:
        signal.signal(signal.SIGUSR1, self._interrupt)
        os.register_at_fork(after_in_child=self._channel.close)
        if not self._workshop.toolbox.has_lifespan:
            self._serve()
            return
        # One task enters and leaves the lifespan, as task groups require.
        loop = self._get_loop()
        opened, closing = loop.create_future(), loop.create_future()
        keeper = loop.create_task(self._keep_lifespan(opened, closing))
        if loop.run_until_complete(opened):
            self._serve()
            closing.set_result(None)
            loop.run_until_complete(keeper)

    async def _keep_lifespan(self, opened: asyncio.Future[bool], closing: asyncio.Future[None]) -> None:
        try:
            async with self._workshop.toolbox.open_lifespan() as self._state:
                opened.set_result(True)
                await closing
        except BaseException as error:
            if closing.done():
                raise
            if opened.done():
                os._exit(1)  # its resources are gone, so the next runner must make new ones
            self._send(wire.Broken(*self._workshop.failure(error)))
            opened.set_result(False)

    def _serve(self) -> None:
        self._send(wire.Ready())
        while not self._hung_up:
            if not self._orders:
                self._receive()
            elif self._is_plain(self._orders[0]):
                self._run_plain(self._orders.popleft())  # type: ignore[arg-type]
            else:
                loop = self._get_loop()
                loop.add_reader(self._channel.fileno(), self._on_readable)
                self._channel.setblocking(True)
                loop.call_soon(self._take_orders)
                loop.run_forever()
                loop.remove_reader(self._channel.fileno())

    def _receive(self, flags: int = 0) -> None:
        try:
            data = self._channel.recv(_RECEIVE, flags)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._hung_up = not data
        self._orders += self._frames.feed(data)

    def _send(self, report: wire.Report) -> None:
        self._write(wire.frame(report))

    def _write(self, data: bytearray) -> None:
        with self._sending:
            self._channel.sendall(data)

    def _is_plain(self, order: wire.Order) -> bool:
        return isinstance(order, wire.Parcel) and not self._workshop.tools[order.tool].spec.is_async

    def _enter(self, call: wire.Assignment) -> None:
        _, id, attempt, caller, context, _ = call
        decoded = context and msgspec.json.decode(context)
        CURRENT.set(CurrentCall(id, attempt, caller, decoded, self._state, self._report_progress))

    def _report_progress(self, id: str, progress: dict[str, Any]) -> None:
        last_id, last_at = self._last_progress
        if id == last_id and monotonic() - last_at < _PROGRESS_EVERY and progress["done"] != progress["total"]:
            return
        self._last_progress = id, monotonic()
        progress["message"] = progress["message"] and str(progress["message"])[:1000]
        self._send(wire.Progress(id, to_json(progress, inf_nan_mode="null").decode()))

    def _interrupt(self, *_: object) -> None:
        """The worker's signal. In a shared runner it stops only a call that is overdue and blocks the loop."""
        if self._sending.locked():
            return  # half a message would garble the rest, and the worker signals again
        if self._interruptible:
            self._interruptible, self._interrupted = False, True
            raise SoftTimeLimitExceeded
        call = CURRENT.get()
        awaited = call and self._started.get(call.id)
        if awaited and not awaited.interrupted and monotonic() >= awaited.overdue_at:
            awaited.interrupted = awaited.stopped = True
            raise SoftTimeLimitExceeded

    def _run_plain(self, parcel: wire.Parcel) -> None:
        workshop, meter = self._workshop, self._meter
        tool, checker = workshop.tools[parcel.tool], workshop.checker(parcel.tool)
        quiet_room, last = _QUIET_BYTES, len(parcel.calls) - 1
        for position, call in enumerate(parcel.calls):
            ticket, arguments = call[0], call[5]
            # The last report is sent before this look at the clock: the worker relies on that order.
            if position and monotonic() > parcel.start_by:
                self._send(wire.Skipped(ticket))
                break
            self._enter(call)
            self._interrupted, error = False, None
            reading = meter.last if position else meter.start()
            try:
                try:
                    self._interruptible = True
                    result = workshop.result(tool, tool.function(**workshop.keywords(tool, checker, arguments)))
                finally:
                    self._interruptible = False
            except BaseException as raised:
                error = raised
            spent, waited = meter.stop(reading)
            if error is None and not self._interrupted:
                # Each result leaves this process before the next call can crash it, but only the last wakes
                # the worker. Once one has gone by the socket all must, to keep their order.
                data = wire.frame(wire.Done(ticket, spent, waited, result))
                quiet_room -= len(data)
                if position < last and quiet_room > 0:
                    os.write(self._quiet, data)
                else:
                    self._write(data)
                continue
            quiet_room = 0
            failure, traceback = workshop.failure(error, tool, arguments) if error else ("", "")
            failed = wire.Failed(ticket, spent, waited, None if self._interrupted else failure, traceback)
            failed.spoiled = self._interrupted or isinstance(error, MemoryError)
            self._send(failed)
        CURRENT.set(None)

    def _get_loop(self) -> asyncio.AbstractEventLoop:
        self._loop = self._loop or uvloop.new_event_loop()
        return self._loop

    def _on_readable(self) -> None:
        self._receive(socket.MSG_DONTWAIT)
        self._take_orders()

    def _take_orders(self) -> None:
        loop = self._get_loop()
        while self._orders and not self._is_plain(self._orders[0]):
            order = self._orders.popleft()
            if isinstance(order, wire.Parcel):
                for call in order.calls:
                    self._awaited[call[0]] = _Awaited(loop.create_task(self._run_async(order, call)))
            elif (awaited := self._awaited.get(order.ticket)) and not awaited.stopped:
                awaited.stopped = True
                loop.call_soon(awaited.task.cancel)  # after its first step, or it could not report
        if self._beat_due is None:
            self._beat_due = monotonic() + wire.HEARTBEAT
            loop.call_later(wire.HEARTBEAT, self._beat)
        if self._orders or self._hung_up:
            loop.stop()

    def _beat(self) -> None:
        self._blocked, self._beat_due = self._blocked_so_far(), None
        if self._awaited:
            self._send(wire.Alive(self._blocked))
            self._take_orders()

    def _blocked_so_far(self) -> float:
        late = monotonic() - self._beat_due if self._beat_due else 0.0
        return self._blocked + (late if late > wire.HEARTBEAT else 0.0)

    async def _run_async(self, parcel: wire.Parcel, call: wire.Assignment) -> None:
        ticket, id, arguments = call[0], call[1], call[5]
        workshop, awaited, began = self._workshop, self._awaited[ticket], monotonic()
        if awaited.stopped or (began > parcel.start_by and (self._started or call is not parcel.calls[0])):
            del self._awaited[ticket]
            self._send(wire.Skipped(ticket))
            return
        tool = workshop.tools[parcel.tool]
        self._enter(call)
        self._starts += 1
        start, reading, error = self._starts, None if self._started else self._meter.start(), None
        awaited.overdue_at = began + (parcel.soft_limit or float("inf"))
        awaited.blocked_before = self._blocked_so_far()
        try:
            try:
                self._started[id] = awaited
                keywords = workshop.keywords(tool, workshop.checker(parcel.tool), arguments)
                result = workshop.result(tool, await tool.function(**keywords))
            finally:
                self._started.pop(id, None)
        except BaseException as raised:
            error = raised
        del self._awaited[ticket]
        was_alone = start == self._starts
        spent, waited = self._meter.stop(reading) if reading and was_alone else (self._meter.stop_shared(began), True)
        if error is None and not awaited.stopped:
            self._send(wire.Done(ticket, spent, waited, result))
            return
        failure, traceback = workshop.failure(error, tool, arguments) if error else ("", "")
        failed = wire.Failed(ticket, spent, waited, None if awaited.stopped else failure, traceback)
        failed.blocked, failed.interrupted = self._blocked_so_far() - awaited.blocked_before, awaited.interrupted
        # Cancelling a task stops neither the threads nor the subprocesses that it started.
        may_linger = threading.active_count() > 1 or workshop.sandbox.subprocess or workshop.sandbox.level == "off"
        failed.spoiled = (awaited.stopped and may_linger) or isinstance(error, MemoryError)
        self._send(failed)
