"""A real driver reaches a real database with its port granted, and only then."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import callyard
from tests.rig import eventually, free_port
from tests.sandbox.private_view import NOBODY
from tests.sandbox.world import make_project

pytestmark = pytest.mark.ci


@pytest.fixture
def postgres_port():
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    with tempfile.TemporaryDirectory() as data:
        options = {"cwd": data, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL will not run as root
            os.chown(data, NOBODY, NOBODY)
            options["user"] = NOBODY
        subprocess.run([programs / "initdb", "-NA", "trust", "-U", "shop", data], check=True, **options)
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(command, **options) as server:
            try:
                probe = [programs / "pg_isready", "-qh", "127.0.0.1", "-p", str(port), "-U", "shop"]
                eventually(lambda: subprocess.run(probe).returncode == 0)
                yield port
            finally:
                server.terminate()


def test_psycopg_needs_only_its_port(tmp_path, postgres_port):
    policies = {"granted": {"tcp_ports": [postgres_port]}, "other": {"tcp_ports": [free_port()]}, "none": {}}
    call = {"name": "query", "arguments": {"dsn": f"postgresql://shop@localhost:{postgres_port}/postgres"}}
    with callyard.local(make_project(tmp_path / "project", policies)) as client:
        result = client.call("granted", call)
        assert (result.error, result.result) == (None, 42)
        for policy in ("other", "none"):
            error = client.call(policy, call).error
            assert error.type == "security", error
            assert error.limit.name == "tcp_ports"
