"""The daemon as a service: bad requests, who may ask, readiness and metrics."""

import http.client
import json
import socket
import stat
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest

from harness import PATIENCE
from lab.network import ALLOWED, DENIED
from lab.system import sh, wait_for
from service import Daemon

METRICS = "127.0.0.1:9464"


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


@pytest.fixture
def guarded(daemon):
    """The sandbox `job`, which must be the only one, and unchanged, when the test ends."""
    box = daemon.postern.sandbox(allow=[ALLOWED.v4], options=["--name=job"])
    box.eval(f"held = connect({ALLOWED.v4!r})")
    yield box
    assert daemon.names() == ["job"]
    assert [rule["rule"] for rule in daemon.status("job")["rules"]] == [ALLOWED.v4]
    assert (box.eval("echo(held)"), box.tcp(DENIED.v4)) == ("ok", "EPERM")


def status_of(sock):
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    return reply.status


JOB = "/v1/sandboxes/job"
REFUSALS = [
    ("GET", "/v2/status", None, 404, "no route"),
    ("GET", "/v1/sandboxes/nobody", None, 404, "no sandbox 'nobody'"),
    ("GET", "/v1/sandboxes/%ff%0a", None, 404, "no sandbox"),
    ("DELETE", f"{JOB}%00x", None, 404, "no "),
    ("PUT", "/v1/sandboxes", None, 405, "method"),
    ("GET", f"{JOB}/lockdown", None, 405, "method"),
    ("GET", f"{JOB}/explain", None, 400, "destination"),
    ("GET", f"{JOB}/explain?destination", None, 400, "query"),
    ("POST", "/v1/sandboxes", b"{", 400, "JSON object"),
    ("POST", "/v1/sandboxes", b"[]", 400, "JSON object"),
    ("POST", "/v1/sandboxes", b"[" * 100_000, 400, "JSON object"),
    ("POST", "/v1/sandboxes", b'{"name": "\xff"}', 400, "JSON object"),
    ("POST", "/v1/sandboxes", b'{"name": "a", "name": "b"}', 400, "duplicate"),
    ("POST", "/v1/sandboxes", {}, 400, "targets"),
    ("POST", "/v1/sandboxes", {"targets": "all"}, 400, "targets"),
    ("POST", "/v1/sandboxes", {"targets": [7]}, 400, "target"),
    ("POST", "/v1/sandboxes", {"run": True, "colour": "red"}, 400, "colour"),
    ("POST", "/v1/sandboxes", {"run": True, "labels": {"a": 1}}, 400, "labels"),
    ("POST", "/v1/sandboxes", {"run": True, "policy": 7}, 400, "policy"),
    ("POST", "/v1/sandboxes", {"run": True, "name": "job"}, 409, "job"),
    ("POST", f"{JOB}/reload", {"files": 7}, 400, "files"),
    ("POST", f"{JOB}/reload", {"files": ["/no/such.yaml"]}, 400, "/no/such.yaml"),
    ("POST", f"{JOB}/grant", {"entry": DENIED.v4}, 400, "for"),
    ("POST", f"{JOB}/grant", {"entry": 7, "for": 60}, 400, "string"),
    ("POST", f"{JOB}/grant", {"entry": "a.test:99999", "for": 60}, 400, "port"),
    *(("POST", f"{JOB}/grant", {"entry": DENIED.v4, "for": duration}, 400, "duration")
      for duration in (0, -1, 1e300, "soon", None, [])),
    ("POST", f"{JOB}/revoke", {"entry": ALLOWED.v4}, 404, "grant"),
    ("POST", f"{JOB}/lockdown", {"really": False}, 400, "really"),
]


def test_a_bad_request_is_told_what_is_wrong(daemon, guarded):
    unclear = []
    for method, path, body, wanted, words in REFUSALS:
        status, text = daemon.request(method, path, body)
        if status != wanted or words not in json.loads(text)["error"]:
            unclear.append((method, path, repr(body)[:80], status, text))
    assert not unclear, "\n".join(map(str, unclear))


def refusal(daemon, method, path, body=None):
    status, text = daemon.request(method, path, body)
    assert status == 400, (method, path, text)
    return json.loads(text)["error"]


