import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from callyard import Client, Sandbox
from tests.apps.programs import run_module
from tests.rig import ROOT, callyard
from workers import documents, orders

DOLLARS_TO_EUROS = {"amount": 100, "source": "usd", "target": "EUR"}


def failure(result):
    assert result.error, result
    return f"{result.error.type}: {result.error.message}"


def test_each_tool_has_only_the_grant_that_it_needs(shop, client):
    assert {spec.name: spec.options.sandbox for spec in client.tools()} == {
        "calculate": Sandbox(),
        "convert": Sandbox(network=[shop.rates.url.removeprefix("http://")]),
        "lookup_order": Sandbox(read_paths=[orders.ORDERS_FILE]),
        "read_file": Sandbox(read_paths=[documents.FOLDER]),
        "refund_order": Sandbox(read_paths=[orders.ORDERS_FILE]),
    }


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2+2", 4),
        (" -2 * (3 + 4) ** 2 ", -98),
        ("7 / 2 + 7 // 2 + 7 % 2", 7.5),
        ("2 ** -1", 0.5),
        ("2 ** 100", 2**100),
        ("(-1) ** 10 ** 999", 1),
        ("round(sqrt(2) * pi, 3)", 4.443),
        ("max(1, abs(-5), log(e))", 5),
    ],
)
def test_calculator_gives_the_value(client, expression, value):
    result = client.call("calculate", {"expression": expression}).result
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("9**9**9", "too large"),
        ("(-9)**9**9", "too large"),
        ("(9**999)**999", "too large"),
        ("9**999 * 9**999", "too large"),
        ("2.5 ** 5000", "too large"),
        ("round(5, -10**9)", "too large"),
        ("1e999 - 1e999", "too large"),
        ("1/0", "divides by zero"),
        ("0 ** -1", "divides by zero"),
        ("sqrt(-1)", "has no value"),
        ("sqrt()", "has no value"),
        ("(-8) ** 0.5", "not a real number"),
        ("1 << 10**10", "not allowed"),
        ("'a' * 10**10", "not allowed"),
        ("__import__('os')", "not allowed"),
        ("(1).real", "not allowed"),
        ("True + 1", "not allowed"),
        ("2 +", "not an arithmetic expression"),
        ("", "not an arithmetic expression"),
        (f"[{'-' * 490}1]", "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_calculator_says_what_it_cannot_do(client, expression, complaint):
    error = client.call("calculate", {"expression": expression}).error
    assert error.type == "execution"
    assert complaint in error.message


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("calculate", {"expression": "1+" * 300 + "1"}),
        ("lookup_order", {}),
        ("convert", DOLLARS_TO_EUROS | {"source": "../admin"}),
        ("convert", DOLLARS_TO_EUROS | {"amount": -1}),
        ("read_file", {"path": "returns.md\0"}),
        ("refund_order", {"order_id": "A-1001", "amount": 0}),
    ],
)
def test_malformed_argument_is_refused_before_it_is_queued(client, tool, arguments):
    result = client.submit(tool, arguments)
    assert (result.error.type, result.attempts) == ("validation", 0)


def test_order_is_found_however_its_number_is_typed(client):
    order = client.call("lookup_order", {"order_id": " a-1001"}).result
    assert (order["order_id"], order["status"], order["total"]) == ("A-1001", "shipped", 249.5)


def test_unknown_order_is_named(client):
    assert "execution: There is no order 'B-7'" in failure(client.call("lookup_order", {"order_id": "B-7"}))


def test_refund_waits_for_a_person(client):
    parked = client.submit("refund_order", {"order_id": "A-1001", "amount": 20})
    assert parked.status == "awaiting_approval"
    client.approve(parked.id)
    note = {"reference": parked.id, "order_id": "A-1001", "amount": 20, "currency": "USD"}
    assert client.wait(parked.id).result == note


@pytest.mark.parametrize(
    ("order_id", "complaint"),
    [("A-1001", "At most 249.50 USD"), ("A-1004", "nothing to refund"), ("B-7", "no order")],
)
def test_approval_does_not_make_a_wrong_refund_right(client, order_id, complaint):
    parked = client.submit("refund_order", {"order_id": order_id, "amount": 250})
    client.approve(parked.id)
    assert complaint in failure(client.wait(parked.id))


