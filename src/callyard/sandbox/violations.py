"""Recognises the sandbox's refusals among a tool's exceptions, and words them for models and operators."""

import errno
import os
import re
import socket
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

from callyard.errors import ToolError
from callyard.exception_text import text_of
from callyard.results import Failure, Limit
from callyard.sandbox.policy import MAX_OPEN_FILES, MAX_PROCESSES, Sandbox

# The proxy puts this in its answer, and HTTP clients quote it in their exceptions.
REFUSAL = "Sandbox refused"

_REFUSED_HOST = re.compile(rf"{REFUSAL} ([\w.:-]+:\d+)")
# Drivers written in C give only the text of the error number.
_DENIED_CONNECTION = re.compile(
    r"(?s)([Cc]onnect|socket|Multiple exceptions).*(Permission denied|Operation not permitted)"
)
_FAILED_LOOKUP = re.compile("Temporary failure in name resolution|could not translate host name")
_NO_SOCKET = "connection is bad: no error details available"  # all that psycopg says
_SQLITE_DENIALS = ("unable to open database file", "attempt to write a readonly database")

# The kernel says only "denied". What was tried is told from the code that tried it.
_STARTING = re.compile(r"subprocess|fork|\bexec[lv]|spawn|[Pp]open")
_NETWORKING = re.compile(r"sock|connect|\bbind\b|\blisten\b|\bsend(to|msg)\b|getaddrinfo|create_server")
_WRITING = re.compile(
    r"""["'](?:[wax][bt+]*|r[bt]?\+b?)["']|O_WRONLY|O_RDWR|O_TRUNC|write_(text|bytes)|rmtree"""
    r"|\b(truncate|touch|unlink|remove|removedirs|rmdir|mkdir|makedirs)\b"
)
_CHANGING_ATTRIBUTES = re.compile("chmod|chown|utime|xattr")

_ADVICE = {
    "read_paths": "To allow it, add the file or its folder to Sandbox(read_paths=[...]).",
    "write_paths": "To allow it, add the folder to Sandbox(write_paths=[...]).",
    "network": "To allow HTTP, name the host in Sandbox(network=[...]), or use network=True for any public "
    "one. Other protocols need tcp_ports=[...].",
    "tcp_ports": "To allow a client that ignores HTTP_PROXY, add its port to Sandbox(tcp_ports=[...]). "
    'UDP and listening need network="unrestricted".',
    "subprocess": "To allow it, set Sandbox(subprocess=True).",
    "level": 'Only Sandbox(level="off") allows this.',
    "max_memory_mb": "To allow more, raise Sandbox(max_memory_mb=...).",
    "scratch_mb": "To allow more, raise Sandbox(scratch_mb=...).",
    "open_files": 'Only Sandbox(level="off") lifts the limit on open files.',
    "processes": 'Only Sandbox(level="off") lifts the limit on processes.',
}
_PRIVATE_HOST = (
    "network=True reaches only public addresses. To allow a private one, list the tool's hosts in "
    "Sandbox(network=[...]). Redis's port is never allowed."
)
_UNLISTED_HOST = "To allow it, add the host to Sandbox(network=[...]). Redis's port is never allowed."


def explain(error: BaseException, sandbox: Sandbox) -> Failure | None:
    """The failure that the sandbox caused, if it lies behind this exception."""
    if sandbox.level == "off" or isinstance(error, ToolError):
        return None
    chain = list(_chain(error))
    for recognise in (_exhaustion, _denial, _quoted_denial):
        for cause in chain:
            if failure := recognise(cause, sandbox):
                return failure
    return None


def advice(failure: Failure) -> str:
    """A line for the operator that names the setting to change, or "" if the sandbox was not at work."""
    if failure.limit is None or failure.type not in ("security", "resource_limit"):
        return ""
    if failure.limit.name == "network" and failure.limit.value:
        return _PRIVATE_HOST if failure.limit.value is True else _UNLISTED_HOST
    return _ADVICE.get(failure.limit.name, "")


def out_of_memory(sandbox: Sandbox) -> Failure:
    return _exceeded(f"{sandbox.max_memory_mb} MB of memory", "max_memory_mb", sandbox.max_memory_mb)


def out_of_scratch(sandbox: Sandbox) -> Failure:
    return _exceeded(f"{sandbox.scratch_mb} MB of temporary files", "scratch_mb", sandbox.scratch_mb)


def too_many_processes() -> Failure:
    return _exceeded(f"{MAX_PROCESSES} processes", "processes", MAX_PROCESSES)


def refused_host(destination: str, sandbox: Sandbox) -> Failure:
    return _forbidden(f"connect to {destination}", "network", sandbox)


def _exceeded(amount: str, name: str, value: int) -> Failure:
    message = f"The tool needed more than its limit of {amount}. Ask for less at a time."
    return Failure.of("resource_limit", message, limit=Limit(name=name, value=value))


