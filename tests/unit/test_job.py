from types import SimpleNamespace

from callyard.runtime.job import Job
from callyard.store.records import Record


def test_secrets_are_found_even_if_asked_for_before_the_arguments_came():
    schema = {"type": "object", "properties": {"password": {"type": "string"}}}
    job = Job(Record("id", "login"), SimpleNamespace(spec=SimpleNamespace(parameters=schema)), 0.0)
    assert (job.secrets, job.redacted_arguments()) == ([], {})
    job.arguments = b'{"password": "hunter2-long"}'

    assert job.secrets == ["hunter2-long"]
