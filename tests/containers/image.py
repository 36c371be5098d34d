"""Follows the Dockerfile without Docker. This machine's /usr and Python stand in for the base image."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

from tests.containers.runc import Container, bind
from tests.rig import ROOT

_SYSTEM_FILES = ("passwd", "group", "nsswitch.conf", "ld.so.cache", "os-release")


class Image:
    """The base, on which `build` lays the Dockerfile's steps."""

    def __init__(self, root, hosts=()):
        self.root, self.user, self.workdir, self.command = Path(root), "0:0", "/", None
        self.env = {"PATH": "/opt/python/bin:/usr/bin:/usr/sbin:/bin:/sbin", "LANG": "C.UTF-8"}
        self.mounts = [bind("/usr"), bind("/etc/alternatives"), bind("/etc/ssl/certs"), bind(sys.base_prefix)]
        for name in ("etc", "opt/python/bin", "tmp"):
            (self.root / name).mkdir(parents=True)
        (self.root / "tmp").chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        for name in _SYSTEM_FILES:
            shutil.copy(f"/etc/{name}", self.root / "etc")
        (self.root / "etc/hosts").write_text(f"127.0.0.1 localhost {' '.join(hosts)}\n")
        (self.root / "opt/python/bin/python").symlink_to(Path(sys.executable).resolve())

    def build(self, folder):
        wheels = _gather_wheels(folder / "wheels")
        steps = re.sub(r"\\\n", " ", (ROOT / "Dockerfile").read_text())
        for instruction, rest in re.findall(r"^([^#\s]+) (.+)$", steps, re.MULTILINE):
            match instruction:
                case "FROM":
                    assert rest.startswith("python:")
                case "COPY":
                    self._copy(*rest.split())
                case "RUN":
                    self._run(rest, folder, wheels)
                case "ENV":
                    self.env |= dict(pair.split("=") for pair in Template(rest).substitute(self.env).split())
                case "WORKDIR":
                    self.workdir = rest
                    (self.root / rest[1:]).mkdir(exist_ok=True)
                case "USER":
                    self.user = rest
                case "CMD":
                    self.command = json.loads(rest)
                case _:
                    raise AssertionError(f"These tests cannot follow {instruction}.")
        return self

    def _copy(self, *paths):
        *sources, target = paths
        destination = self.root / target[1:]
        destination.mkdir(parents=True, exist_ok=True)
        for source in (ROOT / each for each in sources):
            if source.is_dir():
                ignore = shutil.ignore_patterns("__pycache__", ".env")
                shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)
            else:
                assert target.endswith("/")
                shutil.copy(source, destination)

    def _run(self, script, folder, wheels):
        offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels"}
        step = {"command": ["sh", "-c", script], "environment": offline}
        container = Container(folder, step, self, [bind(wheels, "/wheels")])
        try:
            assert container.process.wait(400) == 0, container.logs()
        finally:
            container.close()


def _gather_wheels(folder):
    """The build has no network, so what it installs is fetched beforehand."""
    wanted = [f"{ROOT}[flower]", "httpx", "hatchling"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", folder, *wanted], check=True)
    return folder
