"""The worker's side of one policy: what a warm parent and its runners are given, and who watches them."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from callyard.errors import SetupError
from callyard.results import Failure
from callyard.sandbox import paths, scratch, support, syscalls
from callyard.sandbox.cell import Cell
from callyard.sandbox.environment import confined_environment, unconfined_environment
from callyard.sandbox.grants import CellGrants, Grants
from callyard.sandbox.policy import MB, Sandbox
from callyard.sandbox.proxy import Proxy

if TYPE_CHECKING:
    from callyard.sandbox.supervisor import Supervisor

__all__ = ["Broker", "Cell", "Enclosure"]

_DNS_PORT = 53


@dataclass(frozen=True)
class Broker:
    """Where Redis listens. A unix socket has no addresses, and no policy can reach it."""

    addresses: tuple[tuple[str, int], ...]
    has_password: bool


class Enclosure:
    """`grants` and `env` are set by `open`. Every method is called on the worker's loop."""

    def __init__(
        self,
        sandbox: Sandbox,
        *,
        code: Sequence[Path],
        broker: Broker,
        on_refusal: Callable[[Cell | None, Failure], None],
    ) -> None:
        self.sandbox = sandbox
        self.grants = Grants()
        self.env: dict[str, str] = {}
        self._cells: set[Cell] = set()
        self._removals: set[asyncio.Future[None]] = set()
        self._scratch: scratch.ScratchRoot | None = None
        self._supervisor: Supervisor | None = None
        self._proxy = Proxy(sandbox, broker.addresses, on_refusal)
        if sandbox.level != "off":
            self.grants = _work_out(sandbox, code, broker)
        self._write_paths = [path for path in self.grants.parent_paths.writable if path != os.devnull]

    async def open(self) -> None:
        if not self.grants.confined:
            self.env = unconfined_environment()
            return
        from callyard.sandbox.supervisor import Supervisor  # needs Linux

        self._scratch = await asyncio.to_thread(scratch.ScratchRoot)
        self._supervisor = Supervisor(
            writable=self._writable,
            serve_proxy=self._serve_proxy,
            landlock_guards_ports=self.grants.tcp_ports is not None,
        )
        # What the toolbox leaves in its temporary folder as it is imported, every runner may read.
        shared, root, granted = self._scratch.new_folder(), self._scratch.path, self.grants.parent_paths
        self.env = confined_environment(self.sandbox, shared)
        self.grants = replace(
            self.grants,
            supervisor=self._supervisor.name,
            parent_paths=replace(granted, writable=(*granted.writable, str(root))),
            runner_paths=replace(paths.runner_paths(granted, root), readable=(shared,)),
        )

    async def close(self) -> None:
        if self._supervisor:
            self._supervisor.close()
        await self._proxy.close()
        await asyncio.gather(*self._removals)
        root, self._scratch = self._scratch, None
        if root:
            await asyncio.to_thread(root.close)

    def cell(self) -> Cell:
        """The place for one runner, made before it is forked."""
        grants = CellGrants(self._scratch.new_folder()) if self._scratch else CellGrants()
        cell = Cell(self.sandbox, grants, on_close=self._release)
        self._cells.add(cell)
        return cell

    def _release(self, cell: Cell) -> None:
        self._cells.discard(cell)
        self._proxy.hang_up(cell)
        if not self._scratch:
            return
        try:
            os.rmdir(cell.grants.scratch)
        except OSError:
            removal = asyncio.get_running_loop().run_in_executor(None, scratch.remove, cell.grants.scratch)
            self._removals.add(removal)
            removal.add_done_callback(self._removals.discard)

    def _cell_of(self, group: int) -> Cell | None:
        """None for the warm parent, and for a runner so new that it has not been sent a call."""
        return next((cell for cell in self._cells if cell.pid == group), None)

    def _writable(self, group: int) -> list[str]:
        assert self._scratch
        cell = self._cell_of(group)
        return [*self._write_paths, cell.grants.scratch if cell else str(self._scratch.path)]

    def _serve_proxy(self, group: int, connection: socket.socket) -> None:
        self._proxy.serve(self._cell_of(group), connection)


def _work_out(sandbox: Sandbox, code: Sequence[Path], broker: Broker) -> Grants:
    """The grants of a policy, all but its scratch space and its supervisor."""
    machine = support.probe()
    if reason := machine.lacks(sandbox):
        raise SetupError(
            f"Tools cannot be confined here: {reason}. "
            "Run the worker with docker compose, or unconfined with --sandbox off."
        )
    from callyard.sandbox.seccomp import compile_filter  # needs Linux

    ports = (*sandbox.tcp_ports, _DNS_PORT) if sandbox.tcp_ports and not sandbox.unrestricted else None
    exposed = any(sandbox.unrestricted or port in (ports or ()) for _, port in broker.addresses)
    if exposed and not broker.has_password:
        setting = 'network="unrestricted"' if sandbox.unrestricted else f"tcp_ports={list(sandbox.tcp_ports)}"
        raise SetupError(
            f"Sandbox({setting}) would let a tool reach Redis, which has no password. "
            "Give Redis a password or a unix socket, as compose does, or use --sandbox off."
        )
    abi = machine.landlock_abi
    return Grants(
        confined=True,
        landlock_abi=abi,
        parent_paths=paths.parent_paths(sandbox, code),
        tcp_ports=ports,
        parent_filter=compile_filter(syscalls.parent_rules(sandbox, abi), otherwise=syscalls.Action.DENY),
        runner_filter=compile_filter(syscalls.runner_rules(sandbox, abi), otherwise=syscalls.Action.ALLOW),
        needs_supervisor=sandbox.proxied,
        max_memory_bytes=sandbox.max_memory_mb * MB,
        # The kernel's limit is on every file, so it would also cap those in write_paths.
        max_file_bytes=None if sandbox.write_paths else sandbox.scratch_mb * MB,
    )
