"""A program that ends while callyard's background loop still has timers."""

import subprocess
import sys

import pytest

# C's exit handlers run after the interpreter has gone, and this one lasts until the timers are due.
LINGER = """
import atexit, ctypes, sys
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(700_000), None)
"""
PROGRAMS = {
    "client": """
import callyard
client = callyard.Client(sys.argv[1])
print(client.submit("add", {"a": 1, "b": 2}).tool)
""",
    "client in a late exit handler": """
atexit.register(lambda: print(client.call("add", {"a": 1, "b": 2}).tool))
import callyard
client = callyard.Client(sys.argv[1])
client.tools()
""",
    "worker's engine": """
from callyard.runtime.engine import Brief, Engine
from callyard.settings import Settings
loop = Engine(Brief([]), Settings()).loop
loop.call_soon_threadsafe(loop.call_later, 0.4, int)
print("add")
""",
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_process_exits_cleanly(fleet, program):
    command = [sys.executable, "-c", LINGER + PROGRAMS[program], fleet.server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert (done.returncode, done.stdout, done.stderr) == (0, "add\n", "")
