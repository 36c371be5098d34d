"""The short form of `make chaos`, and the proof that it can fail."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.chaos.fleet import FAULTS
from tests.chaos.soak import growth
from tests.chaos.verdict import judge
from tests.faults.effects import Effect
from tests.rig import ROOT


def chaos(tmp_path, arguments, **env):
    command = [sys.executable, "-m", "tests.chaos", "--workers=2", "--producers=2", *arguments.split()]
    env = os.environ | {"TMPDIR": str(tmp_path), **env}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def without(tmp_path, script, text, replacement):
    """A copy of the package with one safeguard taken out, as a PYTHONPATH."""
    shutil.copytree(ROOT / "src/callyard", tmp_path / "mutant/callyard")
    path = tmp_path / "mutant/callyard/store/lua" / script
    source = path.read_text()
    assert source.count(text) == 1
    path.write_text(source.replace(text, replacement))
    return str(tmp_path / "mutant")


@pytest.mark.ci
@pytest.mark.timeout(400)
def test_no_call_is_lost_or_doubled_under_every_kind_of_fault(tmp_path):
    run = chaos(tmp_path, f"--calls=5000 --faults={len(FAULTS)} --lease=2")

    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.ci
@pytest.mark.timeout(400)
def test_chaos_fails_without_fencing(tmp_path):
    mutant = without(tmp_path, "exchange.lua", " and call.worker == request.worker and call.attempt == attempt", "")
    arguments = "--calls=1500 --faults=3 --lease=1.5 --patience=8 --only freeze_worker_past_its_lease"
    run = chaos(tmp_path, arguments, PYTHONPATH=mutant)

    assert run.returncode == 1
    assert "result of an attempt that was taken away" in run.stdout, run.stdout + run.stderr


@pytest.mark.ci
@pytest.mark.timeout(400)
def test_chaos_fails_without_the_rescuer(tmp_path):
    mutant = without(tmp_path, "beat.lua", "rescue(renew())", "renew()")
    run = chaos(tmp_path, "--calls=1000 --faults=2 --lease=1.5 --patience=5 --only kill_worker", PYTHONPATH=mutant)

    assert run.returncode == 1
    assert " x lost: " in run.stdout, run.stdout + run.stderr


@pytest.mark.parametrize(
    ("tool", "told", "done", "problem"),
    [
        ("quick", [2, 2], "start1 start2 end2", None),
        ("quick", [], "start1", "lost"),
        ("quick", [1, 2], "start1 end1 start2 end2", "more than one final result"),
        ("quick", [1], "start1", "succeeded without running"),
        ("quick", [1], "start1 start1 end1", "one attempt started twice"),
        ("quick", [1], "start1 start2 end1", "result of an attempt that was taken away"),
        ("pay", [2], "start1 start2 end2", "at_most_once call started twice"),
    ],
)
def test_the_verdict_names_what_went_wrong(tool, told, done, problem):
    results = [{"tag": "a", "id": "1", "tool": tool, "status": "success", "result": ["a", n]} for n in told]
    effects = [Effect(word[:-1], "a", "1", int(word[-1]), 0, 0) for word in done.split()]

    assert list(judge(["a"], results, effects)) == ([f"{problem}: a"] if problem else [])


def test_the_soak_tells_a_leak_from_warming_up():
    samples = [{"warms up": 50 + min(n, 15), "leaks": 50 + n / 5} for n in range(60)]

    assert {name: is_flat for name, *_, is_flat in growth(samples)} == {"warms up": True, "leaks": False}
