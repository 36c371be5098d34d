import json
import re
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from callyard import Client
from callyard.monitoring.rows import MAX_ROWS, MAX_WORKERS, Rows
from tests.operations.watching import EVERYDAY, USER, Flower
from tests.rig import ROOT, callyard, eventually, is_running


def test_a_call_is_one_row_with_its_state_runtime_retries_and_arguments(watched):
    client, flower = watched.client, watched.flower
    added, retried = client.call("add", {"a": 1, "b": 2}), client.call("flaky", {"failures": 1})
    failed = client.call("misbehave", {"how": "raise"})

    row = flower.row(added.id, "SUCCESS")
    assert (row["name"], json.loads(row["kwargs"]), row["retries"]) == ("add", {"a": 1, "b": 2}, 0)
    assert row["runtime"] == added.usage.seconds
    assert flower.row(retried.id, "SUCCESS")["retries"] == 1
    assert flower.row(failed.id, "FAILURE")["exception"] == f"execution: {failed.error.message}"


def test_calls_that_no_worker_had_get_rows_too(watched):
    client, flower = watched.client, watched.flower
    refused, invented = client.call("add", {"a": "one"}), client.call("made_up", {})
    cancelled = client.cancel(client.submit("add", {"a": 1, "b": 2}, countdown=60).id)

    assert flower.row(refused.id, "FAILURE")["exception"].startswith("validation: ")
    assert flower.row(invented.id, "FAILURE")["name"] == "(unknown)"
    assert flower.row(cancelled.id, "REVOKED")["name"] == "add"
    assert len(flower.workers()) == 1


def test_long_arguments_are_cut(watched):
    long, huge = (watched.client.call("echo", {"value": "x" * size}) for size in (5000, 500_000))
    assert len(watched.flower.row(long.id, "SUCCESS")["kwargs"]) == 1003
    assert watched.flower.row(huge.id, "SUCCESS")["kwargs"] == "(500,012 bytes)"


@pytest.mark.parametrize("value", [10**40, "\x00\u2028\U0001f600", {"__type__": "x", "__value__": 1}])
def test_awkward_arguments_are_shown_as_they_are(watched, value):
    id = watched.client.call("echo", {"value": value}).id
    assert json.loads(watched.flower.row(id, "SUCCESS")["kwargs"]) == {"value": value}


def test_revoking_a_running_call_cancels_it(watched):
    client, flower = watched.client, watched.flower
    id = client.submit("sleep", {"seconds": 25}).id
    flower.row(id, "STARTED")
    eventually(lambda: flower.workers()[0]["active"] == 1)
    eventually(lambda: id in flower.http.get(f"/worker/{flower.workers()[0]['hostname']}").text)

    flower.http.post(f"/api/task/revoke/{id}?terminate=true").raise_for_status()

    assert client.wait(id, 20).error.type == "cancelled"
    flower.row(id, "REVOKED")
    eventually(lambda: flower.workers()[0]["active"] == 0)


def test_a_flood_is_sampled_but_keeps_its_failures_and_exact_counts(rig):
    server = rig.server()
    flower = rig.own(Flower(server.url, rig.folder))
    rig.worker(server.url, EVERYDAY, env={"flower_rate": 20})
    flower.wait_ready()

    items = [{"failures": int(index % 300 == 299), "how": "execution"} for index in range(3000)]
    results = list(rig.own(Client(server.url)).map("flaky", items))

    for failure in (each for each in results if not each.ok):
        # The ledger's row, which has no arguments, may come before the worker's.
        eventually(lambda id=failure.id: '"failures":1' in (flower.row(id, "FAILURE")["kwargs"] or ""))
    assert 0 < len({each.id for each in results if each.ok} & flower.rows().keys()) < 1500
    counts = {"task-received": 3000, "task-succeeded": 2990, "task-failed": 10, "active": 0}
    eventually(lambda: counts.items() <= flower.workers()[0].items())


@pytest.mark.ci
def test_flower_outlives_a_redis_restart_and_a_killed_worker_is_idle(rig):
    server = rig.server(durable=True)
    flower, worker = rig.own(Flower(server.url, rig.folder)), rig.worker(server.url, EVERYDAY)
    flower.wait_ready()
    server.kill()
    server.start()

    client = rig.own(Client(server.url))
    eventually(lambda: client.call("echo").ok and flower.rows(), timeout=60)
    client.submit("nap", {"seconds": 25})
    eventually(lambda: flower.workers()[0]["active"] == 1)
    worker.kill()
    eventually(lambda: {"status": False, "active": 0}.items() <= flower.workers()[0].items())


@pytest.mark.parametrize("auth", [None, (USER, "wrong")])
def test_without_the_login_nothing_is_shown_or_done(watched, auth):
    id = watched.client.submit("add", {"a": 1, "b": 2}, countdown=60).id
    pages = ["/", "/workers?json=1", "/tasks", f"/task/{id}", "/tasks/datatable", "/broker", "/metrics"]
    pages += ["/api/tasks", f"/api/task/info/{id}", "/api/workers", f"/api/task/revoke/{id}", "/nowhere"]
    with httpx.Client(base_url=watched.flower.url, auth=auth, timeout=30, trust_env=False) as stranger:
        answers = [stranger.request(method, page) for page in pages for method in ("GET", "POST")]
        assert stranger.get("/healthcheck").text == "OK"
    assert {(each.status_code, each.text) for each in answers} == {(401, "Log in first.")}
    assert watched.client.result(id).status == "queued"
    watched.client.cancel(id)


def test_flower_listens_only_on_loopback(watched):
    sockets = psutil.Process(watched.flower.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_what_flower_remembers_is_bounded():
    rows = Rows()
    for index in range(MAX_ROWS + 500):
        event = {"type": "task-succeeded", "uuid": str(index), "name": "add", "hostname": f"w{index // 10}"}
        rows.event(event | {"timestamp": 1, "local_received": 1, "clock": index})
    assert len(rows.tasks) == MAX_ROWS
    assert max(len(rows.workers), len(rows.counter), len(rows.tasks_by_worker)) <= MAX_WORKERS + 1


def test_a_login_without_a_password_is_refused(watched):
    run = callyard("flower", "--url", watched.server.url, env={"CALLYARD_FLOWER_LOGIN": "ada"})
    assert run.returncode == 2
    assert "user:password" in run.stderr


@pytest.mark.ci
def test_dev_starts_flower_with_a_new_login_although_its_port_is_taken(tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-m", "callyard", "dev", EVERYDAY, "--data", tmp_path / "data"]
    with socket.socket() as squatter, log.open("w") as output:
        with suppress(OSError):  # taken already
            squatter.bind(("127.0.0.1", 5555))
            squatter.listen()
        dev = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)
        try:
            pattern = r"Flower is at (\S+) \(log in with user (\w+), password (\S+)\)"
            address, *login = eventually(lambda: re.search(pattern, log.read_text()), timeout=60).groups()
            assert not address.endswith(":5555")
            with (
                Client(re.search(r"CALLYARD_URL=(\S+)", log.read_text())[1]) as client,
                httpx.Client(base_url=address, auth=tuple(login), timeout=30, trust_env=False) as http,
            ):
                eventually(lambda: client.call("echo").ok and http.get("/api/tasks").json())
                assert http.get("/broker").is_success
            children = psutil.Process(dev.pid).children(recursive=True)
        finally:
            dev.terminate()
            dev.wait()
    eventually(lambda: not any(map(is_running, children)))
