"""Things that ordinary tools do, and that must keep working in a sandbox."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path


def late_imports():
    import decimal

    from helpers import late
    from space.deep import later

    from callyard import Client

    return [str(decimal.Decimal("1.5") * 2), late.VALUE, later.VALUE, Client.__name__]


def own_plugins():
    import pkgutil

    import helpers

    return sorted(module.name for module in pkgutil.iter_modules(helpers.__path__))


def package_data():
    from importlib import metadata, resources

    return [
        metadata.metadata("pydantic")["Name"],
        resources.files("certifi").joinpath("cacert.pem").is_file(),
    ]


def system_data():
    import getpass
    import mimetypes
    import ssl
    import uuid
    from datetime import datetime
    from zoneinfo import ZoneInfo

    ssl.create_default_context()
    zone = datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")).tzname()
    return [zone, mimetypes.guess_type("a.html")[0], uuid.uuid4().version, bool(getpass.getuser())]


def sqlite(folder=None):
    import sqlite3
    from contextlib import closing

    with tempfile.TemporaryDirectory() as scratch, closing(sqlite3.connect(f"{folder or scratch}/db")) as db:
        db.executescript("pragma journal_mode=wal; create table t(n); insert into t values (1), (2);")
        return db.execute("select sum(n) from t").fetchone()[0]


def numpy():
    import numpy as np

    return float(np.linalg.inv(np.eye(200) * 2).trace())


def threads():
    barrier = threading.Barrier(65)
    for _ in range(64):
        threading.Thread(target=barrier.wait).start()
    barrier.wait()
    return barrier.parties


def event_loops():
    import uvloop

    return [run(asyncio.to_thread(int, "1")) for run in (asyncio.run, uvloop.run)]


def signal_itself():
    received = []
    previous = signal.signal(signal.SIGUSR2, lambda *_: received.append(1))
    os.kill(os.getpid(), signal.SIGUSR2)
    signal.raise_signal(signal.SIGUSR2)
    signal.signal(signal.SIGUSR2, previous)
    return len(received)


def copy_files(folder=None):
    with tempfile.TemporaryDirectory(dir=folder) as top:
        original = Path(top, "a", "file")
        original.parent.mkdir()
        original.touch()
        original.touch()
        original.chmod(0o4640)
        os.utime(original, (1, 1000))
        shutil.copytree(original.parent, f"{top}/b")
        archive = shutil.make_archive(f"{top}/archive", "tar", f"{top}/b")
        copy = Path(shutil.move(shutil.copy2(f"{top}/b/file", f"{top}/c"), f"{top}/a/moved"))
        return [oct(copy.stat().st_mode), copy.stat().st_mtime, os.path.exists(archive)]


def programs():
    script = "cd $TMPDIR && echo hi > a && chmod 700 a && cp -p a b && tar cf t b && tar xf t && cat b; rm a b t"
    shell = subprocess.run(script, shell=True, capture_output=True, text=True)
    python = subprocess.check_output([sys.executable, "-c", "print(6 * 7)"], text=True)
    try:
        subprocess.run(["sleep", "5"], timeout=0.05)
    except subprocess.TimeoutExpired:
        return [shell.stdout + shell.stderr, python, "killed"]


def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr


def variable(key):
    return os.environ[key]


def read(path):
    return Path(path).read_text()


def write(path):
    return Path(path).write_text("written")


def leave_a_note():
    note = Path(tempfile.gettempdir(), "note")
    found = note.exists()
    note.write_text("private")
    return {"path": str(note), "found": found, "pid": os.getpid()}


def lock(path):
    os.chmod(path, 0)


def spin(seconds):
    started, used = time.monotonic(), time.process_time()
    while time.monotonic() - started < seconds:
        pass
    return (time.process_time() - used) / (time.monotonic() - started) * 100


def shout(megabytes, hold):
    for _ in range(megabytes):
        print("x" * 2**20, flush=True)
    time.sleep(hold)
    return "done"


def httpx_get(url):
    import httpx

    return httpx.get(url, follow_redirects=True).text


def httpx_async_get(url):
    import httpx
    import uvloop

    async def get():
        async with httpx.AsyncClient(follow_redirects=True) as client:
            return (await client.get(url)).text

    return uvloop.run(get())


def requests_get(url):
    import requests

    return requests.get(url).text


def urllib_get(url):
    from urllib.request import urlopen

    with urlopen(url) as response:
        return response.read().decode()


def post(url, size):
    import httpx

    return len(httpx.post(url, content=bytes(size)).content)


def swallow_a_refusal(url):
    try:
        return httpx_get(url)
    except Exception:
        return "nothing to see"


def ping(address):
    """Say PING, as to Redis, at a unix socket's path or at a host and port."""
    with socket.socket(socket.AF_UNIX) if isinstance(address, str) else socket.socket() as sock:
        sock.connect(address if isinstance(address, str) else tuple(address))
        sock.sendall(b"PING\r\n")
        return sock.recv(100).decode()


def tunnel(host, port):
    from http.client import HTTPConnection

    connection = HTTPConnection(os.environ["HTTP_PROXY"].removeprefix("http://"))
    connection.set_tunnel(host, port)
    connection.connect()
    connection.close()


def search_for(text):
    """Whether the text is in this process's variables or command line."""
    return text in str([os.environ, sys.orig_argv])


def query(dsn):
    import psycopg

    with psycopg.connect(dsn) as connection:
        return connection.execute("select 6 * 7").fetchone()[0]


def process_pool(method):
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        return list(pool.map(abs, [-1, -2]))


def large_buffers():
    """Never more than 310 MB at once, if what is freed goes back to the system."""
    last = [bytearray(8 * 2**20) for _ in range(30)][-1]
    return (len(last) + len(bytes(300 * 2**20))) // 2**20
