import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.rig import ROOT, callyard

ADD = '{"tool": "add", "arguments": {"a": 1, "b": 2}}\n'


@pytest.fixture
def run(fleet, tmp_path):
    return lambda *arguments, **options: callyard("run", *arguments, "--url", fleet.server.url, cwd=tmp_path, **options)


def results(text):
    return [json.loads(line) for line in text.splitlines()]


def test_bad_rows_keep_their_places_and_the_rest_run(run):
    ran = run("-", input=f'{ADD}\n{{"tool": "add", \n{{"tool": "ad"}}\n{ADD}')
    assert [(each["index"], each["line"], each["result"] or each["error"]["type"]) for each in results(ran.stdout)] == [
        (0, 1, 3),
        (1, 3, "validation"),
        (2, 4, "not_found"),
        (3, 5, 3),
    ]
    assert ran.returncode == 1
    assert ran.stderr.endswith("2 succeeded, 2 failed.\n  validation: 1\n  not_found: 1\n")


@pytest.mark.parametrize(
    ("opening", "row"),
    [("", '{{"a": {}, "b": 1}}\n'), ("a;b\n", "{};1\n"), ("[\n", '{{"a": {}, "b": 1}},\n')],
)
def test_results_come_out_while_standard_input_stays_open(fleet, start, opening, row):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    process = start("-", "--tool", "add", "--url", fleet.server.url, **pipes)
    process.stdin.write(opening)
    for number in range(3):
        process.stdin.write(row.format(number))
        assert json.loads(process.stdout.readline())["result"] == number + 1
    process.terminate()
    assert process.wait() == 143


def test_steps_pipe_their_results(run, tmp_path):
    steps = [
        {"tool": "add", "arguments": {"b": 10}, "inputs": {"a": "first"}},
        {"tool": "add", "arguments": {"a": 1, "b": 2}, "name": "first"},
    ]
    (tmp_path / "steps.json").write_text(json.dumps({"steps": steps}, indent=1))
    assert run("steps.json", "-o", "out.jsonl").returncode == 0
    assert [each["result"] for each in results((tmp_path / "out.jsonl").read_text())] == [13, 3]
    assert sorted(os.listdir(tmp_path)) == ["out.jsonl", "steps.json"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-o", "old.jsonl"], "old.jsonl exists"),
        (["-o", "old.jsonl", "--resume"], "Cannot resume"),
        (["-o", "old.jsonl", "--overwrite", "--tool", "ad"], 'Did you mean "add"'),
        (["-o", "link.jsonl", "--overwrite"], "The output is the input"),
        (["-o", "nowhere/out.jsonl"], "There is no folder"),
        (["--resume"], "--resume needs"),
        (["--caller", "two\nlines"], "caller must be printable"),
    ],
)
def test_a_run_that_cannot_start_changes_no_file(run, tmp_path, arguments, said):
    (tmp_path / "in.jsonl").write_text(ADD)
    (tmp_path / "old.jsonl").write_text("precious\n")
    (tmp_path / "link.jsonl").symlink_to("in.jsonl")
    ran = run("in.jsonl", *arguments)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert said in ran.stderr
    left = {each.name: each.read_text() for each in tmp_path.iterdir()}
    assert left == {"in.jsonl": ADD, "link.jsonl": ADD, "old.jsonl": "precious\n"}


def test_a_reader_that_leaves_ends_the_run_quietly(fleet, start, tmp_path):
    (tmp_path / "in.jsonl").write_text(ADD * 3000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = start(tmp_path / "in.jsonl", "--window", 50, "--url", fleet.server.url, **pipes)
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_terminal_gets_a_table_and_a_progress_bar(fleet, start, tmp_path):
    (tmp_path / "in.jsonl").write_text(ADD + '{"tool": "nap", "arguments": {"seconds": 0.6}}\n')
    screen, terminal = pty.openpty()
    process = start(tmp_path / "in.jsonl", "--url", fleet.server.url, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as output, suppress(OSError):
        while piece := output.read(4096):
            shown += piece
    assert process.wait() == 0
    assert re.search(r"1 +add +success +3", shown.decode())
    assert re.search(r"rows  \d+/s  0 failed  0:00:\d\d left", shown.decode())


def test_a_local_run_asks_for_approval_without_spoiling_its_output(tmp_path):
    (tmp_path / "in.csv").write_text("order_id\nA\nB\n")
    options = ["--tool", "refund", "--window", 1, "--local", "tests.files.toolbox:tools"]
    ran = callyard("run", tmp_path / "in.csv", *options, input="y\nn\ntoo late\n")
    allowed, denied = results(ran.stdout)
    assert (allowed["result"], denied["error"]["type"]) == ("refunded A", "denied")
    assert "wants to run refund" in ran.stderr


@pytest.mark.ci
def test_the_documented_examples_run(tmp_path):
    examples = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.S)
    command = f'callyard() {{ {shlex.quote(sys.executable)} -m callyard "$@"; }}\n'
    (tmp_path / "workers").symlink_to(ROOT / "workers")
    ran = subprocess.run(["sh", "-ec", command + "".join(examples)], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stderr.count(" 0 failed.") == "".join(examples).count("callyard run")
