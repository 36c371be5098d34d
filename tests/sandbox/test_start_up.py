"""A toolbox's top-level code runs under its policy."""

import pytest

import callyard
from tests.sandbox.world import SECRET

TOOLBOX = """
from pathlib import Path
from callyard import Sandbox, Toolbox

{top}
tools = Toolbox(env=["KEY"], sandbox=Sandbox({policy}))

@tools.tool
async def act() -> str:
    return {result}
"""


def write_toolbox(folder, top, result="''", policy=""):
    (folder / ".env").write_text(f"KEY={SECRET}\nOTHER=1")
    (folder / "prompt.txt").write_text("prompt")
    (folder / "starter.py").write_text(TOOLBOX.format(top=top, result=result, policy=policy))
    return folder / "starter.py"


@pytest.mark.parametrize(("file", "hint"), [("prompt.txt", "read_paths"), (".env", "--env-file")])
def test_an_import_that_the_policy_stops_names_what_would_help(tmp_path, file, hint):
    toolbox = write_toolbox(tmp_path, f"Path(__file__).with_name({file!r}).read_text()")
    with pytest.raises(callyard.SetupError, match=hint), callyard.local(toolbox):
        pass


def test_a_read_at_the_top_of_a_module_is_not_taken_for_a_write(tmp_path):
    toolbox = write_toolbox(tmp_path, "open(Path(__file__).with_name('prompt.txt')).read()")
    with pytest.raises(callyard.SetupError, match="read_paths"), callyard.local(toolbox):
        pass


def test_a_variable_that_is_not_set_at_import_says_where_to_set_it(tmp_path):
    toolbox = write_toolbox(tmp_path, "import os; os.environ['NEVER_SET']")
    with pytest.raises(callyard.SetupError, match=r"'NEVER_SET'.*--env-file"), callyard.local(toolbox):
        pass


def test_what_is_set_up_at_import_serves_the_runners(tmp_path, sites):
    top = "import ctypes.util, httpx, os; libc = ctypes.util.find_library('c'); http = httpx.AsyncClient()"
    page = f"(await http.get('http://localhost:{sites.plain.port}/')).text"
    result = f"str([libc, {page}, len(os.environ['KEY']), os.getenv('OTHER')])"
    toolbox = write_toolbox(tmp_path, top, result, policy="network=['localhost']")
    with callyard.local(toolbox, env_file=tmp_path / ".env") as client:
        assert client.call("act", {}).result == str(["libc.so.6", "hello", len(SECRET), None])
