"""Runners and warm parents that die or freeze under a worker that lives."""

import os
import signal

import pytest

from callyard.retry import MAX_LOSSES
from tests.faults.yard import PATIENT_LEASE, Yard, is_alive, warm_parents
from tests.rig import eventually


@pytest.fixture(scope="module")
def yard(module_rig):
    return Yard(module_rig)


@pytest.fixture(scope="module", autouse=True)
def worker(yard):
    return yard.worker(lease=PATIENT_LEASE)


def test_a_killed_runners_call_runs_again(yard):
    id = yard.start("by_attempt", "killed")
    yard.effects.open("killed2")
    os.kill(yard.started("killed").pid, signal.SIGKILL)

    assert yard.final(id).result["attempt"] == 2


def test_a_killed_runners_at_most_once_call_does_not(yard):
    id = yard.start("pay", "paying", "never")
    os.kill(yard.started("paying").pid, signal.SIGKILL)

    assert yard.final(id).error.type == "outcome_unknown"
    assert len(yard.effects.starts("paying")) == 1


def test_every_call_in_a_killed_shared_runner_runs_again(yard):
    ids = [yard.start("wait", f"shared{n}", "shared") for n in range(6)]
    os.kill(yard.started("shared0").pid, signal.SIGKILL)
    yard.started("shared0", times=2)
    yard.effects.open("shared")

    assert all(yard.final(id).ok for id in ids)


def test_a_call_that_kills_its_runner_runs_a_bounded_number_of_times(yard):
    assert yard.final(yard.submit("crash", "crash")).error.type == "worker_lost"
    assert len(yard.effects.starts("crash")) == MAX_LOSSES


def test_a_frozen_runner_dies_with_its_group_at_the_hard_limit_and_its_call_is_retried(yard):
    id = yard.start("stubborn", "frozen")
    (child,) = yard.effects.of("child")
    os.kill(yard.started("frozen").pid, signal.SIGSTOP)

    assert yard.final(id).result["attempt"] == 2
    eventually(lambda: not is_alive(child.tag) and not is_alive(child.pid))
    assert [each.detail for each in yard.client.audit(id) if each.event == "retrying"] == ["timeout"]


def test_a_killed_warm_parent_is_replaced_and_its_calls_are_settled(yard, worker):
    id, once = yard.start("by_attempt", "orphan"), yard.start("pay", "orphan-pay", "never")
    yard.effects.open("orphan2")
    (parent,) = warm_parents(worker)
    parent.kill()

    assert yard.final(id).result["attempt"] == 2
    assert yard.final(once).error.type == "outcome_unknown"
    assert not is_alive(yard.started("orphan").pid)


@pytest.mark.ci
def test_a_frozen_warm_parent_is_replaced(yard, worker):
    id = yard.start("by_attempt", "stuck")
    yard.effects.open("stuck2")
    (parent,) = warm_parents(worker)
    parent.suspend()
    os.kill(yard.started("stuck").pid, signal.SIGKILL)

    assert yard.final(id).result["attempt"] == 2
    assert not is_alive(parent.pid)


def test_short_calls_do_not_wait_behind_a_long_one_that_was_claimed_with_them(yard):
    assert all(each.ok for each in yard.client.map("work", [{"tag": "quick"}] * 200))
    calls = [{"tag": "long", "gate": "long"}] + [{"tag": "short"}] * 50
    results = yard.client.map("work", calls, ordered=False)

    assert all(next(results).result["tag"] == "short" for _ in range(50))
    yard.effects.open("long")
    assert next(results).ok
    assert len(yard.effects.starts("short")) == 50
