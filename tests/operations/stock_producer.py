"""A Celery producer that knows nothing of callyard. It evaluates each line of its input, and prints the JSON."""

import json
import sys
import time

from celery import Celery, chain, chord, group

app = Celery(broker=sys.argv[1], backend=sys.argv[1])
app.conf.task_default_queue = "callyard"


def tool(name, **arguments):
    return app.signature(name, kwargs=arguments, immutable=True)


def polled(result):
    """Celery subscribes to a later task of a canvas only in `get`, and can miss a result stored at that moment."""
    deadline = time.monotonic() + 20
    while not result.ready() and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


if __name__ == "__main__":
    names = {"app": app, "tool": tool, "chain": chain, "chord": chord, "group": group, "polled": polled}
    for line in sys.stdin:
        print(json.dumps(eval(line, names)), flush=True)
    assert "callyard" not in sys.modules
