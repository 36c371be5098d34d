import pytest

from callyard.store import keys
from tests.operations.test_remote_control import ask
from tests.operations.watching import WEBHOOK_SECRET, agent_span
from tests.rig import eventually

SECRET = "planted-password"
MARKUP = '<img src=x onerror="document.title=1">'


def test_a_planted_secret_appears_nowhere(watched):
    client, flower, url = watched.client, watched.flower, watched.server.url
    with agent_span() as agent:
        failed = client.call("login", {"user": "ada", "password": SECRET})
        echoed = client.call("echo", {"value": {"api_key": SECRET, "note": f"my key is {SECRET}"}})
        variables = client.call("variables")
        refused = client.call("login", {"user": "ada", "password": [SECRET]})
    results = [failed, echoed, variables, refused]
    assert [each.error and each.error.type for each in results] == ["execution", None, None, "validation"]

    for result in results:
        flower.row(result.id, "SUCCESS" if result.ok else "FAILURE")
    eventually(lambda: ("execution_failed", refused.id) in watched.receiver.seen(), timeout=60)
    eventually(lambda: ("execution_completed", echoed.id) in watched.receiver.seen(), timeout=60)
    pages = ["/", "/broker", "/metrics", "/api/tasks", "/api/workers?refresh=1"]
    worker_page = f"/worker/{flower.workers()[0]['hostname']}"
    eventually(lambda: flower.http.get(worker_page).is_success)
    pages += [worker_page, *(f"/task/{each.id}" for each in results)]
    places = {page: flower.http.get(page).raise_for_status().text for page in pages} | {
        "errors": f"{failed} {refused} {variables} {client.failed()}",
        "the worker's log": watched.worker.logs(),
        "Flower's log": flower.logs(),
        "audit": str(watched.server.redis.xrange(keys.AUDIT)),
        "spans": str(watched.collector.trace(agent, 9)),
        "webhooks": str(watched.receiver.received),
        "metrics": str(client.metrics()),
        "conf": str(ask(url, "conf")),
    }

    assert "logging in with *** ***" in places["the worker's log"]
    assert "my key is ***" in places[f"/task/{echoed.id}"]
    for secret in (SECRET, "planted-shop-key", "planted-url-key", watched.server.password, WEBHOOK_SECRET):
        assert [place for place, text in places.items() if secret in text] == [], secret


@pytest.mark.parametrize(("tool", "state"), [("echo", "SUCCESS"), (MARKUP, "FAILURE")])
def test_markup_stays_text(watched, tool, state):
    id = watched.client.call(tool, {"value": MARKUP}).id
    watched.flower.row(id, state)
    page = watched.flower.http.get(f"/task/{id}").text
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
