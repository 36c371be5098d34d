"""What became of the attempts that a worker held, kept until the ledger has it."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from callyard.redact import scrub_json
from callyard.results import Failure
from callyard.retry import Finish, delay, settle
from callyard.runtime.job import Job
from callyard.runtime.logs import fields, log
from callyard.runtime.outbox import Outbox, Report
from callyard.sandbox.violations import advice
from callyard.settings import Settings
from callyard.store.records import Outcome, Spent, as_usage, micros

_MAX_PAYLOAD = 16_384

Observer = Callable[[Job, Outcome, str], None]


class Reports:
    """`observers` hear of each report that the ledger accepted."""

    def __init__(self, settings: Settings, on_report: Callable[[], None]) -> None:
        self.jobs: dict[str, Job] = {}
        self.unsent = Outbox()
        self.notes: dict[tuple[str, str], dict[str, Any]] = {}
        self.observers: list[Observer] = [self._log] if log.isEnabledFor(logging.INFO) else []
        self._record_payloads, self._on_report = settings.record_payloads, on_report

    def succeeded(self, job: Job, spent: Spent, result: str) -> None:
        outcome = Outcome(job.record.id, job.record.attempt, "success", spent)
        if self._record_payloads:
            outcome.payload = _payload(job, result)
        self._add(job, outcome, result)

    def failed(self, job: Job, spent: Spent | None, failure: Failure, traceback: str, *, started: bool = True) -> None:
        if job.kill_at:
            self.rerun(job, share=None)
            return
        record, options = job.record, job.crew.options
        outcome = Outcome(record.id, record.attempt, "error", spent, failure.model_dump_json(), failure.type)
        outcome.traceback = traceback
        if options.rate_limit and failure.retry_after is not None:
            outcome.pause, outcome.per_caller = (micros(delay(1, failure.retry_after, options)), options.per_caller)
        if failure.type == "security":
            self._note(record.id, "violation", failure.message)
        extra = fields(call_id=record.id, tool=record.tool, attempt=record.attempt, error=failure.type)
        extra["fields"] |= {"usage": as_usage(spent), "advice": advice(failure), "traceback": traceback}
        log.warning("An attempt failed: %s", failure.message, extra=extra)
        next_step = (
            settle(failure, record.failures + 1, options) if started or not options.at_most_once else Finish(failure)
        )
        if isinstance(next_step, Finish):
            outcome.error_type = next_step.failure.type
            outcome.payload = _payload(job, None) if self._record_payloads else None
            self._add(job, outcome, next_step.failure.model_dump_json())
        else:
            outcome.end, outcome.delay = "retry", micros(next_step.after)
            self._add(job, outcome, "")

    def lost(self, job: Job, how: str) -> None:
        record = job.record
        log.warning("%s", how, extra=fields(call_id=record.id, tool=record.tool, attempt=record.attempt))
        self._add(job, Outcome(record.id, record.attempt, "lost", share=1 if job.crew.shares else None), how)

    def rerun(self, job: Job, share: int | None) -> None:
        """The attempt was cut short through no known fault of its own."""
        outcome = Outcome(job.record.id, job.record.attempt, "rerun", share=share)
        self._add(job, outcome, "The worker stopped while this call ran.")

    def unstarted(self, job: Job) -> None:
        self._add(job, Outcome(job.record.id, job.record.attempt, "unstarted"), "")

    def progress(self, id: str, text: str, secrets: Sequence[str]) -> None:
        if job := self.jobs.get(id):
            self._note(id, "progress", scrub_json(text, [*secrets, *job.secrets]), attempt=job.record.attempt)

    def violation(self, jobs: Sequence[Job], failure: Failure) -> None:
        """A refusal that the tool may yet catch. In a shared runner, it is noted on the calls that may have made it."""
        suspects = jobs[:20] if jobs and jobs[0].crew.shares else jobs[:1]
        ids = [job.record.id for job in suspects]
        log.warning("%s", failure.message, extra=fields(call_ids=ids, advice=advice(failure)))
        for id in ids:
            self._note(id, "violation", failure.message + (" (by this call or one beside it)" if ids[1:] else ""))

    def accepted(self, reports: list[Report], stale: list[str]) -> None:
        for observer in self.observers:
            for outcome, text, job in reports:
                if job and outcome.id not in stale:
                    observer(job, outcome, text)

    def _add(self, job: Job, outcome: Outcome, text: str) -> None:
        # When a later attempt of the same call is here, this one has nothing to say.
        if self.jobs.get(outcome.id) is job:
            del self.jobs[outcome.id]
            self.unsent.add((outcome, text, job))
            self._on_report()

    def _note(self, id: str, kind: str, text: str, **more: Any) -> None:
        self.notes[id, text if kind == "violation" else kind] = {"id": id, kind: text, **more}
        self._on_report()

    @staticmethod
    def _log(job: Job, outcome: Outcome, _: str) -> None:
        if outcome.end in ("success", "error"):
            record = job.record
            extra = fields(call_id=record.id, tool=record.tool, caller=record.caller, attempt=record.attempt)
            extra["fields"] |= {"status": outcome.end, "error": outcome.error_type, "usage": as_usage(outcome.spent)}
            extra["fields"]["payload"] = outcome.payload and msgspec.json.decode(outcome.payload)
            log.info("A call ended.", extra=extra)


def _payload(job: Job, result: str | None) -> str:
    """A call's arguments and result for the audit trail, without its secrets. Either is left out if large."""
    payload = {}
    if len(job.arguments) <= _MAX_PAYLOAD:
        payload["arguments"] = job.redacted_arguments()
    if result is not None and len(result) <= _MAX_PAYLOAD:
        payload["result"] = msgspec.json.decode(result)
    return scrub_json(msgspec.json.encode(payload).decode(), [*job.secrets, *job.crew.parent.secrets])
