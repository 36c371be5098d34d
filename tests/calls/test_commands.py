import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from callyard import Client
from tests.rig import callyard, eventually, free_port, is_running

KIT = """
import os, time
from callyard import Toolbox

tools = Toolbox(env=["GREETING"])

@tools.tool
def greet(name: str, seconds: float = 0) -> str:
    print("greeting", name)
    time.sleep(seconds)
    return f"{os.environ.get('GREETING')}, {name}"
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "kit.py").write_text(KIT)
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfGREETING=Hello\r\n")
    return tmp_path


def start(project, *arguments):
    command = [sys.executable, "-m", "callyard", *arguments]
    return subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_call_runs_a_local_toolbox_with_its_env_file(project):
    done = callyard("call", "greet", '{"name": "world"}', "--local", "kit:tools", cwd=project)
    assert (done.returncode, json.loads(done.stdout)["result"]) == (0, "Hello, world")
    assert "greeting world" in done.stderr
    assert {each.name for each in project.iterdir()} <= {"kit.py", ".env", "__pycache__"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, None])
def test_no_process_is_left_however_a_local_call_ends(project, number):
    arguments = json.dumps({"name": "x", "seconds": 25 if number else 1})
    with start(project, "call", "greet", arguments, "--local", "kit.py") as command:
        assert "greeting x" in command.stderr.readline()
        family = psutil.Process(command.pid).children(recursive=True)
        assert len(family) >= 4
        if number:
            command.send_signal(number)
        assert "Traceback" not in command.stderr.read()
    eventually(lambda: not any(map(is_running, family)))


@pytest.mark.parametrize(
    ("source", "target", "advice"),
    [
        (KIT, "kitt:tools", "There is no module 'kitt'"),
        (KIT, "kit:tool", "Use kit:tools"),
        (KIT, "missing.py", "There is no file"),
        ("import nothing_installed", "kit.py", "(kit.py, line 1): ModuleNotFoundError"),
        ("def broken(:", "kit", "SyntaxError"),
        ("x = 1", "kit", "has no toolbox"),
        (KIT + "os.environ['HOME_TOWN']", "kit", "Toolbox(env=[...])"),
    ],
)
def test_toolbox_that_cannot_load_gets_one_line_of_advice(project, source, target, advice):
    (project / "kit.py").write_text(source)
    done = callyard("tools", "--local", target, cwd=project, env={"HOME_TOWN": "here"})
    assert (done.returncode, done.stdout) == (2, "")
    assert advice in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("command", [["tools"], ["worker", "kit.py"]])
def test_unreachable_redis_gets_one_line_of_advice(project, command):
    env = {"CALLYARD_URL": f"redis://127.0.0.1:{free_port()}", "CALLYARD_UNAVAILABLE_AFTER": "0.3"}
    done = callyard(*command, cwd=project, env=env)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "Start it, or set CALLYARD_URL" in done.stderr


def test_bad_setting_is_named():
    done = callyard("tools", env={"CALLYARD_LEASE": "long"})
    assert done.returncode == 2
    assert "CALLYARD_LEASE" in done.stderr


def test_commands_follow_a_call_through_approval_failure_and_retry(fleet):
    def run(*arguments, status=0):
        done = callyard(*arguments, "--url", fleet.server.url)
        assert done.returncode == status, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    (parked,) = run("call", "refund", '{"order_id": "A", "amount": 1}', "--no-wait", "--caller", "shell")
    unanswered = callyard("approvals", "--ask", "--caller", "shell", "--url", fleet.server.url, input="")
    assert (unanswered.returncode, "still wait" in unanswered.stderr) == (2, True)
    assert [call["id"] for call in run("approvals", "--caller", "shell")] == [parked["id"]]
    run("approvals", "--deny", parked["id"], "--reason", "no")
    assert run("result", parked["id"], status=1)[0]["error"]["type"] == "denied"
    assert parked["id"] in [call["id"] for call in run("failed", "--tool", "refund")]
    assert parked["id"] not in str(run("retry", "--tool", "echo", "--type", "denied"))
    assert run("failed", "--type", "nothing", status=2) == []
    (again,) = run("retry", parked["id"])
    run("approvals", "--approve", again["id"], "--always")
    assert run("result", again["id"], "--wait")[0]["result"] == "refunded 1 on A"
    assert {"tool": "refund", "caller": "shell"} in run("approvals", "--standing")
    run("approvals", "--revoke", "refund", "--caller", "shell")
    assert run("cancel", again["id"])[0]["status"] == "success"
    assert run("result", "nothing", status=2) == []


def test_terminal_gets_a_table_in_which_text_stays_text(fleet):
    ours, theirs = pty.openpty()
    arguments = json.dumps({"value": "[bold]\x9b2J"})
    command = [sys.executable, "-m", "callyard", "call", "echo", arguments, "--url", fleet.server.url]
    subprocess.run(command, stdout=theirs, check=True, env=os.environ | {"COLUMNS": "160"})
    shown = os.read(ours, 2**16).decode()
    assert "attempts" in shown
    assert r'"[bold]\x9b2J"' in shown


def test_health_needs_a_worker_on_this_machine(fleet, rig):
    assert callyard("health", "--url", fleet.server.url).returncode == 0
    assert callyard("health", "--url", rig.server().url).returncode == 1


def test_dev_keeps_its_calls_across_restarts(project):
    ids = []
    for _ in range(2):
        with start(project, "dev", "kit.py") as dev:
            try:
                url = next(line for line in dev.stdout if "CALLYARD_URL=" in line).strip().partition("=")[2]
                with Client(url) as client:
                    ids.append(client.call("greet", {"name": "again"}).id)
                    assert client.result(ids[0]).result == "Hello, again"
            finally:
                dev.terminate()


def test_help_imports_nothing_heavy():
    code = "import sys; from callyard.cli.main import main;"
    code += "main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "worker" in loaded
    assert not {"pydantic", "redis", "celery", "rich"}.intersection(loaded)
