"""An attempt that this worker holds."""

from typing import TYPE_CHECKING, Any

import msgspec

from callyard.redact import Redactor
from callyard.results import Failure
from callyard.store.records import Record

if TYPE_CHECKING:
    from callyard.runtime.crew import Crew
    from callyard.runtime.runners import Runner


class Job:
    """Times are on the monotonic clock. `since` is when it could first start, then when its runner came to it."""

    runner: "Runner | None" = None
    ticket = 0
    blocked_before = 0.0  # its runner's `blocked` when it was given
    announced = False  # to Celery's monitors, as started
    stop_asked: float | None = None
    kill_at: float | None = None  # set once it has been cancelled or taken away
    verdict: Failure | None = None  # why its runner was killed, when it is to blame
    _secrets: list[str] | None = None

    def __init__(self, record: Record, crew: "Crew", now: float) -> None:
        self.record, self.crew, self.since, self.claimed = record, crew, now, now
        self.arguments = record.arguments.encode() if record.arguments else b""  # long ones are fetched

    @property
    def secrets(self) -> list[str]:
        if self._secrets is None and self.arguments:
            self._secrets = Redactor(self.crew.spec.parameters).secrets(msgspec.json.decode(self.arguments))
        return self._secrets or []

    def redacted_arguments(self) -> dict[str, Any]:
        return Redactor(self.crew.spec.parameters).arguments(msgspec.json.decode(self.arguments or b"{}"))
