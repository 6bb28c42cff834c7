"""The gateway across restarts and kills, and under one sandbox's abuse."""

import os
import resource
import signal
import socket
from pathlib import Path

import pytest

from gateways import HAPROXY, READ_ONLY, RELAY, WITH_SECRET, child, seen, status_of, web_probe
from lab.api import TOKEN
from lab.network import API
from lab.system import wait_for
from service import Daemon

both_hooks = pytest.mark.parametrize("hook", ["cgroup", "link"])

# Threads that each keep asking for one allowed and one denied request. Some keep their connection.
LOAD = """
    import collections, threading
    tally, running = collections.Counter(), True
    address = resolve('api.test', 2)[0]

    def load(keep):
        sock = None
        for _ in range(100000):
            try:
                sock = sock or dial('api.test', address=address)
                answers = [ask(sock, method, '/', 'api.test') for method in ('GET', 'POST')]
            except OSError:
                answers = ['closed'] * 2
            for method, got in zip(('GET', 'POST'), answers):
                tally[f"{method} {got if got == 'closed' else got[0]}"] += 1
            if sock and (not keep or 'closed' in answers):
                sock = sock.close()
            if not running:
                break

    threads = [threading.Thread(target=load, args=[n % 2]) for n in range(4)]
    for thread in threads: thread.start()
    None"""


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


@pytest.fixture
def silent_port(far):
    """A server at api.test that accepts nothing, so requests to it stay open."""
    with far.entered():
        server = socket.create_server((API.v4, 0), backlog=1)
    with server:
        yield server.getsockname()[1]


def wait_for_progress(box):
    before = box.eval("tally['GET 200']")
    wait_for(lambda: box.eval("tally['GET 200']") > before + 20, "requests to be served")


def end_load(box):
    return box.eval("running = False\nfor thread in threads: thread.join()\ndict(tally)")


@both_hooks
@pytest.mark.parametrize("end", [Daemon.stop, Daemon.kill], ids=["stopped", "killed"])
def test_a_stream_survives_a_reload_and_a_restart(own_postern, daemon, hooked, api, end):
    target = hooked()
    box = web_probe(own_postern, target, {**WITH_SECRET, **READ_ONLY})
    first = [child(own_postern, name) for name in (RELAY, HAPROXY)]
    box.eval("idle, sock = dial('api.test'), dial('api.test')\n"
             "send(sock, 'GET', '/events', 'api.test')\n"
             "stream = http.client.HTTPResponse(sock); stream.begin()")

    def passes(text):
        api.release(text)
        assert text in box.eval("stream.readline().decode() + stream.readline().decode()")

    own_postern.json("reload", target.name)
    passes("reloaded")
    end(daemon)
    passes("with no daemon")
    daemon.start()
    passes("restarted")
    key = f"X-Api-Key: {box.key}"
    assert box.eval(f"[ask(idle, method, '/old', 'api.test', {key!r})[0] "
                    "for method in ('GET', 'POST')]") == [200, 403]
    assert status_of(box.fetch("GET", "api.test", "/new", key)) == 200
    assert [(each.target, each.header("X-Api-Key")) for each in api.requests()][-2:] == [
        ("/old", TOKEN), ("/new", TOKEN)]
    target.wait_for_event(path="/old")
    box.eval("stream.close(); sock.close(); idle.close()")
    wait_for(lambda: not any(Path(f"/proc/{pid}").exists() for pid in first), "the old to exit")


def test_a_denial_while_no_daemon_runs_is_logged_by_the_next(own_postern, daemon, workload, api):
    target = workload()
    box = web_probe(own_postern, target, READ_ONLY)
    box.eval("sock = dial('api.test')")
    daemon.kill()
    assert [box.eval(f"ask(sock, {method!r}, '/alone', 'api.test')[0]")
            for method in ("GET", "POST")] == [200, 403]
    box.eval("sock.close()")
    daemon.start()
    target.wait_for_event(method="POST", path="/alone")
    assert seen(api) == ["GET /alone"]


@both_hooks
def test_a_graceful_restart_under_load_fails_no_request(own_postern, daemon, hooked, api):
    box = web_probe(own_postern, hooked(), READ_ONLY)
    box.eval(LOAD)
    wait_for_progress(box)
    daemon.stop()
    daemon.start()
    wait_for_progress(box)
    assert set(end_load(box)) == {"GET 200", "POST 403"}


