"""Compose's services, each in its own container. They share one private network, where each name is loopback."""

import os

from tests.containers.compose import load_config
from tests.containers.image import Image
from tests.containers.runc import Container, bind
from tests.rig import eventually


class Stack:
    def __init__(self, rig):
        self._rig = rig
        self.services = load_config(RATES_KEY="planted0key")["services"]
        self._built = Image(rig.folder / "built", self.services).build(rig.folder)
        self._stock = Image(rig.folder / "stock", self.services)  # Debian's Redis stands in for the image's
        self._network = None
        self.rates = self.start("rates")
        eventually(lambda: self.rates.says("Serving rates"))
        self._network = self.rates.network
        self.redis = self.start("redis")
        self.worker = self.start("worker")

    def start(self, name, mounts=(), **changes):
        """Start one more container of a service, and wait until its health check passes."""
        service = self.services[name] | changes
        image = self._built if "build" in service else self._stock
        volumes = [self._volume(each, service["user"]) for each in service.get("volumes", [])]
        container = self._rig.own(Container(self._rig.folder, service, image, [*volumes, *mounts], self._network))
        if "healthcheck" in service:
            eventually(container.is_healthy, timeout=90, what=f"{name} is healthy")
        return container

    def _volume(self, volume, user):
        folder = self._rig.folder / f"volume-{volume['source']}"
        folder.mkdir(exist_ok=True)
        os.chown(folder, *map(int, user.split(":")))
        return bind(folder, volume["target"], "rw")
