"""pytest-celery's own fixtures, over our processes in place of its containers."""

import pytest
from pytest_celery import CeleryTestBackend, CeleryTestBroker, CeleryTestWorker

from callyard import Client


class AsContainer:
    """What pytest-celery's nodes ask of a container."""

    def __init__(self, process, url):
        self.logs, self.celeryconfig = process.logs, {"url": url, "host_url": url}
        self.name = self.id = process.log_path.name

    def teardown(self):
        pass  # the fleet outlives the test


@pytest.fixture
def celery_broker(fleet):
    return CeleryTestBroker(AsContainer(fleet.server, fleet.server.url))


@pytest.fixture
def celery_backend(fleet):
    return CeleryTestBackend(AsContainer(fleet.server, fleet.server.url))


@pytest.fixture
def celery_worker(fleet, celery_setup_app):
    return CeleryTestWorker(AsContainer(fleet.worker, fleet.server.url), celery_setup_app)


def test_worker_is_a_celery_worker(celery_setup):
    celery_setup.worker.assert_log_exists("Worker ready.")
    (reply,) = celery_setup.app.control.ping(timeout=20, limit=1)
    assert list(reply.values()) == [{"ok": "pong"}]


def test_task_and_call_are_one(celery_setup):
    task = celery_setup.app.send_task("flaky", kwargs={"failures": 1}, queue="callyard")
    answer = task.get(timeout=30)
    with Client(celery_setup.broker.config()["url"]) as client:
        assert client.result(task.id).model_dump(mode="json") == answer
    assert (answer["result"], answer["attempts"]) == (2, 2)
    celery_setup.worker.assert_log_exists(task.id)
