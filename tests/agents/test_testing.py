import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

TOOLS = """
import os
from callyard import Toolbox

tools = Toolbox(env=["REGION", "REAL_KEY"], approval=True)

@tools.tool
def variables() -> list[str | None]:
    return [os.environ.get("REGION"), os.environ.get("REAL_KEY")]
"""
CONFTEST = """
from callyard.testing import client_fixture

client = client_fixture("shop:tools", env={"REGION": "north"})
"""
TESTS = """
import os, pathlib, pytest

@pytest.mark.parametrize("n", range(2))
def test_each_starts_at_a_clean_gate(client, n):
    with pathlib.Path("urls").open("a") as urls:
        print(client.url, file=urls)
    assert client.approvals() == client.permissions() == []
    client.submit("variables")
    call = client.submit("variables", key="the same")
    assert call.status == "awaiting_approval"
    client.approve(call.id, always=True)
    assert client.wait(call.id).result == ["north", None]
    assert "REGION" not in os.environ
"""


def test_a_users_tests_share_one_worker_and_nothing_else(tmp_path):
    files = {"shop.py": TOOLS, "conftest.py": CONFTEST, "test_shop.py": TESTS, ".env": "REAL_KEY=real-key"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout + run.stderr
    [url] = set((tmp_path / "urls").read_text().split())
    assert not Path(unquote(url.removeprefix("unix://"))).exists()
