"""Connections made from outside, and their replies."""

import json
import socket

import pytest
from clients import probe
from service import BPFTOOL

from lab.network import ALLOWED, GATEWAY, NEAR
from lab.system import wait_for

# Where the sandbox listens, and the family that calls it.
each_listener = pytest.mark.parametrize("bound, family", [("0.0.0.0", "v4"), ("::", "v6"),
                                                          ("::", "v4")])


def caller(far, family, kind):
    with far.entered():
        sock = probe.open_socket(getattr(GATEWAY, family), kind)
    sock.bind((getattr(GATEWAY, family), 0))
    return sock


@each_listener
def test_replies_pass_with_an_empty_allow_list(postern, far, bound, family):
    box, address = postern.sandbox(), getattr(NEAR, family)
    streams, datagrams = box.listen(bound), box.listen_udp(bound)
    with far.entered():
        assert [probe.tcp(address, streams), probe.fast_open(address, streams)] == ["ok", "ok"]
        assert probe.connected_udp(address, datagrams) == "ok"
    assert box.finish().denials == []


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_the_host_can_call_a_sandbox_on_loopback(postern, address):
    box = postern.sandbox()
    assert probe.tcp(address, box.listen(address)) == "ok"
    assert probe.udp(address, box.listen_udp(address)) == "ok"
    assert box.finish().denials == []


@each_listener
def test_a_datagram_opens_only_the_way_back(postern, far, wire, bound, family):
    box = postern.sandbox()
    port = box.eval(f"server = listener({bound!r}, socket.SOCK_DGRAM); server.getsockname()[1]")
    with caller(far, family, socket.SOCK_DGRAM) as sock:
        sock.sendto(b"call", (getattr(NEAR, family), port))
        assert box.eval("_, peer = server.recvfrom(9); server.sendto(b'reply', peer)") == 5
        assert box.eval("server.sendto(b'other port', (peer[0], 7))") == "EPERM"
        assert box.eval("udp(*peer[:2])") == "EPERM"
        assert box.eval("tcp(*peer[:2])") == "EPERM"
        assert [packet.payload for packet in wire.packets()] == [b"reply"]


def test_a_server_that_connects_to_its_caller_may_go_on_answering(postern, workload, far):
    """As `nc -lu` does. Each call must renew the time for answers, which is too long to await."""
    work = workload()
    work.attach()
    box = work.probe(user=None)
    port = box.eval("server = listener('0.0.0.0', socket.SOCK_DGRAM); server.getsockname()[1]")
    lookup = [str(BPFTOOL), "--json", "map", "lookup", "pinned", str(postern.pins / "callers")]

    def answers_end():
        noted = json.loads(box.eval(f"""
            import subprocess
            key = map(str, struct.pack("i", server.fileno()))
            subprocess.check_output([*{lookup}, "key", *key], pass_fds=[server.fileno()], text=True)
        """))
        return max(way["until"] for ways in noted["formatted"]["value"]["sets"] for way in ways)

    with caller(far, "v4", socket.SOCK_DGRAM) as sock:
        sock.sendto(b"first", (NEAR.v4, port))
        assert box.eval("server.connect(server.recvfrom(9)[1]); server.send(b'reply')") == 5
        first = answers_end()
        sock.sendto(b"second", (NEAR.v4, port))
        assert postern.json("reload", work.name)["cut"] == 0
        assert box.eval("server.send(server.recv(9))") == 6
        assert answers_end() > first
        assert [sock.recv(9), sock.recv(9)] == [b"reply", b"second"]


def test_an_accepted_socket_cannot_dial_out(postern, far, wire):
    box = postern.sandbox()
    port = box.eval("server = listener('0.0.0.0', socket.SOCK_STREAM); server.getsockname()[1]")
    with caller(far, "v4", socket.SOCK_STREAM) as sock:
        sock.connect((NEAR.v4, port))
        assert box.eval("""
            import ctypes
            sock, peer = server.accept()
            ctypes.CDLL(None).connect(sock.fileno(), bytes(16), 16)
        """) == 0
        assert box.eval("sock.connect((peer[0], 7))") == "EPERM"
    assert wire.packets(port=7) == []


@each_listener
@pytest.mark.parametrize("proto, kind", [("tcp", socket.SOCK_STREAM), ("udp", socket.SOCK_DGRAM)])
def test_inbound_deny_shuts_callers_out(postern, far, wire, bound, family, proto, kind):
    box = postern.sandbox(policy={"allow": list(ALLOWED), "inbound": "deny"})
    port = box.eval(f"server = listener({bound!r}, {int(kind)}); server.getsockname()[1]")
    with caller(far, family, kind) as sock:
        sock.setblocking(False)
        sock.connect_ex((getattr(NEAR, family), port))
        if proto == "udp":
            sock.send(b"call")
        wait_for(lambda: postern.logged(verdict="deny", proto=proto, port=port,
                                        addr=getattr(GATEWAY, family)), "the denial")
    assert box.eval("import select; select.select([server], [], [], 0)[0]") == []
    assert wire.packets() == []
    assert getattr(box, proto)(getattr(ALLOWED, family)) == "ok"


def test_inbound_deny_lets_the_answers_to_own_calls_in(postern):
    box = postern.sandbox(policy={"allow": [*ALLOWED, "v4.test:7"], "inbound": "deny"})
    assert box.tcp("v4.test") == "ok"
    for address in ALLOWED:
        assert [box.connected_udp(address), box.ping(address)] == ["ok", "ok"]
    assert box.eval(f"""
        sock = open_socket({ALLOWED.v4!r}, socket.SOCK_DGRAM)
        for port in 7, 7007:
            sock.sendto(MESSAGE, ({ALLOWED.v4!r}, port))
        [echoed(sock), echoed(sock)]
    """) == ["ok", "ok"]
    assert box.finish().denials == []
