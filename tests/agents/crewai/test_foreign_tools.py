import pytest

from callyard.testing import client_fixture

client = client_fixture("tests.agents.crewai.toolbox:tools")


def test_the_catalog_has_their_names_descriptions_and_schemas(client):
    assert [spec.name for spec in client.tools()] == ["Postage_price", "Shout", "Whisper"]
    spec = client.tool("Postage_price")
    assert (spec.description, spec.parameters["required"]) == ("Price a parcel.", ["kilos"])


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [("Postage_price", {"kilos": "2"}, 4), ("Shout", {"text": "a"}, "A"), ("Whisper", {"text": "A"}, "a")],
)
def test_they_run_on_a_worker(client, tool, arguments, expected):
    result = client.call(tool, arguments)
    assert (result.error, result.result) == (None, expected)


def test_their_refusals_and_failures_are_errors(client):
    assert client.call("Postage_price", {"kilos": 0}).error.type == "validation"
    error = client.call("Postage_price", {"kilos": 40}).error
    assert (error.type, error.message) == ("execution", "Too heavy.")
