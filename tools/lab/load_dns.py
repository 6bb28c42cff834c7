"""The upstream resolver for loadgen. It is quick enough not to be what a benchmark measures.

Every name resolves to network.CDN. The label before "load.test" says how:

    quick   at once, with a TTL of zero, so that no cache keeps it
    slow    the same after 30 ms
    silent  never
    sink    at once, for an hour
"""

import select
import socket
import struct
import sys
import time
from collections import deque

from .network import CDN, SCRIPTED
from .system import Namespace, Server

ADDRESS = SCRIPTED.v4, 5300
SLOW_SECONDS = 0.03
HEADER_SIZE = 12
SO_RCVBUFFORCE = 33
RECORDS = {1: socket.inet_aton(CDN.v4), 28: socket.inet_pton(socket.AF_INET6, CDN.v6)}


def _reply(query: bytes) -> bytes:
    end = query.index(0, HEADER_SIZE) + 5  # of the question: its root label, type and class
    kind = int.from_bytes(query[end - 4:end - 2], "big")
    ttl, data = 3600 * (b"\4sink\4load" in query), RECORDS.get(kind, b"")
    record = struct.pack("!HHHIH", 0xC000 | HEADER_SIZE, kind, 1, ttl, len(data)) + data
    return (query[:2] + struct.pack("!5H", 0x8180, 1, bool(data), 0, 0) + query[HEADER_SIZE:end]
            + (record if data else b""))


def _serve() -> None:
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
    server.bind(ADDRESS)
    delayed: deque[tuple[float, bytes, tuple[str, int]]] = deque()
    while True:
        pause = max(0, delayed[0][0] - time.monotonic()) if delayed else None
        if select.select([server], [], [], pause)[0]:
            query, client = server.recvfrom(512)
            if b"\4slow\4load" in query:
                delayed.append((time.monotonic() + SLOW_SECONDS, _reply(query), client))
            elif b"\6silent\4load" not in query:
                server.sendto(_reply(query), client)
        while delayed and delayed[0][0] <= time.monotonic():
            server.sendto(*delayed.popleft()[1:])


def _probe() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(1)
        client.connect(ADDRESS)
        client.send(struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + b"\4load\4test\0\0\1\0\1")
        client.recv(512)


def start(far: Namespace) -> Server:
    return Server(far, [sys.executable, "-m", "lab.load_dns"], _probe)


if __name__ == "__main__":
    _serve()
