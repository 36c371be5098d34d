"""Every case gets its expected outcome through a real worker. The public files lie beside the checkout."""

import json
import os
from pathlib import Path

import pytest

from callyard import Call, local
from tests.rig import ROOT

PUBLIC = Path(os.environ.get("CASE_FILES", ROOT.parent / "shared" / "data"))

TOOLBOX = """
import json
from pathlib import Path
from callyard import Sandbox, Toolbox

cases = Path({path!r})
tools = Toolbox(sandbox=Sandbox(read_paths=[cases]))

def received(**arguments):
    return arguments

for number, line in enumerate(cases.read_text().splitlines()):
    case = json.loads(line)
    tools.add(received, name=f"n{{number}}.{{case.get('name', 'case')}}", description="", schema=case["schema"])
"""


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("case", read(ROOT / "tests/data/awkward-calls.jsonl"), ids=lambda case: case["case"])
def test_awkward_call(client, case):
    result = client.call("probe", case["arguments"])
    if case["expect"] is None:
        assert (result.error.type, result.attempts) == ("validation", 0)
        assert "parameter" not in case or case["parameter"] in [each.parameter for each in result.error.details]
    else:
        assert {name: result.result[name] for name in case["expect"]} == case["expect"]


@pytest.mark.ci
@pytest.mark.parametrize("name", ["bfcl-calls.jsonl", "json-schema-calls.jsonl"])
def test_public_cases(name, tmp_path):
    cases = read(PUBLIC / name)
    (tmp_path / "cases.py").write_text(TOOLBOX.format(path=str(PUBLIC / name)))
    calls = (Call(case["arguments"], tool=f"n{n}.{case.get('name', 'case')}") for n, case in enumerate(cases))
    with local(tmp_path / "cases.py") as client:
        outcomes = [result.error.type if result.error else result.result for result in client.map("", calls)]
    assert len(cases) > 700
    assert outcomes == ["validation" if case["expect"] is None else case["expect"] for case in cases]
