import json
import re

import jsonschema_rs
import pytest

from tests.gateway.running import REFUND, head, refusal
from tests.rig import eventually


def test_call_that_waits_gives_the_final_result(api):
    response = api.call("ada", "add", {"a": 2, "b": "3"})
    assert (response.status_code, response.json()["status"], response.json()["result"]) == (200, "success", 5)


def test_submitted_call_is_polled_and_long_polled(api):
    accepted = api.call("ada", "add", {"a": 1, "b": 1}, wait=0, countdown=0.3)
    assert accepted.status_code == 202
    path = f"/v1/calls/{accepted.json()['id']}"
    assert api.ask("ada", "GET", f"{path}?wait=20").json()["result"] == 2
    assert api.ask("ada", "GET", path).json()["result"] == 2


def test_wait_that_runs_out_leaves_the_call_to_be_cancelled(api):
    waited = api.call("ada", "nap", {"seconds": 25}, wait=0.05)
    assert waited.status_code == 202
    cancelled = api.ask("ada", "POST", f"/v1/calls/{waited.json()['id']}/cancel")
    assert (cancelled.status_code, cancelled.json()["error"]["type"]) == (200, "cancelled")


def test_token_fixes_caller_and_context(api):
    seen = api.call("ada", "whoami").json()["result"]
    assert (seen["caller"], seen["context"]) == ("ada", {"tenant": "north"})
    assert refusal(api.call("ada", "whoami", caller="bob")) == (400, "bad_request")
    assert refusal(api.call("ada", "whoami", context={"tenant": "south"})) == (400, "bad_request")


def test_token_lists_and_runs_only_its_tools(api):
    listed = api.ask("bob", "GET", "/v1/tools").json()
    assert [tool["name"] for tool in listed] == ["add", "refund", "shop.lookup_order"]
    assert "sandbox" not in json.dumps(listed)
    assert api.ask("bob", "GET", "/v1/tools/refund").json()["approval"] is True
    assert refusal(api.ask("bob", "GET", "/v1/tools/echo")) == (404, "not_found")
    assert api.call("bob", "echo").json()["error"]["type"] == "not_found"


def test_validate_converts_or_says_what_is_wrong(api):
    def validate(arguments):
        return api.ask("ada", "POST", "/v1/validate", json={"tool": "add", "arguments": arguments}).json()

    assert validate({"a": "1", "b": 2}) == {"valid": True, "arguments": {"a": 1, "b": 2}, "errors": []}
    assert [error["parameter"] for error in validate({"a": 1})["errors"]] == ["b"]


def test_idempotency_key_names_one_call_of_one_caller(api):
    def call(who, a):
        return api.call(who, "add", {"a": a, "b": 1}, headers={"Idempotency-Key": "sum"}).json()

    assert call("ada", 1)["id"] == call("ada", 1)["id"] != call("bob", 1)["id"]
    assert "already used" in call("ada", 2)["error"]["message"]
    assert refusal(api.call("ada", "echo", headers={"Idempotency-Key": "k" * 257})) == (400, "bad_request")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ('{"value": 1, "value": 2}', "given twice"),
        (json.dumps('{"value": 1, "value": 2}'), "given twice"),
        (json.dumps('{"value": NaN}'), "finite"),
        (json.dumps('{"value": [1'), "cut off"),
        ('{"value": 1e999}', "finite"),
        ('{"value": ' + "[" * 70 + "]" * 70 + "}", "nested"),
    ],
)
def test_models_json_is_judged_by_the_checker(api, arguments, complaint):
    body = f'{{"tool": "echo", "arguments": {arguments}}}'
    error = api.ask("ada", "POST", "/v1/calls", content=body).json()["error"]
    assert error["type"] == "validation"
    assert complaint in error["message"]


def test_big_integer_comes_back_exactly(api):
    assert api.call("ada", "echo", {"value": 10**40 + 1}).json()["result"] == 10**40 + 1


def test_providers_turn_is_answered_in_its_format(api):
    names = [each["name"] for each in api.ask("bob", "GET", "/v1/definitions?format=anthropic").json()]
    use = {"type": "tool_use", "id": "t1", "name": names[-1], "input": {"order_id": "A-1"}}
    (item,) = api.ask("bob", "POST", "/v1/answer", json={"tool_calls": [use]}).json()
    assert item["tool_use_id"] == "t1"
    assert "shipped" in json.dumps(item["content"])


@pytest.mark.parametrize("calls", [[{"choices": {"a": 1}}], [{"type": "tool_use", "name": "echo"}] * 257])
def test_malformed_or_endless_turn_is_a_bad_request(api, calls):
    assert refusal(api.ask("ada", "POST", "/v1/answer", json={"tool_calls": calls})) == (400, "bad_request")


def test_caller_never_sees_a_traceback(api):
    response = api.call("ada", "misbehave", {"how": "raise"})
    assert "bad luck" in response.text
    assert "Traceback" not in response.text
    assert "everyday.py" not in response.text


def test_another_callers_id_is_as_unknown_as_a_wrong_one(api):
    id = api.call("ada", "refund", REFUND, wait=0).json()["id"]
    for method, rest in [("GET", ""), ("GET", "?wait=5"), ("POST", "/cancel")]:
        assert refusal(api.ask("bob", method, f"/v1/calls/{id}{rest}")) == (404, "not_found")
    assert refusal(api.ask("ada", "GET", "/v1/calls/nonsense?wait=5")) == (404, "not_found")
    assert api.ask("ada", "GET", f"/v1/calls/{id}").json()["status"] == "awaiting_approval"


