"""What follows a failed attempt."""

import random
from dataclasses import dataclass

from callyard.results import Failure, Limit
from callyard.specs import ToolOptions

MAX_LOSSES = 5
_MAY_HAVE_ACTED = frozenset({"timeout", "network_error", "database_connection", "worker_lost"})
UNKNOWN_OUTCOME = "It may or may not have taken effect. Check before you try it again."


@dataclass(frozen=True)
class Retry:
    after: float


@dataclass(frozen=True)
class Finish:
    failure: Failure


def settle(failure: Failure, failures: int, options: ToolOptions) -> Retry | Finish:
    """Decide what follows a call's latest failure, which is its `failures`-th."""
    if options.at_most_once:
        return Finish(_unknown(failure) if failure.type in _MAY_HAVE_ACTED else failure)
    if not failure.retryable or options.max_retries == 0:
        return Finish(failure)
    if failures > options.max_retries:
        message = f"Gave up after {failures} attempts. The last one: {failure.message}"
        limit = Limit(name="max_retries", value=options.max_retries)
        return Finish(Failure.of("max_retries_exceeded", message, cause=failure.type, limit=limit))
    return Retry(delay(failures, failure.retry_after, options))


def delay(failures: int, retry_after: float | None, options: ToolOptions) -> float:
    if retry_after is not None and retry_after >= 0:
        return min(retry_after, options.retry_backoff_max)
    jitter = random.uniform(1, 1.25) if options.retry_jitter else 1.0
    return min(options.retry_backoff * 2.0 ** min(failures - 1, 64) * jitter, options.retry_backoff_max)


def _unknown(failure: Failure) -> Failure:
    message = f"{failure.message} {UNKNOWN_OUTCOME}"
    return Failure.of("outcome_unknown", message, cause=failure.type, limit=failure.limit)
