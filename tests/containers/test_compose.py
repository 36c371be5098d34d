"""Compose accepts a misspelt value, so each restriction is compared with its exact spelling."""

import re

import pytest

from callyard.settings import Settings
from tests.containers.compose import SECRETS, load_config, run_config, seconds
from tests.rig import ROOT

pytestmark = pytest.mark.ci

SERVICES = {"redis", "worker", "rates", "producer", "flower"}


@pytest.fixture(scope="module")
def config():
    return load_config()


@pytest.fixture
def services(config):
    assert set(config["services"]) == SERVICES
    return config["services"]


@pytest.mark.parametrize("name", sorted(SERVICES))
def test_every_service_is_hardened(services, name):
    service = services[name]
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", service["user"])
    assert service["read_only"] is True
    assert service["init"] is True
    assert service["cap_drop"] == ["ALL"]
    assert service["security_opt"] == ["no-new-privileges:true"]
    assert int(service["memswap_limit"]) == int(service["mem_limit"]) > 0
    assert service["pids_limit"] > 0
    assert not {"privileged", "cap_add", "devices", "pid", "ipc", "network_mode"} & set(service)
    assert all(volume["type"] == "volume" for volume in service.get("volumes", []))


def test_worker_has_limits_a_probe_and_time_to_finish(services):
    worker = services["worker"]
    assert worker["tmpfs"] == ["/tmp:size=256m,mode=1777"]
    assert worker["cpus"] == 2
    assert worker["pids_limit"] >= 4 * Settings().max_runners
    assert worker["healthcheck"]["test"] == ["CMD", "callyard", "health"]
    assert seconds(worker["stop_grace_period"]) >= Settings().grace + 5
    assert "CALLYARD_SANDBOX" not in worker["environment"]


def test_nothing_keeps_workers_from_scaling(services):
    assert not {"container_name", "hostname", "ports", "volumes"} & set(services["worker"])


def test_redis_is_only_on_an_internal_network_and_keeps_a_volume(config, services):
    (network,) = services["redis"]["networks"]
    assert config["networks"][network]["internal"] is True
    members = {name for name, service in services.items() if network in service["networks"]}
    assert members == SERVICES - {"rates"}
    (volume,) = services["redis"]["volumes"]
    assert volume["target"] == "/data"
    assert volume["source"] in config["volumes"]


def test_only_flower_is_published_and_only_on_loopback(services):
    published = [
        (name, port["host_ip"], port["published"], port["target"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]
    assert published == [("flower", "127.0.0.1", "5555", 5555)]


@pytest.mark.parametrize("secret", SECRETS)
def test_secret_has_no_default(secret):
    done = run_config({name: value for name, value in SECRETS.items() if name != secret})
    assert done.returncode != 0
    assert secret in done.stderr
    assert "set it in .env" in done.stderr


def test_password_is_on_no_command_line(services):
    commands = [(each["command"], each.get("healthcheck")) for each in services.values()]
    assert SECRETS["REDIS_PASSWORD"] not in str(commands)


def test_builder_is_sent_just_what_the_dockerfile_copies():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"]
    copies = re.findall(r"^COPY (.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule[0] == "!"} == set(" ".join(copies).split())
