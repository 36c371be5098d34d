"""Celery's remote commands, answered from the engine. Its own would describe a worker that holds nothing."""

import time
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, TypeVar

from celery.utils.functional import maybe_list
from celery.worker import state as celery_state
from celery.worker.control import Panel, nok, ok

from callyard.runtime.engine import Engine
from callyard.runtime.events import is_running, shown_arguments
from callyard.runtime.job import Job
from callyard.runtime.stock import REVOKED

T = TypeVar("T")

_MAX_LISTED = 1000
_PATIENCE = 5.0
_BY_OPTIONS = "callyard takes this from the tool's options. Change those, and deploy."
_BY_DEMAND = "callyard starts runners on demand, up to CALLYARD_MAX_RUNNERS."
_BY_QUEUES = "A callyard worker serves the queues of its tools. Choose among them with --queues."
_BY_LISTENERS = "A callyard worker sends events for as long as a monitor listens."
_REFUSED = {
    **dict.fromkeys(["rate_limit", "time_limit"], _BY_OPTIONS),
    **dict.fromkeys(["pool_grow", "pool_shrink", "pool_restart", "autoscale"], _BY_DEMAND),
    **dict.fromkeys(["add_consumer", "cancel_consumer"], _BY_QUEUES),
    "disable_events": _BY_LISTENERS,
    "revoke_by_stamped_headers": "callyard keeps no stamps. Revoke by id.",
}


def register_commands() -> None:
    for inspection in (active, reserved, query_task, registered, stats):
        Panel.register(type="inspect")(inspection)
    for command in (revoke, enable_events):
        Panel.register(type="control")(command)
    Panel.register(type="control", name="terminate")(revoke)
    for name, why in _REFUSED.items():
        Panel.register(type="control", name=name)(lambda _, why=why, **__: nok(why))


def active(state: Any, **_: Any) -> list[dict[str, Any]]:
    return _calls(state.app.engine, is_running)


def reserved(state: Any, **_: Any) -> list[dict[str, Any]]:
    return _calls(state.app.engine, lambda job: not is_running(job))


def query_task(state: Any, ids: str | list[str], **_: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    wanted = set(maybe_list(ids))
    calls = _calls(state.app.engine, lambda job: job.record.id in wanted)
    return {call["id"]: ("active" if call["time_start"] else "reserved", call) for call in calls}


def registered(state: Any, **_: Any) -> list[str]:
    return sorted(state.app.engine.dispatcher.floor.crews)


def stats(state: Any, **_: Any) -> dict[str, Any]:
    engine: Engine = state.app.engine
    figures: dict[str, Any] = state.consumer.controller.stats()
    # Celery leaves passwords in these two: the sentinels' own, and those in the other addresses.
    broker: Mapping[str, Any] = figures["broker"]
    safe = {name: value for name, value in broker.items() if name not in ("transport_options", "alternates")}
    safe["transport"] = "redis"  # ours is a class, which JSON cannot hold
    return figures | {"broker": safe, "total": on_engine(engine, engine.outlets.events.processed)}


def revoke(state: Any, task_id: str | list[str], **_: Any) -> dict[str, str]:
    """With or without `terminate`, a revoked call is cancelled, and stopped if it runs."""
    engine: Engine = state.app.engine
    ids = [id for id in maybe_list(task_id) or () if isinstance(id, str)]
    celery_state.revoked.update(ids)  # a stock producer's message may be yet to come
    found = engine.run(engine.session.ledger.cancel(ids, REVOKED)).result(_PATIENCE)
    cancelled = sum(record.error_type == "cancelled" for record in found)
    ended, unknown = len(found) - cancelled, len(ids) - len(found)
    return {"ok": f"{cancelled} cancelled, {ended} had ended, {unknown} not in the ledger"}


def enable_events(_: Any) -> Any:
    return ok(_BY_LISTENERS)


def on_engine(engine: Engine, read: Callable[[], T]) -> T:
    """The engine's state may be read only on its own thread."""

    async def reading() -> T:
        return read()

    return engine.run(reading()).result(_PATIENCE)


def _calls(engine: Engine, chosen: Callable[[Job], bool]) -> list[dict[str, Any]]:
    def list_them() -> list[tuple[Job, int | None]]:
        jobs = islice(filter(chosen, engine.dispatcher.reports.jobs.values()), _MAX_LISTED)
        return [(job, job.runner.pid if job.runner and is_running(job) else None) for job in jobs]

    return [
        {
            "id": job.record.id,
            "name": job.record.tool,
            "type": job.record.tool,
            "args": [],
            "kwargs": shown_arguments(job),
            "hostname": engine.outlets.events.hostname,
            "time_start": pid and time.time() - (time.monotonic() - job.since),
            "acknowledged": True,
            "delivery_info": {"routing_key": job.crew.options.queue},
            "worker_pid": pid,
        }
        for job, pid in on_engine(engine, list_them)
    ]
