"""The lab's real resolver: dnsmasq, with a log of what it was asked."""

import itertools
import re
import socket
from collections.abc import Mapping
from typing import NamedTuple

from dnslib import DNSRecord

from .network import NAMES, RESOLVER
from .system import Log, Namespace, Server, directory, wait_for

BARRIER = "barrier.invalid"
OPTIONS = [
    "keep-in-foreground", "pid-file=", "user=root", "no-resolv", "no-hosts", "bind-interfaces",
    "log-queries", "local-ttl=60", "local=/#/", *(f"listen-address={at}" for at in RESOLVER),
]


class Query(NamedTuple):
    name: str
    type: str


def _records(name: str, addresses: tuple[str, ...]) -> list[str]:
    if name.startswith("*."):
        return [f"address=/{name[2:]}/{address}" for address in addresses]
    return [f"host-record={name},{address}" for address in addresses]


def _ask(name: str, seconds: float) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(seconds)
        client.connect((RESOLVER.v4, 53))
        client.send(DNSRecord.question(name).pack())
        client.recv(512)


class Resolver:
    """Knows network.NAMES, and answers NXDOMAIN for the rest."""

    def __init__(self, far: Namespace) -> None:
        self._far = far
        self._log = Log(directory("dnsmasq") / "queries.log")
        self._barriers = itertools.count()
        self._extra: list[str] = []
        self._server: Server | None = None
        self.start()

    def start(self) -> None:
        """Starts it, or starts it again."""
        self.stop()
        records = [line for name, addresses in NAMES.items() for line in _records(name, addresses)]
        lines = [*OPTIONS, f"log-facility={self._log.path}", *records, *self._extra]
        config = self._log.path.with_name("dnsmasq.conf")
        config.write_text("\n".join(lines) + "\n")
        self._server = Server(self._far, ["dnsmasq", f"--conf-file={config}"],
                              lambda: _ask(BARRIER, 1))

    def stop(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None

    def configure(self, *lines: str) -> None:
        """Adds lines of dnsmasq.conf, such as "cname=a.test,b.test", until `reset`."""
        self._extra += lines
        self.start()

    def add(self, name: str, *addresses: str) -> None:
        self.configure(*_records(name, addresses))

    def add_all(self, names: Mapping[str, tuple[str, ...]]) -> None:
        self.configure(*(line for name, at in names.items() for line in _records(name, at)))

    def queries(self) -> list[Query]:
        """What it was asked since `reset`. It answers in order, so a last query is a barrier."""
        if self._server:
            marker = f"{next(self._barriers)}.{BARRIER}"
            with self._far.entered():
                _ask(marker, 20)
            wait_for(lambda: f" {marker} " in self._log.text(), "dnsmasq to write its log")
        found = re.findall(r"query\[(\S+)\] (.+) from ", self._log.text())
        return [Query(name.lower(), kind) for kind, name in found if not name.endswith(BARRIER)]

    def names(self) -> set[str]:
        return {query.name for query in self.queries()}

    def reset(self) -> None:
        if self._extra or not self._server:
            self._extra = []
            self.start()
        self._log.clear()
