"""callyard installed away from its checkout, running somebody else's toolbox."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.apps.programs import all_ended, copy_checkout, family, path_with_only
from tests.rig import eventually

pytestmark = [pytest.mark.ci, pytest.mark.timeout(900)]

TOOLBOX = """
import os, time
from callyard import Toolbox

tools = Toolbox()

@tools.tool
def greet(name: str, gate: str) -> str:
    print("greeting", flush=True)
    while not os.path.exists(gate):
        time.sleep(0.02)
    return f"Hello, {name}"
"""


def run(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True)


@pytest.fixture(scope="module")
def source(module_rig):
    folder = copy_checkout(module_rig.folder / "source")
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "All", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(module_rig, source):
    run(sys.executable, "-m", "build", "--outdir", module_rig.folder / "dist", source)
    (wheel,) = module_rig.folder.glob("dist/*.whl")
    return wheel


@pytest.fixture(scope="module", params=["wheel", "git"])
def start_call(request, source, wheel, tmp_path_factory):
    """Starts `callyard call greet --local` in a user's project, where there is no Redis on PATH."""
    home = tmp_path_factory.mktemp(request.param)
    origin = wheel.as_uri() if request.param == "wheel" else f"git+file://localhost{source}"
    run(sys.executable, "-m", "venv", home / "venv")
    run(home / "venv/bin/pip", "install", "--quiet", f"callyard[embedded] @ {origin}")
    (home / "project").mkdir()
    (home / "project/greetings.py").write_text(TOOLBOX)
    env = os.environ | {"PATH": path_with_only(home / "bin", "rm"), "PYTHONPATH": ""}

    def start_call(**arguments):
        command = [
            home / "venv/bin/callyard",
            "call",
            "greet",
            json.dumps(arguments),
            "--local",
            "greetings:tools",
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=home / "project", env=env, text=True, **pipes)

    return start_call


def family_once_greeting(call):
    assert any("greeting" in line for line in call.stderr)
    processes = family(call)
    assert "valkey-server" in [each.name() for each in processes]
    return processes


def test_wheel_holds_only_the_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"callyard"}
    assert {"callyard/py.typed", "callyard/store/lua/submit.lua"} <= set(names)


def test_own_toolbox_runs_and_no_process_is_left(start_call, tmp_path):
    with start_call(name="world", gate=str(tmp_path / "go")) as call:
        processes = family_once_greeting(call)
        (tmp_path / "go").touch()
        assert json.loads(call.stdout.read())["result"] == "Hello, world"
    assert call.returncode == 0
    eventually(lambda: all_ended(processes))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_no_process_is_left_after_an_interruption(start_call, tmp_path, number):
    with start_call(name="world", gate=str(tmp_path / "never")) as call:
        processes = family_once_greeting(call)
        call.send_signal(number)
        assert call.wait(20) != 0
        eventually(lambda: all_ended(processes))
