"""What the worker hands to the processes that confine themselves: a policy worked out for this machine."""

from msgspec import Struct


class Paths(Struct, frozen=True):
    """Absolute paths, each with everything beneath it."""

    listable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    runnable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()


class Grants(Struct, frozen=True):
    """For a warm parent and all its runners. The default confines nothing."""

    confined: bool = False
    landlock_abi: int = 0
    parent_paths: Paths = Paths()
    runner_paths: Paths = Paths()
    tcp_ports: tuple[int, ...] | None = None  # None leaves connections to the system call filter
    parent_filter: bytes = b""
    runner_filter: bytes = b""
    supervisor: str = ""  # the name of an abstract unix socket
    needs_supervisor: bool = False
    max_memory_bytes: int = 0
    max_file_bytes: int | None = None


class CellGrants(Struct, frozen=True):
    """For one runner."""

    scratch: str = ""
