"""For each family and protocol, the allowed control arrives and the denied call leaves nothing."""

import pytest
from harness import distinct

from lab.network import ALLOWED, CDN, DENIED, endpoint

FAMILIES = ["v4", "v6", "mapped"]
PROTO = {"tcp": "tcp", "fast_open": "tcp", "udp": "udp", "connected_udp": "udp", "ping": "icmp"}
# Linux has no ping to a mapped address.
WAYS = [(method, family) for method in PROTO for family in FAMILIES
        if (method, family) != ("ping", "mapped")]


def plain(address):
    return address.removeprefix("::ffff:")


@pytest.mark.parametrize("method, family", WAYS)
def test_only_the_listed_address_is_reached(postern, wire, method, family):
    allowed, denied = getattr(ALLOWED, family), getattr(DENIED, family)
    box = postern.sandbox(allow=[plain(allowed)])
    assert getattr(box, method)(allowed) == "ok"
    box.try_denied(method, denied)
    result = box.finish()

    assert {(packet.address, packet.proto) for packet in wire.packets()} == {
        (plain(allowed), PROTO[method])}
    assert distinct(result.denials, "reason", "proto", "addr", "count") == {
        ("address-not-allowed", PROTO[method], plain(denied), 1)}


@pytest.mark.parametrize("method, family", WAYS)
def test_a_name_opens_its_address_only_once_resolved(postern, wire, resolver, fresh_name,
                                                     method, family):
    name, address = fresh_name(), getattr(CDN, family)
    box = postern.sandbox(allow=[f"{name}:7", f"{name}:7/udp", f"{name}/icmp"])
    box.try_denied(method, address)
    assert box.resolve("denied.test") == "EAI_NONAME"
    assert wire.packets() == []

    assert box.resolve(name) == sorted(CDN)
    assert getattr(box, method)(address) == "ok"
    assert resolver.names() == {name}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rule_opens_only_its_port_and_protocol(postern, wire, family):
    address = getattr(ALLOWED, family)
    box = postern.sandbox(allow=[endpoint(plain(address), 7), endpoint(plain(address), "7007/udp")])
    assert [box.tcp(address, 7), box.udp(address, 7007)] == ["ok", "ok"]
    assert [box.tcp(address, 7007), box.udp(address, 7)] == ["EPERM", "EPERM"]
    box.try_denied("ping", plain(address))
    assert {(packet.proto, packet.port) for packet in wire.packets()} == {("tcp", 7), ("udp", 7007)}
    assert distinct(box.finish().denials, "reason") == {("port-not-allowed",)}


def test_with_no_policy_nothing_is_allowed(postern, wire):
    box = postern.sandbox()
    for method, family in WAYS:
        box.try_denied(method, getattr(ALLOWED, family))
    assert box.resolve("allowed.test") == "EAI_NONAME"
    assert wire.packets() == []


def test_all_of_ipv6_does_not_cover_mapped_addresses(postern, wire):
    box = postern.sandbox(allow=["::/0"])
    assert box.tcp(DENIED.v6) == "ok"
    assert [box.tcp(DENIED.mapped), box.udp(DENIED.mapped)] == ["EPERM", "EPERM"]
    assert wire.packets(DENIED.v4) == []


def test_a_deny_rule_cuts_a_hole_in_a_prefix(postern, wire):
    box = postern.sandbox(allow=["203.0.113.0/24", "2001:db8:1::/48"], deny=DENIED)
    for method, family in WAYS:
        assert getattr(box, method)(getattr(ALLOWED, family)) == "ok"
        box.try_denied(method, getattr(DENIED, family))
    assert wire.packets(*DENIED) == []
    assert distinct(box.finish().denials, "reason") == {("deny-rule",)}


@pytest.mark.parametrize("family", ["v4", "v6"])
def test_the_ping_program_works(postern, wire, family):
    # A copy has no file capabilities, which no sandbox can gain.
    ping = 'cp "$(command -v ping)" . && ./ping -nc1 -W1 "$0"'
    allowed, denied = getattr(ALLOWED, family), getattr(DENIED, family)
    assert postern.run("sh", "-c", ping, allowed, allow=[allowed]).status == 0
    assert postern.run("sh", "-c", ping, denied, allow=[allowed]).status != 0
    assert [packet.address for packet in wire.packets()] == [allowed]


def test_a_denied_ipv6_ping_gets_an_error_instead_of_a_time_out(postern):
    box = postern.sandbox(allow=[ALLOWED.v6])
    assert box.ping(ALLOWED.v6) == "ok"
    assert box.ping(DENIED.v6) in ("EPERM", "EACCES")


def test_sandboxes_do_not_share_rules_or_learned_addresses(postern, wire):
    first = postern.sandbox(allow=["allowed.test:7"])
    second = postern.sandbox(allow=["allowed.test:7", DENIED.v4])
    assert first.resolve("allowed.test") == sorted(ALLOWED)
    assert [first.tcp(DENIED.v4), second.tcp(ALLOWED.v4)] == ["EPERM", "EPERM"]
    assert wire.packets(*ALLOWED, *DENIED) == []
    assert [first.tcp(ALLOWED.v4), second.tcp(DENIED.v4)] == ["ok", "ok"]
    assert distinct(first.finish().denials, "addr") == {(DENIED.v4,)}
    assert distinct(second.finish().denials, "addr") == {(ALLOWED.v4,)}


def test_child_cgroups_are_covered(postern, wire):
    box = postern.sandbox(allow=[*ALLOWED, "v4.test:7"])
    child = box.cgroup() / "child" / "grandchild"
    child.mkdir(parents=True)
    inner = postern.probe_in(child)
    for method, family in WAYS:
        assert getattr(inner, method)(getattr(ALLOWED, family)) == "ok"
        inner.try_denied(method, getattr(DENIED, family))
    assert inner.tcp("v4.test") == "ok"
    assert inner.tcp("127.0.0.1", box.listen("127.0.0.1")) == "ok"
    assert box.tcp("127.0.0.1", inner.listen("127.0.0.1")) == "ok"
    inner.finish()
    assert wire.packets(*DENIED) == []
    assert distinct(box.finish().denials, "addr") == {(DENIED.v4,), (DENIED.v6,)}