def test_a_parameter_is_honoured_or_refused(daemon, guarded):
    explain = f"{JOB}/explain?destination={ALLOWED.v4}:7"
    for path, said in {
        "/v1/events?all=1&since=1h": 'there is no parameter "since"',
        "/v1/events?sandbox=job&sandbox=other": '"sandbox" takes one value',
        "/v1/events?all=0&ALL=1": '"all" takes one value',
        "/v1/events?all=no": '"all" must be 1, 0, true or false',
        "/v1/events?after=-1": '"after" must be a whole number',
        f"/v1/events?after={2 ** 64}": '"after" must be a whole number',
        "/v1/events?sandbox=job%00x": "malformed",
        f"{explain}&destination={DENIED.v4}:7": '"destination" takes one value',
    }.items():
        assert said in refusal(daemon, "GET", path)
    status, text = daemon.request("GET", f"{explain}&destination={ALLOWED.v4}:7")
    assert (status, json.loads(text)["verdict"]) == (200, "allow")


def test_a_bad_body_gets_the_key_and_what_is_expected(daemon, guarded):
    create, duration = "/v1/sandboxes", 'a duration above zero, like "10m" or a number of seconds'
    for path, body, said in [
        (create, {"run": "yes"}, '"run" must be true or false'),
        (create, {"run": True, "name": None}, '"name" must be a string'),
        (create, {"run": True, "timeout": "soon"}, f'"timeout" must be {duration}'),
        (create, {"targets": [{"pid": 1}, {"pid": "2"}]},
         '"targets[1].pid" must be a whole number'),
        (create, {"targets": [{"tap": "a"}]},
         'there is no key "tap"; "targets[0]" takes cgroup, pid, container, link and netns'),
        (create, {"targets": [{"container": "a", "pid": 1}]},
         '"targets[0]" names a container, so it takes no other key'),
        (create, {"run": True, "policy": {"allow": "a.test"}},
         '"policy.allow" must be a list, with each item a string'),
        (create, {"run": True, "engine": {"search": [7]}}, '"engine.search[0]" must be a string'),
        (create, {"run": True, "command": ["x" * 20000]},
         '"command" and "user" may have 16384 bytes together'),
        (f"{JOB}/reload", {"documents": [{}]},
         '"documents[0].text" is missing; it must be a string'),
        (f"{JOB}/grant", {"entry": "a.test"}, f'"for" is missing; it must be {duration}'),
        (f"{JOB}/grant", {"entry": "a.test", "for": 1, "private": 1},
         '"private" must be true or false'),
        (f"{JOB}/revoke", {"entry": []}, '"entry" must be a string'),
        (create, rb'{"labels": {"a\"b": "", "a\"b": ""}}',
         r'the key "a\"b" is a duplicate; give each key once'),
        (create, b'{"": 1,"": 2}', 'the key "" is a duplicate; give each key once'),
        (create, b"7", 'the body must be a JSON object, like {"KEY": VALUE}'),
        (create, b'{"run":\n yes}',
         "the body must be a JSON object, but it is not JSON, at line 2, column 4"),
    ]:
        assert refusal(daemon, "POST", path, body) == said


def test_malformed_and_oversized_http_is_refused(daemon, guarded):
    post = b"POST /v1/sandboxes HTTP/1.1\r\n"
    for request, wanted in [
        (b"hello\r\n\r\n", 400),
        (bytes(range(256)) + b"\r\n\r\n", 400),
        (post + b"no colon\r\n\r\n", 400),
        (post + b"Content-Length: -1\r\n\r\n", 400),
        (post + b"Padding: " + b"x" * 100_000 + b"\r\n\r\n", 400),
        (post + b"Content-Length: 10000000000\r\n\r\n", 413),
        (post + b"Transfer-Encoding: chunked\r\n\r\n7fffffff\r\n", 413),
    ]:
        with daemon.connect() as sock:
            with suppress(BrokenPipeError):  # the refusal may come before the end
                sock.sendall(request)
            assert status_of(sock) == wanted, request[:80]


