"""Which files a policy opens to a tool: the system's, the libraries', its own code, and those it names."""

import mimetypes
import os
import sys
import sysconfig
import tempfile
import zoneinfo
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from callyard.errors import SetupError
from callyard.sandbox.environment import CERTIFICATE_VARIABLES
from callyard.sandbox.grants import Paths
from callyard.sandbox.policy import Sandbox

_CALLYARD = Path(__file__).resolve().parents[1]  # it has data files, and may be an editable install
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/nix/store")
_PROGRAMS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/libexec", "/usr/local/bin", "/usr/local/sbin")
_DATA = (
    *("/usr/share", "/usr/local/share", "/etc/fonts", "/etc/ld.so.cache", "/etc/os-release"),
    *("/etc/localtime", "/etc/timezone", "/dev/zero", "/dev/random", "/dev/urandom"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies"),
    *("/etc/hosts", "/etc/host.conf", "/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/gai.conf"),
    *("/etc/services", "/etc/protocols", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"),
)
_PYTHON_DATA = ("pyvenv.cfg", "ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf")
# ctypes.util.find_library runs this, and many packages call that as they are imported.
_LDCONFIG = ("/sbin/ldconfig", "/sbin/ldconfig.real")

_CODE_SUFFIXES = (".py", ".pyc", ".so")
_NAMESPACE_DEPTH = 3
_MAX_FOLDERS = 5000


def named_paths(sandbox: Sandbox, setting: str) -> list[Path]:
    """The paths in `read_paths` or `write_paths`, resolved from the worker's folder."""
    paths = [path.expanduser().resolve() for path in getattr(sandbox, setting)]
    for path in paths:
        if not path.exists():
            raise SetupError(f"Sandbox({setting}=...) names {path}, which does not exist. Create it first.")
        if _shows_other_processes(path):
            raise SetupError(
                f"Sandbox({setting}=...) names {path}, which would expose the worker or other runners. "
                "Name a narrower folder. A tool already has a temporary folder of its own."
            )
    return paths


def parent_paths(sandbox: Sandbox, code: Sequence[Path]) -> Paths:
    """Everything but scratch space that a warm parent may use."""
    entries = _existing(code)
    installed = [entry for entry in entries if _is_installed(entry)]
    projects = [entry for entry in entries if entry.is_dir() and entry not in installed]
    files = [entry for entry in entries if not entry.is_dir()]
    projects += {package for file in files if (package := _top_package(file)) and not _is_installed(package)}
    packages, sources = _find_code(projects)

    def system(*paths: str | os.PathLike[str]) -> list[Path]:
        # A project may live in /usr/share or the like, with its secrets beside it.
        return [part for path in _existing(paths) for part in _around(path, projects)]

    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    libraries = system(
        *_LIBRARIES,
        *(prefix / "lib" for prefix in prefixes),
        *filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
    )
    data = system(
        *_DATA,
        *zoneinfo.TZPATH,
        *mimetypes.knownfiles,
        *(prefix / name for prefix in prefixes for name in _PYTHON_DATA),
        *filter(None, map(os.environ.get, CERTIFICATE_VARIABLES)),
    )
    wide = [*libraries, *installed, _CALLYARD, *named_paths(sandbox, "read_paths")]
    if sandbox.subprocess:
        runnable = [*wide, *system(*_PROGRAMS, sys.executable, *(prefix / "bin" for prefix in prefixes))]
    else:
        runnable = _existing(_LDCONFIG)
    return Paths(
        listable=_texts(packages),
        readable=_texts([*wide, *data, *files, *sources]),
        runnable=_texts(runnable),
        writable=_texts([Path(os.devnull), *named_paths(sandbox, "write_paths")]),
    )


def runner_paths(parent: Paths, scratch_root: Path) -> Paths:
    """A few wide paths that cover all of the parent's and none of the scratch space.

    Landlock's layers intersect, so a runner that adds these and its own folder loses just the other
    runners' folders, and need not repeat a rule for each source file.
    """
    ancestors = set(scratch_root.parents)

    def widest(path: Path) -> Path:
        return next((above for above in reversed(path.parents) if above not in ancestors), path)

    granted = map(Path, {*parent.listable, *parent.readable, *parent.runnable, *parent.writable})
    return Paths(writable=_texts(widest(path) for path in granted if path not in ancestors))


def _texts(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, paths))))


def _existing(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    return [Path(path).resolve() for path in paths if os.path.exists(path)]


def _holds_temporary_files(folder: Path) -> bool:
    return Path(tempfile.gettempdir()).resolve().is_relative_to(folder)


def _shows_other_processes(path: Path) -> bool:
    in_a_process = path.is_relative_to("/proc") and (len(path.parts) == 2 or path.parts[2].isdigit())
    return in_a_process or _holds_temporary_files(path)


def _around(path: Path, holes: Sequence[Path]) -> Iterator[Path]:
    """Paths that together cover `path` except for the holes in it."""
    if not any(hole.is_relative_to(path) for hole in holes):
        yield path
    elif path not in holes:
        for child in _children(path):
            if not child.is_symlink():
                yield from _around(Path(child), holes)


def _children(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            return list(children)
    except OSError:
        return []


def _is_installed(path: Path) -> bool:
    """Whether this is a folder of installed libraries, whose data files are as public as their code."""
    if path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        return True
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    # `pip install --target` makes such a folder under any name, and sometimes in the project's own.
    names = [child.name for child in _children(path) if child.name != ".lock"]
    return any(name.endswith(".dist-info") for name in names) and not any(name[0] == "." for name in names)


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


def _top_package(file: Path) -> Path | None:
    package = None
    for folder in file.parents:
        if not _is_package(folder):
            break
        package = folder
    return package


def _find_code(projects: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The packages and the source files that can be imported from these folders."""
    packages, sources = [], []
    seen: set[Path] = set()
    # Any folder can be a namespace package, but those in the home or temporary folder are other things.
    crowded = {path for path in projects if Path.home().is_relative_to(path) or _holds_temporary_files(path)}
    queue = deque((project, 0 if project in crowded else _NAMESPACE_DEPTH) for project in projects)
    while queue and len(seen) < _MAX_FOLDERS:
        folder, depth = queue.popleft()
        if folder in seen:
            continue
        seen.add(folder)
        children = _children(folder)
        if _is_package(folder) and folder not in crowded and all(child.name != ".git" for child in children):
            packages.append(folder)
        for child in children:
            path = Path(os.path.realpath(child) if child.is_symlink() else child)
            if child.name.endswith(_CODE_SUFFIXES):
                if path.name.endswith(_CODE_SUFFIXES) and child.name[0] != "." and os.path.isfile(path):
                    sources.append(path)
            elif child.name.isidentifier() and os.path.isdir(path) and not _is_foreign(path):
                if _is_package(path) or child.name == "__pycache__":
                    queue.append((path, _NAMESPACE_DEPTH))
                elif depth:
                    queue.append((path, depth - 1))
    return packages, sources


def _is_foreign(folder: Path) -> bool:
    return folder.name == "node_modules" or os.path.exists(folder / "pyvenv.cfg")
