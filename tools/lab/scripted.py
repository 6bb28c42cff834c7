"""A DNS upstream that says whatever its script says: rotating, odd or malformed answers."""

import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from typing import TypeAlias

from dnslib import AAAA, QTYPE, RR, A, DNSRecord

from .network import SCRIPTED
from .resolver import Query
from .system import Namespace

# A message, its raw bytes, several of either, or None for silence.
Reply: TypeAlias = DNSRecord | bytes | list[DNSRecord | bytes] | None
Script = Callable[[DNSRecord], Reply]


def answer(query: DNSRecord, *addresses: str, ttl: int = 60) -> DNSRecord:
    """A reply with those of the addresses that are of the family asked for."""
    reply = query.reply()
    for address in addresses:
        kind, data = (QTYPE.AAAA, AAAA) if ":" in address else (QTYPE.A, A)
        if kind == query.q.qtype:
            reply.add_answer(RR(query.q.qname, kind, ttl=ttl, rdata=data(address)))
    return reply


def _fit(reply: DNSRecord, query: DNSRecord) -> DNSRecord:
    room = max([512] + [record.rclass for record in query.ar if record.rtype == QTYPE.OPT])
    if len(reply.pack()) <= room:
        return reply
    truncated = query.reply()
    truncated.header.tc = 1
    return truncated


class _StreamServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


class ScriptedUpstream:
    """Serves UDP and TCP on SCRIPTED.v4. Set `script`; until then it is silent.

    A DNSRecord that is too long for UDP is truncated. Bytes are sent as they are.
    """

    address = SCRIPTED.v4

    def __init__(self, far: Namespace) -> None:
        self.script: Script = lambda query: None
        self.queries: list[Query] = []
        self.messages: list[DNSRecord] = []
        self._lock = threading.Lock()
        with far.entered():
            self._servers = [
                socketserver.UDPServer((self.address, 53), self._serve_datagram),  # type: ignore
                _StreamServer((self.address, 53), self._serve_stream),  # type: ignore
            ]
        self._servers[0].socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def _replies(self, message: bytes, datagram: bool) -> list[bytes]:
        query = DNSRecord.parse(message)
        with self._lock:
            self.messages.append(query)
            self.queries.append(Query(str(query.q.qname).rstrip(".").lower(), QTYPE[query.q.qtype]))
            said = self.script(query)
        replies = said if isinstance(said, list) else [] if said is None else [said]
        return [bytes((_fit(reply, query) if datagram else reply).pack())
                if isinstance(reply, DNSRecord) else bytes(reply) for reply in replies]

    def _serve_datagram(self, request: tuple[bytes, socket.socket], client: tuple[str, int],
                        _: object) -> None:
        message, server = request
        for reply in self._replies(message, datagram=True):
            server.sendto(reply, client)

    def _serve_stream(self, connection: socket.socket, *_: object) -> None:
        with connection.makefile("rb") as stream:
            while length := stream.read(2):
                message = stream.read(int.from_bytes(length, "big"))
                for reply in self._replies(message, datagram=False):
                    connection.sendall(struct.pack("!H", len(reply)) + reply)

    def stop(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()
