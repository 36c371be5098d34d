"""Where Redis is: one URL, as redis-py and as Celery want it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.exceptions import AuthenticationError, NoPermissionError

from callyard.errors import SetupError
from callyard.store import keys

CONNECT_TIMEOUT = 2.0
_FORMS = "redis://host:6379/0, rediss://..., unix:///path or sentinel://host:26379,other:26379/name/0"
_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_timeout": None, "socket_read_size": 2**18}


@dataclass(frozen=True)
class Address:
    """`options` are redis-py's. With Sentinel, `hosts` are the sentinels and `master` is the service's name."""

    scheme: str
    hosts: tuple[tuple[str, int], ...]
    options: dict[str, Any]
    master: str | None = None

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            if url.startswith(("sentinel://", "sentinels://")):
                return cls._parse_sentinel(url)
            options: dict[str, Any] = dict(parse_url(url))
        except ValueError:
            raise SetupError(f"The Redis URL is not one of {_FORMS}") from None
        scheme = urlsplit(url).scheme
        if scheme == "unix":
            return cls(scheme, (), options)
        return cls(scheme, ((options.get("host", "localhost"), options.get("port", 6379)),), options)

    @classmethod
    def _parse_sentinel(cls, url: str) -> "Address":
        parts = urlsplit(url)
        login, at, hosts = parts.netloc.rpartition("@")
        master, _, database = parts.path.strip("/").partition("/")
        if not master:
            raise ValueError
        scheme = "rediss" if parts.scheme == "sentinels" else "redis"
        options: dict[str, Any] = dict(parse_url(f"{scheme}://{login}{at}/{database}?{parts.query}"))
        options.pop("connection_class", None)
        sentinels = (urlsplit(f"//{host}") for host in hosts.split(","))
        addresses = tuple((each.hostname or "localhost", each.port or 26379) for each in sentinels)
        return cls(parts.scheme, addresses, options, unquote(master))

    def __str__(self) -> str:
        """The address without its password."""
        return self.options.get("path") or ",".join(f"{host}:{port}" for host, port in self.hosts)

    __repr__ = __str__

    @property
    def tls_options(self) -> dict[str, Any]:
        if self.scheme not in ("rediss", "sentinels"):
            return {}
        given = {name: value for name, value in self.options.items() if name.startswith("ssl_")}
        return {"ssl_cert_reqs": "required", **given}

    @property
    def master_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name != "sentinel_password"}

    @property
    def sentinel_options(self) -> dict[str, Any]:
        tls = {"ssl": True, **self.tls_options} if self.tls_options else {}
        return {"password": self.options.get("sentinel_password"), "socket_timeout": 1, "protocol": 2, **tls}

    async def servers(self) -> tuple[tuple[str, int], ...]:
        """The master and replicas that the sentinels name."""
        async with self._sentinel() as sentinel:
            return (await sentinel.discover_master(self.master), *await sentinel.discover_slaves(self.master))

    async def needs_password(self) -> bool:
        """Whether a stranger is turned away. A password in the URL does not show that: the default user may be open."""
        options = {name: value for name, value in self.options.items() if name not in ("username", "password")}
        try:
            connection = await replace(self, options=options).connect()
            try:
                await connection.send_command("EXISTS", keys.VERSION)
                await connection.read_response()
            finally:
                await connection.disconnect()
        except (AuthenticationError, NoPermissionError):
            return True
        return False

    @asynccontextmanager
    async def _sentinel(self) -> AsyncIterator[Any]:
        sentinel = Sentinel(self.hosts, sentinel_kwargs=self.sentinel_options)
        try:
            yield sentinel
        finally:
            for each in sentinel.sentinels:
                await each.aclose()

    async def connect(self) -> AbstractConnection:
        """A new connection to the server, or to the present master."""
        options = {**self.master_options, **_OPTIONS}
        if self.master is None:
            connection: AbstractConnection = ConnectionPool(**options).make_connection()
            await connection.connect()
            return connection
        async with self._sentinel() as sentinel:
            pool = SentinelConnectionPool(self.master, sentinel, ssl=bool(self.tls_options), **options)
            connection = pool.make_connection()
            await connection.connect()
        return connection