def decide(api, who, id, answer, **fields):
    return api.ask(who, "POST", f"/v1/approvals/{id}", json={"answer": answer, **fields})


def test_agent_cannot_approve_its_own_call(api):
    id = api.call("ada", "refund", REFUND, wait=0).json()["id"]
    assert refusal(decide(api, "ada", id, "allow")) == (403, "forbidden")
    assert refusal(api.ask("ada", "GET", "/v1/approvals")) == (403, "forbidden")
    assert refusal(api.call("boss", "refund", REFUND)) == (403, "forbidden")
    assert api.ask("ada", "GET", f"/v1/calls/{id}").json()["status"] == "awaiting_approval"


def test_approver_sees_the_arguments_and_the_first_answer_stands(api, client):
    id = api.call("ada", "refund", REFUND, wait=0).json()["id"]
    shown = {call["id"]: call["arguments"] for call in api.ask("boss", "GET", "/v1/approvals").json()}
    assert shown[id] == REFUND
    assert decide(api, "boss", id, "allow").status_code == 200
    assert refusal(decide(api, "boss", id, "deny")) == (409, "conflict")
    assert api.ask("ada", "GET", f"/v1/calls/{id}?wait=20").json()["result"] == "refunded 5 on A-1"
    assert any("boss" in repr(event) for event in client.audit(id))


def test_denial_reaches_the_agent_with_its_reason(api):
    id = api.call("ada", "refund", REFUND, wait=0).json()["id"]
    assert decide(api, "boss", id, "deny", reason="too much").json() == {"id": id, "status": "error"}
    assert "denied by user: too much" in api.ask("ada", "GET", f"/v1/calls/{id}").json()["error"]["message"]


def test_approver_decides_only_for_its_callers_and_tools(api):
    adas, bobs = (api.call(who, "refund", REFUND, wait=0).json()["id"] for who in ("ada", "bob"))
    assert [call["id"] for call in api.ask("bobs-boss", "GET", "/v1/approvals").json()] == [bobs]
    assert api.ask("shop-boss", "GET", "/v1/approvals").json() == []
    assert refusal(decide(api, "bobs-boss", adas, "allow")) == (404, "not_found")
    assert refusal(decide(api, "shop-boss", bobs, "allow")) == (404, "not_found")


def test_standing_permission_is_listed_and_revoked(api):
    decide(api, "boss", api.call("bob", "refund", REFUND, wait=0).json()["id"], "always")
    assert api.call("bob", "refund", REFUND).json()["status"] == "success"
    assert api.ask("bobs-boss", "GET", "/v1/permissions").json() == [{"tool": "refund", "caller": "bob"}]
    assert api.ask("shop-boss", "DELETE", "/v1/permissions/refund").json() == {"revoked": False}
    assert api.ask("boss", "DELETE", "/v1/permissions/refund?caller=bob").json() == {"revoked": True}
    assert api.call("bob", "refund", REFUND, wait=0).json()["status"] == "awaiting_approval"


@pytest.mark.parametrize("path", ["/v1/calls?wait=60", "/v1/answer"])
def test_hanging_up_cancels_a_call_whose_id_nobody_has(api, client, path):
    use = {"type": "tool_use", "id": "t1", "name": "refund", "input": REFUND}
    body = json.dumps({"tool_calls": [use]} if "answer" in path else {"tool": "refund", "arguments": REFUND})
    with api.open(head("carol", "POST", path, f"Content-Length: {len(body)}") + body):
        (parked,) = eventually(client.bind(caller="carol").approvals)
    assert client.wait(parked.id, 20).error.type == "cancelled"


def test_openapi_describes_what_every_route_gives(api):
    document = api.http.get("/openapi.json").json()
    id = api.call("ada", "refund", REFUND, wait=0).json()["id"]
    values = {"id": id, "name": "add", "tool": "refund"}
    bodies = {
        "validate_call": {"tool": "add", "arguments": {}},
        "submit_call": {"tool": "add", "arguments": '{"a": 1, "b": 2}', "priority": 1},
        "answer_turn": {"tool_calls": [{"type": "tool_use", "id": "1", "name": "echo", "input": {}}]},
        "decide_call": {"answer": "deny"},
    }

    def fits(part, value):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        return jsonschema_rs.is_valid(schema, value)

    operations = [(path, method, each) for path, item in document["paths"].items() for method, each in item.items()]
    assert len(operations) == 12
    for path, method, operation in sorted(operations, key=lambda each: each[0].endswith("cancel")):
        assert re.findall(r"{(\w+)}", path) == [p["name"] for p in operation["parameters"] if p["in"] == "path"]
        body = bodies.get(operation["operationId"])
        assert fits(operation["requestBody"], body) if body else "requestBody" not in operation
        query = {p["name"]: "openai" for p in operation["parameters"] if p["in"] == "query" and p["required"]}
        right, wrong = ("ada", "boss") if operation["security"] == [{"token": ["call"]}] else ("boss", "ada")
        for who, statuses in [("nobody", [401]), (wrong, [403]), (right, [200, 202])]:
            response = api.ask(who, method, path.format(**values), json=body, params=query)
            assert response.status_code in statuses, (path, response.text)
            assert fits(operation["responses"][str(response.status_code)], response.json()), path
