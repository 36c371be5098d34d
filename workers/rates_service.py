"""A rates service for `convert` to call, with fixed sample rates: `python -m workers.rates_service`."""

import argparse
import hmac
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

PER_DOLLAR = {"USD": 1.0, "EUR": 0.92, "GBP": 0.8, "JPY": 150.0, "CHF": 0.88, "CAD": 1.36, "INR": 84.0}


class RatesService(ThreadingHTTPServer):
    """Answers `GET /latest?base=USD`. Each status put in `failures` is the answer to one request."""

    request_queue_size = 128

    def __init__(self, host: str = "127.0.0.1", port: int = 0, key: str | None = None) -> None:
        super().__init__((host, port), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.key = key
        self.failures: list[int] = []

    def answer(self, target: str, authorization: str) -> tuple[int, dict[str, Any]]:
        with suppress(IndexError):
            return self.failures.pop(0), {"error": "out of order"}
        if self.key and not hmac.compare_digest(authorization.encode(), f"Bearer {self.key}".encode()):
            return HTTPStatus.UNAUTHORIZED, {"error": "wrong key"}
        url = urlsplit(target)
        base = parse_qs(url.query).get("base", ["USD"])[0]
        if url.path != "/latest" or base not in PER_DOLLAR:
            return HTTPStatus.NOT_FOUND, {"error": "not found"}
        rates = {code: round(rate / PER_DOLLAR[base], 6) for code, rate in PER_DOLLAR.items()}
        return HTTPStatus.OK, {"base": base, "rates": rates}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: RatesService

    def do_GET(self) -> None:
        status, answer = self.server.answer(self.path, self.headers.get("Authorization", ""))
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each request would drown the worker's log."""


@contextmanager
def serving(key: str | None = None) -> Iterator[RatesService]:
    """Run the service in a thread, on a free loopback port."""
    with RatesService(key=key) as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve sample rates. If RATES_KEY is set, it is required.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8700)
    options = parser.parse_args()
    try:
        service = RatesService(options.host, options.port, os.environ.get("RATES_KEY"))
    except (OSError, OverflowError) as error:
        parser.exit(2, f"Cannot listen on {options.host}:{options.port}: {error}\n")
    with service, suppress(KeyboardInterrupt):
        print(f"Serving rates at {service.url}", flush=True)
        service.serve_forever()


if __name__ == "__main__":
    main()
