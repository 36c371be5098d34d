"""A traced call's spans, made once the ledger has each attempt's end. Imported only by workers that export them."""

import hashlib
import os
import time

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags, set_span_in_context
from opentelemetry.util.types import AttributeValue

from callyard.runtime.job import Job
from callyard.store.records import Outcome, micros

Attributes = dict[str, AttributeValue]


class _Ids(RandomIdGenerator):
    """Lets the next span have an id that its children, made earlier and perhaps elsewhere, already name."""

    next: int | None = None

    def generate_span_id(self) -> int:
        chosen, self.next = self.next, None
        return chosen or super().generate_span_id()


class Spans:
    """`execute_tool` covers a whole call, as the GenAI conventions ask. Each wait and attempt is its child."""

    def __init__(self, worker: str) -> None:
        self._ids = _Ids()
        service = os.environ.get("OTEL_SERVICE_NAME") or "callyard"
        resource = Resource.create({"service.name": service, "service.instance.id": worker})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("callyard")

    def flush(self) -> None:
        """This blocks."""
        self._provider.force_flush()

    def observe(self, job: Job, outcome: Outcome, _: str) -> None:
        record = job.record
        if record.traceparent is None or outcome.end == "unstarted":
            return
        trace_id, agent_id, flags = (int(part, 16) for part in record.traceparent.split("-")[1:])
        if not (trace_id and agent_id):
            return
        call_id = int.from_bytes(hashlib.sha256(f"{record.id} {record.created}".encode()).digest()[:8])
        agent, call = (_under(trace_id, id, flags) for id in (agent_id, call_id))

        # The ledger's times are on Redis's clock, so every span is: workers' clocks may disagree.
        ran = outcome.spent[0] if outcome.spent else micros(time.monotonic() - job.since)
        started = record.started + micros(job.since - job.claimed)
        error = None if outcome.end == "success" else outcome.error_type or "worker_lost"
        names: Attributes = {
            "gen_ai.tool.name": record.tool,
            "gen_ai.tool.call.id": record.id,
            "callyard.attempt": record.attempt,
        }
        self._add(f"queue {record.tool}", call, record.ready or record.created, started, names, None)
        self._add(f"attempt {record.tool}", call, started, started + ran, names, error)
        if outcome.end in ("success", "error"):
            self._ids.next = call_id
            whole = names | {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
            self._add(f"execute_tool {record.tool}", agent, record.created, started + ran, whole, error)
            self._ids.next = None

    def _add(self, name: str, parent: Context, start: int, end: int, attributes: Attributes, error: str | None) -> None:
        span = self._tracer.start_span(name, parent, attributes=attributes, start_time=start * 1000)
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end(max(start, end) * 1000)


def _under(trace_id: int, span_id: int, flags: int) -> Context:
    span = SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))
    return set_span_in_context(NonRecordingSpan(span), Context())
