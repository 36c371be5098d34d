import pytest

from tests.ledger.puppets import Puppets


@pytest.fixture(scope="module")
def module_server(module_rig):
    return module_rig.server()


@pytest.fixture
def server(module_server):
    module_server.redis.flushall()
    return module_server


@pytest.fixture
def puppets(rig, server):
    return rig.own(Puppets(server, result_bytes=1))
