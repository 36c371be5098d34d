"""Typed calls to the ledger's scripts and plain reads."""

import asyncio
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from callyard.errors import SetupError
from callyard.results import Failure
from callyard.settings import Settings
from callyard.specs import ToolSpec
from callyard.store import keys, scripts
from callyard.store.address import Address
from callyard.store.link import Link
from callyard.store.records import Outcome, Record, Want, decode_records, micros
from callyard.store.scripts import LONG_TEXT

_encode = msgspec.msgpack.Encoder().encode
_STAGED_MS = 600_000


@dataclass(slots=True)
class Submitted:
    """`notable` holds the calls that are anything but newly queued. `reason` is "depth" or "memory"."""

    catalog_version: bytes | None
    notable: list[Record]
    refused: list[str]
    reason: str

    @classmethod
    def of(cls, reply: list[Any]) -> "Submitted":
        version, notable, refused, reason = reply
        return cls(version, decode_records(notable), _texts(refused), reason.decode())


@dataclass(slots=True)
class Exchanged:
    """`waits` has, for each want, 0 if there may be more, microseconds to wait, or -1 to wait for the bell."""

    parcel: list[Record]
    waits: list[int]
    stale: list[str]
    next_timer: int
    has_followups: bool


@dataclass(slots=True)
class Beat:
    held: set[str]
    stops: list[str]
    pending: list[str]
    has_timers: bool
    has_followups: bool
    knows_tools: bool
    at: int


def host_prefix() -> str:
    """How the names of this machine's workers begin."""
    return f"{socket.gethostname()[-24:]}."


def _texts(replies: Sequence[bytes]) -> list[str]:
    return [reply.decode() for reply in replies]


