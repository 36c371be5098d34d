"""Which hosts a pattern names, and which addresses are public. Nothing here touches the network."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Self

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these in some or all versions of Python. The last is Azure's host agent.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")))


def split_authority(authority: str) -> tuple[str, int | None]:
    """Split `host[:port]`, giving the host in the one spelling by which hosts are compared."""
    match = _AUTHORITY.fullmatch(authority)
    if not match or (match["port"] and not 0 < int(match["port"]) < 65536):
        raise ValueError(f"{authority!r} is not a host")
    port = int(match["port"]) if match["port"] else None
    if match["ipv6"]:
        return str(IPv6Address(match["ipv6"])), port
    return match["name"].removesuffix(".").encode("idna").decode().lower(), port


@dataclass(frozen=True)
class HostPattern:
    """One entry of `Sandbox(network=[...])`."""

    host: str
    port: int | None
    subdomains: bool

    @classmethod
    def parse(cls, pattern: str) -> Self:
        with suppress(ValueError):
            host, port = split_authority(pattern.removeprefix("*."))
            return cls(host, port, subdomains=pattern.startswith("*."))
        raise ValueError(f'{pattern!r} is not a host. Write "example.com", "*.example.com", "10.0.0.5:8080" or "[::1]"')

    def matches(self, host: str, port: int) -> bool:
        named = host.endswith(f".{self.host}") if self.subdomains else host == self.host
        return named and self.port in (None, port)


def is_public(address: str) -> bool:
    """Whether a resolved address is on the public internet, however an IPv4 address is wrapped in it."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if ip in _NAT64:
            ip = IPv4Address(ip.packed[-4:])
        elif wrapped := ip.ipv4_mapped or ip.sixtofour:
            ip = wrapped
        elif ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)
