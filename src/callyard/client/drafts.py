"""Turning a request for a call into the record that is stored."""

import hashlib
from typing import Any, TypedDict

import msgspec

from callyard.arguments import Validation
from callyard.client.catalog import Catalog, Entry
from callyard.client.ids import Ids, new_id
from callyard.client.scope import Scope
from callyard.refusals import Refused, not_found
from callyard.results import Failure
from callyard.store.records import Record, micros
from callyard.tracing import current_traceparent

BATCH_PRIORITY = -10
MAX_SECONDS = 10 * 365 * 86_400
_MAX_NAME = 128
_canonical = msgspec.json.Encoder(order="sorted").encode

Draft = tuple[Record, str]
"""A record, and its arguments as JSON."""


class CallOptions(TypedDict, total=False):
    key: str | None
    caller: str | None
    context: Any
    priority: int | None
    countdown: float | None
    expires: float | None


def checked_seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= MAX_SECONDS:
        raise ValueError(f"{name} must be a number of seconds, from 0 to ten years, not {value!r}.")
    return value


def refuse(record: Record, failure: Failure) -> Draft:
    """A refused call is stored too, already final, so that it can be read, counted and audited."""
    record.id, record.digest, record.size = new_id() if record.digest else record.id, None, 0
    record.error, record.error_type = failure.model_dump_json(), failure.type
    return record, ""


class Drafter:
    def __init__(self, catalog: Catalog, ids: Ids, scope: Scope, approval_expires: float) -> None:
        self._catalog, self._ids, self._scope = catalog, ids, scope
        self._approval_expires = micros(approval_expires)

    def find(self, tool: str) -> Entry | None:
        entry = self._catalog.find(tool)
        return entry if entry and (not self._scope.patterns or self._scope.has_tool(entry.spec.name)) else None

    def names(self) -> list[str]:
        return list(filter(self._scope.has_tool, self._catalog.names()))

    def not_found(self, tool: str) -> Failure:
        if not self._catalog.names():
            return Failure.of("not_found", "There are no tools yet: no worker has published any to this Redis.")
        return not_found(tool, self.names())

    def blank(self, tool: str, entry: Entry | None, options: CallOptions) -> Record:
        """A call's record without its arguments."""
        name = entry.spec.name if entry else "".join(filter(str.isprintable, tool[:_MAX_NAME]))
        record = Record(self._ids.take(), name, caller=self._scope.caller, context=self._scope.context)
        record.traceparent = current_traceparent()
        if entry and entry.spec.options.approval:
            record.gated, record.approval_expires = True, self._approval_expires
        if options:
            self._apply(record, options)
        return record

    def draft(self, tool: str, arguments: Any, options: CallOptions) -> Draft:
        """Check a call against the catalog as we have it."""
        entry = self.find(tool)
        record = self.blank(tool, entry, options)
        if type(arguments) is Refused:  # A file's unreadable row, which keeps its place among the results.
            record.tool = record.tool if entry else "(unknown)"
            return refuse(record, arguments.failure)
        if entry is None:
            return refuse(record, self.not_found(tool))
        checked = entry.checker.check(arguments)
        if not checked.valid:
            return refuse(record, checked.failure())
        record.size = len(checked.text)
        if options and (key := options.get("key")) is not None:
            _name_by_key(record, key, checked)
        return record, checked.text

    async def confirmed(self, tool: str, arguments: Any, options: CallOptions) -> Draft:
        """Like `draft`, but no call is refused on the word of an old catalog."""
        if not isinstance(tool, str):
            raise TypeError(f"A tool is named by text, not by {type(tool).__name__}.")
        if self._catalog.stale:
            await self._catalog.refresh()
        draft = self.draft(tool, arguments, options)
        if draft[0].error and await self._catalog.refresh():
            return self.draft(tool, arguments, options)
        return draft

    def _apply(self, record: Record, options: CallOptions) -> None:
        if unknown := options.keys() - CallOptions.__optional_keys__:
            known = ", ".join(sorted(CallOptions.__optional_keys__))
            raise TypeError(f"There is no call option {min(unknown)!r}. The options are: {known}.")
        if (caller := options.get("caller")) is not None:
            record.caller = self._scope.caller_for(caller)
        if (context := options.get("context")) is not None:
            record.context = self._scope.context_for(context)
        if (priority := options.get("priority")) is not None:
            if not isinstance(priority, int) or not -100 <= priority <= 100:
                raise ValueError(f"priority must be a whole number from -100 to 100, not {priority!r}.")
            record.priority = int(priority)
        if (countdown := options.get("countdown")) is not None:
            record.countdown = micros(checked_seconds("countdown", countdown))
        if (expires := options.get("expires")) is not None:
            record.expires = max(1, micros(checked_seconds("expires", expires)))
            record.approval_expires = min(record.expires, self._approval_expires)


def _name_by_key(record: Record, key: str, checked: Validation) -> None:
    """The id of a keyed call follows from its key, so the ledger needs no index to find it again."""
    if not isinstance(key, str) or not key:
        raise ValueError(f"key must be text that is not empty, not {key!r}.")
    identity = f"{record.tool}\n{record.caller or ''}\n{key}".encode(errors="surrogatepass")
    record.id = hashlib.blake2b(identity, digest_size=16).hexdigest()
    record.digest = hashlib.blake2b(_canonical(checked.arguments), digest_size=12).hexdigest()
