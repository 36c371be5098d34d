"""Confines itself as a warm parent does, then forks a runner for each call on its standard input."""

import json
import os
import sys

import msgspec

from callyard import Sandbox
from callyard.sandbox.confine import confine_parent, confine_runner
from callyard.sandbox.grants import CellGrants, Grants
from callyard.sandbox.violations import explain

grants, cell, policy = msgspec.json.decode(sys.stdin.readline(), type=tuple[Grants, CellGrants, dict])
confine_parent(grants)

from toolbox import run  # noqa: E402

for line in sys.stdin:
    if os.fork() == 0:
        os.setpgid(0, 0)
        confine_runner(grants, cell)
        try:
            outcome = run(*json.loads(line))
        except Exception as error:
            failure = explain(error, Sandbox(**policy))
            outcome = failure.type if failure else repr(error)
        print(json.dumps(outcome), flush=True)
        os._exit(0)
    os.wait()
