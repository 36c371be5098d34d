"""Commands that show what the fleet is doing."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from callyard.cli.connecting import connect, url_option
from callyard.errors import Unavailable

if TYPE_CHECKING:
    from callyard.store.metrics import Figures, Metrics

_WATCH_EVERY = 2.0
_COUNTS = ("tool", "calls", "success", "failed", "retries", "running", "peak", "waiting", "oldest")
_COSTS = ("tool", "mean", "p50", "p95", "p99", "wait p95", "cpu", "memory", "network")


@click.command()
@click.option("--watch", is_flag=True, help="Show it again every two seconds.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure, as one line of JSON.")
@click.option("--prometheus", is_flag=True, help="Print Prometheus's text format.")
@url_option
def status(watch: bool, as_json: bool, prometheus: bool, url: str | None) -> None:
    """Show counts, times and queues, for the fleet and for each tool."""
    if as_json and prometheus:
        raise click.UsageError("Give --json or --prometheus, not both.")
    printer = _print_json if as_json else _print_prometheus if prometheus else _print_tables
    with connect(url) as client:
        printer(client.metrics())
        while watch:
            time.sleep(_WATCH_EVERY)
            try:
                figures = client.metrics()
            except Unavailable as error:
                click.echo(f"callyard: {error}", err=True)
                continue
            if printer is _print_tables:
                click.clear()
            printer(figures)


def _print_json(figures: "Metrics") -> None:
    click.echo(figures.model_dump_json())


def _print_prometheus(figures: "Metrics") -> None:
    from callyard.monitoring.prometheus import exposition

    click.echo(exposition(figures), nl=False)


def _print_tables(fleet: "Metrics") -> None:
    click.echo(
        f"Workers: {fleet.workers}   Queued: {fleet.queued:,}   Retrying: {fleet.retrying:,}   "
        f"Blocked: {fleet.blocked:,}   Awaiting approval: {fleet.awaiting_approval:,}\n"
    )
    rows = [*fleet.tools.items(), ("(all)", fleet)]
    _print_grid([_COUNTS, *((name, *_counts(figures)) for name, figures in rows)])
    click.echo()
    _print_grid([_COSTS, *((name, *_costs(figures)) for name, figures in rows if figures.run_time.count)])
    if fleet.errors:
        errors = sorted(fleet.errors.items(), key=lambda each: -each[1])
        click.echo("\nErrors: " + ", ".join(f"{type} {count:,}" for type, count in errors))
    if fleet.dropped_messages:
        click.echo(f"Malformed Celery messages: {fleet.dropped_messages:,}")


def _print_grid(rows: Sequence[Sequence[str]]) -> None:
    """Unlike a table's cells, figures are never folded to fit."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for index, (name, *cells) in enumerate(rows):
        line = "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
        click.secho(line.rstrip(), bold=index == 0)


def _counts(of: "Figures") -> Sequence[str]:
    # Rounded down, so that 100 % means no failure.
    rate = "" if of.success_rate is None else f"{1000 * of.succeeded // (of.succeeded + of.failed) / 10:g}%"
    counts = (of.failed, of.retries, of.running, of.peak_concurrency, of.queue_depth)
    return f"{of.total:,}", rate, *(f"{count:,}" for count in counts), _time(of.oldest_seconds)


def _costs(of: "Figures") -> Sequence[str]:
    run = of.run_time
    times = map(_time, (run.mean, run.p50, run.p95, run.p99, of.queue_time.p95))
    if not of.peak_memory_mb:  # no call was measured, as when all were refused
        return *times, "", "", ""
    return *times, _time(of.cpu_seconds), f"{of.peak_memory_mb:.0f}MB", f"{of.network_bytes / 2**20:,.1f}MB"


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:,.1f}s" if seconds >= 0.9995 else f"{round(seconds * 1000, 2):.3g}ms"


@click.command()
@url_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=9808, show_default=True, type=click.IntRange(0, 65535))
def metrics(url: str | None, host: str, port: int) -> None:
    """Serve the whole fleet's metrics to Prometheus, without a login."""
    from callyard.monitoring.exporter import Exporter

    with connect(url) as client, Exporter(client, host, port) as exporter:
        click.echo(f"Metrics are at http://{f'[{host}]' if ':' in host else host}:{exporter.server_port}/metrics")
        exporter.serve_forever()
