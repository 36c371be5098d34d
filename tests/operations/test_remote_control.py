import json
import subprocess
import sys

import pytest
from celery import Celery

from callyard import Client
from callyard.runtime.celery_app import make_app
from callyard.store.address import Address
from tests.operations.watching import EVERYDAY
from tests.rig import eventually


def ask(url, command, **arguments):
    """One worker's reply."""
    with Celery(broker=url, set_as_current=False) as app:
        (reply,) = app.control.broadcast(command, arguments, reply=True, limit=1, timeout=20)
    (answer,) = reply.values()
    return answer


def test_the_celery_command_reaches_the_worker(watched):
    command = [sys.executable, "-m", "celery", "-b", watched.server.url, "inspect", "ping", "--json"]
    name = watched.flower.workers()[0]["hostname"]
    run = subprocess.run([*command, "-d", name, "-t", "20"], capture_output=True, text=True, check=True)
    assert json.loads(run.stdout) == {name: {"ok": "pong"}}


def test_the_tools_are_the_registered_tasks(watched):
    assert ask(watched.server.url, "registered") == sorted(each.name for each in watched.client.tools())


@pytest.mark.parametrize(("command", "more"), [("revoke", {}), ("terminate", {"signal": "KILL"})])
def test_a_running_call_is_active_until_it_is_revoked(watched, command, more):
    url, id = watched.server.url, watched.client.submit("sleep", {"seconds": 25}).id
    (call,) = eventually(lambda: ask(url, "active"))
    assert (call["id"], call["name"], json.loads(call["kwargs"])) == (id, "sleep", {"seconds": 25})
    assert call["worker_pid"] in [each.pid for each in watched.worker.descendants()]
    assert ask(url, "reserved") == []
    assert ask(url, "query_task", ids=[id, "other"]).keys() == {id}

    reply = ask(url, command, task_id=[id, "other"], **more)

    assert reply == {"ok": "1 cancelled, 0 had ended, 1 not in the ledger"}
    assert watched.client.result(id).error.type == "cancelled"
    eventually(lambda: ask(url, "active") == [])


def test_stats_count_calls_by_tool(watched):
    before = ask(watched.server.url, "stats")["total"].get("whoami", 0)
    assert all(each.ok for each in watched.client.map("whoami", [{}] * 25))
    eventually(lambda: ask(watched.server.url, "stats")["total"].get("whoami") == before + 25)


@pytest.mark.parametrize("command", ["conf", "report", "stats"])
def test_no_reply_holds_the_password(watched, command):
    reply = json.dumps(ask(watched.server.url, command))
    assert str(watched.server.port) in reply
    assert watched.server.password not in reply


def test_the_configuration_hides_sentinels_passwords_too():
    address = Address.parse("sentinel://:planted@127.0.0.1:1,127.0.0.1:2/main/0?sentinel_password=planted")
    app = make_app(address)
    assert "planted" not in f"{app.conf.table()} {app.bugreport()}"


def test_a_command_that_would_do_nothing_says_so(watched):
    reply = ask(watched.server.url, "rate_limit", task_name="add", rate_limit="1/s")
    assert "tool's options" in reply["error"]


def test_shutdown_lets_a_running_call_finish(rig):
    server = rig.server()
    worker = rig.worker(server.url, EVERYDAY)
    with Client(server.url) as client, Celery(broker=server.url, set_as_current=False) as app:
        id = client.submit("sleep", {"seconds": 1}).id
        eventually(lambda: ask(server.url, "active") or client.result(id).final)
        app.control.shutdown()
        assert worker.process.wait(30) == 0
        assert (client.result(id).status, client.result(id).attempts) == ("success", 1)
        assert client.metrics().workers == 0
