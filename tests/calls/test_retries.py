import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callyard import CallyardError
from callyard.errors import RETRYABLE
from callyard.results import Failure
from callyard.retry import Finish, Retry, delay, settle
from callyard.specs import ToolOptions
from tests.rig import eventually


@pytest.mark.parametrize("how", [*sorted(RETRYABLE), "refused", "lookup"])
def test_passing_failure_is_retried(client, how):
    result = client.call("flaky", {"failures": 2, "how": how})
    assert (result.result, result.attempts, result.error) == (3, 3, None)


def test_lasting_failure_is_not_retried(client):
    result = client.call("flaky", {"failures": 2, "how": "execution"})
    assert (result.error.type, result.error.message, result.attempts) == ("execution", "it went wrong", 1)


def test_retries_run_out_and_the_operator_sees_each_attempt(client):
    result = client.call("flaky", {"failures": 9, "how": "server_error"}, caller="exhausted", context={"a": 1})
    assert (result.error.type, result.error.cause, result.attempts) == ("max_retries_exceeded", "server_error", 3)
    assert not result.error.retryable
    (failed,) = client.bind(caller="exhausted").failed()
    assert [(each.attempt, each.error.type) for each in failed.attempts] == [(n, "server_error") for n in (1, 2, 3)]
    assert "everyday.py" in failed.attempts[0].traceback
    assert "everyday.py" not in result.model_dump_json()
    again = client.retry(result.id)
    assert again.id != result.id
    assert client.bind(caller="exhausted").wait(again.id).attempts == 3
    assert client.result(result.id) == result


def test_only_a_failed_call_with_arguments_can_be_retried(client):
    for arguments, why in [({"a": 1, "b": 1}, "has not failed"), ({}, "never had valid arguments")]:
        with pytest.raises(CallyardError, match=why):
            client.retry(client.call("add", arguments).id)


def test_retry_after_is_waited_out_in_the_ledger(client):
    began = time.monotonic()
    id = client.submit("flaky", {"failures": 1, "how": "rate_limit", "retry_after": 1}).id
    eventually(lambda: client.result(id).status == "retrying")
    assert client.metrics().tools["flaky"].running == 0
    assert client.wait(id).attempts == 2
    assert time.monotonic() - began >= 1


@pytest.mark.parametrize(
    ("how", "type", "cause"),
    [
        ("sleep", "outcome_unknown", "timeout"),
        ("disconnect", "outcome_unknown", "network_error"),
        ("segfault", "outcome_unknown", "worker_lost"),
        ("raise", "execution", None),
    ],
)
def test_at_most_once_call_is_never_started_again(client, how, type, cause):
    result = client.call("pay", {"how": how})
    assert (result.error.type, result.error.cause, result.error.retryable, result.attempts) == (type, cause, False, 1)


@given(st.integers(1, 10_000), st.floats(0, 100), st.floats(0, 1000), st.none() | st.floats())
def test_delay_doubles_with_bounded_jitter_up_to_the_maximum(failures, backoff, most, retry_after):
    waited = delay(failures, retry_after, ToolOptions(retry_backoff=backoff, retry_backoff_max=most))
    if retry_after is not None and retry_after >= 0:
        assert waited == min(retry_after, most)
    elif failures < 60:
        plain = backoff * 2 ** (failures - 1)
        assert min(plain, most) <= waited <= min(plain * 1.25, most)
    assert 0 <= waited <= most


def test_call_that_was_allowed_no_retry_keeps_its_own_type():
    failure = Failure.of("timeout", "slow")
    assert settle(failure, 1, ToolOptions(max_retries=0)) == Finish(failure)
    assert settle(failure, 3, ToolOptions(retry_jitter=False)) == Retry(4)
