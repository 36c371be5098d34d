"""The system calls that a policy allows. The numbers are those of Linux on x86-64 and AArch64."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from callyard.sandbox.linux import PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_PDEATHSIG
from callyard.sandbox.policy import Sandbox
from callyard.sandbox.support import ABI_SIGNALS, ABI_TRUNCATE


class Action(Enum):
    ALLOW = auto()
    DENY = auto()
    ASK = auto()  # the supervisor decides
    ABSENT = auto()  # as on an older kernel, so that libraries fall back to a call that can be judged
    UNSUPPORTED = auto()  # as on a simpler file system, which libraries also expect


class Arg(NamedTuple):
    """A test of one argument. The default mask is that of an int, whose upper half the kernel ignores."""

    position: int
    value: int
    mask: int = 0xFFFFFFFF
    equal: bool = True


class Rule(NamedTuple):
    action: Action
    syscall: str | int
    when: tuple[Arg, ...] = ()


def _names(text: str) -> list[str]:
    return text.split()


# These touch only the process itself, descriptors that it holds, or paths that Landlock guards.
_HARMLESS = _names("""
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range dup dup2
    dup3 pipe pipe2 sendfile splice tee copy_file_range ftruncate fsync fdatasync sync_file_range flock
    fadvise64 readahead getdents getdents64 stat fstat lstat newfstatat statx statfs fstatfs access faccessat
    faccessat2 readlink readlinkat getcwd chdir fchdir umask creat mkdir mkdirat rmdir rename renameat
    renameat2 link linkat symlink symlinkat unlink unlinkat mknod mknodat
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall membarrier
    mbind get_mempolicy set_mempolicy pkey_alloc pkey_free pkey_mprotect
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    eventfd eventfd2 signalfd signalfd4 futex set_robust_list set_tid_address rseq restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack pause
    time times gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep alarm getitimer setitimer
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete timerfd_create timerfd_settime
    timerfd_gettime
    getpid getppid gettid getpgrp getpgid getsid getuid geteuid getresuid getgid getegid getresgid getgroups
    setuid setgid setreuid setregid setresuid setresgid capget getrlimit setrlimit getrusage getpriority
    getcpu getrandom uname sysinfo prctl arch_prctl sched_yield sched_getaffinity sched_getparam
    sched_getattr sched_getscheduler sched_get_priority_max sched_get_priority_min
    recvfrom recvmsg recvmmsg shutdown getsockname getpeername getsockopt setsockopt
    exit exit_group wait4 waitid pidfd_open
    seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
""")
# The warm parent needs these to make runners, and each runner then gives them up.
_LEAVING_THE_GROUP = ("setsid", "setpgid")
_STARTING_PROGRAMS = ("fork", "vfork", "execve", "execveat")

# Landlock does not guard a file's mode, owner or times, and a filter cannot see a path.
ATTRIBUTE_CALLS = _names("chmod fchmod fchmodat chown lchown fchown fchownat utimensat")
# The first argument of each names a process. Zero is the caller.
SIGNAL_CALLS = _names("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo")
TUNING_CALLS = _names("prlimit64 sched_setaffinity sched_setparam sched_setscheduler sched_setattr")

# fallocate would fill a disk in no time, and past the limit on a file's size.
_UNSUPPORTED = _names("""
    fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr fsetxattr fremovexattr
