"""One worker serves all of these tests, with a tool for each policy."""

from types import SimpleNamespace

import pytest
import trustme

import callyard
from tests.sandbox.world import SECRET, Victims, make_project, website


@pytest.fixture(scope="package")
def sites(tmp_path_factory):
    authority = trustme.CA()
    bundle = tmp_path_factory.mktemp("authority") / "ca.pem"
    authority.cert_pem.write_to_path(bundle)
    with (
        website() as plain,
        website(authority.issue_cert("localhost")) as secure,
        website() as by_port,
        website() as unlisted,
    ):
        yield SimpleNamespace(plain=plain, secure=secure, by_port=by_port, unlisted=unlisted, bundle=bundle)


@pytest.fixture(scope="package")
def folders(tmp_path_factory):
    names = ("readable", "writable", "home")
    return SimpleNamespace(**{name: tmp_path_factory.mktemp(name) for name in names})


@pytest.fixture(scope="package")
def toolbox(sites, folders):
    hosts = [f"localhost:{sites.plain.port}", f"localhost:{sites.secure.port}"]
    policies = {
        "default": {},
        "off": {"level": "off"},
        "strict": {"level": "strict", "max_cpu_percent": 50},
        "listed": {"network": hosts},
        "public": {"network": True},
        "unrestricted": {"network": "unrestricted"},
        "generous": {
            "network": hosts,
            "tcp_ports": [sites.by_port.port],
            "subprocess": True,
            "max_memory_mb": 128,
            "read_paths": [str(folders.readable)],
            "write_paths": [str(folders.writable), "/dev/shm"],
        },
    }
    return make_project(folders.home / "project", policies)


@pytest.fixture(scope="package")
def yard(toolbox, sites):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("DECLARED_SECRET", "UNDECLARED_SECRET"):
            patch.setenv(name, SECRET)
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            patch.setenv(name, str(sites.bundle))
        with callyard.local(str(toolbox)) as client:
            patch.undo()
            yield client


@pytest.fixture
def run(yard):
    """Run a chore or a misdeed under a policy, and return the call's result."""
    return lambda policy, name, /, **arguments: yard.call(policy, {"name": name, "arguments": arguments})


@pytest.fixture
def victims(toolbox):
    with Victims(toolbox.parent) as victims:
        yield victims
