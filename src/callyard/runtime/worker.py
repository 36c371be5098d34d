"""A worker's process, from start-up to exit."""

import gc
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from callyard.runner import buffers
from callyard.runtime.engine import Brief, Engine
from callyard.runtime.logs import always, fields, start_logging
from callyard.settings import Settings

_CELERY_GOODBYE = 2.0


def serve(brief: Brief, settings: Settings, on_ready: Callable[[], None], *, tied_to_stdin: bool = False) -> None:
    """Run until a signal or Celery's `shutdown`, or until standard input stirs if tied to it."""
    flush_log = start_logging(settings.log_level)
    _allow_many_descriptors()
    engine = Engine(brief, settings)
    opening = engine.run(engine.open())

    def leave(grace: float, linger: float) -> None:
        engine.stop(grace).result()
        time.sleep(linger)  # Celery's own shutdown can hang on a Redis that does not answer
        flush_log()
        os._exit(0)

    def follow_stdin() -> None:
        os.read(0, 1)
        opening.cancel()
        leave(0, 0)

    if tied_to_stdin:
        threading.Thread(target=follow_stdin, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        # Imported here, while other processes import the toolboxes.
        from celery.worker import state

        from callyard.runtime.celery_app import make_worker

        opening.result()

        def on_signal(number: int, _: object) -> None:
            hurry = state.should_stop is not None or number == signal.SIGQUIT
            grace, state.should_stop = 0 if hurry else settings.grace, 0
            always.info("Stopping. Running calls have %g s to finish.", grace)
            threading.Thread(target=leave, args=(grace, _CELERY_GOODBYE), daemon=True).start()

        def announce() -> None:
            tools = len(engine.dispatcher.floor.crews)
            if not tied_to_stdin:
                always.info("Worker ready.", extra=fields(worker=engine.name, tools=tools))
            on_ready()

        worker = make_worker(engine, announce)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, on_signal)
        buffers.reuse_buffers(buffers.LARGEST)
        gc.freeze()
        engine.run(engine.start()).result()
        worker.start()
    finally:
        opening.cancel()
        engine.stop(0).result()
        flush_log()
    sys.exit(worker.exitcode or 0)


def _allow_many_descriptors() -> None:
    """Each runner takes three, and each proxied connection two."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 < hard < 2**16 else 2**16, hard))
