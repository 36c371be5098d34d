"""Turns rules about system calls into a filter that the kernel can load. Only this module uses libseccomp."""

import errno
import tempfile
from collections.abc import Iterable

import pyseccomp

from callyard.sandbox.syscalls import Action, Rule

_ACTIONS = {
    Action.ALLOW: pyseccomp.ALLOW,
    Action.ASK: pyseccomp.NOTIFY,
    Action.DENY: pyseccomp.ERRNO(errno.EPERM),
    Action.ABSENT: pyseccomp.ERRNO(errno.ENOSYS),
    Action.UNSUPPORTED: pyseccomp.ERRNO(errno.EOPNOTSUPP),
}


def number(syscall: str) -> int:
    """The number of a system call, which is negative if this architecture lacks it."""
    return int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, syscall))


def compile_filter(rules: Iterable[Rule], *, otherwise: Action) -> bytes:
    """Compile rules to BPF. A call made through another ABI, such as i386's, kills the process."""
    program = pyseccomp.SyscallFilter(_ACTIONS[otherwise])
    program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    for rule in rules:
        syscall = number(rule.syscall) if isinstance(rule.syscall, str) else rule.syscall
        if syscall >= 0:
            tests = [
                pyseccomp.Arg(arg.position, pyseccomp.MASKED_EQ, arg.mask, arg.value)
                if arg.equal
                else pyseccomp.Arg(arg.position, pyseccomp.NE, arg.value)
                for arg in rule.when
            ]
            program.add_rule(_ACTIONS[rule.action], syscall, *tests)
    with tempfile.TemporaryFile() as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()
