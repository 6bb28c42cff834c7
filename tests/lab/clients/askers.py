"""Threads that look up fresh names without pause, to be run inside probe.py.

None of them sends a query twice, so a query or an answer that is lost is a failure.
"""

import itertools
import socket
import struct
import threading
import time

PATIENCE = 20


def _query(name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


def ask_once(name, tcp=False, server="192.0.2.99"):
    """The last address of the answer, or else its response code."""
    with socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as sock:
        sock.settimeout(PATIENCE)
        sock.connect((server, 53))
        query = _query(name)
        sock.send(struct.pack("!H", len(query)) + query if tcp else query)
        reply = sock.recv(4096)[2 if tcp else 0:]
    if not reply:
        return "closed"
    return socket.inet_ntoa(reply[-4:]) if reply[7] else f"code {reply[3] & 15}"


class Askers:
    def __init__(self, tag, udp, tcp=0):
        self.names = (f"n{number}-{tag}.slow.test" for number in itertools.count())
        self.lock = threading.Lock()
        self.outcomes = set()
        self.rounds = [0] * (udp + tcp)
        self.deadline = time.monotonic() + 120
        self.threads = [threading.Thread(target=self.ask, args=(index, index >= udp), daemon=True)
                        for index in range(udp + tcp)]
        for thread in self.threads:
            thread.start()

    def ask(self, index, tcp):
        while time.monotonic() < self.deadline:
            with self.lock:
                name = next(self.names)
            try:
                self.outcomes.add(ask_once(name, tcp))
            except OSError as error:
                self.outcomes.add(f"{'TCP' if tcp else 'UDP'}: {error!r}")
            self.rounds[index] += 1

    def go_on(self):
        """Returns when each thread has ended the look-up that it is in."""
        before = list(self.rounds)
        while any(map(int.__eq__, before, self.rounds)) and time.monotonic() < self.deadline:
            time.sleep(0.01)

    def finish(self):
        self.deadline = 0
        for thread in self.threads:
            thread.join()
        return sorted(self.outcomes)
