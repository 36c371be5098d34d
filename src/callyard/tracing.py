"""Where in a trace a call was made. OpenTelemetry is asked only if the application has imported it."""

import re
import sys

_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


def current_traceparent() -> str | None:
    """The current span as W3C Trace Context writes it, if it is sampled."""
    trace = sys.modules.get("opentelemetry.trace")
    # Another thread may be halfway through the import.
    if trace is None or not hasattr(trace, "get_current_span"):
        return None
    span = trace.get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-01" if span.trace_flags.sampled else None


def checked_traceparent(header: object) -> str | None:
    return header if isinstance(header, str) and _TRACEPARENT.fullmatch(header) else None
