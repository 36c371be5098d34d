import os
import signal
from dataclasses import dataclass

import pytest
from hypothesis import settings

from callyard import Client
from tests.rig import Rig, Server, Worker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

for name in [name for name in os.environ if name.startswith("CALLYARD_")]:
    del os.environ[name]


@pytest.fixture
def rig(tmp_path):
    """Servers and workers for one test."""
    rig = Rig(tmp_path)
    yield rig
    rig.close()


@pytest.fixture(scope="module")
def module_rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("rig"))
    yield rig
    rig.close()


@dataclass
class Fleet:
    server: Server
    worker: Worker


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """One server and one worker of tests/toolboxes/everyday.py, for tests that harm neither."""
    rig = Rig(tmp_path_factory.mktemp("fleet"))
    try:
        server = rig.server()
        env = {"SHOP_KEY": "planted-shop-key", "SHOP_REGION": "north"}
        yield Fleet(server, rig.worker(server.url, "tests.toolboxes.everyday:tools", env=env))
    finally:
        rig.close()


@pytest.fixture
def client(fleet):
    with Client(fleet.server.url) as client:
        yield client
