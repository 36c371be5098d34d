import errno
import re
from dataclasses import replace

import pytest

from producer import demo
from tests.apps.programs import run_module

OUTCOMES = ["success", "validation", "success", "timeout"]


def outcomes(output):
    return re.findall(r"^  (\w+): ", output, re.MULTILINE)


def lose_landlock():
    """From here on, the kernel answers as one without Landlock does."""
    import pyseccomp

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
    rules.load()


def test_demo_shows_a_success_a_refusal_a_retry_and_a_timeout():
    done = run_module("producer.demo")
    assert (done.returncode, done.stderr) == (0, "")
    assert outcomes(done.stdout) == OUTCOMES
    assert "attempt 3" in done.stdout
    assert "sandbox off" not in done.stdout


@pytest.mark.ci
def test_demo_says_so_and_goes_on_where_the_kernel_cannot_confine():
    done = run_module("producer.demo", preexec_fn=lose_landlock)
    assert done.returncode == 0, done.stderr
    assert "no Landlock" in done.stdout
    assert "goes on with the sandbox off" in done.stdout
    assert outcomes(done.stdout) == OUTCOMES


@pytest.mark.ci
def test_demo_fails_if_a_scene_does_not_happen(monkeypatch, capsys):
    monkeypatch.setattr(demo, "SCENES", [replace(demo.SCENES[2], rates_failures=[])])
    for name in ("RATES_URL", "no_proxy", "CALLYARD_LOG_LEVEL"):
        monkeypatch.setenv(name, "")  # so that what the demo sets is undone
    assert demo.main() == 1
    assert "Expected success after 3 attempts" in capsys.readouterr().err
