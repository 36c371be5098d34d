import subprocess
import time

from callyard import Sandbox
from callyard.sandbox.cell import Cell
from callyard.sandbox.grants import CellGrants


def test_what_a_call_wrote_just_after_a_scan_is_found_when_it_ends(tmp_path):
    cell = Cell(Sandbox(scratch_mb=1), CellGrants(scratch=str(tmp_path)), lambda _: None)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as idle:
        idle.stdin.write(b".")
        idle.stdout.read(1)
        cell.attach(idle.pid)
        assert cell.check(time.monotonic()) is None
        (tmp_path / "late").write_bytes(b"x" * 2**21)

        assert cell.check_after_call(time.monotonic(), cpu_seconds=0.03).limit.name == "scratch_mb"
