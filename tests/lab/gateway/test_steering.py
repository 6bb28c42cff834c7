"""A decrypted host is reached through the gateway and no other way, under both kinds of hook."""

import json
import socket
from pathlib import Path

import pytest

from gateways import HAPROXY, READ_ONLY, RELAY, WITH_SECRET, child, seen, status_of, web_probe
from harness import pick, status_of as proc_field
from lab.api import TOKEN
from lab.network import API, NEAR, RESOLVER
from lab.system import sh, wait_for

SHARED = {"allow": [{"to": "api.test", "http": ["read"]}, "other.test"]}
both_hooks = pytest.mark.parametrize("hook", ["cgroup", "link"])


@pytest.mark.parametrize("port", [80, 443])
@pytest.mark.parametrize("family", [socket.AF_INET.value, socket.AF_INET6.value])
def test_only_the_allowed_request_arrives(postern, hooked, api, port, family):
    workload = hooked()
    box = web_probe(postern, workload, READ_ONLY)
    box.eval(f"sock = dial('api.test', {port}, family={family})")
    address = API.v4 if family == socket.AF_INET else API.v6
    assert box.eval("sock.getpeername()[:2]") == [address, port]
    assert box.eval("ask(sock, 'GET', '/a?q=1', 'api.test')") == [200, "hello from api.test\n"]
    status, text = box.eval("ask(sock, 'POST', '/b?token=x', 'api.test')")
    assert status == 403 and '{to: "api.test", http: ["POST /b"]}' in text
    assert [(each.target, each.address, each.port) for each in api.requests()] == [
        ("/a?q=1", address, port)]
    workload.wait_for_event(verdict="deny")
    assert pick(workload.events(verdict="deny"), "reason", "name", "addr", "method", "path") == [
        ("request-not-allowed", "api.test", address, "POST", "/b")]


@pytest.mark.parametrize("hook", ["cgroup", "plain-link"])
def test_a_download_passes_whole(postern, hooked, web):
    """It needs only the lab's nginx, so the emulated kernels run it too."""
    (web.files / "steered").write_text("0123456789" * 10000)
    box = web_probe(postern, hooked(), {"allow": [{"to": "allowed.test", "http": ["read"]}]})
    box.eval("sock = dial('allowed.test', family=socket.AF_INET6)")
    assert box.eval("ask(sock, 'GET', '/files/steered', 'allowed.test')") == [
        200, "0123456789" * 10000]
    assert box.eval("fetch('PUT', 'allowed.test', port=80)[0]") == 403
    assert [request.path for request in web.requests()] == ["/files/steered"]


@both_hooks
def test_a_name_that_shares_the_address_is_not_decrypted(postern, hooked, api):
    box = web_probe(postern, hooked(), SHARED)
    assert box.issuer("api.test") != "Lab CA"
    assert box.issuer("other.test") == "Lab CA"
    assert status_of(box.fetch("POST", "other.test", "/tls")) == 200
    assert box.eval("fetch('POST', 'other.test', '/plain', port=80)[0]") == 200
    assert seen(api) == ["POST /tls", "POST /plain"]


@both_hooks
def test_a_plain_connection_cannot_change_over_to_the_decrypted_host(postern, hooked, api):
    box = web_probe(postern, hooked(), SHARED)
    box.eval("direct = dial('other.test', 80); resolve('api.test')")
    box.eval("relayed = dial('other.test', 80)")
    for sock in "direct", "relayed":
        assert box.eval(f"ask({sock}, 'GET', '/{sock}', 'other.test')[0]") == 200
        assert box.eval(f"ask({sock}, 'POST', '/push', 'api.test')") == "closed"
    assert seen(api) == ["GET /direct", "GET /relayed"]


@both_hooks
def test_a_connection_from_before_the_lookup_cannot_present_the_name(postern, hooked, api):
    workload = hooked()
    # A pattern, since Postern looks exact names up by itself when it attaches to a running guest.
    box = web_probe(postern, workload, {"allow": [{"to": "ap*.test", "http": ["read"]},
                                                  "other.test"]})
    box.eval("early = socket.create_connection((resolve('other.test', 2)[0], 80)); "
             "resolve('api.test')")
    assert box.eval("ask(early, 'POST', '/push', 'api.test')") == "closed"
    assert status_of(box.fetch("GET", "api.test")) == 200
    assert seen(api) == ["GET /"]
    workload.wait_for_event(reason="gateway-required", name="api.test")


@both_hooks
@pytest.mark.parametrize("name, before", [("api.test", ["api.test"]),
                                          ("other.test", SHARED["allow"])])
