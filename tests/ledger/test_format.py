"""The stored format. If a change to it fails a test here, raise `keys.FORMAT` and see make_sample.py."""

import re

import msgspec
import pytest

from callyard import Client, SetupError
from callyard.states import FINAL, TRANSITIONS
from callyard.store import keys
from callyard.store.records import Record
from tests.ledger.inspection import Snapshot, problems
from tests.ledger.make_sample import LARGE, LONG, SAMPLE, load
from tests.rig import ROOT, eventually


@pytest.fixture
def client(server):
    load(server.redis, SAMPLE.read_text())
    with Client(server.url) as client:
        yield client


def test_the_first_connection_marks_the_ledger_with_its_format(server):
    with Client(server.url) as client:
        assert client.tools() == []
    assert int(server.redis.get(keys.VERSION)) == keys.FORMAT


def test_clients_and_workers_refuse_another_format_and_change_nothing(rig, server):
    server.redis.set(keys.VERSION, keys.FORMAT + 1)
    worker = rig.worker(server.url, "tests.ledger.sample_tools:tools", wait=False)

    with Client(server.url) as client, pytest.raises(SetupError, match=f"format {keys.FORMAT + 1}"):
        client.submit("plain", {})
    assert worker.process.wait(60) == 2
    assert "Upgrade callyard" in worker.logs()
    assert server.redis.keys() == [keys.VERSION.encode()]


@pytest.mark.usefixtures("client")
def test_the_sample_has_every_status_and_no_field_that_is_no_longer_read(server):
    sample = Snapshot(server.redis)
    fields = {name for packed in sample.under(keys.CALL).values() for name in msgspec.msgpack.decode(packed)}

    assert sample.problems() == []
    assert {call.status for call in sample.calls.values()} == TRANSITIONS.keys() - {"new"} | FINAL
    assert fields == set(Record.__struct_fields__)


def test_a_client_reads_the_sample(client):
    success, error = client.result("success"), client.result("error")
    assert (success.result, success.attempts, success.usage.memory_mb) == ("done", 2, 2.0)
    assert (error.error.type, error.error.message) == ("execution", "It went wrong.")
    assert client.result("large").result == LARGE
    assert client.result("running").progress == {"done": 1, "total": 2}
    assert [(each.id, each.arguments) for each in client.approvals()] == [("parked", {"tag": "sample"})]
    assert [(each.tool, each.caller) for each in client.permissions()] == [("gated", "ann")]
    assert [len(each.attempts) for each in client.failed(type="execution")] == [2]
    assert [each.event for each in client.audit("retrying")] == ["queued", "running", "retrying"]
    assert client.tool("gated").options.approval
    assert client.get_batch("batch").progress().total == 3
    metrics = client.metrics()
    assert (metrics.succeeded, metrics.failed, metrics.running, metrics.queue_depth) == (3, 2, 3, 8)


def test_a_worker_finishes_the_open_calls_of_the_sample(rig, server, client):
    rig.worker(server.url, "tests.ledger.sample_tools:tools", env={"lease": 1.5})
    client.approve("parked")

    for id in ("running", "rated", "approved", "parked", "batch.0", "batch.1", "batch.2"):
        assert client.wait(id, timeout=30).result == {"tag": "sample"}
    assert client.wait("long", timeout=30).result == {"tag": LONG}
    assert client.result("paying").error.type == "outcome_unknown"
    eventually(lambda: server.redis.exists("celery-task-meta-stock"))
    assert problems(server.redis) == []


def test_the_diagram_in_the_docs_is_the_table_of_transitions():
    diagram = re.search(r"```mermaid(.*?)```", (ROOT / "docs/guarantees.md").read_text(), re.DOTALL)[1]
    arrows = re.findall(r"(\S+) --> (\w+)", diagram.replace("[*] -->", "new -->"))

    assert sorted(arrows) == sorted((old, new) for old, news in TRANSITIONS.items() for new in news)
