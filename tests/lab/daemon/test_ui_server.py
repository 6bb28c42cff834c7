"""`postern ui` as a server: whom it lets in, what it passes to the daemon, and as whom it runs."""

import ctypes
import http.client
import json
import os
import re
import signal
import socket
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from harness import AS_USER, Running, status_of

from lab.network import CDN
from lab.system import sh, wait_for

FETCH = """
def fetch(host, port, token):
    with socket.create_connection((host, port), 20) as sock:
        sock.sendall(f"GET /{token}/session HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n".encode())
        return sock.recv(12).decode()
"""
HUNG_UP = ("", "ECONNRESET")
SYS_PIDFD_GETFD = 438


class Console:
    def __init__(self, postern, *options):
        self.running = postern._spawn(Running, ["ui", *options])
        link = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/\?token=([0-9a-f]{32})",
                            self.running.readline())
        self.port, self.token = int(link[1]), link[2]

    @contextmanager
    def open(self, method, target, body=None, **headers):
        """A header whose value is None is left out."""
        headers = {"Origin": f"http://127.0.0.1:{self.port}", **headers}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, target, body and json.dumps(body),
                               {name: value for name, value in headers.items() if value})
            with connection.getresponse() as reply:
                yield reply

    def call(self, method, path, body=None, **headers):
        with self.open(method, f"/{self.token}/{path}", body, **headers) as reply:
            return reply.status, json.load(reply)

    def server_pid(self):
        pid = self.running.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text() or 0)

    def stop(self):
        self.running.process.terminate()
        result = self.running.finish()
        assert result.status == 0, result.stderr
        return result.stderr


@pytest.fixture
def ui():
    started = []
    yield lambda *arguments: started.append(Console(*arguments)) or started[-1]
    for console in started:
        console.stop()


def test_each_request_needs_the_token_a_loopback_host_and_its_own_origin(postern, workload, ui):
    console, other, work = ui(postern), ui(postern), workload()
    work.attach()
    assert console.token != other.token
    with console.open("GET", f"/?token={console.token}") as reply:
        assert (reply.status, reply.headers["Location"]) == (302, f"/{console.token}/")
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    for target in ("/", "/index.html", "/session", "/v1/sandboxes", "/?token=",
                   f"/?token={other.token}", f"/{other.token}/v1/sandboxes",
                   f"/{console.token[:-1]}/v1/sandboxes"):
        with console.open("GET", target) as reply:
            assert reply.status == 403 and console.token not in f"{reply.headers}{reply.read()}"

    lockdown = f"v1/sandboxes/{work.name}/lockdown"
    rebound = f"localhost.rebound.test:{console.port}"
    for headers in ({"Host": rebound, "Origin": f"http://{rebound}"}, {"Origin": "null"},
                    {"Origin": "http://127.0.0.1:1"}, {"Origin": "http://other.test"}):
        assert console.call("GET", "v1/sandboxes", **headers)[0] == 403
        assert console.call("POST", lockdown, **headers)[0] == 403
    assert console.call("POST", lockdown, Origin=None)[0] == 403
    assert work.status()["state"] == "active"
    tunnel = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert console.call("POST", lockdown, **tunnel)[0] == 200
    assert work.status()["state"] == "lockdown"


def test_only_the_consoles_routes_reach_the_daemon(postern, workload, ui):
    console, watcher, work = ui(postern), ui(postern, "--read-only"), workload()
    work.attach()
    box, path = work.probe(), f"v1/sandboxes/{work.name}"
    grant = {"entry": f"{CDN.v4}:7", "for": "1m"}
    for method, target in (("DELETE", path), ("DELETE", f"{path}#/lockdown"),
                           ("DELETE", f"{path}?/lockdown"), ("POST", f"{path}/reload"),
                           ("POST", "v1/sandboxes"), ("GET", "v1/ca"), ("GET", "../Makefile")):
        assert console.call(method, target)[0] == 404, target
    assert console.call("POST", f"{path}/grant", {**grant, "reason": "x" * 5000})[0] == 413
    assert watcher.call("POST", f"{path}/grant", grant)[0] == 403
    assert [each.call("GET", "session")[1]["read_only"] for each in (console, watcher)] == [
        False, True]
    assert watcher.call("GET", path)[1]["name"] == work.name
    assert box.tcp(CDN.v4) == "EPERM"
    assert console.call("POST", f"{path}/grant", grant)[0] == 200
    assert box.tcp(CDN.v4) == "ok"
    status, refusal = console.call("GET", "v1/sandboxes/absent")
    assert status == 404 and "there is no sandbox 'absent'" in refusal["error"]


def test_events_stream_and_a_reader_that_leaves_frees_its_sockets(postern, workload, ui):
    console, work = ui(postern), workload()
    work.attach()
    descriptors = Path(f"/proc/{console.server_pid()}/fd")
    with console.open("GET", f"/{console.token}/v1/events?sandbox={work.name}") as stream:
        assert json.loads(stream.readline())["notice"] == "attach"
        streaming = len(list(descriptors.iterdir()))
        assert work.probe().tcp(CDN.v4) == "EPERM"
        assert next(event for event in map(json.loads, stream)
                    if event["verdict"] == "deny")["addr"] == CDN.v4
    wait_for(lambda: len(list(descriptors.iterdir())) == streaming - 2, "both sockets to close")
    with console.open("GET", f"/{console.token}/v1/events?sandbox={work.name}") as stream:
        postern.json("detach", work.name)
        assert json.loads(stream.read().splitlines()[-1])["notice"] == "detach"
    assert console.stop() == ""