""")
# The arguments of clone3 and openat2 are in memory, where a filter cannot read them. From 449 on,
# calls have one number on every architecture, and this libseccomp may not know their names.
_ABSENT: list[str | int] = ["clone3", "openat2", *range(449, 512)]

# Asking about a terminal, a queue's length or an interface's name; setting non-blocking or close-on-exec.
_IOCTLS = (0x5401, 0x802C542A, 0x540F, 0x5413, 0x5411, 0x541B, 0x8910, 0x8933, 0x5421, 0x5450, 0x5451)
# Duplicating, flags, locks and a pipe's size. Not F_SETOWN or leases, which reach other processes.
_FCNTLS = (*range(8), 36, 37, 38, 1030, 1031, 1032)

_CLONE_THREAD = 0x10000
_CLONE_ESCAPES = 0x7E020000 | 0x8000  # every new namespace, and CLONE_PARENT
_O_TRUNC, _O_ACCMODE = 0x200, 3
_MSG_FASTOPEN = 0x20000000
_NEGATIVE = 0x80000000
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET, _SOCKET_TYPE = 1, 5, 0xF
_TCP = 6


def _rules(action: Action, *syscalls: str | int) -> list[Rule]:
    return [Rule(action, syscall) for syscall in syscalls]


def _allow(syscall: str, *when: Arg) -> Rule:
    return Rule(Action.ALLOW, syscall, when)


def parent_rules(sandbox: Sandbox, abi: int) -> Iterator[Rule]:
    """All that a warm parent may do. Any other call is denied."""
    yield from _rules(Action.ALLOW, *_HARMLESS, *_LEAVING_THE_GROUP, *_STARTING_PROGRAMS)
    yield from _rules(Action.ASK, *ATTRIBUTE_CALLS)
    yield from _rules(Action.UNSUPPORTED, *_UNSUPPORTED)
    yield from _rules(Action.ABSENT, *_ABSENT)
    yield from (_allow("ioctl", Arg(1, request)) for request in _IOCTLS)
    yield from (_allow("fcntl", Arg(1, command)) for command in _FCNTLS)
    yield _allow("clone", Arg(0, 0, mask=_CLONE_ESCAPES))
    yield from _opening(abi)
    yield from _other_processes(abi)
    yield from _sockets(sandbox)


def runner_rules(sandbox: Sandbox, abi: int) -> Iterator[Rule]:
    """What a runner gives up besides, so that the worker can always find, measure and kill all of it."""
    yield from _rules(Action.DENY, *_LEAVING_THE_GROUP)
    yield Rule(Action.DENY, "seccomp")  # once the worker had gone, it could appoint itself supervisor
    for option in (PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER):
        yield Rule(Action.DENY, "prctl", (Arg(0, option),))
    if not sandbox.subprocess:
        yield from _rules(Action.DENY, *_STARTING_PROGRAMS)
        yield Rule(Action.DENY, "clone", (Arg(0, 0, mask=_CLONE_THREAD),))
    if abi < ABI_SIGNALS:
        yield Rule(Action.DENY, "kill", (Arg(0, _NEGATIVE, mask=_NEGATIVE),))


def _opening(abi: int) -> Iterator[Rule]:
    if abi >= ABI_TRUNCATE:
        yield from _rules(Action.ALLOW, "open", "openat", "truncate")
        return
    # This Landlock would let O_TRUNC empty any file that is not being opened for writing.
    for syscall, flags in (("open", 1), ("openat", 2)):
        yield _allow(syscall, Arg(flags, 0, mask=_O_TRUNC))
        yield from (_allow(syscall, Arg(flags, writing, mask=_O_ACCMODE)) for writing in (1, 2))


def _other_processes(abi: int) -> Iterator[Rule]:
    for syscall in TUNING_CALLS:
        yield _allow(syscall, Arg(0, 0, mask=2**64 - 1))
        yield Rule(Action.ASK, syscall, (Arg(0, 0, equal=False),))
    yield _allow("setpriority", Arg(0, 0), Arg(1, 0))
    if abi >= ABI_SIGNALS:
        yield from _rules(Action.ALLOW, *SIGNAL_CALLS, "pidfd_send_signal")
        return
    yield from _rules(Action.ASK, *(syscall for syscall in SIGNAL_CALLS if syscall != "kill"))
    yield Rule(Action.ASK, "kill", (Arg(0, 0, mask=_NEGATIVE),))
    # The warm parent kills its runners' groups when the worker, and so the supervisor, has died.
    yield _allow("kill", Arg(0, _NEGATIVE, mask=_NEGATIVE))


def _sockets(sandbox: Sandbox) -> Iterator[Rule]:
    # No policy has other unix sockets: they lead to the broker, Docker and the desktop.
    # Half of a datagram pair could still send to any of those by name.
    for kind in (_STREAM, _SEQPACKET):
        yield _allow("socketpair", Arg(0, _UNIX), Arg(1, kind, mask=_SOCKET_TYPE))
    if sandbox.unrestricted:
        yield from (_allow("socket", Arg(0, family)) for family in (_INET, _INET6))
        yield _allow("socket", Arg(0, _NETLINK), Arg(2, 0))  # the list of interfaces
        yield from _rules(Action.ALLOW, *_names("connect bind listen accept accept4 sendto sendmsg sendmmsg"))
        return
    # TCP Fast Open connects without a call to connect.
    for syscall, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        yield _allow(syscall, Arg(flags, 0, mask=_MSG_FASTOPEN))
    if sandbox.proxied or sandbox.tcp_ports:
        # Plain TCP only, since Landlock's port rules do not see MPTCP or SCTP.
        for family in (_INET, _INET6):
            for protocol in (0, _TCP):
                yield _allow("socket", Arg(0, family), Arg(1, _STREAM, mask=_SOCKET_TYPE), Arg(2, protocol))
        yield Rule(Action.ASK if sandbox.proxied else Action.ALLOW, "connect")
