from types import SimpleNamespace

import pytest

from callyard.cli.printing import table
from callyard.cli.watching import _costs

COLUMNS = ("id", "tool", "caller", "type", "message")
MESSAGE = "The tool's sandbox does not allow it to use the network."


@pytest.fixture
def printed(monkeypatch, capsys):
    def lines(width, message):
        monkeypatch.setenv("COLUMNS", str(width))
        table(COLUMNS, [("a" * 24, "temperature", None, "result_validation", message)])
        return capsys.readouterr().out.splitlines()

    return lines


def test_a_wide_terminal_gets_a_line_for_each_row(printed):
    assert printed(160, MESSAGE)[-1].split(maxsplit=3) == ["a" * 24, "temperature", "result_validation", MESSAGE]


def test_a_narrow_terminal_gets_whole_names_with_the_message_beneath(printed):
    assert printed(80, MESSAGE)[1:] == [f"{'a' * 24}  temperature  result_validation", f"    {MESSAGE}"]


def test_a_traceback_keeps_its_lines_and_cannot_act_on_the_terminal(printed):
    assert printed(160, "Traceback:\n  File \x1b[2J")[2:] == ["    Traceback:", "      File \\x1b[2J"]


def test_status_leaves_blank_the_costs_that_were_not_measured():
    times = SimpleNamespace(mean=1, p50=1, p95=1, p99=1)
    figures = SimpleNamespace(run_time=times, queue_time=times, cpu_seconds=0, peak_memory_mb=0, network_bytes=0)
    assert list(_costs(figures)) == ["1.0s"] * 5 + [""] * 3
