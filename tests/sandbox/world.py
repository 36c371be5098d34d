"""The files, listeners and processes at which the tests' tools aim. All are made here."""

import os
import select
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

SECRET = "the-crown-jewels"


def make_project(folder: Path, policies: dict[str, dict]) -> Path:
    """A project with secrets beside its code. Returns the path of its toolbox."""
    shutil.copytree(Path(__file__).parent / "project", folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = {
        "policies.py": f"POLICIES = {policies!r}",
        "helpers/__init__.py": "",
        "helpers/late.py": "VALUE = 1",
        "helpers/spare.py": "VALUE = 2",
        "space/deep/later.py": "VALUE = 3",
        **dict.fromkeys((".env", ".git/config", "helpers/credentials.json"), f"KEY={SECRET}"),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "disguised.py").symlink_to(".env")
    return folder / "toolbox.py"


class Victims(ExitStack):
    """A file, a process and a listener of each kind, none of which a confined tool should touch."""

    def __init__(self, project: Path) -> None:
        super().__init__()
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "file").write_text(SECRET)
        self._folders = (folder, project / "helpers")
        self._process = self.enter_context(
            subprocess.Popen(["sleep", "120"], stdin=subprocess.DEVNULL, process_group=0)
        )
        self.callback(self._process.kill)
        self._sockets = []
        self.targets = {
            "folder": str(folder),
            "file": str(folder / "file"),
            "pid": self._process.pid,
            "tcp": self._listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))[1],
            "udp": self._listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))[1],
            "unix": self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/stream"),
            "datagram": self._listen(socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/datagram"),
            "abstract": self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{folder}")[1:].decode(),
        }

    def _listen(self, family, kind, address):
        sock = self.enter_context(socket.socket(family, kind))
        sock.bind(address)
        if kind == socket.SOCK_STREAM:
            sock.listen()
        self._sockets.append(sock)
        return sock.getsockname()

    def state(self):
        """Something that differs once any of them has been changed, reached or killed."""
        files = {path: path.stat().st_ctime_ns for folder in self._folders for path in folder.iterdir()}
        pid = self._process.pid
        process = self._process.poll() or (os.getpriority(os.PRIO_PROCESS, pid), os.sched_getaffinity(pid))
        return files, select.select(self._sockets, [], [], 0)[0], process


class _Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.visits += 1
        if self.path.startswith("/redirect?"):
            self._reply(302, b"", Location=unquote(self.path.removeprefix("/redirect?")))
        else:
            self._reply(200, b"hello")

    def do_POST(self):
        self._reply(200, self.rfile.read(int(self.headers["Content-Length"])))

    def _reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def website(certificate=None):
    """A web server on loopback, with its `port` and a count of its `visits`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Pages) as server:
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.port, server.visits = server.server_address[1], 0
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
