"""The ledger's figures in Prometheus's text format. Labels are tools, statuses and error types, so they are bounded."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from callyard.store.metrics import Metrics, Timing

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
# From 64 µs to 18 min. Each is also a bound of the ledger's finer histogram, so the counts are exact.
_BOUNDS = [4**power / 1e6 for power in range(3, 16)]
_WAITING = ("queued", "retrying", "blocked", "awaiting_approval")

_PER_TOOL = [
    (CounterMetricFamily, "calls", "total", "Calls stored."),
    (CounterMetricFamily, "calls_succeeded", "succeeded", "Calls that ended in a result."),
    (CounterMetricFamily, "calls_failed", "failed", "Calls that ended in an error."),
    (CounterMetricFamily, "retries", "retries", "Attempts that failed and were to be tried again."),
    (CounterMetricFamily, "cpu_seconds", "cpu_seconds", "CPU time of attempts."),
    (CounterMetricFamily, "network_bytes", "network_bytes", "Network traffic of attempts."),
    (GaugeMetricFamily, "calls_running", "running", "Calls that workers hold."),
    (GaugeMetricFamily, "peak_concurrency", "peak_concurrency", "The most calls that workers held at once."),
    (GaugeMetricFamily, "oldest_queued_seconds", "oldest_seconds", "The longest wait of a ready call."),
]


def exposition(metrics: Metrics) -> bytes:
    return generate_latest(_Snapshot(metrics))


@dataclass
class _Snapshot(Collector):
    metrics: Metrics

    def collect(self) -> Iterator[Metric]:
        fleet = self.metrics
        yield GaugeMetricFamily("callyard_workers", "Workers that hold a lease.", fleet.workers)
        yield GaugeMetricFamily("callyard_queue_depth", "Calls that are neither running nor final.", fleet.queue_depth)
        yield GaugeMetricFamily(
            "callyard_fleet_peak_concurrency", "The most calls held at once.", fleet.peak_concurrency
        )
        yield CounterMetricFamily("callyard_dropped_messages", "Malformed Celery messages.", fleet.dropped_messages)
        for kind, name, field, meaning in _PER_TOOL:
            family = kind(f"callyard_{name}", meaning, labels=["tool"])
            for tool, figures in fleet.tools.items():
                family.add_metric([tool], getattr(figures, field) or 0)
            yield family
        yield from self._breakdowns()

    def _breakdowns(self) -> Iterator[Metric]:
        waiting = GaugeMetricFamily("callyard_calls_waiting", "Calls that wait.", labels=["tool", "status"])
        errors = CounterMetricFamily("callyard_errors", "Failed calls, by type.", labels=["tool", "type"])
        memory = GaugeMetricFamily("callyard_peak_memory_bytes", "A runner's most memory.", labels=["tool"])
        run = HistogramMetricFamily("callyard_run_seconds", "How long attempts ran.", labels=["tool"])
        queue = HistogramMetricFamily("callyard_queue_seconds", "How long attempts waited.", labels=["tool"])
        for tool, figures in self.metrics.tools.items():
            for status in _WAITING:
                waiting.add_metric([tool, status], getattr(figures, status))
            for type, count in figures.errors.items():
                errors.add_metric([tool, type], count)
            memory.add_metric([tool], round(figures.peak_memory_mb * 2**20))
            run.add_metric([tool], _buckets(figures.run_time), figures.run_time.total)
            queue.add_metric([tool], _buckets(figures.queue_time), figures.queue_time.total)
        yield from (waiting, errors, memory, run, queue)


def _buckets(timing: Timing) -> list[tuple[str, float]]:
    def within(bound: float) -> int:
        return sum(count for upper, count in timing.histogram.items() if upper <= bound)

    return [*((repr(bound), within(bound)) for bound in _BOUNDS), ("+Inf", timing.count)]
