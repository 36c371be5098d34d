"""With tcp_ports, names are looked up although UDP is closed. The name server is the test's own."""

import asyncio
import fcntl
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.sandbox import private_view
from tests.sandbox.test_older_kernels import run_by_hand
from tests.sandbox.world import website

SET_INTERFACE_FLAGS, UP = 0x8914, 1


class NameServer(socketserver.StreamRequestHandler):
    """Says, over TCP, that every name is 127.0.0.1."""

    def handle(self):
        while length := self.rfile.read(2):
            query = self.rfile.read(int.from_bytes(length))
            wants_ipv4 = query.endswith(b"\0\1\0\1")
            answer = struct.pack("!HHHIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1) * wants_ipv4
            reply = query[:2] + struct.pack("!5H", 0x8180, 1, wants_ipv4, 0, 0) + query[12:] + answer
            self.wfile.write(len(reply).to_bytes(2) + reply)


def look_up_in_a_network_of_our_own(toolbox, resolver_file):
    private_view.unshare(private_view.NEW_MOUNTS | private_view.NEW_NETWORK)
    private_view.bind(resolver_file, "/etc/resolv.conf")
    with socket.socket() as sock:
        fcntl.ioctl(sock, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 53), NameServer) as names, website() as site:
        threading.Thread(target=names.serve_forever, daemon=True).start()
        calls = [("urllib_get", {"url": f"http://database.test:{site.port}/"})]
        for policy in ({"tcp_ports": [site.port]}, {}, {"network": ["database.test"]}, {"network": True}):
            if "network" in policy:
                Path(resolver_file).write_text("nameserver 127.0.0.1\noptions use-vc\n")  # for the proxy
            print(*asyncio.run(run_by_hand(Path(toolbox), policy, calls)), file=sys.stderr)


@pytest.mark.ci
def test_a_name_is_looked_up_only_where_the_policy_allows(toolbox, tmp_path):
    resolver_file = tmp_path / "resolv.conf"
    resolver_file.write_text("nameserver 127.0.0.1\n")
    command = [sys.executable, "-m", __name__, toolbox, resolver_file]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stderr.split() == ["hello", "security", "hello", "security"], done.stderr


if __name__ == "__main__":
    look_up_in_a_network_of_our_own(*sys.argv[1:])