class Ledger:
    def __init__(self, settings: Settings, patience: float | None) -> None:
        self.settings = settings
        self.address = Address.parse(settings.url)
        self.link = Link(self.address, patience)
        self._keep_ms = max(1, round(settings.result_ttl * 1000))

    def _run(self, script: scripts.Script, request: Any, texts: Sequence[str | bytes] = ()) -> asyncio.Future[Any]:
        return self.link.send("EVALSHA", script.sha, 0, _encode(request), self._keep_ms, *texts)

    def _run_staged(
        self, script: scripts.Script, request: dict[str, Any], texts: list[str], long: list[int]
    ) -> asyncio.Future[Any]:
        """Run a script with the texts at the positions `long` under keys of their own."""
        if not long:
            return self._run(script, request, texts)
        staged = {at + 1: keys.STAGED + os.urandom(12).hex() for at in long}
        short = ["" if at in staged else text for at, text in enumerate(texts, 1)]
        long_texts, packed = {key: texts[at - 1] for at, key in staged.items()}, _encode(request | {"staged": staged})
        return self.link.send_after_setting(
            long_texts, _STAGED_MS, "EVALSHA", script.sha, 0, packed, self._keep_ms, *short
        )

    def submit(self, calls: list[Record], arguments: list[str], *, whole: bool = False) -> asyncio.Future[Any]:
        """Store calls, all or none if `whole`. A future and no coroutine, for speed: read it with `Submitted.of`."""
        request = {"calls": calls, "max_depth": self.settings.max_queue_depth, "whole": whole}
        long = [at for at, text in enumerate(arguments) if len(text) > LONG_TEXT]
        return self._run_staged(scripts.SUBMIT, request, arguments, long)

    async def read(self, ids: Sequence[str], inbox: str | None = None) -> list[Record]:
        request = {"ids": ids, "inbox": inbox, "lease": micros(self.settings.lease)}
        return decode_records(await self._run(scripts.READ, request))

    def large_result(self, id: str) -> asyncio.Future[bytes | None]:
        return self.link.send("GET", keys.RESULT + id)

    async def fill(self, record: Record) -> bool:
        """Fetch a large result into its record. False if it is no longer kept."""
        if record.large and record.result is None:
            text = await self.large_result(record.id)
            record.result = None if text is None else text.decode()
            return text is not None
        return True

    async def arguments(self, record: Record) -> bytes | None:
        """The arguments of a call that has not succeeded."""
        if record.arguments is not None:
            return record.arguments.encode()
        text: bytes | None = await self.link.send("GET", keys.ARGUMENTS + record.id)
        return text

    def long_arguments(self, ids: Sequence[str]) -> asyncio.Future[list[bytes | None]]:
        return self.link.send("MGET", *(keys.ARGUMENTS + id for id in ids))

    async def cancel(self, ids: Sequence[str], failure: Failure) -> list[Record]:
        request = {"ids": ids, "failure": failure.model_dump(exclude_defaults=True)}
        return decode_records(await self._run(scripts.CANCEL, request))

    async def decide(self, id: str, by: str, denial: Failure | None, always: bool) -> list[Record]:
        request = {"id": id, "by": by, "always": always, "denial": denial and denial.model_dump_json()}
        return decode_records(await self._run(scripts.DECIDE, request))

    def release(self, drop: list[str], drop_large: list[str], read: list[str], size: int) -> asyncio.Future[Any]:
        """`drop_large` has the calls whose results may be under keys of their own."""
        return self._run(scripts.RELEASE, {"drop": drop, "drop_large": drop_large, "read": read, "bytes": size})

    async def count(self) -> None:
        """Bring STATS and TOTALS up to date."""
        await self._run(scripts.COUNT, ())

    async def publish(
        self, specs: Sequence[ToolSpec] = (), forget: Sequence[str] = (), *, keep_newer: bool = False
    ) -> None:
        request = {
            "keep_newer": keep_newer,
            "tools": [{"name": spec.name, "gated": spec.options.approval} for spec in specs],
            "forget": forget,
            "approval_expires": micros(self.settings.approval_expires),
        }
        await self._run(scripts.PUBLISH, request, [spec.model_dump_json() for spec in specs])

    async def catalog_version(self) -> bytes | None:
        version: bytes | None = await self.link.send("HGET", keys.TOTALS, "catalog")
        return version

    async def hash(self, key: str) -> dict[str, bytes]:
        reply = await self.link.send("HGETALL", key)
        return dict(zip(_texts(reply[::2]), reply[1::2], strict=True))

    async def texts(self, *command: str | int) -> list[str]:
        return _texts(await self.link.send(*command))

    async def now(self) -> int:
        seconds, fraction = await self.link.send("TIME")
        return micros(int(seconds)) + int(fraction)

    async def exchange(
        self,
        worker: str,
        sequence: int,
        reports: Sequence[tuple[Outcome, str]],
        notes: Sequence[dict[str, Any]],
        wants: Sequence[Want],
    ) -> Exchanged | None:
        """Report attempts, each with its result or error, and claim calls. None if the worker must beat first."""
        outcomes, texts = [outcome for outcome, _ in reports], [text for _, text in reports]
        request = {"worker": worker, "sequence": sequence, "outcomes": outcomes, "notes": notes, "wants": wants}
        long = [at for at, text in enumerate(texts) if len(text) > LONG_TEXT and outcomes[at].end == "success"]
        reply = await self._run_staged(scripts.EXCHANGE, request, texts, long)
        if reply == b"unstaged":  # a full Redis takes results only from a script
            reply = await self._run(scripts.EXCHANGE, request, texts)
        if reply is None:
            return None
        parcel, waits, stale, next_timer, has_followups = reply
        return Exchanged(decode_records(parcel), waits, _texts(stale), next_timer, bool(has_followups))

    async def beat(self, worker: str, sequence: int, tools: Sequence[str] | None) -> Beat | None:
        """Renew a lease and do the upkeep. Given `tools`, also ask to be rung for them."""
        request = {"worker": worker, "sequence": sequence, "lease": micros(self.settings.lease), "tools": tools}
        reply = await self._run(scripts.BEAT, request)
        if reply is None:
            return None
        held, stops, pending, has_timers, has_followups, knows_tools, at = reply
        flags = bool(has_timers), bool(has_followups), bool(knows_tools)
        return Beat(set(_texts(held)), _texts(stops), _texts(pending), *flags, at)

    async def leave(self, worker: str) -> None:
        await self._run(scripts.BEAT, {"worker": worker, "leaving": True})

    async def follow_up(self, done: Sequence[tuple[dict[str, str], str]]) -> None:
        await self._run(scripts.FOLLOW_UP, [what for what, _ in done], [text for _, text in done])

    async def trim(self) -> bool:
        """Trim a bounded amount. True if there is more."""
        request = {
            "result_bytes": self.settings.result_bytes,
            "audit_bytes": self.settings.audit_bytes,
            "audit_ttl": micros(self.settings.audit_ttl),
        }
        return bool(await self._run(scripts.TRIM, request))

    async def tend_hooks(self, groups: Sequence[str]) -> tuple[int, bool]:
        """Keep these webhook groups, and trim. Gives the entries lost undelivered, and whether there is more."""
        linger, budget = micros(self.settings.webhook_linger), self.settings.webhook_bytes
        lost, more = await self._run(scripts.TEND_HOOKS, {"groups": groups, "linger": linger, "bytes": budget})
        return lost, bool(more)

    async def check_eviction(self) -> None:
        """Refuse a server that may evict queued calls, which have no expiry."""
        await self.link.send("PING")
        (memory,) = await asyncio.gather(self.link.send("INFO", "memory"), return_exceptions=True)
        if isinstance(memory, bytes) and b"maxmemory_policy:allkeys-" in memory:
            raise SetupError(
                f"Redis at {self.address} has an allkeys eviction policy, which can drop queued calls. Run "
                "`CONFIG SET maxmemory-policy noeviction`, and put `maxmemory-policy noeviction` in its config."
            )
