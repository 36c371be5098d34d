from dataclasses import dataclass

import pytest

from callyard import Client
from tests.operations.watching import EVERYDAY, Flower, Receiver, hooked
from tests.rig import Rig, Server, Worker


@dataclass
class Watched:
    server: Server
    worker: Worker
    flower: Flower
    receiver: Receiver
    client: Client


@pytest.fixture(scope="package")
def watched(tmp_path_factory):
    """A server with a password, a worker that records all that it may, Flower, and a webhook receiver."""
    rig = Rig(tmp_path_factory.mktemp("watched"))
    try:
        server, receiver = rig.server(password="planted-redis-password"), rig.own(Receiver())
        flower = rig.own(Flower(server.url, rig.folder))
        env = hooked(receiver, record_payloads=1, log_level="debug", flower_rate=20)
        worker = rig.worker(server.url, EVERYDAY, env=env | {"SHOP_KEY": "planted-shop-key"})
        yield Watched(server, worker, flower.wait_ready(), receiver, rig.own(Client(server.url)))
    finally:
        rig.close()
