"""What a guest's kernel could write to its tap, frame by frame."""

import socket
import struct

import pytest
from frames import (ACK, ARP, FRAGMENT, HOP_BY_HOP, ICMPV6, IPV4, OPTIONS, ROUTING, RST, SYN, TCP,
                    UDP, VLAN, Tap, checksum, ethernet, icmp, mac, packed, packet, pseudo_header,
                    tcp, udp, udp_body)
from guests import GUEST_MAC
from harness import pick

from lab.network import ALLOWED, DENIED, PRIVATE
from lab.system import wait_for

SECRET = b"sixteen bytes..."
LOCAL, LOCAL_GATEWAY = "fe80::ff:fe00:102", "fe80::ff:fe00:101"
SOLICIT_ROUTER, ADVERTISE_ROUTER, SOLICIT, ADVERTISE, REDIRECT = range(133, 138)
families = pytest.mark.parametrize("family", [0, 1], ids=["v4", "v6"])


@pytest.fixture
def tap(postern, guests):
    """Guarded under its device's name. It may reach ALLOWED."""
    made = Tap(guests)
    postern.attach(*made.target, "--name", made.device, allow=ALLOWED)
    yield made
    postern.json("detach", made.device)


def tagged(frame, vlan):
    return frame[:12] + struct.pack("!HH", VLAN, vlan) + frame[12:]


def extended(source, kind, header):
    return packet(source, ALLOWED.v6, kind, header + udp_body(source, ALLOWED.v6, SECRET))


def listener_report(source, option=b"\x05\x02\0\0\x01\0"):
    report = bytes([ICMPV6, 0]) + option + bytes([143]) + bytes(7) + SECRET
    return packet(source, "ff02::16", HOP_BY_HOP, report, hops=1)


def test_only_plain_ip_passes_even_to_an_allowed_address(postern, tap, wire):
    v4, v6 = tap.address
    plain = udp(v4, ALLOWED.v4, SECRET)
    frames = {
        "another EtherType": ethernet(0x88B6, plain[14:]),
        "MPLS": ethernet(0x8847, b"\0\0\x01\x40" + plain[14:]),
        "a VLAN tag": tagged(plain, 5),
        "a priority tag": tagged(plain, 0),
        "tagged ARP": tagged(ethernet(ARP, bytes(28)), 5),
        "IPv6 as IPv4": ethernet(IPV4, udp(v6, ALLOWED.v6, SECRET)[14:]),
        "a source route": udp(v4, ALLOWED.v4, SECRET,
                              options=b"\x01\x83\x07\x04" + packed(DENIED.v4)),
        "padding as options": udp(v4, ALLOWED.v4, SECRET, options=bytes(4)),
        "a routing header": extended(v6, ROUTING, bytes([UDP, 2, 0, 1, 0, 0, 0, 0])
                                     + packed(DENIED.v6)),
        "destination options": extended(v6, OPTIONS, bytes([UDP, 0, 1, 4, 0, 0, 0, 0])),
        "hop-by-hop options": extended(v6, HOP_BY_HOP, bytes([UDP, 0, 1, 4, 0, 0, 0, 0])),
        "a mapped address": udp(v6, ALLOWED.mapped, SECRET),
        "a tunnel": packet(v4, ALLOWED.v4, 4, udp(v4, DENIED.v4, SECRET)[14:]),
        "an ICMP error": icmp(v4, ALLOWED.v4, 3, SECRET),
        "a short header": packet(v4, ALLOWED.v4, TCP, SECRET),
        "a false length": plain[:-1],
    }
    assert [name for name, frame in frames.items() if tap.passes(frame)] == []
    assert not wire.carried(SECRET)
    assert tap.passes(plain) and wire.carried(SECRET)
    wait_for(lambda: postern.logged(sandbox=tap.device, reason="protocol-not-allowed"), "an event")


def fragments(source, to, number):
    body = udp_body(source, to, bytes(24) + SECRET)
    return [packet(source, to, UDP, body[at:at + 16], fragment=(number, at, at < 32))
            for at in (0, 16, 32)]


