"""TLS, ACL users and Sentinel."""

import re
import signal
from contextlib import suppress

import pytest
import redis
import trustme

from callyard import SetupError, Step, Unavailable
from callyard.embedded import find_server
from callyard.runtime.celery_app import make_app
from callyard.store.address import Address
from tests.faults.yard import PATIENT_LEASE
from tests.ledger.inspection import problems
from tests.rig import ROOT, Process, eventually, free_port


def ask_celery(url):
    """The names of the workers that answer Celery's own remote control."""
    with make_app(Address.parse(url)) as app:
        return app.control.ping(timeout=5, limit=1)


@pytest.mark.ci
def test_calls_run_over_tls_and_an_untrusted_certificate_is_refused(yard, tmp_path, monkeypatch):
    authority, port = trustme.CA(), free_port()
    ca, certificate = tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    files = ("--tls-cert-file", certificate, "--tls-key-file", certificate, "--tls-ca-cert-file", ca)
    server = yard.rig.server("--tls-port", port, *files, password="secret", durable=True)
    bare = f"rediss://:secret@127.0.0.1:{port}/0?ssl_certfile={certificate}"
    url = f"{bare}&ssl_ca_certs={ca}"
    yard.worker(url=url, lease=PATIENT_LEASE)
    client = yard.connect(url)

    assert len(client.call("work", {"tag": "a", "size": 2**20}).result["padding"]) == 2**20
    server.kill()
    server.start()
    assert client.call("work", {"tag": "b"}).ok
    eventually(lambda: ask_celery(url))
    monkeypatch.setenv("CALLYARD_UNAVAILABLE_AFTER", "1")
    with pytest.raises(Unavailable, match="certificate verify failed"):
        yard.connect(bare).tools()


def documented_acl():
    page = (ROOT / "docs/guarantees.md").read_text()
    return re.search(r"ACL SETUSER callyard on >PASSWORD(.*?)```", page, re.DOTALL)[1].split()


def add_user(server, *rules):
    server.redis.execute_command("ACL", "SETUSER", "callyard", "on", ">secret", *rules)
    return f"redis://callyard:secret@127.0.0.1:{server.port}/0"


def test_the_documented_acl_has_every_command_that_the_scripts_use():
    source = "".join(path.read_text() for path in (ROOT / "src/callyard/store/lua").glob("*.lua"))
    used = {f"+{name.lower()}" for name in re.findall(r"(?:run|bulk|pcall)\('([A-Z]+)'", source)}

    assert len(used) > 30
    assert used - {rule.partition("|")[0] for rule in documented_acl()} == set()


@pytest.mark.parametrize("withheld", [None, pytest.param("info", marks=pytest.mark.ci)])
def test_the_documented_acl_is_enough(yard, withheld):
    yard.server = yard.rig.server(password="admin")
    url = add_user(yard.server, *(rule for rule in documented_acl() if rule != f"+{withheld}"))
    yard.client = client = yard.connect(url)
    worker = yard.worker(url=url, lease=PATIENT_LEASE, result_bytes=1, audit_bytes=1)

    steps = [
        Step("flaky", {"tag": "a", "retry_after": 0.01}, name="a"),
        Step("in_pairs", inputs={"tag": "a.tag"}),
    ]
    assert all(each.ok for each in client.batch(steps).wait(30))
    assert all(each.ok for each in client.map("work", [{"tag": "b", "size": 20_000}] * 3))
    assert yard.final(client.approve(yard.submit("refund", "c"), always=True).id).ok
    assert client.permissions() and client.revoke("refund") and client.approvals() == []
    assert client.cancel(yard.start("work", "d", "never")).error.type == "cancelled"
    yard.submit("fail", "e")
    eventually(lambda: client.failed(tool="fail"))
    client.audit(), client.audit("nothing"), client.forget("hog")
    assert client.metrics().workers == 1
    with make_app(Address.parse(url)) as app:
        app.send_task("work", kwargs={"tag": "stock"}, task_id="stock")
        assert app.control.enable_events(reply=True, limit=1, timeout=10)
    eventually(lambda: yard.server.redis.exists("celery-task-meta-stock"))
    worker.signal(signal.SIGTERM)

    assert worker.process.wait(20) == 0
    refused = {each["object"] for each in yard.server.redis.acl_log(100)}
    assert {each for each in refused if not each.startswith("client|")} <= {withheld}


def test_a_user_without_channels_is_refused_before_a_script_can_fail_halfway(yard):
    url = add_user(yard.server, "~*", "+@all", "resetchannels")

    with pytest.raises(SetupError, match="&callyard:"):
        yard.connect(url).submit("work", {"tag": "a"})
    assert problems(yard.server.redis) == []


def test_a_wrong_password_is_reported_at_once_and_not_shown(yard):
    url = add_user(yard.server, "~*", "+@all").replace("secret", "mistaken")

    with pytest.raises(Unavailable, match="refused the login") as raised:
        yard.connect(url).tools()
    assert "mistaken" not in str(raised.value)


class Sentinel(Process):
    def __init__(self, folder, master):
        self.port, self.log_path = free_port(), folder / "sentinel.log"
        config = folder / f"sentinel-{self.port}.conf"
        config.write_text(
            f"port {self.port}\nbind 127.0.0.1\ndir {folder}\n"
            f"sentinel monitor yard 127.0.0.1 {master.port} 2\n"
            f"sentinel auth-pass yard {master.password}\nrequirepass watchword\n"
            "sentinel down-after-milliseconds yard 1500\nsentinel failover-timeout yard 3000\n"
        )
        self._launch([find_server(), config, "--sentinel"])
        self.redis = redis.Redis("127.0.0.1", self.port, password="watchword", protocol=2, retry=None)

    def knows_everyone(self):
        with suppress(redis.ConnectionError):
            replicas = self.redis.sentinel_slaves("yard")
            linked = [each for each in replicas if each["master-link-status"] == "ok"]
            return linked and self.redis.sentinel_master("yard")["num-other-sentinels"] == 2
        return False

    def close(self):
        self.redis.close()
        self.kill()


@pytest.mark.ci
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_calls_ride_out_a_sentinel_failover(yard, tmp_path, fault):
    master = yard.rig.server("--repl-diskless-sync-delay", 0, password="secret")
    replica = yard.rig.server("--replicaof", "127.0.0.1", master.port, "--masterauth", "secret", password="secret")
    eventually(lambda: replica.redis.info("replication")["master_link_status"] == "up")
    sentinels = [yard.rig.own(Sentinel(tmp_path, master)) for _ in range(3)]
    hosts = ",".join(f"127.0.0.1:{each.port}" for each in sentinels)
    url = f"sentinel://:secret@{hosts}/yard/0?sentinel_password=watchword"
    eventually(lambda: all(each.knows_everyone() for each in sentinels), timeout=30)
    yard.client = yard.connect(url)
    yard.worker(url=url, lease=None)
    held = [yard.start(tool, tool, "go") for tool in ("work", "pay")]
    # Replication is asynchronous, and the promise covers only what the replica has.
    master.redis.set("marker", 1, ex=60)
    eventually(lambda: replica.redis.exists("marker"))
    sentinels[0].kill()
    master.signal(fault)
    yard.effects.open("go")

    assert yard.client.call("pay", {"tag": "meanwhile"}).ok
    assert [(each.status, each.attempts) for each in map(yard.final, held)] == [("success", 1)] * 2
    assert len(yard.effects.starts()) == 3
    assert replica.redis.info("replication")["role"] == "master"
    eventually(lambda: ask_celery(url), timeout=40)
