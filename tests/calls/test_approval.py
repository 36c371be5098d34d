import io
import itertools

import pytest

from callyard import Client, Decision, Step, Toolbox, terminal_approver
from tests.rig import eventually

REFUND = {"order_id": "A-1", "amount": "12.5"}
_callers = itertools.count()


@pytest.fixture
def caller():
    return f"gated-{next(_callers)}"


def test_parked_call_runs_with_the_arguments_that_were_shown(client, caller):
    view = client.bind(caller=caller)
    parked = view.submit("refund", REFUND)
    assert parked.status == "awaiting_approval"
    (shown,) = view.approvals()
    assert (shown.id, shown.arguments, shown.caller) == (parked.id, {"order_id": "A-1", "amount": 12.5}, caller)
    view.approve(parked.id, by="operator")
    assert view.deny(parked.id).error is None
    assert view.wait(parked.id).result == "refunded 12.5 on A-1"
    assert view.approvals() == []
    assert ("approved", "operator") in [(event.event, event.detail) for event in view.audit(parked.id)]


def test_denial_reaches_the_model_with_its_reason(client):
    id = client.submit("refund", REFUND).id
    denied = client.deny(id, "too much")
    assert (denied.error.type, denied.attempts) == ("denied", 0)
    assert "denied by user: too much" in denied.error.message
    assert client.approve(id) == denied


def test_unanswered_call_expires(client):
    assert client.call("refund", REFUND, expires=0.2).error.type == "expired"


def test_always_is_a_standing_permission_for_one_caller_until_revoked(fleet, caller):
    asked = []

    def approver(call):
        asked.append(call.id)
        return "always"

    with Client(fleet.server.url, caller=caller, approver=approver) as client:
        assert all(result.ok for result in client.map("refund", [REFUND] * 3))
        assert len(asked) == 1
        assert client.submit("refund", REFUND).status == "queued"
        assert client.submit("refund", REFUND, caller="someone else", expires=1).status == "awaiting_approval"
        assert ("refund", caller) in [(each.tool, each.caller) for each in client.permissions()]
        assert client.revoke("refund")
        assert client.submit("refund", REFUND, expires=1).status == "awaiting_approval"


def test_async_approver_decides_and_a_broken_one_allows_nothing(fleet, caller):
    async def strict(call):
        return Decision("deny", "not today")

    with Client(fleet.server.url, approver=strict) as client:
        assert "not today" in client.call("refund", REFUND).error.message
    with Client(fleet.server.url, approver=lambda call: "yes please") as client:
        view = client.bind(caller=caller)
        with pytest.raises(ValueError, match="An approver returns"):
            view.call("refund", REFUND)
        assert [call.error.type for call in eventually(view.failed)] == ["cancelled"]


def test_no_route_skips_the_gate(fleet, client, caller):
    lax = Toolbox()
    lax.add(lambda **_: None, name="refund", description="", schema={"type": "object"})
    with Client(client.url, toolbox=lax) as sly:
        assert sly.submit("refund", REFUND, expires=1).status == "awaiting_approval"
    view = client.bind(caller=caller)
    batch = view.batch(
        [Step("add", {"a": 1, "b": 2}, "sum"), Step("refund", {"order_id": "B"}, inputs={"amount": "sum"})]
    )
    (shown,) = eventually(view.approvals)
    assert shown.arguments == {"order_id": "B", "amount": 3}
    view.deny(shown.id)
    assert batch.wait()[1].error.type == "denied"
    assert view.retry(shown.id).status == "awaiting_approval"


def test_call_queued_before_its_tool_was_gated_is_parked_when_claimed(rig):
    lax, url = Toolbox(), rig.server().url
    lax.add(lambda **_: None, name="refund", description="", schema={"type": "object"})
    with Client(url, toolbox=lax) as client:
        id = client.submit("refund", REFUND).id
        rig.worker(url, "tests.toolboxes.everyday:tools")
        assert [call.id for call in eventually(client.approvals)] == [id]
        assert client.result(id).attempts == 0


@pytest.mark.parametrize(("typed", "answer"), [("y\n", "allow"), ("A\n", "always"), ("\nwhy\n", "deny"), ("", "deny")])
def test_terminal_prompt_shows_arguments_as_text(client, caller, monkeypatch, capsys, typed, answer):
    view = client.bind(caller=caller)
    view.submit("refund", {"order_id": "\x9b2J\u202eA", "amount": 1}, expires=5)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert terminal_approver(view.approvals()[0]).answer == answer
    assert r"\x9b2J\u202eA" in capsys.readouterr().out
