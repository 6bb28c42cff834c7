"""Unusual uses of a socket neither get around the policy nor are denied by mistake."""

import socket

import pytest
from harness import distinct, total

from lab.network import ALLOWED, DENIED, GATEWAY, NEAR_DEVICE
from lab.system import sh

IPPROTO_MPTCP = 262
each_family = pytest.mark.parametrize("family", ["v4", "v6", "mapped"])


@pytest.fixture
def box(postern):
    box = postern.sandbox(allow=ALLOWED)
    box.eval("""
        import ctypes
        from socket import *
        import socket

        def disconnect(sock):
            assert ctypes.CDLL(None).connect(sock.fileno(), bytes(16), 16) == 0
    """)
    return box


def name_hosts(box, family):
    box.eval(f"good, bad = {getattr(ALLOWED, family)!r}, {getattr(DENIED, family)!r}")


@pytest.mark.parametrize("address", ALLOWED)
@pytest.mark.parametrize("protocol", [socket.IPPROTO_GRE, socket.IPPROTO_SCTP, socket.IPPROTO_TCP,
                                      socket.IPPROTO_UDP, socket.IPPROTO_RAW])
def test_raw_sockets_are_refused_even_to_root(postern, box, address, protocol):
    root = postern.probe_in(box.cgroup())
    assert root.open_socket(address, int(socket.SOCK_RAW), protocol) == "EPERM"
    assert root.udp(address) == "ok"
    root.finish()
    assert distinct(box.finish().denials, "reason") == {("protocol-not-allowed",)}


@pytest.mark.parametrize("address", ALLOWED)
@pytest.mark.parametrize("kind, protocol", [(socket.SOCK_STREAM, socket.IPPROTO_SCTP),
                                            (socket.SOCK_DGRAM, socket.IPPROTO_UDPLITE)])
def test_other_transports_cannot_be_opened(box, address, kind, protocol):
    # A kernel that lacks the protocol refuses first.
    assert box.open_socket(address, int(kind), protocol) in ("EPERM", "EPROTONOSUPPORT")


def test_a_raw_icmp_socket_sends_only_allowed_echo_requests(postern, box, wire):
    root = postern.probe_in(box.cgroup())
    root.eval("raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)")
    send = "raw.sendto(bytes([{}]) + bytes(7), ({!r}, 0))".format
    assert root.eval(send(8, ALLOWED.v4)) == 8
    assert root.eval(send(8, DENIED.v4)) == "EPERM"
    assert root.eval(send(0, ALLOWED.v4)) == "EPERM"
    assert [(packet.address, packet.payload[0]) for packet in wire.packets()] == [(ALLOWED.v4, 8)]


def test_a_sandbox_cannot_open_a_packet_socket(box):
    assert box.eval("socket.socket(AF_PACKET, SOCK_RAW)") in ("EPERM", "EAFNOSUPPORT")


@pytest.mark.parametrize("address", ALLOWED)
def test_multipath_tcp_falls_back_quietly(box, address):
    assert box.open_socket(address, int(socket.SOCK_STREAM), IPPROTO_MPTCP) == "EPROTONOSUPPORT"
    assert box.tcp(address) == "ok"
    assert box.finish().denials == []


def test_ip_options_are_denied_on_an_open_datagram_socket(box, wire):
    name_hosts(box, "v4")
    assert box.eval("sock = connect(good, 7, SOCK_DGRAM); echo(sock)") == "ok"
    box.eval("sock.setsockopt(IPPROTO_IP, IP_OPTIONS, bytes([7, 7, 4, 0, 0, 0, 0, 0]))")
    assert box.eval("sock.send(b'with options')") == "EPERM"
    assert not wire.carried(b"with options")
    assert distinct(box.finish().denials, "reason") == {("protocol-not-allowed",)}