@both_hooks
def test_no_kill_lets_a_denied_request_through(own_postern, daemon, hooked, api):
    box = web_probe(own_postern, hooked(), READ_ONLY)
    box.eval(LOAD)
    for name in HAPROXY, RELAY:
        wait_for_progress(box)
        pid = child(own_postern, name)
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not Path(f"/proc/{pid}").exists(), "it to be reaped")
    wait_for_progress(box)
    assert own_postern.logged(notice="gateway-restarted")
    daemon.kill()
    daemon.start()
    wait_for_progress(box)
    assert "POST 200" not in end_load(box)
    assert set(seen(api)) == {"GET /"}


@both_hooks
def test_while_the_gateway_is_down_only_its_hosts_fail(own_postern, daemon, hooked, api):
    target = hooked()
    box = web_probe(own_postern, target, {"allow": [*READ_ONLY["allow"], "other.test",
                                                    {"to": "elsewhere.test", "http": ["read"]}]})
    for name in "api.test", "elsewhere.test":
        assert status_of(box.fetch("GET", name, "/up")) == 200
    folder, = own_postern.state.glob("gateway/*")
    (folder / "control").unlink()
    (folder / "control").mkdir()  # so that no relay can start
    os.kill(child(own_postern, RELAY), signal.SIGKILL)
    wait_for(lambda: own_postern.logged(notice="gateway-restarted"), "the daemon to notice")
    assert [box.fetch("GET", name, "/down") for name in ("api.test", "elsewhere.test")] == [
        "refused"] * 2
    assert status_of(box.fetch("POST", "other.test", "/neighbour")) == 200
    target.wait_for_event(reason="gateway-required", name="elsewhere.test")
    assert "gateway" in str(target.status()["problems"])
    (folder / "control").rmdir()
    wait_for(lambda: status_of(box.fetch("GET", "api.test", "/back")) == 200, "the gateway")
    assert seen(api) == ["GET /up", "GET /up", "POST /neighbour", "GET /back"]


def test_haproxy_follows_a_relay_that_is_killed_with_no_daemon(own_postern, daemon, workload, api):
    box = web_probe(own_postern, workload(), READ_ONLY)
    box.eval("sock = dial('api.test')")
    relay, haproxy = child(own_postern, RELAY), child(own_postern, HAPROXY)
    daemon.kill()
    os.kill(relay, signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{haproxy}").exists(), "HAProxy to end")
    daemon.start()


def test_one_sandbox_cannot_take_all_connections(own_postern, workload, api):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (600, 600))

    hog, neighbour = workload(), workload()
    greedy = web_probe(own_postern, hog, READ_ONLY, preexec_fn=limit)
    greedy.eval("address = resolve('api.test', 2)[0]; socks = []\n"
                "for _ in range(400):\n"
                "    try: socks.append(socket.create_connection((address, 443)))\n"
                "    except ConnectionError: pass\n"
                "None")
    hog.wait_for_event(notice="table-full")
    assert status_of(web_probe(own_postern, neighbour, READ_ONLY).fetch("GET", "api.test")) == 200


def test_one_sandbox_cannot_take_all_of_haproxys_requests(postern, workload, api, silent_port):
    hog = workload()
    greedy = web_probe(postern, hog, {"allow": [{"to": f"api.test:{silent_port}", "http": ["*"]}]})
    greedy.eval(f"PORT = {silent_port}")
    greedy.eval(r'''
        def frame(kind, flags, stream, payload=b''):
            return (len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload)
        # :method GET, :scheme https, :path and :authority, in HPACK
        head = b'\x82\x87\x04\x07/events\x01\x08api.test'
        CONTEXT.set_alpn_protocols(['h2'])
        socks = [dial('api.test', PORT) for _ in range(22)]
        for sock in socks:
            sock.sendall(b'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n' + frame(4, 0, 0) + b''.join(
                frame(1, 5, 2 * number + 1, head) for number in range(100)))
        None''')
    hog.wait_for_event(notice="table-full")
    assert status_of(web_probe(postern, workload(), READ_ONLY).fetch("GET", "api.test")) == 200


def test_the_last_bytes_of_a_run_are_delivered(postern, api):
    result = postern.python("""
        import socket
        socket.getaddrinfo('api.test', 80)
        sock = socket.create_connection(('other.test', 80))
        sock.sendall(b'PUT /upload HTTP/1.1\\r\\nHost: other.test\\r\\n'
                     b'Content-Length: 3000000\\r\\n\\r\\n' + bytes(3000000))
        """, policy={"allow": [*READ_ONLY["allow"], "other.test"]})
    assert result.status == 0, result.stderr
    wait_for(lambda: [each.body_size for each in api.requests()] == [3000000], "the whole upload")
