"""The checks that every HTTP request passes before either gateway sees it."""

import asyncio
import ipaddress
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callyard.gateway.refusals import Refusal
from callyard.gateway.tokens import Grant, Keyring

GRANT, APPROVER = "callyard.grant", "callyard.approver"
"""Where the guard leaves, in the ASGI scope, the grants for `Authorization` and `Callyard-Approver`."""

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?")


@dataclass(frozen=True)
class Rules:
    max_body: int
    max_requests: int
    read_timeout: float
    hosts: frozenset[str] = frozenset()
    origins: frozenset[str] = frozenset()


@lru_cache(maxsize=64)
def is_our_host(header: str, names: frozenset[str]) -> bool:
    """DNS rebinding works through a name that the attacker owns, so any bare address is safe."""
    if not (match := _HOST.fullmatch(header.lower())):
        return False
    host = match["v6"] or match["name"]
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host in names
    return True


class Guard:
    """ASGI middleware. No body is read until its sender is known, and the app gets it whole."""

    def __init__(self, app: ASGIApp, keyring: Keyring, rules: Rules, public: Collection[str] = ()) -> None:
        self._app, self._keyring, self._rules, self._public = app, keyring, rules, public
        self._open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers: dict[bytes, bytes] = dict(scope["headers"])
        try:
            self._check_host_and_origin(headers)
            if scope["path"] in self._public:
                return await self._app(scope, receive, send)
            scope[GRANT], scope[APPROVER] = self._grant(headers), self._approver(headers)
            with self._room():
                await self._app(scope, _replaying(await self._body(headers, receive), receive), send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        except ClientDisconnect:
            pass
        return None

    def _check_host_and_origin(self, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"")[:300].decode("latin-1")
        if not is_our_host(host, self._rules.hosts):
            raise Refusal("wrong_host", f"The Host {host!r} is not served here. Add it with --allow-host.")
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1")
            if origin.lower() not in self._rules.origins:
                raise Refusal("forbidden", f"The Origin {origin[:300]!r} is not allowed. Add it with --allow-origin.")

    def _grant(self, headers: dict[bytes, bytes]) -> Grant:
        scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal("unauthorized", "A token is needed. Send it as `Authorization: Bearer TOKEN`.")
        if grant := self._keyring.find(secret.strip()):
            return grant
        raise Refusal("unauthorized", "The token is not one that this gateway knows.")

    def _approver(self, headers: dict[bytes, bytes]) -> Grant | None:
        if b"callyard-approver" not in headers:
            return None
        grant = self._keyring.find(headers[b"callyard-approver"].decode("latin-1"))
        if grant is None or grant.right != "approve":
            raise Refusal("forbidden", "Callyard-Approver must be a token with the right to approve.")
        return grant

    @contextmanager
    def _room(self) -> Iterator[None]:
        if self._open_requests >= self._rules.max_requests:
            raise Refusal(
                "overloaded",
                f"The gateway is at its limit of {self._rules.max_requests:,} open requests, "
                "so nothing was stored. Try again later.",
            )
        self._open_requests += 1
        try:
            yield
        finally:
            self._open_requests -= 1

    async def _body(self, headers: dict[bytes, bytes], receive: Receive) -> bytes:
        self._check_size(int(headers.get(b"content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(self._rules.read_timeout):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    self._check_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise Refusal("too_slow", f"The body did not arrive within {self._rules.read_timeout:g} s.") from None
        raise ClientDisconnect

    def _check_size(self, size: int) -> None:
        if size > self._rules.max_body:
            raise Refusal("too_large", f"The body is larger than {self._rules.max_body:,} bytes. Send less.")


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
