"""Celery's events, for Flower and other monitors: heartbeats with exact counts, and a bounded sample of calls.

They are published from the engine's loop, since Celery's own dispatcher blocks on Redis.
"""

import asyncio
import os
import platform
import time
from base64 import b64encode
from collections import Counter
from contextlib import suppress
from itertools import count, islice
from typing import Any

import msgspec

from callyard.errors import CallyardError
from callyard.redact import scrub_json
from callyard.runtime.job import Job
from callyard.runtime.reports import Reports
from callyard.store.ledger import Ledger
from callyard.store.records import MICROSECONDS, Outcome

TICKS_A_SECOND = 4
_MAX_READ = 16_384
_MAX_TEXT = 1000
_TYPES = {"success": "task-succeeded", "error": "task-failed"}

Event = dict[str, Any]


def shown_arguments(job: Job) -> str:
    """A call's arguments for an operator: without secrets, and short."""
    if len(job.arguments) > _MAX_READ:
        return f"({len(job.arguments):,} bytes)"
    return _shown(job, msgspec.json.encode(job.redacted_arguments()).decode())


def _shown(job: Job, json: str) -> str:
    # Cut last: half a secret would not be recognised.
    text = scrub_json(json, [*job.secrets, *job.crew.parent.secrets])
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "..."


class Events:
    """Attempts are always counted, by tool and by how they ended. Rows are made only while a monitor listens."""

    def __init__(self, name: str, ledger: Ledger, reports: Reports) -> None:
        self.hostname = f"callyard@{name}"
        self._ended: Counter[tuple[str, str]] = Counter()
        self._ledger, self._reports = ledger, reports
        self._rate = 0  # until a monitor listens
        self._room = 0  # for this second's rows. Successes and starts may fill all but the last `_rate`.
        self._unsent: list[Event] = []
        self._task: asyncio.Task[None] | None = None
        reports.observers.append(self._observe)

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_sending())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            with suppress(TimeoutError, CallyardError):
                async with asyncio.timeout(0.5):
                    await self._send_rows()
                    await self._publish("worker.offline", self._heartbeat("worker-offline"))

    def processed(self) -> Counter[str]:
        """How many calls to each tool have ended here."""
        totals: Counter[str] = Counter()
        for (tool, end), number in self._ended.items():
            totals[tool] += number * (end in _TYPES)
        return +totals

    def _observe(self, job: Job, outcome: Outcome, text: str) -> None:
        record = job.record
        self._ended[record.tool, outcome.end] += 1
        if not self._rate:
            return
        # A row that says STARTED always gets its end. One that may say RETRY has the priority of a failure.
        is_routine = outcome.end == "success" and record.attempt == 1
        if job.announced or (outcome.end != "unstarted" and self._room > self._rate * is_routine):
            self._add(job, _TYPES.get(outcome.end, "task-retried"), self._ending(job, outcome, text))

    def _ending(self, job: Job, outcome: Outcome, text: str) -> Event:
        ending: Event = {"runtime": outcome.spent and outcome.spent[0] / MICROSECONDS}
        if outcome.end == "success":
            is_shown = self._ledger.settings.record_payloads and len(text) + len(job.arguments) <= _MAX_READ
            return ending | {"result": _shown(job, text) if is_shown else "(not recorded)"}
        if outcome.error:
            failure = msgspec.json.decode(text or outcome.error)
            text = f"{failure['type']}: {failure['message']}"
        traceback = outcome.traceback and outcome.traceback[-2 * _MAX_TEXT :]
        return ending | {"exception": text[:_MAX_TEXT] or "Handed back unstarted.", "traceback": traceback}

    def _add(self, job: Job, type: str, more: Event) -> None:
        record = job.record
        self._room -= 1
        self._unsent.append(
            {
                "type": type,
                "hostname": self.hostname,
                "timestamp": time.time(),
                "uuid": record.id,
                "name": record.tool,
                "args": "()",
                "kwargs": shown_arguments(job),
                "retries": record.attempt - 1,
                "received": record.created / MICROSECONDS,
                "started": record.started / MICROSECONDS,
                **more,
            }
        )

    async def _keep_sending(self) -> None:
        for tick in count():
            with suppress(CallyardError):
                if tick % TICKS_A_SECOND == 0:
                    await self._begin_second()
                await self._send_rows()
            await asyncio.sleep(1 / TICKS_A_SECOND)

    async def _begin_second(self) -> None:
        listeners = await self._publish("task.multi", [])
        self._rate = self._ledger.settings.flower_rate if listeners else 0
        self._room = 2 * self._rate
        self._announce()
        await self._publish("worker.heartbeat", self._heartbeat("worker-heartbeat"))

    async def _send_rows(self) -> None:
        self._announce()
        if self._unsent:
            rows, self._unsent = self._unsent, []
            await self._publish("task.multi", rows)

    def _announce(self) -> None:
        """Give rows to the calls that are still running, oldest first. Quick ones need only their end."""
        slow = time.monotonic() - 1 / TICKS_A_SECOND
        fresh = (job for job in self._reports.jobs.values() if not job.announced and job.since < slow)
        for job in islice(filter(is_running, fresh), max(0, self._room - self._rate)):
            job.announced = True
            self._add(job, "task-started", {})

    def _heartbeat(self, type: str) -> Event:
        ends: Counter[str] = Counter()
        for (_, end), number in self._ended.items():
            ends[end] += number
        processed = ends["success"] + ends["error"]
        return {
            "type": type,
            "hostname": self.hostname,
            "timestamp": time.time(),
            "pid": os.getpid(),
            "freq": 2,
            "active": sum(map(is_running, self._reports.jobs.values())),
            "processed": processed,
            "counts": {
                "task-received": processed,
                "task-succeeded": ends["success"],
                "task-failed": ends["error"],
                "task-retried": ends["retry"],
            },
            "loadavg": [round(load, 2) for load in os.getloadavg()],
            "sw_ident": "callyard",
            "sw_sys": platform.system(),
        }

    async def _publish(self, routing_key: str, body: Event | list[Event]) -> int:
        """As kombu would. Gives the number of listeners."""
        message = {
            "body": b64encode(msgspec.json.encode(body)).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"hostname": self.hostname},
            "properties": {
                "body_encoding": "base64",
                "delivery_tag": os.urandom(8).hex(),
                "delivery_info": {"exchange": "celeryev", "routing_key": routing_key},
            },
        }
        channel = f"/{self._ledger.address.options.get('db', 0)}.celeryev/{routing_key}"
        return int(await self._ledger.link.send("PUBLISH", channel, msgspec.json.encode(message)))


def is_running(job: Job) -> bool:
    """A plain runner works through its parcel one call at a time."""
    runner = job.runner
    return runner is not None and (job.crew.shares or next(iter(runner.jobs.values()), None) is job)
