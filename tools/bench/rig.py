"""What a contestant is made of: a lane of namespaces, a guard on it, and a client in it."""

import ctypes
import http.client
import itertools
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from lab.load import inside
from lab.network import ALLOWED, DENIED, NEAR
from lab.system import LabError, Namespace, directory, sh, wait_for

STATE = Path("/run/postern")
CGROUPS = Path("/sys/fs/cgroup")
NAME, DECRYPTED = "allowed.test", "api.test"
ALL_CPUS = os.sched_getaffinity(0)
FIRST_CPU, LAST_CPU = {min(ALL_CPUS)}, {max(ALL_CPUS)}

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
_free_subnets = list(range(128, 252, 4))


@contextmanager
def on_cpus(cpus: set[int]) -> Iterator[None]:
    """This thread runs there meanwhile, and the processes that it starts stay there."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Daemon:
    """A daemon of its own for each benchmark, and its API.

    One that is `apart` has a POSTERN_DIR, so others can run beside it. Its sandboxes are not
    detached at the end, but go with their cgroups.
    """

    def __init__(self, stack: ExitStack, descriptors: int = 0, apart: bool = False) -> None:
        state = directory(f"daemon{next(_numbers)}") if apart else STATE
        self._socket = state / "postern.sock"
        self.process = stack.enter_context(subprocess.Popen([
            *(["env", f"POSTERN_DIR={state}"] if apart else []),
            *(["prlimit", f"--nofile={descriptors}"] if descriptors else []), "postern", "daemon"]))
        stack.callback(self.process.terminate)
        if not apart:
            stack.callback(self._detach_all)
        wait_for(self._socket.exists, "the daemon to listen")

    def _request(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(str(self._socket))
            with suppress(BrokenPipeError):  # it may refuse a large body before the end
                connection.request(method, f"/v1{path}", body)
            response = connection.getresponse()
            return response.status, response.read()

    def call(self, method: str, path: str, body: object = None) -> Any:
        status, answer = self._request(method, path, json.dumps(body).encode() if body else None)
        if status >= 400:
            raise LabError(f"{method} {path}: {answer.decode()}")
        return json.loads(answer)

    def accepts(self, path: str, body: bytes) -> bool:
        """Makes a POST that the daemon may refuse, but must not fail at."""
        status, answer = self._request("POST", path, body)
        if status >= 500:
            raise LabError(f"POST {path}: {answer.decode()}")
        return status < 400

    def attach(self, target: dict[str, str], policy: dict[str, Any]) -> str:
        return str(self.call("POST", "/sandboxes", {"targets": [target], "policy": policy})["id"])

    def resolver_pid(self) -> int:
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def cpu_seconds(self) -> float:
        """Of all its threads, and of its resolver process."""
        def of(pid: int) -> float:
            clock = ctypes.c_int()
            if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
                raise OSError(error, "clock_getcpuclockid")
            return time.clock_gettime(clock.value)

        return of(self.process.pid) + of(self.resolver_pid())

    def _detach_all(self) -> None:
        def detach_listed() -> bool:
            listed = self.call("GET", "/sandboxes")["sandboxes"]
            for sandbox in listed:
                with suppress(LabError):  # it may end by itself meanwhile, with its cgroup
                    self.call("DELETE", f"/sandboxes/{sandbox['id']}")
            return not listed

        wait_for(detach_listed, "the sandboxes to end")


def new_cgroup(stack: ExitStack) -> Path:
    path = CGROUPS / f"bench{next(_numbers)}"
    path.mkdir()
    stack.callback(path.rmdir)
    return path


def populated_cgroups(stack: ExitStack, count: int) -> list[Path]:
    """New cgroups, with a sleeping process in each."""
    cgroups = [new_cgroup(stack) for _ in range(count)]
    sleepers = stack.enter_context(subprocess.Popen(
        ["sleepers"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
    assert sleepers.stdin and sleepers.stdout
    for cgroup in cgroups:
        sleepers.stdin.write(f"{cgroup}\n".encode())
        if not sleepers.stdout.readline():
            raise LabError(f"cannot start {count} processes; lower BENCH_SCALE")
    return cgroups


def route_guests(far: Namespace) -> None:
    sh("sysctl", "-qw", "net.ipv4.ip_forward=1")
    far.sh("ip", "route", "add", "192.0.2.128/25", "via", NEAR.v4)


def new_guest(stack: ExitStack) -> Namespace:
    """A namespace that reaches the lab's far side through a veth, which has the same name."""
    guest, subnet = Namespace(f"guest{next(_numbers)}"), _free_subnets.pop(0)
    gateway, address = (f"192.0.2.{subnet + host}" for host in (1, 2))
    stack.callback(_free_subnets.append, subnet)
    stack.callback(guest.remove)
    sh("ip", "link", "add", guest.name, "up", "type", "veth", "peer", "eth0", "netns", guest.name)
    stack.callback(sh, "ip", "link", "delete", guest.name)
    sh("ip", "address", "add", f"{gateway}/30", "dev", guest.name)
    guest.sh("ip", "-batch", "-", stdin=f"""address add {address}/30 dev eth0
             link set eth0 up\nroute add default via {gateway}""")
    return guest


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
            [*map(str, inside(cgroup)), *map(str, argv)], stdin=subprocess.PIPE,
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
            near, far = (f"192.0.2.{4 * number + host}" for host in (1, 2))
            inner.sh("ip", "link", "add", "out", "up", "type", "veth", "peer", "name", "back",
                     "netns", outer.name)
            outer.sh("ip", "-batch", "-", stdin=f"""address add {far}/30 dev back
                     link set back up\nroute add 192.0.2.0/24 via {near}""")
            inner.sh("ip", "-batch", "-", stdin=f"""address add {near}/30 dev out
                     route add 203.0.113.0/24 via {far}""")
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
            self.near.sh(*inside(self.cgroup), *argv)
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
