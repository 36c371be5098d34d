"""Every point at which callyard extends Celery and kombu. Some are not documented hooks, hence the pinned minor."""

import logging
import threading
from collections.abc import Callable
from queue import Empty
from typing import Any
from urllib.parse import quote

from celery import Celery
from celery.concurrency.base import BasePool
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu.transport import redis as kombu_redis
from redis.exceptions import RedisError

from callyard.runtime import control, stock
from callyard.runtime.engine import Engine
from callyard.store.address import Address

_UNRECORDED_MESSAGES = 256


def make_app(address: Address) -> Celery:
    """An app that speaks to callyard's workers: a worker's own, or Flower's."""
    options = address.options
    login = "{}:{}@".format(*(quote(options.get(part) or "", safe="") for part in ("username", "password")))
    login, database = login if options.get("password") else "", options.get("db", 0)
    transport: dict[str, Any] = {
        # The ledger has leases, so kombu's bookkeeping of unacknowledged messages is only a cause of crashes.
        "ack_emulation": False,
        "socket_timeout": 5,
        "socket_connect_timeout": 2,
        "health_check_interval": 5,
    }
    if address.scheme == "unix":
        url = f"redis+socket://{login}{options['path']}?virtual_host={database}"
    else:
        scheme = "sentinel" if address.master else "redis"
        hosts = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in address.hosts)
        url = ";".join(f"{scheme}://{login}{host}/{database}" for host in hosts)
    if address.master:
        transport |= {"master_name": address.master, "sentinel_kwargs": address.sentinel_options}
    app = Celery("callyard", fixups=[], set_as_current=False)
    app.conf.update(
        broker_url=url,
        broker_use_ssl=address.tls_options or False,
        broker_transport_options=transport,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        task_default_queue="callyard",
        worker_cancel_long_running_tasks_on_connection_loss=True,  # Celery holds none: this only quiets a warning
    )
    return app


class Pool(BasePool):  # type: ignore[misc]
    """The engine, as Celery's life cycle sees it."""

    signal_safe = False

    def on_close(self) -> None:
        self.app.engine.stop(self.app.engine.settings.grace)

    def on_stop(self) -> None:
        self.app.engine.stop(self.app.engine.settings.grace).result()

    def on_terminate(self) -> None:
        self.app.engine.stop(0).result()

    def _get_info(self) -> dict[str, Any]:
        runners = control.on_engine(self.app.engine, self.app.engine.dispatcher.floor.runners)
        return {**super()._get_info(), "processes": [each.pid for each in runners]}


class LedgerConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery's own waits grow to half a minute."""
        return conn.ensure_connection(interval_start=0.2, interval_step=0, callback=state.maybe_shutdown)

    def connect(self) -> Any:
        connection = super().connect()
        connection.transport.on_malformed = self._drop
        return connection

    def create_task_handler(self, *_: Any) -> Callable[[Any], None]:
        engine: Engine = self.app.engine
        unrecorded = threading.Semaphore(_UNRECORDED_MESSAGES)

        def on_message(message: Any) -> None:
            message.ack()
            try:
                task = stock.read_task(message.headers, message.body)
            except Exception as error:
                return self._drop(error)
            if task.refusal is stock.UNREADABLE:
                engine.run(stock.drop(engine, "unreadable body or time"))
            recording = engine.run(stock.record(engine, task, state.revoked))
            recording.add_done_callback(lambda _: unrecorded.release())
            # While the ledger takes no more, the messages are safer where they are.
            while not unrecorded.acquire(timeout=0.2):
                state.maybe_shutdown()
            return None

        return on_message

    def on_decode_error(self, message: Any, exc: Exception) -> None:
        message.ack()
        self._drop(exc)

    def _drop(self, error: Exception) -> None:
        self.app.engine.run(stock.drop(self.app.engine, type(error).__name__))


class _Guarded(kombu_redis.Transport):  # type: ignore[misc]
    """kombu raises, and so ends the worker, on most kinds of malformed message."""

    on_malformed: Callable[[Exception], None]

    def on_readable(self, fileno: int) -> None:
        try:
            super().on_readable(fileno)
        except (Empty, RedisError, OSError):
            raise
        except Exception as error:
            self.on_malformed(error)


class _GuardedSentinel(_Guarded, kombu_redis.SentinelTransport):  # type: ignore[misc]
    pass


def make_worker(engine: Engine, on_ready: Callable[[], None]) -> Any:
    address = Address.parse(engine.settings.url)
    app = make_app(address)
    app.engine = engine
    app.conf.broker_transport = _GuardedSentinel if address.master else _Guarded
    app.set_current()
    control.register_commands()
    logging.getLogger("kombu").setLevel(logging.CRITICAL + 1)  # it logs the messages that it cannot read
    return app.WorkController(
        hostname=engine.outlets.events.hostname,
        pool_cls=Pool,
        consumer_cls=LedgerConsumer,
        concurrency=engine.settings.max_runners,
        queues=sorted({crew.options.queue for crew in engine.dispatcher.floor.crews.values()}),
        ready_callback=lambda _: on_ready(),
        without_heartbeat=True,  # `Events` sends them, with the engine's counts
        without_mingle=True,
        without_gossip=True,
    )
