"""An HTTP server for Prometheus to scrape. Each scrape reads the ledger, so one exporter covers the fleet."""

import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from callyard.client.plain import Client
from callyard.errors import SetupError, Unavailable
from callyard.monitoring import prometheus


class Exporter(ThreadingHTTPServer):
    def __init__(self, client: Client, host: str, port: int) -> None:
        self.client = client
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Scrape)
        except OSError as error:
            raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


class _Scrape(BaseHTTPRequestHandler):
    server: Exporter
    timeout = 30

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            return self.send_error(404)
        try:
            body = prometheus.exposition(self.server.client.metrics())
        except Unavailable:
            return self.send_error(503, "Redis is away")
        self.send_response(200)
        self.send_header("Content-Type", prometheus.CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not news."""
