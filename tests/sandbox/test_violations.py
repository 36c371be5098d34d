"""How exceptions are told to be the sandbox's doing."""

import errno
import socket

import pytest

from callyard import Sandbox, ToolError
from callyard.results import Failure, Limit
from callyard.sandbox.violations import advice, explain, refused_host

DENIED = PermissionError(errno.EACCES, "Permission denied", __file__)
NO_LOOKUP = socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")


class OperationalError(Exception):
    """As a database driver raises."""


def caused_by(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error", [DENIED, caused_by(DENIED), ValueError("x", DENIED), ExceptionGroup("x", [caused_by(DENIED)])]
)
def test_a_denial_is_found_however_it_is_wrapped(error):
    failure = explain(error, Sandbox())
    assert (failure.type, failure.retryable) == ("security", False)
    assert failure.limit == Limit(name="read_paths", value=[])
    assert "read_paths" in advice(failure)


def test_a_tools_name_does_not_turn_its_read_into_a_write():
    def remove_stop_words():
        raise PermissionError(errno.EACCES, "Permission denied", __file__)

    with pytest.raises(PermissionError) as denied:
        remove_stop_words()
    assert explain(denied.value.with_traceback(denied.tb.tb_next), Sandbox()).limit.name == "read_paths"


def test_the_message_names_the_file_but_not_its_folder():
    message = explain(DENIED, Sandbox()).message
    assert '"test_violations.py"' in message
    assert "/" not in message


@pytest.mark.parametrize(("sandbox", "setting"), [(Sandbox(), "network"), (Sandbox(network=True), "tcp_ports")])
def test_a_blocked_lookup_is_not_taken_for_a_network_error(sandbox, setting):
    assert explain(caused_by(NO_LOOKUP), sandbox).limit.name == setting


@pytest.mark.parametrize(
    ("error", "sandbox"),
    [
        (NO_LOOKUP, Sandbox(tcp_ports=[5432])),
        (DENIED, Sandbox(level="off")),
        (PermissionError("this user may not see that order"), Sandbox()),
        (ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused"), Sandbox(network=True)),
        (OperationalError('connection failed: FATAL: permission denied for database "x"'), Sandbox()),
        (ToolError("connect: Permission denied"), Sandbox()),
    ],
)
def test_other_errors_are_left_alone(error, sandbox):
    assert explain(error, sandbox) is None


def test_a_drivers_denied_connection_names_tcp_ports():
    error = OperationalError('connection to server at "db", port 5432 failed: Permission denied')
    assert explain(error, Sandbox(tcp_ports=[1])).limit == Limit(name="tcp_ports", value=[1])


def test_a_cycle_of_causes_ends():
    error = ValueError()
    error.__context__ = caused_by(error)
    assert explain(error, Sandbox()) is None


@pytest.mark.parametrize(("network", "hint"), [(True, "only public addresses"), (["example.com"], "add the host")])
def test_advice_for_a_refused_host_fits_the_grant_that_the_tool_has(network, hint):
    said = advice(refused_host("localhost:8080", Sandbox(network=network)))
    assert hint in said
    assert "use network=True" not in said


def test_there_is_no_advice_for_other_limits():
    assert advice(Failure.of("resource_limit", "Too large.", limit=Limit(name="max_bytes", value=1))) == ""
