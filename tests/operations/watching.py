"""A Flower, a webhook receiver and a collector of spans, for tests to watch a fleet with."""

import os
import re
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from standardwebhooks import Webhook

from tests.rig import Process, eventually

EVERYDAY = "tests.toolboxes.everyday:tools"
USER, PASSWORD = "ada", "open-sesame"
WEBHOOK_SECRET = "whsec_" + b64encode(b"a secret for the tests only").decode()


class Flower(Process):
    def __init__(self, url, folder):
        self.log_path = folder / "flower.log"
        self.http = httpx.Client(auth=(USER, PASSWORD), timeout=30, trust_env=False)
        command = [sys.executable, "-m", "callyard", "flower", "--url", url, "--port", "0"]
        self._launch(command, env=os.environ | {"CALLYARD_FLOWER_LOGIN": f"{USER}:{PASSWORD}"})

    def wait_ready(self):
        """Until a worker knows that Flower listens, which it learns before it sends a heartbeat."""
        found = eventually(lambda: re.search(r"Flower is at (\S+) ", self.logs()), timeout=60, what="Flower starts")
        self.http.base_url = self.url = found[1]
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


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        status = self.server.owner.take(self.headers, self.rfile.read(int(self.headers["content-length"])))
        if status is None:
            self.close_connection = True
            return
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64
    allow_reuse_address = False


class _Listener:
    """An HTTP server on loopback, whose `take` gives the status for each POST. It holds its port before it listens."""

    def __init__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.owner = self
        self._server.server_bind()
        self.port, self._listens, self._closing = self._server.server_port, False, threading.Event()

    def listen(self):
        self._server.server_activate()
        self._listens = True
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._closing.set()
        if self._listens:
            self._server.shutdown()
        self._server.server_close()


class Receiver(_Listener):
    """Keeps the webhooks whose signature is right. `status` is its answer, and None makes it hang."""

    def __init__(self, listening=True):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}/hooks?key=planted-url-key"
        self.status, self.received, self.refused = 204, [], []
        if listening:
            self.listen()

    def take(self, headers, body):
        status = self.status
        webhook = {"id": headers["webhook-id"], **Webhook(WEBHOOK_SECRET).verify(body, dict(headers))}
        (self.received if status == 204 else self.refused).append(webhook)
        if status is None:
            self._closing.wait()
        return status

    def seen(self):
        return {(each["type"], each["data"]["call_id"]) for each in list(self.received)}


class Collector(_Listener):
    """Keeps the spans that it is sent by OTLP."""

    def __init__(self):
        super().__init__()
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "OTEL_BSP_SCHEDULE_DELAY": 50,
        }
        self.spans = []
        self.listen()

    def take(self, _, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return 200

    def trace(self, span, count):
        """The spans in the trace of an agent's span, once there are that many."""
        id = span.get_span_context().trace_id.to_bytes(16)

        def look():
            found = [each for each in self.spans if each.trace_id == id]
            return len(found) >= count and found

        return eventually(look, what=f"{count} spans arrive")


def agent_span():
    return TracerProvider().get_tracer("agent").start_as_current_span("agent")


def hooked(*receivers, **more):
    """A worker's settings for these receivers."""
    return {
        "webhook_urls": ",".join(each.url for each in receivers),
        "webhook_secret": WEBHOOK_SECRET,
        **more,
    }