def test_stalled_requests_are_ended_and_hold_up_no_other(daemon, guarded):
    beginnings = [b"", b"GET /v1/sta", b"POST /v1/sandboxes HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]
    with ExitStack() as stack:
        stream = stack.enter_context(daemon.connect())
        stream.sendall(b"GET /v1/events HTTP/1.1\r\n\r\n")
        events = http.client.HTTPResponse(stream)
        events.begin()
        stalled = [stack.enter_context(daemon.connect()) for _ in range(90)]
        for sock, beginning in zip(stalled, beginnings * 30):
            sock.sendall(beginning)

        assert daemon.call("GET", "/status")["sandboxes"] == 1
        assert guarded.resolve("denied.test") == "EAI_NONAME"
        for sock, beginning in zip(stalled, beginnings * 30):
            assert sock.recv(100)[:12] == (b"HTTP/1.1 408" if beginning else b"")

        # A stream that was merely quiet for as long is still served.
        assert guarded.tcp(DENIED.v4, 99) == "EPERM"
        assert any(json.loads(line).get("port") == 99 for line in events if line.strip())


def test_a_caller_may_leave_before_the_reply(daemon, guarded):
    for _ in range(50):
        for request in f"POST {JOB}/reload", "GET /v1/events", f"GET {JOB}":
            with daemon.connect() as sock:
                sock.sendall(f"{request} HTTP/1.1\r\nContent-Length: 0\r\n\r\n".encode())
    assert daemon.change("job", "reload")["cut"] == 0


def test_only_root_with_its_powers_may_ask(daemon, guarded):
    def curl(*setpriv, path="/v1/sandboxes/job/lockdown", method="POST"):
        return subprocess.run(
            ["setpriv", *setpriv, "curl", "-s", "-o/dev/null", "-w%{http_code}", "-X", method,
             "--unix-socket", daemon.postern.socket, f"http://postern{path}"],
            capture_output=True, text=True, timeout=PATIENCE).stdout

    info = daemon.postern.socket.stat()
    assert (info.st_uid, stat.S_IMODE(info.st_mode)) == (0, 0o600)
    assert curl("--reuid=tester", "--regid=tester", "--clear-groups") == "000"
    assert curl("--bounding-set=-all", "--inh-caps=-all") == "403"
    assert curl("--bounding-set=-all", "--inh-caps=-all", path="/metrics", method="GET") == "403"
    assert curl(path="/v1/status", method="GET") == "200"


@pytest.mark.parametrize("abstract", [False, True], ids=["path", "abstract"])
def test_the_service_manager_hears_when_the_api_is_ready(own_postern, tmp_path, abstract):
    address = f"@{tmp_path}" if abstract else str(tmp_path / "notify")
    daemon = Daemon(own_postern)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address.replace("@", "\0"))
        manager.settimeout(PATIENCE)
        with daemon.spawn(env={"NOTIFY_SOCKET": address}):
            try:
                assert manager.recv(100) == b"READY=1"
                assert daemon.call("GET", "/status")["pid"] == daemon.process.pid
            finally:
                daemon.stop()


def fetch(method, path, where=METRICS):
    with closing(http.client.HTTPConnection(where, timeout=PATIENCE)) as connection:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def http_listeners(daemon):
    """The daemon also listens for DNS, but hangs up there on whoever is not in a sandbox."""
    found = []
    for line in sh("ss", "-Hltnp").splitlines():
        if f"pid={daemon.process.pid}," in line:
            where = line.split()[3]
            assert where.startswith(("127.0.0.1:", "[::1]:"))
            with suppress(ConnectionError):
                fetch("GET", "/metrics", where)
                found.append(where)
    return found


def test_metrics_are_not_on_tcp_unless_asked_for(daemon):
    assert daemon.metrics()["postern_sandboxes"] == 0
    assert http_listeners(daemon) == []


def test_the_metrics_port_serves_metrics_alone(own_postern):
    with Daemon(own_postern, f"--metrics={METRICS}") as daemon:
        assert http_listeners(daemon) == [METRICS]
        box = own_postern.sandbox(allow=["allowed.test:7"], options=["--name=job"])
        assert [box.tcp(to) for to in ("allowed.test", DENIED.v4, DENIED.v4)] == [
            "ok", "EPERM", "EPERM"]
        sample = 'postern_verdicts_total{verdict="deny",reason="address-not-allowed"} 2\n'
        wait_for(lambda: sample in fetch("GET", "/metrics")[1], "both denials to be counted")
        assert daemon.metrics()["postern_dns_latency_seconds_count"] == 1

        assert fetch("GET", "/v1/sandboxes")[0] == 404
        assert fetch("GET", "/metrics?name=x") == (
            400, '{"error":"there is no parameter \\"name\\"; this route takes none"}\n')
        assert fetch("POST", f"{JOB}/lockdown")[0] in (405, 501)
        assert daemon.status("job")["state"] == "active"
