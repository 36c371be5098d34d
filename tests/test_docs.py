"""The docs' examples run, their links lead somewhere, and the reference leaves nothing out."""

import os
import re
import shlex
import subprocess
import sys
from typing import get_args

import pytest

from callyard import local
from callyard.cli.main import main
from callyard.errors import ErrorType
from callyard.settings import Settings
from callyard.specs import ToolOptions
from tests.rig import ROOT, callyard

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_STEPS = [ROOT / "README.md", ROOT / "docs/quickstart.md"]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(source, folder, url, cwd=ROOT):
    script = folder / "example.py"
    script.write_text(source)
    env = os.environ | {"CALLYARD_URL": url, "PYTHONPATH": str(cwd)}
    env |= dict.fromkeys(["OPENAI_AGENTS_DISABLE_TRACING", "PYDANTIC_AI_NO_VERSION_CHECK"], "1")
    done = subprocess.run([sys.executable, script], cwd=cwd, env=env, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def url(module_rig):
    url = module_rig.server().url
    module_rig.worker(url, "workers.tools:tools")
    return url


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and p not in FIRST_STEPS], ids=lambda page: page.name)
def test_examples_run(page, url, tmp_path):
    run("\n".join(blocks(page)), tmp_path, url)


@pytest.mark.parametrize("page", FIRST_STEPS, ids=lambda page: page.name)
def test_first_steps_work_outside_the_checkout(page, tmp_path):
    toolbox, *examples = blocks(page)
    (tmp_path / "kit.py").write_text(toolbox)
    (command,) = re.findall(r"^callyard (call .*--local kit.py)", page.read_text(), re.MULTILINE)
    assert callyard(*shlex.split(command), cwd=tmp_path).returncode == 0
    with local(tmp_path / "kit.py") as client:
        run("\n".join(examples), tmp_path, client.url, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_reference_is_complete():
    reference = (ROOT / "docs/reference.md").read_text()
    names = [f"`CALLYARD_{name.upper()}`" for name in Settings.model_fields]
    names += [f"`{name}`" for name in get_args(ErrorType)] + [f"`callyard {name}" for name in main.list_commands(None)]
    assert [name for name in names if name not in reference] == []
    tools = (ROOT / "docs/tools.md").read_text()
    assert [name for name in ToolOptions.model_fields if f"`{name}`" not in tools] == []
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
