"""Machines whose clocks disagree with Redis's."""

import json
import os
import subprocess
import sys
import time

import pytest

_SITECUSTOMIZE = """
import time

real = time.time
time.time = lambda: real() + {seconds}
time.time_ns = lambda: int(time.time() * 1e9)
"""

_PRODUCER = """
import json, sys, time
from callyard import Client

with Client(sys.argv[1]) as client:
    result = client.call("work", {"tag": "delayed"}, countdown=1, expires=30)
print(json.dumps([time.time(), result.status]))
"""


def with_clock_off_by(seconds, tmp_path):
    folder = tmp_path / f"clock{seconds}"
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(seconds=seconds))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.ci
def test_leases_and_delays_follow_the_clock_of_redis(yard, tmp_path):
    behind, ahead = with_clock_off_by(-3600, tmp_path), with_clock_off_by(3600, tmp_path)
    yard.worker(lease=3, **behind)
    held = yard.start("work", "held", "go")
    yard.worker(lease=3, **ahead)
    sent_at = time.monotonic()
    command = [sys.executable, "-c", _PRODUCER, yard.server.url]
    its_time, status = json.loads(subprocess.check_output(command, env=os.environ | behind, timeout=60))
    yard.outlast(1)
    yard.effects.open("go")

    assert time.time() - its_time > 3500
    assert status == "success"
    assert yard.started("delayed").at >= sent_at + 1
    assert yard.final(held).attempts == 1