def _forbidden(action: str, setting: str, sandbox: Sandbox) -> Failure:
    message = f"The tool's sandbox does not allow it to {action}. The same call will be refused again."
    value = sandbox.model_dump(mode="json")[setting]
    return Failure.of("security", message, limit=Limit(name=setting, value=value))


def _chain(error: BaseException) -> Iterator[BaseException]:
    """An exception and those that it wraps, in any of the ways in which libraries wrap them."""
    found, seen = [error], {id(error)}
    for current in found:
        yield current
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else current.args
        for inner in (current.__cause__, current.__context__, *members):
            if isinstance(inner, BaseException) and id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)


def _exhaustion(error: BaseException, sandbox: Sandbox) -> Failure | None:
    number = error.errno if isinstance(error, OSError) else None
    no_stack = isinstance(error, RuntimeError) and text_of(error) == "can't start new thread"
    if isinstance(error, MemoryError) or number == errno.ENOMEM or no_stack:
        return out_of_memory(sandbox)
    if number == errno.EFBIG and not sandbox.write_paths:
        return out_of_scratch(sandbox)
    if number == errno.EMFILE:
        return _exceeded(f"{MAX_OPEN_FILES} open files and connections", "open_files", MAX_OPEN_FILES)
    return None


def _denial(error: BaseException, sandbox: Sandbox) -> Failure | None:
    if isinstance(error, OSError):
        if error.errno in (errno.EPERM, errno.EACCES):
            return _denied_call(error, sandbox)
        # This is how Landlock refuses a link that would give a file more rights than it has.
        if error.errno == errno.EXDEV and not _may_write(error.filename, sandbox):
            return _forbidden(f"change {_file_name(error)}", "write_paths", sandbox)
    return None


def _quoted_denial(error: BaseException, sandbox: Sandbox) -> Failure | None:
    text = text_of(error)[:2000]
    if sandbox.proxied and (refused := _REFUSED_HOST.search(text)):
        return refused_host(refused[1], sandbox)
    if not sandbox.connects_directly and (isinstance(error, socket.gaierror) or _FAILED_LOOKUP.search(text)):
        return _no_network(sandbox)
    from_driver = isinstance(error, OSError) or type(error).__name__ in ("OperationalError", "InterfaceError")
    denied = _DENIED_CONNECTION.search(text) or text.startswith(_NO_SOCKET)
    if from_driver and denied and not sandbox.unrestricted:
        return _forbidden("connect to that server", "tcp_ports", sandbox)
    if type(error).__module__ == "sqlite3" and text in _SQLITE_DENIALS:
        return _forbidden("open or change that database", "write_paths", sandbox)
    return None


def _denied_call(error: OSError, sandbox: Sandbox) -> Failure:
    frames = traceback.extract_tb(error.__traceback__, limit=-2)
    code = [f"{frame.name} {frame.line}" for frame in frames]
    innermost = f"{os.path.basename(frames[-1].filename)} {code[-1]}" if frames else ""
    named = isinstance(error.filename, str | bytes | os.PathLike)
    starting = _STARTING.search(innermost) and (not named or not re.search(r"\bopen\(", innermost))
    if starting and not sandbox.subprocess:
        return _forbidden("start a process", "subprocess", sandbox)
    if named and starting:
        return _forbidden(f"run {_file_name(error)}", "read_paths", sandbox)
    if named and not _is_a_write(error, " ".join(code), sandbox):
        return _forbidden(f"read {_file_name(error)}", "read_paths", sandbox)
    if named or _CHANGING_ATTRIBUTES.search(innermost):
        return _forbidden(f"change {_file_name(error)}", "write_paths", sandbox)
    if _NETWORKING.search(innermost) and not sandbox.unrestricted:
        return _no_network(sandbox)
    return _forbidden("act on other processes or on the system", "level", sandbox)


def _is_a_write(error: OSError, code: str, sandbox: Sandbox) -> bool:
    # Reading a missing file fails otherwise, unless it was a link in a folder that is gone by now.
    creating = not os.path.exists(error.filename) and not _may_write(error.filename, sandbox)
    return bool(creating or error.filename2 or _WRITING.search(code) or _CHANGING_ATTRIBUTES.search(code))


def _no_network(sandbox: Sandbox) -> Failure:
    if sandbox.network or sandbox.tcp_ports:
        return _forbidden("make this kind of connection", "tcp_ports", sandbox)
    return _forbidden("use the network", "network", sandbox)


def _file_name(error: OSError) -> str:
    """Only the last part of the path, so that the server's layout stays with the operator."""
    named = isinstance(error.filename, str | bytes | os.PathLike)
    return f'"{Path(os.fsdecode(error.filename)).name}"' if named else "that file"


def _may_write(file: object, sandbox: Sandbox) -> bool:
    folders = (Path(tempfile.gettempdir()), *sandbox.write_paths)
    return any(Path(str(file)).resolve().is_relative_to(folder.resolve()) for folder in folders)
