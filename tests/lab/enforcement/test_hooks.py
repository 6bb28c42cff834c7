"""One table of policies, which every kind of hook must read alike."""

import pytest
from harness import distinct, total

from lab.network import ALLOWED, CDN, DENIED, PRIVATE, endpoint

TCP, UDP, PING = "tcp", "connected_udp", "ping"


def both(host, suffix=""):
    return [endpoint(address, suffix) if suffix else address for address in host]


# A policy, the name to look up first, what then passes, and what is denied and why.
CASES = {
    "address": ({"allow": both(ALLOWED)}, None, [(TCP, ALLOWED, 7)],
                [(TCP, DENIED, 7), (UDP, DENIED, 7)], "address-not-allowed"),
    "port": ({"allow": both(ALLOWED, "7")}, None, [(TCP, ALLOWED, 7)],
             [(TCP, ALLOWED, 7007), (UDP, ALLOWED, 7)], "port-not-allowed"),
    "udp": ({"allow": both(ALLOWED, "7/udp")}, None, [(UDP, ALLOWED, 7)],
            [(TCP, ALLOWED, 7), (UDP, ALLOWED, 7007)], "port-not-allowed"),
    "deny wins": ({"allow": ["203.0.113.0/24", "2001:db8:1::/48"], "deny": both(DENIED)}, None,
                  [(TCP, ALLOWED, 7), (UDP, CDN, 7)], [(TCP, DENIED, 7)], "deny-rule"),
    "name": ({"allow": ["allowed.test:7"]}, "allowed.test", [(TCP, ALLOWED, 7)],
             [(TCP, DENIED, 7)], "address-not-allowed"),
    "wildcard": ({"allow": ["*.cdn.test:7"]}, "a.cdn.test", [(TCP, CDN, 7)],
                 [(TCP, CDN, 7007)], "port-not-allowed"),
    "private": ({"allow": ["internal.test:7", *both(ALLOWED)]}, "internal.test",
                [(TCP, ALLOWED, 7)], [(TCP, PRIVATE, 7)], None),
}


def errors(hook, method, address):
    if hook == "cgroup":
        return "EPERM"
    return "ECONNREFUSED" if method == TCP else "EACCES" if ":" in address else "EHOSTUNREACH"


@pytest.fixture
def sandbox(postern, hook, hooked):
    return (postern if hook == "cgroup" else hooked()).sandbox


@pytest.mark.parametrize("policy, name, passing, denied, reason", CASES.values(), ids=CASES)
def test_verdicts(sandbox, hook, wire, policy, name, passing, denied, reason):
    box = sandbox(policy=policy)
    if name:
        box.resolve(name)
    for method, host, port in denied:
        for address in host:
            assert getattr(box, method)(address, port) == errors(hook, method, address)
            assert wire.packets(address) == []
    for method, host, port in passing:
        assert [getattr(box, method)(address, port) for address in host] == ["ok", "ok"]
    denials = [event for event in box.finish().denials if event.get("port") not in (None, 53)]
    assert distinct(denials, "addr", "port") == {
        (address, port) for _, host, port in denied for address in host}
    assert total(denials) == 2 * len(denied)
    assert not reason or distinct(denials, "reason") == {(reason,)}


def test_ping_follows_an_address_rule(sandbox, hook, wire):
    box = sandbox(allow=both(ALLOWED))
    assert [box.ping(address) for address in ALLOWED] == ["ok", "ok"]
    assert box.eval(f"""
        sock = open_socket({DENIED.v4!r}, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
        sock.connect(({DENIED.v4!r}, 0))
        sock.send(bytes([8]) + bytes(7))
        sock.recv(100)""") == errors(hook, PING, DENIED.v4)
    box.ping(DENIED.v6, False)
    assert wire.packets(*DENIED) == []
    assert distinct(box.finish().denials, "addr") == {(address,) for address in DENIED}


def test_an_unlisted_name_is_never_asked_for(sandbox, resolver, fresh_name):
    listed, unlisted = fresh_name(), fresh_name()
    box = sandbox(allow=[listed])
    assert [box.resolve(listed), box.resolve(unlisted)] == [sorted(CDN), "EAI_NONAME"]
    assert resolver.names() == {listed}
    assert distinct(box.finish().denials, "name") == {(unlisted,)}


def test_audit_mode_only_logs(sandbox):
    box = sandbox(allow=[ALLOWED.v4], options=["--audit"])
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4), box.udp(DENIED.v6)] == ["ok"] * 3
    assert distinct(box.finish().denials, "verdict", "addr") == {
        ("would-deny", address) for address in DENIED}


def test_a_datagram_larger_than_the_link_passes_if_it_is_allowed(sandbox, wire):
    box = sandbox(allow=both(ALLOWED, "7/udp"))
    for allowed, denied in zip(ALLOWED, DENIED):
        assert box.eval(f"""
            sock = open_socket({allowed!r}, socket.SOCK_DGRAM)
            attempt(sock.sendto, bytes(20_000), ({denied!r}, 7))
            sock.sendto(bytes(20_000), ({allowed!r}, 7))
            len(sock.recv(1 << 16))""") == 20_000
    assert wire.packets(*DENIED) == []
