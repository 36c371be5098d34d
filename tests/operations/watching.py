"""A Flower and a webhook receiver, for tests to watch a fleet with."""

import json
import os
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from standardwebhooks import Webhook

from tests.rig import Process, eventually, free_port

EVERYDAY = "tests.toolboxes.everyday:tools"
USER, PASSWORD = "ada", "open-sesame"
WEBHOOK_SECRET = "whsec_" + b64encode(b"a secret for the tests only").decode()


class Flower(Process):
    def __init__(self, url, folder):
        self.port = free_port()
        self.url, self.log_path = f"http://127.0.0.1:{self.port}", folder / f"flower-{self.port}.log"
        self.http = httpx.Client(base_url=self.url, auth=(USER, PASSWORD), timeout=30, trust_env=False)
        command = [sys.executable, "-m", "callyard", "flower", "--url", url, "--port", str(self.port)]
        self._launch(command, env=os.environ | {"CALLYARD_FLOWER_LOGIN": f"{USER}:{PASSWORD}"})

    def wait_ready(self):
        """Until a worker knows that Flower listens, which it learns before it sends a heartbeat."""
        eventually(lambda: "Flower is at" in self.logs(), timeout=60, what="Flower starts")
        eventually(lambda: any(len(each["heartbeats"]) > 1 for each in self.workers()), timeout=60)
        return self

    def workers(self):
        return self.http.get("/workers?json=1").json()["data"]

    def rows(self):
        return self.http.get("/api/tasks").json()

    def row(self, id, state):
        def look():
            response = self.http.get(f"/api/task/info/{id}")
            return response.is_success and response.json()["state"] == state and response.json()

        return eventually(look, what=f"the row of {id} says {state}")

    def close(self):
        self.http.close()
        self.kill()


class Receiver:
    """Keeps the webhooks whose signature is right. `status` is its answer, and None makes it hang."""

    def __init__(self, listening=True):
        self.port, self.status = free_port(), 204
        self.url = f"http://127.0.0.1:{self.port}/hooks?key=planted-url-key"
        self.received, self.refused = [], []
        self._server, self._closing = None, threading.Event()
        if listening:
            self.listen()

    def listen(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["content-length"])), receiver.status
                Webhook(WEBHOOK_SECRET).verify(body, dict(self.headers))
                webhook = {"id": self.headers["webhook-id"], **json.loads(body)}
                (receiver.received if status == 204 else receiver.refused).append(webhook)
                if status is None:
                    self.close_connection = receiver._closing.wait()
                    return
                self.send_response(status)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def seen(self):
        return {(each["type"], each["data"]["call_id"]) for each in list(self.received)}

    def close(self):
        self._closing.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()


def hooked(*receivers, **more):
    """A worker's settings for these receivers."""
    return {
        "webhook_urls": ",".join(each.url for each in receivers),
        "webhook_secret": WEBHOOK_SECRET,
        **more,
    }
