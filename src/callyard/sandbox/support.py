"""What this machine's kernel can enforce, and whether that is enough for a policy."""

import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from callyard.sandbox.policy import Sandbox

# The versions of Landlock that first guard each of these.
ABI_TRUNCATE = 3
ABI_PORTS = 4
ABI_SIGNALS = 6


@dataclass(frozen=True)
class Support:
    """`obstacle` is why nothing at all can be confined, if that is so."""

    obstacle: str | None = None
    landlock_abi: int = 0
    can_inspect_runners: bool = False
    can_list_children: bool = False

    def lacks(self, sandbox: Sandbox) -> str | None:
        """Why the policy cannot be enforced, or None if it can."""
        if sandbox.level == "off":
            return None
        if self.obstacle:
            return self.obstacle
        if sandbox.tcp_ports and not sandbox.unrestricted and self.landlock_abi < ABI_PORTS:
            return "tcp_ports needs Linux 6.7 or later"
        if sandbox.proxied and not self.can_inspect_runners:
            return "network needs kernel.yama.ptrace_scope to be 0 or 1"
        if sandbox.subprocess and not self.can_list_children:
            return "subprocess needs a kernel built with CONFIG_PROC_CHILDREN"
        return None


def probe() -> Support:
    if platform.system() != "Linux":
        return Support(f"the sandbox needs Linux, and this is {platform.system()}")
    if platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return Support("the sandbox needs a 64-bit Python on x86-64 or AArch64")
    from callyard.sandbox import landlock

    if not (abi := landlock.abi()):
        return Support("this kernel has no Landlock, which needs Linux 5.13 or later and is absent in gVisor")
    if "Seccomp_filters:" not in _read("/proc/self/status"):
        return Support("this kernel has no seccomp filters, or /proc is not mounted")
    try:
        from callyard.sandbox import seccomp  # noqa: F401
    except (RuntimeError, OSError):
        return Support("libseccomp is not installed (the package is libseccomp2 on Debian and Ubuntu)")
    ptrace_scope = int(_read("/proc/sys/kernel/yama/ptrace_scope") or 0)
    return Support(
        landlock_abi=abi,
        can_inspect_runners=ptrace_scope <= (2 if os.geteuid() == 0 else 1),
        can_list_children=os.path.exists("/proc/thread-self/children"),
    )


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