def test_a_reload_that_starts_decrypting_ends_what_is_open(postern, hooked, api, tmp_path, name,
                                                           before):
    """First for a direct connection, and then for one that the relay splices."""
    workload = hooked()
    box = web_probe(postern, workload, {"allow": before})
    box.eval(f"resolve('api.test'); sock = dial({name!r})")
    assert box.eval(f"ask(sock, 'POST', '/before', {name!r})[0]") == 200
    (tmp_path / "new.yaml").write_text(f"allow: [{{to: {name}, http: [read]}}]")
    postern.json("reload", workload.name, "-p", tmp_path / "new.yaml")
    assert box.eval(f"ask(sock, 'POST', '/after', {name!r})") == "closed"
    assert status_of(box.fetch("GET", name, "/again")) == 200
    assert seen(api) == ["POST /before", "GET /again"]


@both_hooks
def test_an_unchecked_connection_does_not_outlast_a_new_rule(postern, hooked, api, tmp_path):
    workload = hooked()
    box = web_probe(postern, workload, {"allow": [{"to": "api.test", "check": "none"},
                                                  "other.test"]})
    box.eval("neighbour, sock = dial('other.test'), dial('api.test')")
    assert box.eval("ask(sock, 'POST', '/before', 'api.test')[0]") == 200
    (tmp_path / "new.yaml").write_text(json.dumps(SHARED))
    postern.json("reload", workload.name, "-p", tmp_path / "new.yaml")
    assert box.eval("ask(sock, 'POST', '/after', 'api.test')") == "closed"
    assert seen(api) == ["POST /before"]


def test_each_spelling_of_a_name_is_judged_alike(own_postern, etc, workload, api, tmp_path):
    etc("resolv.conf", f"nameserver {RESOLVER.v4}\nsearch test\n")
    etc("hosts", f"127.0.0.1 localhost\n{API.v4} api.test api\n")
    target = workload()
    policy = {**READ_ONLY, "secrets": WITH_SECRET["secrets"]}
    box = web_probe(own_postern, target, {"mode": "audit", **policy})
    (tmp_path / "new.yaml").write_text(json.dumps(policy))
    own_postern.json("reload", target.name, "-p", tmp_path / "new.yaml")
    for name in "api.test", "api":
        assert box.eval(f"[fetch(*request, port=80)[0] for request in [('POST', {name!r}), "
                        f"('GET', {name!r}, '/', 'Api-Key: x'), ('GET', {name!r})]]") == [
            403, 403, 200]
    assert seen(api) == ["GET /"] * 2


def test_a_download_from_before_the_attach_is_reset_not_stalled(postern, workload, guests, api):
    target = workload(guest=guests.add())
    box = target.probe()
    box.eval(f"sock = socket.create_connection(({API.v4!r}, 80), 20); "
             "sock.sendall(b'GET /events HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n'); "
             "len(sock.recv(999))")
    target.attach(policy=READ_ONLY)
    wait_for(lambda: "api.test" in str(target.status()["learned"]), "the name to be looked up")

    def is_reset():
        api.release("more")
        return box.eval("attempt(lambda: len(sock.recv(999)))") == "ECONNRESET"

    wait_for(is_reset, "the reset", seconds=20)


def test_a_deny_rule_holds_beside_the_whole_internet(postern, workload, api):
    box = web_probe(postern, workload(), {"use": ["public-internet"],
                                          "deny": [{"to": "api.test", "http": ["DELETE"]}]})
    assert [status_of(box.fetch(method, "api.test")) for method in ("DELETE", "PUT")] == [403, 200]
    assert seen(api) == ["PUT /"]


def test_quic_to_a_decrypted_host_is_denied(postern, workload, api, wire):
    box = web_probe(postern, workload(), {"allow": [*READ_ONLY["allow"], "api.test:*/udp"]})
    box.resolve("api.test")
    assert box.udp(API.v4, 443) == "EPERM"
    assert box.eval(f"socket.socket(2, 2).sendto(b'x', ({API.v4!r}, 444))") == 1


def test_guests_with_equal_addresses_and_ports_stay_apart(postern, workload, guests, api):
    boxes = [web_probe(postern, workload(guest=guests.clone()), policy)
             for policy in (WITH_SECRET, READ_ONLY)]
    for box in boxes:
        box.eval("raw = socket.create_connection((resolve('api.test', 2)[0], 443), 20, ('', 40000))"
                 "\nsock = CONTEXT.wrap_socket(raw, server_hostname='api.test')")
    key = f"X-Api-Key: {boxes[0].key}"
    assert [box.eval(f"ask(sock, {method!r}, '/', 'api.test', {key!r})[0]")
            for box in boxes for method in ("POST", "GET")] == [200, 200, 403, 200]
    assert [each.header("X-Api-Key") for each in api.requests()] == [TOKEN, TOKEN, boxes[0].key]


