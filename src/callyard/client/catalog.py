"""A client's copy of the catalog."""

import asyncio
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from callyard.arguments import Checker
from callyard.limits import JsonLimits
from callyard.providers import aliases
from callyard.specs import ToolSpec
from callyard.store import keys
from callyard.store.ledger import Ledger

if TYPE_CHECKING:
    from callyard.toolbox import Toolbox


@dataclass
class Entry:
    spec: ToolSpec
    limits: JsonLimits

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.spec.name, self.spec.parameters, self.limits)


class Catalog:
    """What workers have published, under the client's own toolbox if it has one. Entries are parsed on use."""

    def __init__(self, ledger: Ledger, toolbox: "Toolbox | None", limits: JsonLimits) -> None:
        self._ledger, self._limits = ledger, limits
        self._own = toolbox.tools if toolbox else {}
        self._published: dict[str, bytes] = {}
        self._entries: dict[str, Entry] = {}
        self._aliased: dict[str, str] | None = None
        self._version: bytes | None = None
        self._loading = asyncio.Lock()
        self.stale = True

    def notice(self, version: bytes | None) -> None:
        self.stale |= version != self._version

    async def refresh(self) -> bool:
        """Catch up with the workers. True if anything changed meanwhile."""
        before = self._version
        version = await self._ledger.catalog_version()
        async with self._loading:
            # A Redis that lost its data has no catalog until a worker's next beat, and ours is better than none.
            if version is not None and version != self._version:
                published = await self._ledger.hash(keys.CATALOG)
                self._entries = {
                    name: entry
                    for name, entry in self._entries.items()
                    if published.get(name) == self._published.get(name)
                }
                self._published, self._version, self._aliased = published, version, None
            self.stale = False
        return self._version != before

    def names(self) -> list[str]:
        return sorted({*self._published, *self._own})

    def find(self, name: str) -> Entry | None:
        """The tool with this name, or with this alias in a provider's format."""
        if entry := self._entries.get(name):
            return entry
        if name in self._own:
            spec = self._own[name].spec
        elif name in self._published:
            spec = ToolSpec.model_validate_json(self._published[name])
        else:
            if self._aliased is None:
                self._aliased = {alias: name for name, alias in aliases(self.names()).items() if alias != name}
            return self.find(self._aliased[name]) if name in self._aliased else None
        entry = self._entries[name] = Entry(spec, self._limits)
        return entry