def test_ip_options_end_a_stream_promptly(box, wire):
    name_hosts(box, "v4")
    assert box.eval("sock = connect(good); echo(sock)") == "ok"
    box.eval("sock.setsockopt(IPPROTO_IP, IP_OPTIONS, bytes([7, 7, 4, 0, 0, 0, 0, 0]))")
    assert box.eval("sock.send(b'with options'); sock.recv(100)") in ("ECONNABORTED", "ECONNRESET")
    assert not wire.carried(b"with options")


def test_a_routing_header_cannot_add_a_detour(postern, box, wire):
    box = postern.probe_in(box.cgroup())  # newer kernels let only root set one
    box.eval("from socket import *; import socket")
    name_hosts(box, "v6")
    assert box.eval("sock = open_socket(good, SOCK_DGRAM); sock.sendto(b'plain', (good, 7))") == 5
    assert box.eval("""
        segments = inet_pton(AF_INET6, good) + inet_pton(AF_INET6, bad)
        sock.setsockopt(IPPROTO_IPV6, IPV6_RTHDR, bytes([0, 4, 4, 1, 1, 0, 0, 0]) + segments)
    """) is None
    assert box.eval("sock.sendto(b'detour', (good, 7))") == "EPERM"
    assert [packet.payload for packet in wire.packets()] == [b"plain"]


@each_family
def test_a_reconnected_stream_is_judged_again(box, wire, family):
    name_hosts(box, family)
    assert box.eval("sock = connect(good); echo(sock)") == "ok"
    assert box.eval("disconnect(sock); sock.connect((bad, 7))") == "EPERM"
    assert box.eval("sock.sendto(b'early', MSG_FASTOPEN, (bad, 7))") == "EPERM"
    assert box.eval("sock.connect((good, 7)); echo(sock)") == "ok"
    assert wire.packets(*DENIED) == []


@each_family
def test_deferred_fast_open_is_judged(box, wire, family):
    name_hosts(box, family)
    box.eval("""
        def deferred(address):
            sock = open_socket(address)
            sock.setsockopt(IPPROTO_TCP, 30, 1)  # TCP_FASTOPEN_CONNECT
            sock.connect((address, 7))
            return echo(sock)
    """)
    assert [box.eval("deferred(good)"), box.eval("deferred(bad)")] == ["ok", "EPERM"]
    assert [packet.payload for packet in wire.packets() if packet.is_syn] == [b"probe"]


@each_family
def test_one_datagram_socket_is_judged_for_each_destination(box, wire, family):
    name_hosts(box, family)
    assert box.eval("sock = connect(good, 7, SOCK_DGRAM); echo(sock)") == "ok"
    assert box.eval("sock.sendto(b'aside', (bad, 7))") == "EPERM"
    assert box.eval("echo(sock)") == "ok"
    assert box.eval("sock.connect((bad, 7)); sock.send(b'moved')") == "EPERM"
    assert box.eval("sock.sendto(b'aside', (good, 9))") == 5
    assert box.eval("sock.send(b'moved')") == "EPERM"
    assert box.eval("disconnect(sock); sock.sendto(b'loose', (bad, 7))") == "EPERM"
    assert box.eval("sock.connect((good, 7)); echo(sock)") == "ok"
    assert wire.packets(*DENIED) == []
    assert total(box.finish().denials) == 4


@each_family
@pytest.mark.parametrize("finish", ["sock.connect((good, 7)); sock.send(b'!')",
                                    "sock.sendto(b'!', (good, 7))",
                                    "disconnect(sock); sock.sendto(b'!', (good, 7))"],
                         ids=["reconnect", "sendto", "disconnect"])
def test_a_corked_datagram_is_judged_by_where_it_goes(box, wire, family, finish):
    name_hosts(box, family)
    assert box.eval("sock = connect(good, 7, SOCK_DGRAM); echo(sock)") == "ok"
    box.eval("sock.connect((bad, 7)); sock.send(b'corked', MSG_MORE)")
    outcome = box.eval(finish)
    # On Linux 6.1, connecting again also readdresses an IPv4 socket's corked data.
    readdressed = [packet.payload for packet in wire.packets(ALLOWED.v4)][-1:] == [b"corked!"]
    assert outcome == (1 if readdressed else "EPERM")
    assert wire.packets(*DENIED) == []