def test_conversion_uses_the_service_and_its_key(client):
    converted = {"amount": 100, "source": "USD", "target": "EUR", "rate": 0.92, "converted": 92}
    assert client.call("convert", DOLLARS_TO_EUROS).result == converted


@pytest.mark.parametrize("side", ["source", "target"])
def test_unknown_currency_is_named_and_not_retried(client, side):
    result = client.call("convert", DOLLARS_TO_EUROS | {side: "XYZ"})
    assert failure(result).startswith("execution: No such currency: XYZ.")
    assert result.attempts == 1


@pytest.mark.parametrize("status", [429, 503, 200], ids=["busy", "down", "no rates in the answer"])
def test_passing_failure_of_the_service_is_retried(shop, client, status):
    shop.rates.failures.append(status)
    result = client.call("convert", DOLLARS_TO_EUROS)
    assert (result.status, result.attempts) == ("success", 2)


def test_wrong_key_is_reported_and_not_shown(shop, client, monkeypatch):
    monkeypatch.setattr(shop.rates, "key", "another-key")
    result = client.call("convert", DOLLARS_TO_EUROS)
    assert "check RATES_KEY" in failure(result)
    assert "planted" not in result.model_dump_json()
    assert result.attempts == 1


def test_document_is_read(client):
    assert "30 days" in client.call("read_file", {"path": "returns.md"}).result


@pytest.mark.parametrize("path", ["missing.md", "", "returns.md/more", "é" * 255], ids=lambda path: path[:20])
def test_missing_document_gets_the_list(client, path):
    assert "returns.md, shipping.md" in failure(client.call("read_file", {"path": path}))


@pytest.mark.parametrize("path", ["../orders.json", "../../tools.py", __file__], ids=lambda p: Path(p).name)
def test_path_outside_the_folder_is_refused(client, path):
    assert client.call("read_file", {"path": path}).error.type == "security"


@pytest.fixture(scope="module")
def awkward_client(module_rig):
    """The sandbox is off, the rates service is down, and the documents are not all documents."""
    folder = module_rig.folder / "documents"
    folder.mkdir()
    (module_rig.folder / "secret").write_text("planted")
    (folder / "link").symlink_to("../secret")
    (folder / "picture").write_bytes(b"\xff\xd8")
    (folder / "long").write_text("a" * (documents.MAX_BYTES + 1))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        rates_url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        env = {"DOCUMENTS_DIR": folder, "RATES_URL": rates_url, "sandbox": "off"}
        url = module_rig.server().url
        module_rig.worker(url, "workers.tools:tools", env=env)
        with Client(url) as client:
            yield client


@pytest.mark.parametrize(
    ("path", "complaint"), [("link", "security"), ("picture", "not UTF-8"), ("long", "100,000 bytes")]
)
def test_file_that_is_no_document_is_refused_without_the_sandbox(awkward_client, path, complaint):
    assert complaint in failure(awkward_client.call("read_file", {"path": path}))


def test_conversion_gives_up_cleanly_when_the_service_is_down(awkward_client):
    result = awkward_client.call("convert", DOLLARS_TO_EUROS)
    assert (result.error.type, result.error.cause) == ("max_retries_exceeded", "network_error")
    assert result.attempts == 4


def test_toolbox_starts_from_any_folder_with_no_variables(tmp_path):
    command = [sys.executable, "-m", "callyard", "call", "lookup_order", '{"order_id": "A-1001"}']
    command += ["--local", ROOT / "workers" / "tools.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env={"PATH": os.defpath})
    assert json.loads(output)["result"]["status"] == "shipped"


def test_rates_url_without_a_scheme_stops_the_worker(shop):
    done = callyard("worker", "workers.tools:tools", "--url", shop.url, env={"RATES_URL": "127.0.0.1"})
    assert done.returncode == 2
    assert "RATES_URL must be an HTTP address" in done.stderr


def test_rates_service_says_when_its_port_is_taken(shop):
    done = run_module("workers.rates_service", "--port", str(shop.rates.server_port))
    assert done.returncode == 2
    assert done.stderr.startswith("Cannot listen on 127.0.0.1:")
