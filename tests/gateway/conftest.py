import pytest

from tests.gateway.running import start
from tests.rig import Rig


@pytest.fixture(scope="session")
def gateway_rig(tmp_path_factory, fleet):
    rig = Rig(tmp_path_factory.mktemp("gateways"))
    yield rig
    rig.close()


@pytest.fixture(scope="session")
def api(gateway_rig, fleet):
    allowed = ("--allow-host", "tools.example.com", "--allow-origin", "https://app.example.com")
    limits = {"CALLYARD_MAX_JSON_BYTES": "300000"}
    return start(gateway_rig, "serve", fleet.server.url, *allowed, env=limits)


@pytest.fixture(scope="session")
def mcp_http(gateway_rig, fleet):
    return start(gateway_rig, "mcp --http", fleet.server.url)


@pytest.fixture(autouse=True)
def _nothing_stays_parked(request):
    """The fleet is shared, and other tests count its approvals."""
    if "fleet" not in request.fixturenames:
        yield
        return
    client = request.getfixturevalue("client")
    yield
    for caller in ("ada", "bob", "carol"):
        view = client.bind(caller=caller)
        for call in view.approvals():
            view.cancel(call.id)
        view.revoke("refund")
