"""A network between a process and its Redis that can be cut, or can lose and delay replies."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._sockets = set()
        self._subscriptions = []
        self._trigger = None
        self._resumed = threading.Event()
        self.stalled = threading.Event()
        self.is_down = False
        self.bytes_a_second = float("inf")  # of replies
        threading.Thread(target=self._accept, daemon=True).start()

    def stall_replies(self, script=None):
        """The next connection to send this script, or any, still reaches Redis but hears no more from it."""
        self.stalled.clear()
        self._resumed.clear()
        self._trigger = script.sha.encode() if script else b"EVALSHA"

    def stall_messages(self):
        """Hold back what is published to the present subscribers."""
        self._resumed.clear()
        for stalled in self._subscriptions:
            stalled.set()

    def resume(self):
        self._resumed.set()

    def cut(self):
        """End every connection. Stalled replies are lost."""
        self._trigger = None
        for each in self._sockets.copy():
            _hang_up(each)
        self.resume()

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update((near, far))
            stalled = threading.Event()
            replies = threading.Thread(target=self._pass_replies, args=(far, near, stalled), daemon=True)
            replies.start()
            self._pass_requests(near, far, stalled)
            replies.join()
            self._sockets.difference_update((near, far))

    def _pass_requests(self, near, far, stalled):
        with suppress(OSError):
            while not self.is_down and (data := near.recv(2**18)):
                if b"\r\nSUBSCRIBE\r\n" in data:
                    self._subscriptions.append(stalled)
                if (trigger := self._trigger) and trigger in data:
                    self._trigger = None
                    stalled.set()
                    self.stalled.set()
                far.sendall(data)
        _hang_up(far)

    def _pass_replies(self, far, near, stalled):
        with suppress(OSError):
            while data := far.recv(2**16):
                if stalled.is_set():
                    self._resumed.wait()
                time.sleep(len(data) / self.bytes_a_second)
                near.sendall(data)
        _hang_up(near)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
