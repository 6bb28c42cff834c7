"""What a contestant is made of: a lane of namespaces, a guard on it, and a client in it."""

import http.client
import itertools
import json
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lab.network import ALLOWED, DENIED
from lab.system import LabError, Namespace, directory, wait_for

STATE = Path("/run/postern")
CGROUPS = Path("/sys/fs/cgroup")
NAME = "allowed.test"
JOIN = 'echo $$ >"$0/cgroup.procs" && exec "$@"'

RULESET = """
table inet guard {{
    set allowed {{ type ipv4_addr . inet_service; elements = {{ {address} . 7, {address} . 443 }} }}
    chain out {{
        type filter hook {hook} priority 0; policy drop;
        ct state established,related accept
        ip daddr . th dport @allowed accept
    }}
}}
"""

_numbers = itertools.count()


class Daemon:
    """A daemon of its own for each benchmark, and its API."""

    def __init__(self, stack: ExitStack) -> None:
        self.process = subprocess.Popen(["postern", "daemon"])
        stack.callback(self._stop)
        wait_for((STATE / "postern.sock").exists, "the daemon to listen")

    def call(self, method: str, path: str, body: object = None) -> Any:
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(str(STATE / "postern.sock"))
            connection.request(method, f"/v1{path}", json.dumps(body).encode() if body else None)
            response = connection.getresponse()
            answer = json.load(response)
        if response.status >= 400:
            raise LabError(f"{method} {path}: {answer}")
        return answer

    def attach(self, target: dict[str, str], policy: dict[str, Any]) -> str:
        return str(self.call("POST", "/sandboxes", {"targets": [target], "policy": policy})["id"])

    def _stop(self) -> None:
        for sandbox in self.call("GET", "/sandboxes")["sandboxes"]:
            with suppress(LabError):  # it may end by itself meanwhile, with its cgroup
                self.call("DELETE", f"/sandboxes/{sandbox['id']}")
        self.process.terminate()
        self.process.wait()


def new_cgroup(stack: ExitStack) -> Path:
    path = CGROUPS / f"bench{next(_numbers)}"
    path.mkdir()
    stack.callback(path.rmdir)
    return path


def new_file(content: bytes) -> Path:
    path = directory("bench") / f"file{next(_numbers)}"
    path.write_bytes(content)
    return path


class ClientFailed(Exception):
    """With its standard error."""


class Client:
    """A running burst.c or bulk.py. Calling it runs one burst."""

    def __init__(self, stack: ExitStack, cgroup: Path, argv: Sequence[object], fd: int = 0) -> None:
        self._process = stack.enter_context(subprocess.Popen(
            ["sh", "-c", JOIN, cgroup, *map(str, argv)], stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0, pass_fds=[fd]))

    def __call__(self) -> float:
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._process.stdin.write(b"\n")
        if line := self._process.stdout.readline():
            return float(line)
        raise ClientFailed(self._process.stderr.read().decode())

    def must_fail(self, complaint: str) -> None:
        with suppress(ClientFailed):
            self()
            raise LabError(complaint)


class Lane:
    """A client's namespace, joined to a server's by a veth, or by two through a router."""

    def __init__(self, stack: ExitStack, routed: bool = False) -> None:
        self._stack = stack
        self.cgroup = new_cgroup(stack)
        self.guarded = False
        hops = [Namespace(f"bench{next(_numbers)}") for _ in range(3 if routed else 2)]
        self.near, self.router, self.far = hops[0], hops[1], hops[-1]
        for hop in hops:
            stack.callback(hop.remove)
            hop.sh("sysctl", "-qw", "net.ipv4.ip_forward=1", "net.ipv4.tcp_max_tw_buckets=0",
                   "net.ipv6.conf.default.disable_ipv6=1")
        for number, (inner, outer) in enumerate(zip(hops, hops[1:])):
            inside, outside = (f"192.0.2.{4 * number + host}" for host in (1, 2))
            inner.sh("ip", "link", "add", "out", "up", "type", "veth", "peer", "name", "back",
                     "netns", outer.name)
            outer.sh("ip", "-batch", "-", stdin=f"""address add {outside}/30 dev back
                     link set back up\nroute add 192.0.2.0/24 via {inside}""")
            inner.sh("ip", "-batch", "-", stdin=f"""address add {inside}/30 dev out
                     route add 203.0.113.0/24 via {outside}""")
        self.far.sh("ip", "route", "add", "local", "203.0.113.0/24", "dev", "lo")

    def with_nftables(self) -> "Lane":
        where, hook = (self.near, "output") if self.router is self.far else (self.router, "forward")
        where.sh("nft", "-f", "-", stdin=RULESET.format(address=ALLOWED.v4, hook=hook))
        return self._confirmed()

    def with_postern(self, daemon: Daemon, policy: dict[str, Any]) -> "Lane":
        """By the cgroup hooks alone, or by the link hook alone on a routed lane."""
        if self.router is self.far:
            daemon.attach({"cgroup": str(self.cgroup)}, policy)
        else:
            daemon.attach({"link": "back", "netns": str(self.router.path)}, policy)
        return self._confirmed()

    def _confirmed(self) -> "Lane":
        """The guard has to stop a connection that the far side would accept."""
        with self.listen(socket.SOCK_STREAM, 7):
            if self.succeeds("timeout", "0.5", "bash", "-c", f": </dev/tcp/{DENIED.v4}/7"):
                raise LabError("a guard let a denied connection through")
        self.guarded = True
        return self

    def succeeds(self, *argv: object) -> bool:
        try:
            self.near.sh("sh", "-c", JOIN, self.cgroup, *argv)
        except LabError:
            return False
        return True

    def listen(self, kind: socket.SocketKind, port: int) -> socket.socket:
        with self.far.entered():
            server = self._stack.enter_context(socket.socket(socket.AF_INET, kind))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        server.bind(("0.0.0.0", port))
        if kind == socket.SOCK_STREAM:
            server.listen()
        return server

    def client(self, server: socket.socket, *argv: object) -> Client:
        with self.near.entered():
            return Client(self._stack, self.cgroup, argv, server.fileno())

    def burst(self, operation: str, count: int) -> Client:
        server = self.listen(socket.SOCK_DGRAM if operation == "udp" else socket.SOCK_STREAM, 7)
        return self.client(server, "burst", operation, count, server.fileno(), ALLOWED.v4, 7)


def many_rules(count: int, variant: int = 0) -> Path:
    """A policy file: half addresses and half names, and the two rules that the clients need."""
    lines = [f"{ALLOWED.v4}:7", f"{ALLOWED.v4}:7/udp"]
    for number in range((count - 2) // 2):
        lines += [f"10.{variant * 8 + (number >> 16)}.{number >> 8 & 255}.{number & 255}:443",
                  f"{'*.' * (number % 2)}host{number}.v{variant}.test"]
    return new_file("\n".join(lines).encode())