@families
def test_a_fragment_passes_only_after_an_allowed_first_one(tap, wire, family):
    source, allowed, denied = tap.address[family], ALLOWED[family], DENIED[family]
    first, middle, last = fragments(source, allowed, 1)
    assert not any(map(tap.passes, [middle, last, *fragments(source, denied, 1)]))
    assert not tap.passes(tcp(source, allowed, SYN, bytes(4), fragment=(2, 0, True)))
    assert not tap.passes(packet(source, allowed, UDP, bytes(4), fragment=(3, 0, True)))
    assert not tap.passes(packet(source, allowed, FRAGMENT, bytes(16), fragment=(4, 0, True)))
    assert wire.packets(allowed, denied) == []

    assert tap.passes(first)
    assert not any(map(tap.passes, fragments(source, denied, 1)[1:]))
    assert not tap.passes(packet(source, allowed, TCP, SECRET, fragment=(1, 16, True)))
    assert [tap.passes(frame) for frame in (middle, last, last)] == [True, True, False]
    assert wire.carried(SECRET)


def test_lockdown_stops_a_datagram_between_its_fragments(postern, tap):
    first, middle, _ = fragments(tap.address.v4, ALLOWED.v4, 1)
    assert tap.passes(first) and tap.passes(middle)
    postern.json("lockdown", tap.device)
    assert not tap.passes(middle)


def test_a_cut_connection_carries_no_stream_of_resets(postern, tap):
    assert tap.passes(tcp(tap.address.v4, ALLOWED.v4, SYN, port=9999, hops=1))
    assert postern.json("lockdown", tap.device)["cut"] == 1
    resets = [tcp(tap.address.v4, ALLOWED.v4, RST, port=9999, sequence=n) for n in range(5)]
    assert sum(map(tap.passes, resets)) <= 1


def test_a_guest_can_join_its_network_under_lockdown(postern, tap):
    postern.json("lockdown", tap.device)
    who_has = (struct.pack("!HHBBH", 1, IPV4, 6, 4, 1) + mac(GUEST_MAC) + packed(tap.address.v4)
               + bytes(6) + packed(tap.gateway.v4))
    frames = {
        "ARP": ethernet(ARP, who_has),
        "DHCP": udp("0.0.0.0", "255.255.255.255", bytes(300), 67, 68),
        "DHCPv6": udp(LOCAL, "ff02::1:2", bytes(40), 547, 546),
        "router solicitation": icmp(LOCAL, "ff02::2", SOLICIT_ROUTER, b"", hops=255),
        "duplicate detection": icmp("::", "ff02::1:ff00:2", SOLICIT, packed(LOCAL), hops=255),
        "solicitation": icmp(tap.address.v6, "ff02::1:ff00:1", SOLICIT, packed(tap.gateway.v6),
                             hops=255),
        "probe": icmp(LOCAL, LOCAL_GATEWAY, SOLICIT, packed(LOCAL_GATEWAY), hops=255),
        "listener report": listener_report(LOCAL),
        "early listener report": listener_report("::"),
    }
    assert [name for name, frame in frames.items() if not tap.passes(frame)] == []
    assert tap.receive(lambda frame: frame[12:14] == b"\x08\x06")[28:32] == packed(tap.gateway.v4)


def test_a_lease_is_renewed_with_the_server_that_gave_it(tap, far):
    renewal = udp(tap.address.v4, PRIVATE.v4, bytes(300), 67, 68)
    for port, is_server in (6767, False), (67, True):
        with far.entered(), socket.socket(type=socket.SOCK_DGRAM) as server:
            server.bind((PRIVATE.v4, port))
            server.sendto(b"offer", (tap.address.v4, 68))
        tap.receive(lambda frame: frame.endswith(b"offer"))
        assert tap.passes(renewal) == is_server


