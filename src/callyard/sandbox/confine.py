"""How a warm parent, and then each of its runners, gives up what its policy does not grant."""

import errno
import os
import resource
import signal
import socket
import sys
import tempfile
import threading

from msgspec.structs import replace

from callyard.errors import SetupError
from callyard.sandbox import finder, linux
from callyard.sandbox.environment import scratch_variables
from callyard.sandbox.grants import CellGrants, Grants, Paths
from callyard.sandbox.policy import MAX_OPEN_FILES, MB
from callyard.sandbox.support import ABI_SIGNALS

# A thread's whole stack counts against the memory limit, used or not, and the usual size is 8 MB.
_THREAD_STACK = 2 * MB
# A process that is refused even a page may hang and never say why, as `Thread.start` does. So the kernel's limit is
# this far past the real one, and the worker's check finds such a process between the two.
_MEMORY_MARGIN = 2 * MB


def confine_parent(grants: Grants) -> None:
    """Confine this process and all that it will fork. Call it before any thread starts."""
    if not grants.confined:
        return
    if len(os.listdir("/proc/self/task")) > 1:
        raise SetupError("A thread started before the sandbox, and would escape it. Check sitecustomize.")
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.connect(f"\0{grants.supervisor}")
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        _restrict(grants, grants.parent_paths, grants.tcp_ports)
        linux.drop_capabilities()
        _load_parent_filter(grants, supervisor)
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    threading.stack_size(_THREAD_STACK)
    finder.install()


def confine_runner(grants: Grants, cell: CellGrants) -> None:
    """Shut a freshly forked runner off from its parent and its siblings. It must lead its own group."""
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    if not grants.confined:
        return
    # Orphaned subprocesses stay beneath the runner, where the worker counts what they use.
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    paths = grants.runner_paths
    _restrict(grants, replace(paths, writable=(*paths.writable, cell.scratch)), tcp_ports=None)
    linux.load_filter(grants.runner_filter)
    os.environ.update(scratch_variables(cell.scratch))
    tempfile.tempdir = cell.scratch
    if grants.max_file_bytes is not None:
        _limit(resource.RLIMIT_FSIZE, grants.max_file_bytes)
    _limit(resource.RLIMIT_DATA, grants.max_memory_bytes + _MEMORY_MARGIN)


def _restrict(grants: Grants, paths: Paths, tcp_ports: tuple[int, ...] | None) -> None:
    from callyard.sandbox import landlock  # its binding is installed only on Linux

    abi = grants.landlock_abi
    landlock.restrict(abi, paths, tcp_ports=tcp_ports, scope_signals=abi >= ABI_SIGNALS)


def _load_parent_filter(grants: Grants, supervisor: socket.socket) -> None:
    try:
        listener = linux.load_supervised_filter(grants.parent_filter)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # A process can have one supervisor, and some container managers have taken that place.
        if grants.needs_supervisor:
            raise SetupError(
                "Sandbox(network=...) cannot be enforced, as another program supervises system calls here. "
                'Use network="unrestricted" or --sandbox off.'
            ) from error
        linux.load_filter(grants.parent_filter)  # whatever would be asked now fails
    else:
        socket.send_fds(supervisor, [b"."], [listener])
        os.close(listener)


def _limit(kind: int, most: int) -> None:
    _, hard = resource.getrlimit(kind)
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (most, most))
