import csv
import json
import os
import random
import signal
import subprocess

import pytest

from callyard import Client
from callyard.store import keys
from tests.rig import callyard, eventually

TOOLBOX = "tests.files.toolbox:tools"


@pytest.fixture(scope="module")
def server(module_rig):
    server = module_rig.server()
    module_rig.worker(server.url, TOOLBOX)
    return server


@pytest.fixture
def latch(tmp_path_factory):
    """A call that is given this as `until` cannot end before the test touches it."""
    return tmp_path_factory.mktemp("latch") / "open"


def write_rows(folder, delays, last_until=""):
    path = folder / "in.csv"
    rows = "\n".join(f"{n},{delay}," for n, delay in enumerate(delays))
    path.write_text(f"n,seconds,until\n{rows}{last_until}\n")
    return path


def stamps(output):
    with output.open(encoding="utf-8-sig", newline="") as file:
        if output.suffix == ".csv":
            return [(int(row["index"]), json.loads(row["result"])) for row in csv.DictReader(file)]
        return [(row["index"], row["result"]) for row in map(json.loads, file)]


def successes(server):
    with Client(server.url) as client:
        return sum(event.event == "success" for event in client.audit(limit=10**6))


def stop_at(process, output, size, how=signal.SIGKILL):
    def is_there():
        written = output.read_bytes() if output.exists() else b""
        return len(written) >= size and b"torn" not in written

    eventually(lambda: process.poll() is not None or is_there(), 60)
    process.send_signal(how)
    return process.wait()


@pytest.mark.parametrize("name", ["out.jsonl", pytest.param("out.csv", marks=pytest.mark.ci)])
def test_killed_at_random_points_each_row_runs_once_and_is_written_once_in_order(server, start, tmp_path, latch, name):
    rows, chance, output = 1500, random.Random(name), tmp_path / name
    arguments = [write_rows(tmp_path, [0.02] * rows, latch), "--tool", "stamp", "-o", output, "--url", server.url]
    ran_before, kept_before = successes(server), set(server.redis.scan_iter(f"{keys.CALL}*"))
    for attempt, size in enumerate(sorted(chance.sample(range(100 * rows), 3))):
        process = start(*arguments, "--window", 40, *["--resume"][:attempt])
        assert stop_at(process, output, size) == -signal.SIGKILL
        with output.open("ab") as file:
            file.write(b'{"id": "torn' if name == "out.jsonl" else b'9,9,stamp,success,"torn\r\n')
    latch.touch()
    assert callyard("run", *arguments, "--resume").returncode == 0
    assert [(index, result["n"]) for index, result in stamps(output)] == [(n, n) for n in range(rows)]
    assert successes(server) - ran_before == rows
    assert sorted(os.listdir(tmp_path)) == ["in.csv", name]
    assert set(server.redis.scan_iter(f"{keys.CALL}*")) <= kept_before


def test_only_the_same_run_is_resumed_and_a_fresh_one_gets_nothing_from_it(server, start, tmp_path):
    rows, output = write_rows(tmp_path, [0, 600, 0]), tmp_path / "out.jsonl"
    arguments = [rows, "--tool", "stamp", "-o", output, "--url", server.url]
    process = start(*arguments, stderr=subprocess.PIPE, text=True)
    eventually(lambda: output.exists() and output.stat().st_size, 60)
    assert "Another run is writing" in callyard("run", *arguments, "--resume").stderr
    assert stop_at(process, output, 1, signal.SIGINT) == 130
    assert "--resume" in process.stderr.read()
    (first,) = stamps(output)

    assert "its run had --tool 'stamp'" in callyard("run", *arguments, "--resume", "--tool", "book").stderr
    write_rows(tmp_path, [0, 0, 0])
    assert "the input has changed" in callyard("run", *arguments, "--resume").stderr
    assert stamps(output) == [first]

    assert callyard("run", *arguments, "--overwrite").returncode == 0
    assert len(stamps(output)) == 3
    assert first not in stamps(output)


def test_resuming_a_complete_run_runs_nothing_and_keeps_its_exit_status(server, tmp_path):
    output = tmp_path / "out.csv"
    arguments = [
        "run",
        write_rows(tmp_path, [0, "bad"]),
        "--tool",
        "stamp",
        "-o",
        output,
        "--url",
        server.url,
    ]
    assert callyard(*arguments, "--resume").returncode == 1
    written, again = output.read_bytes(), callyard(*arguments, "--resume")
    assert (again.returncode, output.read_bytes()) == (1, written)
    assert "already complete" in again.stderr
    write_rows(tmp_path, [0, 0])
    assert "the input has changed" in callyard(*arguments, "--resume").stderr


def test_resumed_steps_are_the_same_batch(server, start, tmp_path, latch):
    steps = [{"tool": "stamp", "arguments": each} for each in ({"n": 0}, {"n": 1, "until": str(latch)})]
    (tmp_path / "steps.json").write_text(json.dumps({"steps": steps}))
    output, before = tmp_path / "out.jsonl", successes(server)
    arguments = [tmp_path / "steps.json", "-o", output, "--url", server.url]
    assert stop_at(start(*arguments), output, 1) == -signal.SIGKILL
    latch.touch()
    assert callyard("run", *arguments, "--resume").returncode == 0
    assert [result["n"] for _, result in stamps(output)] == [0, 1]
    assert successes(server) - before == 2


@pytest.mark.ci
def test_a_local_run_keeps_results_that_were_finished_but_not_written(start, tmp_path):
    calls = [
        {"tool": "stamp", "arguments": {"n": 0}},
        {"tool": "refund", "arguments": {"order_id": "A"}},
        *({"tool": "stamp", "arguments": {"n": n}} for n in range(2, 50)),
    ]
    (tmp_path / "in.json").write_text(json.dumps(calls))
    output = tmp_path / "out.jsonl"
    arguments = [tmp_path / "in.json", "-o", output, "--local", TOOLBOX]
    process = start(*arguments, stdin=subprocess.PIPE)

    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.glob("out.jsonl.resume/**/*.aof"))

    eventually(lambda: all(b'{"n":%d,"stamp"' % n in stored() for n in range(2, 50)), 60)
    stop_at(process, output, 1)
    before = stored()
    assert callyard("run", *arguments, "--resume", input="y\n").returncode == 0
    _, refund, *rest = (result for _, result in stamps(output))
    assert (refund, len(rest)) == ("refunded A", 48)
    assert all(result["stamp"].encode() in before for result in rest)
    assert sorted(os.listdir(tmp_path)) == ["in.json", "out.jsonl"]
