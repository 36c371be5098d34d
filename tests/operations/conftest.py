from dataclasses import dataclass

import pytest

from callyard import Client
from tests.operations.watching import EVERYDAY, Collector, Flower, Receiver, hooked
from tests.rig import Rig, Server, Worker


@dataclass
class Watched:
    server: Server
    worker: Worker
    flower: Flower
    receiver: Receiver
    collector: Collector
    client: Client


@pytest.fixture(scope="package")
def watched(tmp_path_factory):
    """A server with a password, a worker that records all that it may, and all that can watch it."""
    rig = Rig(tmp_path_factory.mktemp("watched"))
    try:
        server = rig.server(password="planted-redis-password")
        receiver, collector = rig.own(Receiver()), rig.own(Collector())
        flower = rig.own(Flower(server.url, rig.folder))
        env = hooked(receiver, record_payloads=1, log_level="debug")
        worker = rig.worker(server.url, EVERYDAY, env=env | collector.env | {"SHOP_KEY": "planted-shop-key"})
        yield Watched(server, worker, flower.wait_ready(), receiver, collector, rig.own(Client(server.url)))
    finally:
        rig.close()
