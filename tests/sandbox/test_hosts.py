"""Host patterns and public addresses, as pure functions: nothing here makes a connection."""

import pytest

from callyard import Sandbox, SetupError
from callyard.sandbox.hosts import HostPattern, is_public, split_authority
from callyard.sandbox.proxy import Request


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"])
def test_public_addresses_are_public(address):
    assert is_public(address)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
        *("169.254.169.254", "168.63.129.16", "100.100.100.200", "192.0.0.192", "198.18.0.1"),
        *("224.0.0.1", "240.0.0.1", "255.255.255.255"),
        *("::", "::1", "fe80::1%eth0", "fd00:ec2::254", "fec0::1", "ff0e::1", "2001:db8::1", "2001::1"),
        *("::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "::127.0.0.1", "::ffff:0:10.0.0.1"),
        *("64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:7f00:1::"),
    ],
)
def test_other_addresses_are_not_public_however_they_are_wrapped(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    ("pattern", "authority", "matches"),
    [
        ("example.com", "example.com:8443", True),
        ("Example.COM", "EXAMPLE.com.:443", True),
        ("example.com", "api.example.com:443", False),
        ("example.com", "example.com.evil.test:443", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", False),
        ("*.example.com", "badexample.com:443", False),
        ("127.0.0.1:8080", "127.0.0.1:8080", True),
        ("127.0.0.1:8080", "127.0.0.1:8081", False),
        ("[::1]:80", "[0:0::1]:80", True),
        ("bücher.example", "xn--bcher-kva.example:443", True),
    ],
)
def test_a_pattern_matches_only_what_it_names(pattern, authority, matches):
    assert HostPattern.parse(pattern).matches(*split_authority(authority)) is matches


@pytest.mark.parametrize("pattern", ["", "*", "https://example.com", "example.com/a", "a.*.com", "a:0", "::1"])
def test_a_policy_refuses_what_is_not_a_host(pattern):
    with pytest.raises(SetupError, match=r"is not a host\. Write"):
        Sandbox(network=[pattern])


def test_a_policy_written_with_lists_can_be_hashed_and_survives_json():
    policy = Sandbox(network=["example.com"], tcp_ports=[5432], read_paths=["data"])
    assert {policy} == {Sandbox.model_validate_json(policy.model_dump_json())}


def test_the_proxy_judges_the_host_and_not_the_user_name():
    request = Request.parse(b"GET http://allowed.test@other.test/a?b HTTP/1.1\r\nHost: x\r\n\r\n")
    assert (request.host, request.port) == ("other.test", 80)


def test_the_proxy_forwards_one_request_a_connection():
    head = b"GET http://a.test:81?q HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\nProxy-Connection: x\r\n\r\n"
    assert Request.parse(head).head == b"GET /?q HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"


@pytest.mark.parametrize("line", [b"GET / HTTP/1.1", b"GET ftp://a.test/ HTTP/1.1", b"CONNECT a:99999 HTTP/1.1"])
def test_the_proxy_refuses_what_is_not_a_proxy_request(line):
    with pytest.raises(ValueError, match="not a"):
        Request.parse(line + b"\r\n\r\n")
