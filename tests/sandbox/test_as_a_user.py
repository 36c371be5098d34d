"""CI runs as root, which shows that half. This runs the same tests as a user with no privileges."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.private_view import NOBODY

ROOT = Path(__file__).parents[2]
AS_NOBODY = """
import os, sys
from tests.sandbox.private_view import become_nobody
become_nobody()
os.execv(sys.executable, [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/sandbox"])
"""


@pytest.mark.ci
@pytest.mark.timeout(300)
def test_the_sandbox_holds_for_a_plain_user():
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        env = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home, "USER": "nobody"}
        done = subprocess.run([sys.executable, "-c", AS_NOBODY], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