def test_the_listener_serves_only_what_the_hooks_steered(postern, workload, api):
    owner = web_probe(postern, workload(), WITH_SECRET)
    owner.eval("sock = dial('api.test', 80)")
    port = int(sh("ss", "-Htn", "sport", owner.eval("f':{sock.getsockname()[1]}'"))
               .split()[-1].rpartition(":")[2])
    other = web_probe(postern, workload(), {"allow": ["localhost:*"]})
    other.eval(f"sock = socket.create_connection(('127.0.0.1', {port}))")
    assert other.eval("ask(sock, 'GET', '/other', 'api.test')") == "closed"
    assert owner.eval("ask(sock, 'GET', '/owner', 'api.test')[0]") == 200
    assert seen(api) == ["GET /owner"]


def test_a_guest_cannot_reach_the_hosts_loopback_through_the_gateway(postern, workload, guests,
                                                                     resolver):
    resolver.add_all({"loop.test": ["127.0.0.1"]})
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        target, guest = workload(), guests.add()
        target.attach(allow=[f'{{to: "loop.test:{port}", private: true, http: [read]}}'])
        box = target.probe(netns=guest)
        guest.sh("ip", "link", "set", "lo", "up")
        box.eval(f"sock = socket.create_connection(('loop.test', {port}), 20); "
                 "sock.sendall(b'GET / HTTP/1.1\\r\\nHost: loop.test\\r\\n\\r\\n')")
        target.wait_for_event(notice="gateway-error")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@both_hooks
def test_the_budget_counts_what_goes_through_the_gateway(postern, hooked, api):
    workload = hooked()
    box = web_probe(postern, workload, {"allow": [{"to": "api.test", "http": ["*"]}],
                                        "max_sent": "200KB"})
    assert status_of(box.fetch("POST", "api.test", "/small")) == 200
    box.eval("sock = dial('api.test'); send(sock, 'POST', '/upload', 'api.test', "
             "'Content-Length: 5000000')")
    assert box.eval("try: sock.sendall(bytes(5000000)); result = answer(sock)\n"
                    "except OSError: result = 'cut'\nresult") == "cut"
    workload.wait_for_event(notice="budget-spent")
    assert sum(each.body_size for each in api.requests()) < 200_000


@both_hooks
def test_a_lockdown_ends_an_open_stream(postern, hooked, api):
    workload = hooked()
    box = web_probe(postern, workload, READ_ONLY)
    box.eval("sock = dial('api.test')")
    assert box.eval("ask(sock, 'GET', '/before', 'api.test')[0]") == 200
    assert postern.json("lockdown", workload.name)["cut"] == 1
    assert box.eval("ask(sock, 'GET', '/after', 'api.test')") == "closed"
    assert seen(api) == ["GET /before"]


def test_an_address_with_no_route_gives_way_to_the_names_next(own_postern, workload, api, resolver):
    """The shared daemon's cache may hold another test's addresses for this name."""
    resolver.add_all({"api.example.com": [API.v4, "2001:db8:99::1"]})
    box = web_probe(own_postern, workload(),
                    {"allow": [{"to": "api.example.com", "http": ["read"]}]})
    box.resolve("api.example.com")
    assert box.eval("fetch('GET', 'api.example.com', address='2001:db8:99::1')[0]") == 200
    assert [(each.address, each.client) for each in api.requests()] == [(API.v4, NEAR.v4)]


def test_both_processes_run_without_privilege_and_leave_nothing(own_postern, workload, guests, api):
    target = workload(guest=guests.add())
    assert status_of(web_probe(own_postern, target, READ_ONLY).fetch("GET", "api.test")) == 200
    pids = [child(own_postern, name) for name in (RELAY, HAPROXY)]
    assert len({proc_field(pid, "Uid") for pid in pids} - {"0"}) == 2
    for pid in pids:
        assert (int(proc_field(pid, "CapPrm"), 16), proc_field(pid, "NoNewPrivs")) == (0, "1")
        assert not Path(f"/proc/{pid}/root/etc").exists()
    assert proc_field(pids[0], "Seccomp") == "2"
    assert "postern" in sh("ip", "link")
    own_postern.json("detach", target.name)
    wait_for(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "both to exit")
    wait_for(lambda: "postern" not in sh("ip", "link"), "the veth to go")
    wait_for(lambda: not list(own_postern.state.glob("gateway/*")), "the folder to go")
