from dataclasses import dataclass

import pytest

from callyard import Client
from tests.rig import ROOT, Rig
from workers import rates_service

RATES_KEY = "planted-rates-key"


@dataclass
class Shop:
    url: str
    rates: rates_service.RatesService


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    """A worker of workers/tools.py, started far from the checkout, with its server and rates service."""
    rig = Rig(tmp_path_factory.mktemp("shop"))
    try:
        with rates_service.serving(RATES_KEY) as rates:
            url, env = rig.server().url, {"RATES_URL": rates.url, "RATES_KEY": RATES_KEY}
            rig.worker(url, ROOT / "workers" / "tools.py", env=env, cwd=rig.folder)
            yield Shop(url, rates)
    finally:
        rig.close()


@pytest.fixture
def client(shop):
    with Client(shop.url) as client:
        yield client
