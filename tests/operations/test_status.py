import getpass
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager

import httpx
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from callyard import Call, Client
from callyard.cli.main import main
from callyard.monitoring.exporter import Exporter
from tests.operations.watching import EVERYDAY
from tests.rig import callyard, eventually

MIX = [
    *[Call({"a": 1, "b": 2}, tool="add")] * 14,
    Call({"seconds": 0.05}, tool="nap"),
    Call({"failures": 1}, tool="flaky"),
    Call({"failures": 9}, tool="flaky"),
    Call({"failures": 1, "how": "execution"}, tool="flaky"),
    Call({"a": "one"}, tool="add"),
    Call({}, tool="made_up"),
]


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


@contextmanager
def running(*arguments):
    """A command that does not end by itself, and its output."""
    with subprocess.Popen([sys.executable, "-m", "callyard", *arguments], stdout=subprocess.PIPE, text=True) as run:
        try:
            yield run
        finally:
            run.terminate()


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.ci)])
def test_after_a_mixed_run_with_a_worker_killed_the_metrics_equal_the_results(rig, count):
    server = rig.server()
    workers = [rig.worker(server.url, EVERYDAY, env={"lease": 1}, wait=False) for _ in range(2)]
    names = {each.wait_ready().records()[-1]["worker"]: each for each in workers}
    client = rig.own(Client(server.url))
    doomed, results = client.submit("nap", {"seconds": 25}).id, []

    def holder():
        latest = client.audit(doomed)[-1]
        return latest.event == "running" and names[latest.detail]

    eventually(holder)
    for result in client.map("add", MIX * (count // len(MIX)), ordered=False, window=200):
        results.append(result)
        if len(results) == count // 3:
            eventually(holder).kill()
    eventually(lambda: client.result(doomed).attempts > 1)
    results.append(client.cancel(doomed))

    # On a busy machine, the survivor's short lease can lapse for a moment too.
    metrics = eventually(lambda: (now := client.metrics()).workers == 1 and now)
    errors = Counter(each.error.type for each in results if each.error)
    assert (metrics.total, metrics.succeeded) == (count + 1, count + 1 - errors.total())
    assert (metrics.failed, metrics.errors) == (errors.total(), errors)
    assert (metrics.running, metrics.queue_depth) == (0, 0)
    assert metrics.retries == sum(each.event == "retrying" for each in client.audit(limit=10 * count)) > 0
    by_tool = Counter((each.tool.replace("made_up", "(unknown)"), each.ok) for each in results)
    assert {tool: (each.succeeded, each.failed) for tool, each in metrics.tools.items()} == {
        tool: (by_tool[tool, True], by_tool[tool, False]) for tool, _ in by_tool
    }


def test_status_gives_the_same_figures_in_each_form(watched):
    client, url = watched.client, watched.server.url
    assert [client.call("picture", arguments).ok for arguments in ({}, {}, {"size": 1})] == [
        True,
        True,
        False,
    ]

    figures = json.loads(callyard("status", "--json", "--url", url).stdout)["tools"]["picture"]
    assert (figures["total"], figures["errors"], figures["run_time"]["count"]) == (3, {"validation": 1}, 2)
    assert re.search(r"picture +3 +66\.6% +1 ", callyard("status", "--url", url).stdout)
    with running("metrics", "--url", url, "--port", "0") as exporter:
        printed = callyard("status", "--prometheus", "--url", url).stdout
        served = httpx.get(exporter.stdout.readline().split()[-1], timeout=30, trust_env=False).text
    for scraped in map(samples, (printed, served, watched.flower.http.get("/metrics").text)):
        assert scraped["callyard_calls_total", "picture"] == 3
        assert scraped["callyard_errors_total", "picture", "validation"] == 1
        assert scraped["callyard_run_seconds_bucket", "67.108864", "picture"] == 2
        assert scraped["callyard_run_seconds_sum", "picture"] == figures["run_time"]["total"]


def test_the_exporter_listens_on_ipv6(watched):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no IPv6 loopback.")
    with Exporter(watched.client, "::1", 0) as exporter:
        threading.Thread(target=exporter.handle_request, daemon=True).start()
        served = httpx.get(f"http://[::1]:{exporter.server_port}/metrics", timeout=30, trust_env=False)
    assert "callyard_workers" in served.text


def test_invented_names_and_callers_make_no_labels(watched):
    for index in range(5):
        watched.client.call(f"invented_{index}", caller=f"invented_{index}")
    text = watched.flower.http.get("/metrics").text
    assert "invented" not in text
    assert samples(text)["callyard_errors_total", "(unknown)", "not_found"] >= 5


@pytest.mark.ci
def test_watch_shows_what_changes(watched):
    with running("status", "--watch", "--json", "--url", watched.server.url) as watch:
        before = json.loads(watch.stdout.readline())["total"]
        watched.client.call("echo")
        assert any(json.loads(line)["total"] > before for line in watch.stdout)


def test_audit_follows_a_call_to_its_end(watched):
    id = watched.client.submit("refund", {"order_id": "A-1", "amount": 1}, caller="ada").id
    with running("audit", id, "--follow", "--url", watched.server.url) as follower:
        lines = [follower.stdout.readline()]
        watched.client.approve(id, by="grace")
        lines += follower.stdout
        assert follower.wait() == 0

    events = list(map(json.loads, lines))
    assert [each["event"] for each in events] == [
        "awaiting_approval",
        "approved",
        "queued",
        "running",
        "success",
    ]
    assert (events[0]["caller"], events[1]["detail"]) == ("ada", "grace")
    latest = callyard("audit", "--limit", 2, "--url", watched.server.url).stdout
    assert latest.splitlines(keepends=True) == lines[-2:]


def test_a_user_without_a_name_is_audited_by_number(watched, monkeypatch):
    def getuser():
        raise OSError("No username set in the environment")

    monkeypatch.setattr(getpass, "getuser", getuser)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    id = watched.client.submit("refund", {"order_id": "A-1", "amount": 1}).id
    assert CliRunner().invoke(main, ["approvals", "--approve", id, "--url", watched.server.url]).exit_code == 0
    assert watched.client.wait(id, 20).ok
    assert watched.client.audit(id)[1].detail == f"uid {os.getuid()}"


def test_audit_of_an_unknown_call_says_so(watched):
    run = callyard("audit", "nothing", "--url", watched.server.url)
    assert (run.returncode, run.stdout) == (2, "")
    assert "nothing about 'nothing'" in run.stderr
