"""Rules apply to the address that the sandbox asked for, whatever NAT makes of it."""

import pytest
from harness import distinct

from lab.network import PRIVATE, Host, endpoint
from lab.system import sh

SERVICE = Host("198.51.100.80", "2001:db8:1::80")
METHODS = ["tcp", "fast_open", "udp", "connected_udp"]
RULES = f"""
table inet service {{
    chain output {{
        type nat hook output priority -100;
        ip daddr {SERVICE.v4} meta l4proto {{ tcp, udp }} dnat ip to {PRIVATE.v4}:7007
        ip6 daddr {SERVICE.v6} meta l4proto {{ tcp, udp }} dnat ip6 to [{PRIVATE.v6}]:7007
    }}
}}
"""

pytestmark = pytest.mark.parametrize("family", ["v4", "v6"])


@pytest.fixture(scope="module", autouse=True)
def translation(world):
    sh("nft", "-f", "-", stdin=RULES)
    yield
    sh("nft", "delete", "table", "inet", "service")


def test_a_rule_for_the_asked_address_is_enough(postern, wire, family):
    asked, real = getattr(SERVICE, family), getattr(PRIVATE, family)
    box = postern.sandbox(allow=[endpoint(asked, 7), endpoint(asked, "7/udp")])
    assert [getattr(box, method)(real, 7007) for method in METHODS] == ["EPERM"] * 4
    assert wire.packets() == []
    assert [getattr(box, method)(asked, 7) for method in METHODS] == ["ok"] * 4
    assert {(packet.address, packet.port) for packet in wire.packets()} == {(real, 7007)}
    assert distinct(box.finish().denials, "addr") == {(real,)}


def test_a_rule_for_the_translated_address_is_not(postern, wire, family):
    asked, real = getattr(SERVICE, family), getattr(PRIVATE, family)
    box = postern.sandbox(allow=[real])
    assert [getattr(box, method)(asked, 7) for method in METHODS] == ["EPERM"] * 4
    assert wire.packets() == []
    assert [getattr(box, method)(real, 7007) for method in METHODS] == ["ok"] * 4
    assert distinct(box.finish().denials, "addr", "port") == {(asked, 7)}


def test_a_datagram_socket_can_reconnect_to_a_translated_address(postern, family):
    asked = getattr(SERVICE, family)
    box = postern.sandbox(allow=[asked])
    assert box.eval(f"sock = connect({asked!r}, 7, socket.SOCK_DGRAM); echo(sock)") == "ok"
    assert box.eval(f"sock.connect(({asked!r}, 8)); echo(sock)") == "ok"
