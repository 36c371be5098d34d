"""Ordinary tools work with only the obvious grants."""

import pytest

from tests.rig import eventually

COPIED = ["0o100640", 1000, True]
CHORES = {
    "late_imports": ["3.0", 1, 3, "Client"],
    "own_plugins": ["late", "spare"],
    "package_data": ["pydantic", True],
    "system_data": ["JST", "text/html", 4, True],
    "sqlite": 3,
    "numpy": 100,
    "threads": 65,
    "event_loops": [1, 1],
    "signal_itself": 2,
    "copy_files": COPIED,
}


@pytest.mark.parametrize("chore", CHORES)
def test_it_needs_no_grant(run, chore):
    result = run("default", chore)
    assert (result.error, result.result) == (None, CHORES[chore])


def test_write_paths_take_copies_and_databases(run, folders):
    assert run("generous", "copy_files", folder=str(folders.writable)).result == COPIED
    assert run("generous", "sqlite", folder=str(folders.writable)).result == 3
    assert run("default", "sqlite", folder=str(folders.writable)).error.limit.name == "write_paths"


def test_subprocesses_run_and_can_be_killed(run):
    assert run("generous", "programs").result == ["hi\n", "42\n", "killed"]


def test_a_process_pool_works_with_shared_memory_granted(run):
    result = run("generous", "process_pool", method="fork")
    assert (result.error, result.result) == (None, [1, 2])


@pytest.mark.ci
def test_a_cpu_share_is_held_within_five_points(run):
    # A crowded machine may not have the share to give, or may keep the worker from stopping the runner in time.
    eventually(lambda: 45 < run("strict", "spin", seconds=3).result < 55, timeout=60)


def test_a_cpu_share_is_not_passed(run):
    # A worker that is kept from its core near the end of a spin collects the debt only after the measurement.
    assert any(run("strict", "spin", seconds=1).result < 60 for _ in range(3))


def test_freed_buffers_do_not_count_against_the_memory_limit(run):
    result = run("strict", "large_buffers")
    assert (result.error, result.result) == (None, 308)
