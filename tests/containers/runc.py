"""Runs a compose service in runc, the program that Docker starts containers with. It needs root."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

from tests.rig import Process

_CPU_PERIOD = 100_000
_LOCKED = ["nosuid", "noexec", "nodev"]
# What Docker grants unless it is told to drop them.
_CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "FSETID", "FOWNER", "MKNOD", "NET_RAW", "SETGID", "SETUID", "SETFCAP"),
    *("SETPCAP", "NET_BIND_SERVICE", "SYS_CHROOT", "KILL", "AUDIT_WRITE"),
)


def _mount(type, destination, *options):
    return {"type": type, "source": type, "destination": destination, "options": list(options)}


def bind(source, destination=None, mode="ro"):
    return _mount("bind", str(destination or source), "rbind", mode) | {"source": str(source)}


def _seccomp(capabilities):
    """Docker's own default profile, with its conditions settled as Docker would settle them."""
    profile = json.loads(Path(os.environ["DOCKER_SECCOMP_PROFILE"]).read_text())
    arch = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]

    def applies(rule):
        includes, excludes = rule.get("includes") or {}, rule.get("excludes") or {}
        return (
            arch in includes.get("arches", [arch])
            and arch not in excludes.get("arches", [])
            and set(includes.get("caps", [])) <= set(capabilities)
            and not set(excludes.get("caps", [])) & set(capabilities)
        )

    return {"defaultAction": profile["defaultAction"], "syscalls": list(filter(applies, profile["syscalls"]))}


def _resources(service):
    resources = {}
    if "mem_limit" in service:
        resources["memory"] = {"limit": int(service["mem_limit"]), "swap": int(service["memswap_limit"])}
    if "cpus" in service:
        resources["cpu"] = {"quota": int(service["cpus"] * _CPU_PERIOD), "period": _CPU_PERIOD}
    if "pids_limit" in service:
        resources["pids"] = {"limit": service["pids_limit"]}
    return resources


def _spec(name, service, image, mounts, network):
    uid, gid = map(int, service.get("user", image.user).split(":"))
    capabilities = [] if service.get("cap_drop") == ["ALL"] else [f"CAP_{each}" for each in _CAPABILITIES]
    env = image.env | service.get("environment", {})
    command = service.get("command") or image.command
    mounts = [
        _mount("proc", "/proc", *_LOCKED),
        _mount("tmpfs", "/dev", "nosuid", "mode=755"),
        _mount("tmpfs", "/dev/shm", *_LOCKED, "mode=1777", "size=64m"),
        _mount("sysfs", "/sys", *_LOCKED, "ro"),
        _mount("cgroup", "/sys/fs/cgroup", *_LOCKED, "ro"),
        *image.mounts,
        *mounts,
    ]
    for path, _, options in (each.partition(":") for each in service.get("tmpfs", [])):
        mounts.append(_mount("tmpfs", path, *_LOCKED, *options.split(",")))
    if service.get("init"):
        mounts.append(bind(shutil.which("tini-static"), "/dev/init"))  # docker-init is this program
        command = ["/dev/init", "--", *command]
    namespaces = [{"type": kind} for kind in ("pid", "mount", "ipc", "uts")]
    return {
        "ociVersion": "1.0.2",
        "hostname": name,
        "root": {"path": str(image.root), "readonly": service.get("read_only", False)},
        "mounts": mounts,
        "process": {
            "args": command,
            "cwd": image.workdir,
            "env": [f"{key}={value}" for key, value in env.items()],
            "user": {"uid": uid, "gid": gid},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "noNewPrivileges": "no-new-privileges:true" in service.get("security_opt", []),
        },
        "linux": {
            "namespaces": [*namespaces, {"type": "network"} | ({"path": network} if network else {})],
            "resources": _resources(service),
            "seccomp": _seccomp(capabilities),
        },
    }


class Container(Process):
    """It has a network of its own with only loopback in it, unless `network` is another container's."""

    def __init__(self, folder, service, image, mounts=(), network=None):
        self.name, self.service = f"callyard-{os.urandom(4).hex()}", service
        self.bundle = Path(folder) / self.name
        self.bundle.mkdir()
        self.log_path = self.bundle / "log"
        self._runc = ["runc", "--root", str(self.bundle / "state")]
        (self.bundle / "config.json").write_text(json.dumps(_spec(self.name, service, image, mounts, network)))
        self._launch([*self._runc, "run", "--bundle", str(self.bundle), self.name])

    @property
    def network(self):
        return f"/proc/{json.loads(self._control('state', self.name).stdout)['pid']}/ns/net"

    def says(self, text):
        assert self.process.poll() is None, self.logs()
        return text in self.logs()

    def run(self, *command):
        """As `docker compose exec` does."""
        return self._control("exec", self.name, *command)

    def is_healthy(self):
        assert self.process.poll() is None, self.logs()
        kind, *probe = self.service["healthcheck"]["test"]
        return self.run(*(["sh", "-c", *probe] if kind == "CMD-SHELL" else probe)).returncode == 0

    def send(self, signal):
        self._control("kill", self.name, signal).check_returncode()

    def close(self):
        self._control("delete", "--force", self.name)
        self.process.wait(30)

    def _control(self, *arguments):
        command = [*self._runc, *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)
