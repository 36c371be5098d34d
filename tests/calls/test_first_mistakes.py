"""What a newcomer gets wrong is answered with what to write instead."""

import subprocess
import sys
from datetime import datetime

import pytest
from click.testing import CliRunner

import callyard
from callyard import Approval, Client, Sandbox, SetupError, Toolbox, embedded, terminal_approver
from callyard.cli.main import main

SCRIPT = """
import callyard

tools = callyard.Toolbox()

@tools.tool
def one() -> int:
    return 1

if {condition}:
    with callyard.local(__file__) as client:
        print(client.call("one").result)
"""


def run_script(folder, condition):
    (folder / "script.py").write_text(SCRIPT.format(condition=condition))
    return subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=20)


def test_a_script_can_be_its_own_toolbox(tmp_path):
    assert run_script(tmp_path, "__name__ == '__main__'").stdout == "1\n"


def test_a_script_without_a_main_guard_does_not_start_workers_without_end(tmp_path):
    done = run_script(tmp_path, "True")
    assert done.returncode == 1
    assert 'under `if __name__ == "__main__":`. (script.py, line 11)' in done.stderr


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"sandbox": "none"}, '"strict" or "off"'),
        ({"sandbox": False}, '"strict" or "off"'),
        ({"env_file": "missing.env"}, "There is no env_file 'missing.env'"),
        ({"data": __file__}, "Name a writable folder"),
    ],
)
def test_local_names_the_option_that_is_wrong(options, advice):
    with pytest.raises(SetupError, match=advice), callyard.local("kit.py", **options):
        pass


def test_git_is_told_to_ignore_only_a_data_folder_that_holds_nothing_else(tmp_path):
    (tmp_path / ".gitignore").write_text(".env\n")
    with embedded.server(tmp_path), embedded.server(tmp_path / "new"):
        assert (tmp_path / ".gitignore").read_text() == ".env\n"
        assert (tmp_path / "new" / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"network": "example.com"}, "Write network=['example.com']."),
        ({"network": [80]}, "or a list of hosts"),
        ({"network": ["https://example.com/"]}, 'is not a host. Write "example.com"'),
        ({"read_paths": "data"}, "Write read_paths=['data']."),
        ({"tcp_ports": 5432}, "Write tcp_ports=[5432]."),
        ({"netwrok": True}, 'Did you mean "network"?'),
        ({"level": "on"}, "'standard', 'strict' or 'off'"),
    ],
)
def test_a_mistake_in_a_sandbox_says_what_to_write(settings, advice):
    with pytest.raises(SetupError) as refusal:
        Sandbox(**settings)
    assert advice in str(refusal.value)


def test_a_sandbox_setting_given_as_an_option_is_pointed_to_the_sandbox():
    with pytest.raises(SetupError, match=r"Write sandbox=Sandbox\(network=\.\.\.\)"):
        Toolbox(network=True)


def test_a_client_refuses_a_toolbox_given_by_name():
    with pytest.raises(SetupError, match=r"callyard\.local"):
        Client(toolbox="kit.py")


def test_a_misspelt_command_is_offered_the_nearest():
    ended = CliRunner().invoke(main, ["stauts"])
    assert ended.exit_code == 2
    assert 'Did you mean "status"?' in ended.output


@pytest.mark.parametrize(("caller", "who"), [(None, "The agent"), ("ada", "'ada'")])
def test_the_approver_quotes_only_a_callers_own_name(monkeypatch, capsys, caller, who):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    now = datetime.now()
    terminal_approver(Approval(id="1", tool="refund", arguments={}, caller=caller, created=now, expires=now))
    assert capsys.readouterr().out.startswith(f"{who} wants to run refund")
