"""Running the apps as their users do."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.rig import ROOT, is_running

_CHECKOUT = ("src", "workers", "producer", "pyproject.toml", "README.md", "LICENSE", "Makefile", "Procfile")


def run_module(name, *arguments, env=None, cwd=ROOT, input="", **options):
    return subprocess.run(
        [sys.executable, "-m", name, *arguments],
        env=os.environ | (env or {}),
        cwd=cwd,
        input=input,
        capture_output=True,
        text=True,
        timeout=100,
        **options,
    )


def copy_checkout(folder):
    folder.mkdir(exist_ok=True)
    for name in _CHECKOUT:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def path_with_only(folder, *programs):
    """A PATH that has Python and these programs, and so no Redis."""
    folder.mkdir()
    (folder / "python3").symlink_to(os.path.realpath(sys.executable))
    for program in programs:
        (folder / program).symlink_to(shutil.which(program))
    return str(folder)


def family(process):
    """The descendants of a process that are there now."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def all_ended(processes):
    return not any(map(is_running, processes))
