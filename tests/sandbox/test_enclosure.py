"""What the worker works out, and refuses, before any tool runs."""

import asyncio
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from callyard import Sandbox, SetupError
from callyard.cli.doctor import doctor
from callyard.sandbox import landlock, paths, scratch
from callyard.sandbox.cell import CpuShare
from callyard.sandbox.enclosure import Broker, Enclosure

OPEN_REDIS = Broker((("localhost", 6379),), has_password=False)


def enclose(sandbox, broker=OPEN_REDIS):
    return Enclosure(sandbox, code=[], broker=broker, on_refusal=print)


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def readable(granted, folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(f.relative_to(folder)) for f in files if any(map(f.is_relative_to, granted.readable))}


@pytest.mark.parametrize("sandbox", [Sandbox(network="unrestricted"), Sandbox(tcp_ports=[6379])])
def test_a_policy_that_reaches_redis_needs_it_to_have_a_password(sandbox):
    with pytest.raises(SetupError, match="no password"):
        enclose(sandbox)
    assert enclose(sandbox, Broker(OPEN_REDIS.addresses, has_password=True)).grants.confined
    assert enclose(sandbox, Broker((), has_password=False)).grants.confined


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"write_paths.*absent.*does not exist"):
        enclose(Sandbox(write_paths=[tmp_path / "absent"]))


@pytest.mark.parametrize("path", ["/", "/proc", "/proc/self", tempfile.gettempdir()])
def test_a_path_that_would_expose_other_runners_is_refused(path):
    with pytest.raises(SetupError, match="would expose"):
        enclose(Sandbox(read_paths=[path]))


@pytest.mark.parametrize(
    ("abi", "sandbox", "why"), [(0, Sandbox(), "no Landlock"), (3, Sandbox(tcp_ports=[1]), r"Linux 6\.7")]
)
def test_a_kernel_that_cannot_enforce_a_policy_is_refused_in_one_line(monkeypatch, abi, sandbox, why):
    monkeypatch.setattr(landlock, "abi", lambda: abi)
    with pytest.raises(SetupError, match=rf"^.*{why}.*compose.*--sandbox off\.$"):
        enclose(sandbox)


def test_doctor_lists_what_is_and_is_not_enforced(monkeypatch):
    monkeypatch.setattr(landlock, "abi", lambda: 3)
    outcome = CliRunner().invoke(doctor)
    assert outcome.exit_code == 0
    assert [line.split()[0] for line in outcome.output.splitlines() if " no: " in line] == ["tcp_ports"]


def test_doctor_fails_where_nothing_can_be_confined(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    outcome = CliRunner().invoke(doctor)
    assert outcome.exit_code == 1
    assert "--sandbox off" in outcome.output


def test_with_the_sandbox_off_neither_binding_is_needed():
    program = """
import asyncio, os, sys
sys.modules["py_landlock"] = sys.modules["pyseccomp"] = None
from callyard import Sandbox
from callyard.sandbox.confine import confine_parent, confine_runner
from callyard.sandbox.enclosure import Broker, Enclosure

async def main():
    enclosure = Enclosure(Sandbox(level="off"), code=[], broker=Broker((), False), on_refusal=print)
    await enclosure.open()
    cell = enclosure.cell()
    confine_parent(enclosure.grants)
    confine_runner(enclosure.grants, cell.grants)
    cell.attach(os.getpid())
    print(cell.check(0), cell.take_network_bytes(), "CALLYARD_URL" in enclosure.env)
    cell.close()
    await enclosure.close()

asyncio.run(main())
"""
    env = {**os.environ, "CALLYARD_URL": "redis://:password@redis"}
    assert subprocess.check_output([sys.executable, "-c", program], env=env) == b"None None False\n"


def test_only_code_and_installed_packages_are_readable_in_a_project(tmp_path):
    site = ".venv/lib/python3/site-packages"
    code = {
        "tools.py",
        "shop/__init__.py",
        "shop/fast.abi3.so",
        "space/deep/late.py",
        f"{site}/lib/data.json",
    }
    make(tmp_path, *code, ".env", ".git/hooks/hook.py", "key.pem", "shop/.env", "node_modules/gyp.py")
    granted = paths.parent_paths(Sandbox(), [tmp_path, tmp_path / site, tmp_path / "tools.py"])
    assert readable(granted, tmp_path) == code
    assert granted.listable == (str(tmp_path / "shop"),)


def test_a_toolbox_in_the_home_folder_does_not_open_other_projects(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make(tmp_path, "tools.py", ".ssh/id_rsa", "work/settings.py")
    assert readable(paths.parent_paths(Sandbox(), [tmp_path]), tmp_path) == {"tools.py"}


def test_a_project_inside_a_library_folder_keeps_its_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    make(tmp_path, "libz.so.1", "app/tools.py", "app/.env")
    granted = paths.parent_paths(Sandbox(), [tmp_path / "app"])
    assert readable(granted, tmp_path) == {"libz.so.1", "app/tools.py"}


def test_one_file_of_an_editable_package_brings_the_rest_of_its_code(tmp_path):
    code = {"lib/__init__.py", "lib/sub/__init__.py", "lib/late.py"}
    make(tmp_path, *code, "setup.py", ".env")
    assert readable(paths.parent_paths(Sandbox(), [tmp_path / "lib/sub/__init__.py"]), tmp_path) == code


def test_closing_removes_all_scratch_space_however_deep_or_locked(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    make(tmp_path, "kept/file")

    async def litter():
        enclosure = enclose(Sandbox())
        await enclosure.open()
        cell = enclosure.cell()
        os.symlink(tmp_path / "kept", f"{cell.grants.scratch}/link")
        monkeypatch.chdir(cell.grants.scratch)
        os.mkdir("locked", 0)
        for _ in range(1500):
            os.mkdir("deeper")
            os.chdir("deeper")
        os.chdir(tmp_path)
        cell.close()
        await enclosure.close()

    asyncio.run(litter())
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "kept", tmp_path / "kept/file"]


def test_scratch_space_of_a_killed_worker_is_removed_and_that_of_a_live_one_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    live = scratch.ScratchRoot()
    program = "import os, callyard.sandbox.scratch as s; s.ScratchRoot().new_folder(); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "TMPDIR": str(tmp_path)})
    assert len(os.listdir(tmp_path)) == 2
    scratch.ScratchRoot().close()
    assert list(Path(tmp_path).iterdir()) == [live.path]
    live.close()


@pytest.mark.parametrize(("percent", "threads"), [(10, 1), (50, 1), (50, 4), (150, 2)])
def test_a_cpu_share_is_held_and_idling_earns_little(percent, threads):
    share, tick = CpuShare(percent), 0.02
    share.overdrawn(-1000, 0)
    stopped, total = share.overdrawn(0, 0), 0.0
    for step in range(1, 501):
        used = 0 if stopped else tick * threads
        total += used
        stopped = share.overdrawn(step * tick, used)
    assert total / (500 * tick) * 100 == pytest.approx(percent, abs=1.5)