@each_family
def test_corked_segmented_and_fragmented_datagrams_pass(box, wire, family):
    name_hosts(box, family)
    assert box.eval("""
        sock = connect(good, 7, SOCK_DGRAM)
        sock.send(b"one", MSG_MORE)
        sock.send(b"two")
        sizes = [len(sock.recv(9000))]
        sock.send(bytes(8000))
        sizes.append(len(sock.recv(9000)))
        sock.setsockopt(IPPROTO_UDP, 103, 1000)  # UDP_SEGMENT
        sock.send(bytes(3000))
        sizes + [len(sock.recv(9000)) for _ in range(3)]
    """) == [6, 8000, 1000, 1000, 1000]
    assert box.finish().denials == []


@each_family
def test_connecting_a_datagram_socket_to_learn_a_route_is_no_denial(box, wire, family):
    name_hosts(box, family)
    assert box.eval("connect(bad, 7, SOCK_DGRAM).getpeername()[0] == bad") is True
    assert wire.packets() == []
    assert box.finish().denials == []


def test_sorting_a_names_addresses_is_no_denial(postern):
    box = postern.sandbox(allow=["allowed.test"])
    assert box.resolve("allowed.test") == sorted(ALLOWED)
    assert box.finish().denials == []


@each_family
def test_a_control_message_does_not_change_the_verdict(box, wire, family):
    name_hosts(box, family)
    option = "IPPROTO_IPV6, IPV6_TCLASS" if family == "v6" else "IPPROTO_IP, IP_TOS"
    box.eval(f"""
        def marked(address):
            sock = connect(address, 7, SOCK_DGRAM)
            sock.sendmsg([MESSAGE], [({option}, struct.pack("i", 2))])
            return echoed(sock)
    """)
    assert [box.eval("marked(good)"), box.eval("marked(bad)")] == ["ok", "EPERM"]
    assert wire.packets(*DENIED) == []
    assert distinct(box.finish().denials, "addr", "port") == {
        (DENIED.v6 if family == "v6" else DENIED.v4, 7)}


@each_family
def test_a_large_stream_from_a_file_passes_whole(box, family):
    name_hosts(box, family)
    assert box.eval("""
        data = os.urandom(4 << 20)
        file = open(os.memfd_create("data"), "w+b")
        file.write(data)
        file.seek(0)
        sock = connect(good)
        threading.Thread(target=sock.sendfile, args=(file,)).start()
        sock.makefile("rb").read(len(data)) == data
    """) is True
    assert box.finish().denials == []


def test_a_socket_bound_to_the_device_is_judged(box, wire):
    box.eval(f"""
        def bound(address):
            sock = open_socket(address, SOCK_DGRAM)
            sock.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, {NEAR_DEVICE.encode()!r})
            sock.sendto(MESSAGE, (address, 7))
            return echoed(sock)
    """)
    assert box.bound(ALLOWED.v4) == "ok"
    assert [box.bound(DENIED.v4), box.bound("127.0.0.1")] == ["EPERM", "EPERM"]
    assert [packet.address for packet in wire.packets()] == [ALLOWED.v4]


def test_neighbour_discovery_is_no_denial(box):
    entry = [GATEWAY.v6, "dev", NEAR_DEVICE]
    mac = sh("ip", "neighbour", "show", *entry).split()[2]
    sh("ip", "neighbour", "delete", *entry)
    try:
        assert box.tcp(ALLOWED.v6) == "ok"
    finally:
        sh("ip", "neighbour", "replace", *entry, "lladdr", mac, "nud", "permanent")
    assert box.finish().denials == []