def test_the_last_chunk_of_a_reply_does_not_wait_for_an_ack(postern, ui):
    console = ui(postern)
    pid, no_delay = console.server_pid(), []
    with console.open("GET", f"/{console.token}/v1/events"), open(os.pidfd_open(pid)) as process:
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if link.is_socket():
                copy = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process.fileno(),
                                                 int(link.name), 0)
                with socket.socket(fileno=copy) as sock:
                    if sock.family == socket.AF_INET:
                        no_delay.append(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
    assert no_delay == [1, 1], "the listener, and the stream's connection"


def test_a_client_that_only_sends_is_dropped_before_it_fills_the_memory(postern, ui):
    console = ui(postern)
    for target in "/", f"/{console.token}/v1/events":
        requests = f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 30000
        with (socket.create_connection(("127.0.0.1", console.port), 30) as client,
              pytest.raises(ConnectionError)):
            for _ in range(64):
                client.sendall(requests)
    assert console.call("GET", "v1/status")[0] == 200
    assert console.stop() == ""


@pytest.mark.parametrize("audit", [False, True])
def test_a_sandbox_cannot_connect_whatever_it_is_allowed(postern, workload, ui, audit):
    console, work = ui(postern), workload()
    (work.path / "inner").mkdir()
    boxes = [work.probe(), postern.probe_in(work.path / "inner")]
    for box in boxes:
        box.eval(FETCH)
        assert box.fetch("127.0.0.1", console.port, console.token) == "HTTP/1.0 200"
    work.attach(**{"options": ["--audit"]} if audit else {"allow": [f"127.0.0.1:{console.port}"]})
    for box in boxes:
        for host in "127.0.0.1", "::ffff:127.0.0.1":
            assert box.fetch(host, console.port, console.token) in HUNG_UP
    assert console.stop() == ("postern: refused a connection to the console: "
                              "it came from a sandbox\n")


def test_nor_can_it_through_the_gateway(postern, workload, ui, resolver, fresh_name):
    console, work, name = ui(postern), workload(), fresh_name("loop.test")
    resolver.add_all({name: ["127.0.0.1"]})
    work.attach(policy={"allow": [{"to": f"{name}:{console.port}", "private": True, "check": "http",
                                   "http": ["read"]}]})
    box = work.probe()
    box.eval(FETCH.replace("localhost", "{host}"))
    assert box.fetch(name, console.port, console.token)[-3:] in ("502", "503", "")
    assert "through the gateway" in console.stop()


def test_nor_can_a_guest_whom_nat_takes_to_loopback(postern, workload, guests, ui):
    console, guest = ui(postern), guests.add()
    work = workload(guest=guest)
    work.attach(options=["--audit"])
    box = work.probe()
    box.eval(FETCH)
    Path(f"/proc/sys/net/ipv4/conf/{guest.device}/route_localnet").write_text("1")
    sh("nft", "add table ip ui; add chain ip ui in { type nat hook prerouting priority -100; }; "
       f"add rule ip ui in iifname {guest.device} ip protocol tcp dnat to 127.0.0.1")
    guests.undo.callback(sh, "nft", "delete table ip ui")
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.settimeout(30)
        box.eval(f"connect({guest.gateway.v4!r}, {other.getsockname()[1]}).send(b'x')")
        with other.accept()[0] as accepted:
            assert accepted.recv(1) == b"x"
    assert box.fetch(guest.gateway.v4, console.port, console.token) in HUNG_UP
    assert console.call("GET", "session")[0] == 200
    assert "outside this network namespace" in console.stop()


def test_the_server_has_no_powers_and_outlasts_its_own_crash_and_the_daemon(own_postern, ui):
    console = ui(own_postern)
    status, refusal = console.call("GET", "v1/status")
    assert status == 502 and "no daemon listens" in refusal["error"]
    pid = console.server_pid()
    assert int(status_of(pid, "Uid")) == 0x70000000 + pid
    assert (int(status_of(pid, "CapPrm"), 16), status_of(pid, "Seccomp")) == (0, "2")
    assert os.listdir(f"/proc/{pid}/root") == []

    os.kill(pid, signal.SIGKILL)
    own_postern.sandbox()
    assert console.call("GET", "v1/status")[1]["sandboxes"] == 1
    assert "starts again" in console.stop()


def test_a_console_that_cannot_start_says_why(postern):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = postern.cli("ui", "--port", taken.getsockname()[1])
    assert (result.status, result.stdout) == (1, "") and "try another --port" in result.stderr
    for port in "0", "65536", "http", "":
        assert postern.cli("ui", "--port", port).status == 2
    result = postern.cli("ui", **AS_USER)
    assert result.status == 1 and "try sudo" in result.stderr
