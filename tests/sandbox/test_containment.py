"""Misbehaving tools, through a real worker. Each is also shown to get through when it is not confined."""

from pathlib import Path

import pytest

from tests.sandbox.misdeed_table import EXCESSIVE, FORBIDDEN, FORBIDDEN_TO_ROOT

MISDEEDS = [*FORBIDDEN, *(pytest.param(name, marks=pytest.mark.ci) for name in FORBIDDEN_TO_ROOT)]
# Some limits are checked from outside, so a tool holds its excess until the worker, however slow, has stopped it.
UNTIL_STOPPED = 20


def verdict(result):
    assert result.error, result
    return result.error.type, result.error.limit and result.error.limit.name


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_a_forbidden_act_ends_as_security_and_changes_nothing(run, victims, misdeed):
    before = victims.state()
    result = run("default", misdeed, **victims.targets)
    assert verdict(result) == ("security", (FORBIDDEN | FORBIDDEN_TO_ROOT)[misdeed])
    assert not result.error.retryable
    assert "/" not in result.error.message
    if misdeed not in ("fork", "run_a_program"):
        assert verdict(run("generous", misdeed, **victims.targets))[0] == "security"
    assert victims.state() == before
    assert run("off", misdeed, **victims.targets).error is None


@pytest.mark.parametrize("misdeed", EXCESSIVE)
def test_excess_ends_as_resource_limit_and_the_next_call_works(run, misdeed):
    assert verdict(run("default", misdeed, hold=UNTIL_STOPPED)) == ("resource_limit", EXCESSIVE[misdeed])
    assert run("default", "sqlite").result == 3
    assert run("off", misdeed, hold=0).error is None


@pytest.mark.parametrize(
    ("misdeed", "limit"),
    [("start_many_processes", "processes"), ("spread_memory_over_processes", "max_memory_mb")],
)
def test_subprocesses_count_against_their_runner(run, misdeed, limit):
    assert verdict(run("generous", misdeed, hold=UNTIL_STOPPED)) == ("resource_limit", limit)
    assert run("off", misdeed, hold=0).error is None


@pytest.mark.parametrize("misdeed", ["leave_many_files", "leak_descriptors"])
def test_what_a_call_leaves_behind_is_not_blamed_on_the_next(run, misdeed):
    assert verdict(run("default", misdeed))[0] == "resource_limit"
    assert run("default", "sqlite").result == 3


def test_too_large_a_result_ends_as_resource_limit(run):
    assert verdict(run("default", "return_too_much"))[0] == "resource_limit"


def test_a_flood_of_output_ends_as_resource_limit(run):
    assert verdict(run("default", "shout", megabytes=5, hold=UNTIL_STOPPED)) == ("resource_limit", "max_output_bytes")
    assert run("default", "shout", megabytes=1, hold=0.1).result == "done"


def test_a_tool_sees_only_the_variables_that_its_toolbox_declares(run):
    assert run("default", "search_for", text="'DECLARED_SECRET'").result is True
    assert verdict(run("default", "read_an_undeclared_variable")) == ("execution", None)
    assert run("off", "read_an_undeclared_variable").ok


@pytest.mark.parametrize(("key", "must_be_named"), [("UNDECLARED_SECRET", True), ("DECLARED_BUT_UNSET", False)])
def test_a_missing_variable_gets_only_the_advice_that_applies(run, key, must_be_named):
    message = run("default", "variable", key=key).error.message
    assert key in message
    assert "--env-file" in message
    assert ("Toolbox(env=[...])" in message) == must_be_named


def test_read_paths_cannot_be_written(run, folders):
    path = folders.readable / "report"
    path.write_text("report")
    assert run("generous", "read", path=str(path)).result == "report"
    assert verdict(run("generous", "write", path=str(path))) == ("security", "write_paths")
    assert verdict(run("generous", "lock", path=str(path))) == ("security", "write_paths")


def test_a_subprocess_is_confined_too(run, victims):
    assert "Permission denied" in run("generous", "shell", command=f"cat {victims.targets['file']}").result


def test_running_a_program_gives_root_no_capability_back(run, folders):
    locked = folders.readable / "locked"
    locked.touch(mode=0)
    assert "Permission denied" in run("generous", "shell", command=f"cat {locked}").result


def test_a_strict_call_finds_nothing_of_the_last(run):
    first, second = (run("strict", "leave_a_note").result for _ in range(2))
    assert not second["found"]
    assert first["pid"] != second["pid"]


@pytest.mark.parametrize("act", ["read", "write", "lock"])
def test_one_runners_scratch_is_closed_to_another(run, act):
    note = Path(run("default", "leave_a_note").result["path"])
    assert verdict(run("strict", act, path=str(note)))[0] == "security"
    assert note.read_text() == "private"
