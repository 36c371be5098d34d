import json
import subprocess
import sys
import uuid
from base64 import b64encode
from pathlib import Path

import pytest

from callyard import UnknownCall
from tests.rig import eventually


@pytest.fixture(scope="module")
def celery(watched):
    """Evaluates an expression in a stock producer's process."""
    command = [sys.executable, "-P", Path(__file__).with_name("stock_producer.py"), watched.server.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield evaluate
    assert process.returncode == 0


def once_recorded(client, id):
    def look():
        try:
            return client.result(id)
        except UnknownCall:
            return None

    return eventually(look)


def test_a_task_is_a_call_under_the_same_id(celery, watched):
    id = celery("app.send_task('add', kwargs={'a': 1, 'b': '2'}, queue='callyard').id")
    result = celery(f"app.AsyncResult({id!r}).get(20)")
    assert (result["id"], result["status"], result["result"]) == (id, "success", 3)
    assert result == watched.client.result(id).model_dump(mode="json")


def test_a_group_gives_its_results_in_order(celery):
    results = celery("group(tool('add', a=a, b=1) for a in range(30))().get(20)")
    assert [each["result"] for each in results] == list(range(1, 31))


def test_the_same_id_sent_again_runs_once(celery, watched):
    celery("[tool('add', a=a, b=0).apply_async(task_id='repeated').id for a in (1, 1, 1)]")
    assert celery("tool('echo').delay().get(20) and app.AsyncResult('repeated').get(20)")["result"] == 1
    assert [each.event for each in watched.client.audit("repeated")] == ["queued", "running", "success"]


def test_a_large_result_arrives_whole(celery):
    assert celery("len(tool('text', size=200_000).delay().get(20)['result'])") == 200_000


def test_a_countdown_waits_in_the_ledger(celery, watched):
    late = celery("tool('add', a=1, b=1).apply_async(countdown=600).id")
    once_recorded(watched.client, late)
    assert celery("tool('add', a=1, b=1).apply_async(countdown=0.2).get(20)")["result"] == 2
    assert watched.client.result(late).status == "queued"
    celery(f"app.AsyncResult({late!r}).revoke()")
    assert celery(f"app.AsyncResult({late!r}).get(20)")["error"]["type"] == "cancelled"


def test_a_task_revoked_before_its_message_arrives_never_runs(celery):
    id = str(uuid.uuid4())
    celery(f"app.control.revoke({id!r}, reply=True, limit=1, timeout=20)")
    result = celery(f"tool('add', a=1, b=1).apply_async(task_id={id!r}).get(20)")
    assert (result["error"]["type"], result["attempts"]) == ("cancelled", 0)


@pytest.mark.parametrize(
    ("task", "type", "words"),
    [
        ("tool('add', a='one', b=2).delay()", "validation", "a"),
        ("tool('ad', a=1, b=2).delay()", "not_found", "add"),
        ("app.send_task('add', args=[1, 2])", "validation", "named arguments"),
        ("app.send_task('add', kwargs={'a': 1, 'b': 2}, serializer='pickle')", "validation", "as JSON"),
        ("tool('misbehave', how='raise').delay()", "execution", "bad luck"),
        ("chain(tool('echo'), tool('echo'), tool('echo'))()", "validation", "Client.batch"),
        ("chain(tool('echo'), group(tool('echo'), tool('echo')))().results[1]", "validation", "Client.batch"),
        ("chord([tool('echo'), tool('echo')])(tool('echo'))", "validation", "Client.batch"),
        ("tool('echo').apply_async(link=tool('echo'))", "validation", "Client.batch"),
        ("tool('echo').apply_async(link_error=tool('echo'))", "validation", "Client.batch"),
    ],
)
def test_what_cannot_succeed_gets_an_error_result(celery, task, type, words):
    error = celery(f"polled({task}).get(1)")["error"]
    assert error["type"] == type
    assert words in error["message"]


def test_approval_applies(celery, watched):
    id = celery("tool('refund', order_id='A-1', amount=5).delay().id")
    assert once_recorded(watched.client, id).status == "awaiting_approval"
    watched.client.approve(id)
    assert celery(f"app.AsyncResult({id!r}).get(20)")["result"] == "refunded 5 on A-1"


def test_an_argument_shaped_like_one_of_kombus_objects_is_plain_data(celery, watched):
    value = {"__type__": "nonsense", "__value__": [1]}
    id = celery(f"tool('echo', value={value}).delay().id")
    once_recorded(watched.client, id)
    assert watched.client.wait(id, 20).result == value


BODY = json.dumps([[], {"value": "planted-body"}, {}])


def message(text=BODY, *, without=(), envelope=None, properties=None, **headers):
    whole = {
        "body": b64encode(text if isinstance(text, bytes) else text.encode()).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"task": "echo", "id": str(uuid.uuid4()), **headers},
        "properties": {
            "body_encoding": "base64",
            "delivery_tag": str(uuid.uuid4()),
            "delivery_info": {"exchange": "", "routing_key": "callyard"},
            **(properties or {}),
        },
        **(envelope or {}),
    }
    for part in (whole, whole.get("headers"), whole["properties"]):
        for name in without if isinstance(part, dict) else ():
            part.pop(name, None)
    return json.dumps(whole)


MALFORMED = {
    "not JSON": "planted-body",
    "not UTF-8": b"\xff\xfeplanted-body",
    "empty": "",
    "null": "null",
    "a list": '["planted-body"]',
    "a marked object": '{"__type__": "planted-body", "__value__": 1}',
    "no properties": '{"body": "planted-body"}',
    "no body": message(without=["body"]),
    "no delivery tag": message(without=["delivery_tag"]),
    "no headers": message(without=["headers"]),
    "headers that are text": message(envelope={"headers": "planted-body"}),
    "no id": message(without=["id"]),
    "no task": message(without=["task"]),
    "an id that is a list": message(id=["planted-body"]),
    "bad base64": message(envelope={"body": "planted-body!x"}),
    "an unknown encoding": message(properties={"body_encoding": "rot13"}),
    "an unknown compression": message(compression="application/x-nothing"),
    "a body that is not JSON": message("planted-body"),
    "a body that is not UTF-8": message(b'[[], {"value": "planted-body\xff"}, {}]'),
    "a body of another shape": message('{"value": "planted-body"}'),
    "a body nested without end": message("[" * 100_000 + "planted-body"),
    "a bad eta": message(eta="planted-body"),
    "an eta out of range": message(eta="9999-01-01T00:00:00+00:00"),
    "a bad expiry": message(expires=7),
}


@pytest.mark.parametrize("kind", MALFORMED)
def test_a_malformed_message_is_counted_and_the_worker_goes_on(celery, watched, kind):
    before = watched.client.metrics().dropped_messages
    watched.server.redis.lpush("callyard", MALFORMED[kind])

    assert celery("tool('add', a=1, b=1).delay().get(20)")["result"] == 2
    eventually(lambda: watched.client.metrics().dropped_messages == before + 1)
    assert "planted-body" not in watched.worker.logs()
    assert b64encode(BODY.encode()).decode() not in watched.worker.logs()


def test_a_bad_time_limit_is_ignored_like_any_other(celery, watched):
    watched.server.redis.lpush("callyard", message("[[], {}, {}]", id="limited", timelimit="soon"))
    assert celery("app.AsyncResult('limited').get(20)")["status"] == "success"
