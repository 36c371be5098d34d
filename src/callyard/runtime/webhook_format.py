"""What a webhook says and how it is signed, by the Standard Webhooks specification."""

import hashlib
import hmac
from base64 import b64decode, b64encode
from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec

from callyard.errors import SetupError
from callyard.settings import Settings
from callyard.store.audit import Event

TYPES = {"running": "execution_started", "success": "execution_completed", "error": "execution_failed"}
_SHORTEST_KEY = 24


@dataclass(frozen=True, repr=False)
class Endpoint:
    """An address may hold a token, so only its `host` is logged, and only its `group` is stored."""

    url: str
    key: bytes

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def group(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()[:16]

    def headers(self, id: str, body: bytes, now: float) -> dict[str, str]:
        signature = hmac.digest(self.key, f"{id}.{int(now)}.".encode() + body, "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now)),
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }


def endpoints(settings: Settings) -> list[Endpoint]:
    """Raises SetupError."""
    if not settings.webhook_urls:
        return []
    if not all(map(_is_http, settings.webhook_urls)):
        raise SetupError("Each of CALLYARD_WEBHOOK_URLS must be an http:// or https:// address.")
    secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else ""
    try:
        key = b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise SetupError(
            f"Webhooks are signed, so CALLYARD_WEBHOOK_SECRET must be {_SHORTEST_KEY} or more bytes in base64. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return [Endpoint(url, key) for url in dict.fromkeys(settings.webhook_urls)]


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def body_of(event: Event) -> bytes:
    data = event.model_dump(include={"call_id", "tool", "caller", "attempt"}) | (event.payload or {})
    if event.event != "success":
        data["worker" if event.event == "running" else "error_type"] = event.detail
    return msgspec.json.encode({"type": TYPES[event.event], "timestamp": event.at, "data": data})