def test_housekeeping_reaches_no_remote_address(tap, wire):
    v4, v6 = tap.address
    tap.send(icmp(v6, "ff02::1:ff00:1", SOLICIT, packed(tap.gateway.v6), hops=255))
    tap.receive(lambda frame: frame[54:55] == bytes([ADVERTISE]))
    frames = {
        "DHCP": udp(v4, DENIED.v4, SECRET, 67, 68),
        "DHCP to a private address": udp(v4, PRIVATE.v4, SECRET, 67, 68),
        "DHCPv6": udp(v6, DENIED.v6, SECRET, 547, 546),
        "DHCPv6 to the site": udp(v6, "ff05::1:3", SECRET, 547, 546),
        "a broadcast": udp(v4, "255.255.255.255", SECRET),
        "solicitation": icmp(v6, DENIED.v6, SOLICIT, SECRET, hops=255),
        "advertisement": icmp(v6, DENIED.v6, ADVERTISE, SECRET, hops=255),
        "router advertisement": icmp(LOCAL, "ff02::1", ADVERTISE_ROUTER, SECRET, hops=255),
        "redirect": icmp(LOCAL, LOCAL_GATEWAY, REDIRECT, SECRET, hops=255),
        # The near side would quote each of these in an error to its false source.
        "DHCPv6 to a closed port": udp(DENIED.v6, tap.gateway.v6, SECRET, 547, 546),
        "DHCPv6 out of hops": udp(DENIED.v6, "fe80::99", SECRET, 547, 546, hops=1),
        "discovery of nobody": icmp(DENIED.v6, "fe80::99", ADVERTISE, SECRET, hops=255),
        "a report with a bad option": listener_report(DENIED.v6, b"\x80\x04\0\0\0\0"),
    }
    passed = [name for name, frame in frames.items() if tap.passes(frame)]
    assert (passed, wire.packets(*DENIED, *PRIVATE)) == ([], [])
    assert tap.passes(icmp(v6, tap.gateway.v6, ADVERTISE, packed(v6), hops=255))


@families
@pytest.mark.parametrize("data", [b"", SECRET + b"!"], ids=["bare", "with data"])
def test_a_denied_syn_is_answered_by_a_valid_reset(tap, wire, family, data):
    guest, remote = packed(tap.address[family]), packed(DENIED[family])
    tap.send(tcp(tap.address[family], DENIED[family], SYN, data))
    reset = tap.receive(lambda frame: remote + guest in frame)
    header, segment = reset[14:-20], reset[-20:]
    assert reset[:6] == mac(GUEST_MAC) and len(header) == (20, 40)[family]
    assert family or checksum(header) == 0
    assert checksum(pseudo_header(remote, guest, TCP, 20) + segment) == 0
    assert struct.unpack_from("!HH4xIxB", segment) == (7, 40000, 1001, RST | ACK)
    assert wire.packets(DENIED[family]) == []


@families
def test_nothing_passes_as_an_answer_to_a_call_that_never_came(tap, wire, family):
    source, to = tap.address[family], DENIED[family]
    frames = [tcp(source, to, SYN | ACK), tcp(source, to, ACK, SECRET), tcp(source, to, ACK),
              tcp(source, to, RST), icmp(source, to, (0, 129)[family], SECRET)]
    assert not any(map(tap.passes, frames))
    assert wire.packets(to) == []
    assert tap.passes(tcp(source, ALLOWED[family], SYN))


@families
def test_a_guest_cannot_call_itself_in_another_s_name(postern, tap, wire, family):
    own, denied = tap.address[family], DENIED[family]
    postern.json("grant", tap.device, own, "--for", "10m")
    tap.send(tcp(denied, own, SYN, port=40000, source_port=7),
             udp(denied, own, b"call", port=40000, source_port=7))
    tap.receive(lambda frame: frame.endswith(b"call"))
    assert not any(map(tap.passes, [udp(own, denied, SECRET), tcp(own, denied, SYN)]))
    assert wire.packets(denied) == []


def test_a_flood_of_flows_harms_only_its_sender(postern, tap, guests, workload, wire):
    other = workload(guest=guests.add())
    box = other.sandbox(allow=[ALLOWED.v4])
    box.eval(f"held = connect({ALLOWED.v4!r})")
    # With one hop to live they stop at the near side, and so stay half open.
    syns = [tcp(tap.address.v4, ALLOWED.v4, SYN, source_port=port, hops=1)
            for port in range(1, 20_000)]
    assert tap.passes(syns[0])
    tap.send(*syns[1:-1])
    assert not tap.passes(syns[-1]) and tap.passes(syns[0])
    assert [box.eval("echo(held)"), box.tcp(ALLOWED.v4), box.udp(ALLOWED.v4)] == ["ok"] * 3
    assert pick(box.finish().denials, "reason") == []


def test_a_flood_of_callers_leaves_the_guest_its_own_connections(tap):
    own = tap.address.v4
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as callers:
        callers.bind((tap.device, 0))
        for port in range(1, 20_000):
            callers.send(tcp(DENIED.v4, own, SYN, port=80, source_port=port))
    first, last = (tcp(own, DENIED.v4, SYN | ACK, port=port, source_port=80, hops=1)
                   for port in (1, 19_999))
    assert [tap.passes(first), tap.passes(last)] == [True, False]
    assert tap.passes(tcp(own, ALLOWED.v4, SYN, hops=1))
