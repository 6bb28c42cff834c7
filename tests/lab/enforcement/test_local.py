"""Loopback, the host's own addresses, and the private guard."""

import socket

import pytest
from clients import probe
from harness import distinct

from lab.network import ALLOWED, DENIED, NEAR, PRIVATE, endpoint
from lab.system import sh, wait_for

# Where a server listens, and the address that its client dials.
LOCAL = [
    ("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1"),
    ("0.0.0.0", "127.0.0.9"), ("::", "127.0.0.1"), ("0.0.0.0", "0.0.0.0"), ("::", "::"),
    (NEAR.v4, NEAR.v4), (NEAR.v6, NEAR.v6), ("0.0.0.0", NEAR.v4), ("::", NEAR.v6),
]
EVERYTHING = ["*", "0.0.0.0/0", "::/0"]


def was_contacted(listener):
    listener.setblocking(False)
    try:
        listener.accept() if listener.type == socket.SOCK_STREAM else listener.recv(1)
    except BlockingIOError:
        return False
    return True


@pytest.mark.parametrize("bound, dialled", LOCAL)
def test_a_sandbox_reaches_its_own_listeners(postern, bound, dialled):
    box = postern.sandbox(policy={"allow": [], "inbound": "deny"})
    port = box.listen(bound)
    assert [box.tcp(dialled, port), box.fast_open(dialled, port)] == ["ok", "ok"]
    assert box.udp(dialled, box.listen_udp(bound)) == "ok"
    assert box.finish().denials == []


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", *NEAR])
def test_connected_datagrams_reach_an_own_listener(postern, address):
    box = postern.sandbox()
    assert box.connected_udp(address, box.listen_udp(address)) == "ok"
    assert box.finish().denials == []


@pytest.mark.parametrize("bound, dialled", LOCAL)
def test_a_foreign_listener_is_closed_even_to_the_widest_policy(postern, bound, dialled):
    box = postern.sandbox(allow=EVERYTHING)
    assert box.tcp(ALLOWED.v4) == "ok"
    for kind, methods in [(socket.SOCK_STREAM, [box.tcp, box.fast_open]),
                          (socket.SOCK_DGRAM, [box.udp, box.connected_udp])]:
        with probe.listener(bound, kind) as foreign:
            assert [call(dialled, foreign.getsockname()[1]) for call in methods] == ["EPERM"] * 2
            assert not was_contacted(foreign)
    assert distinct(box.finish().denials, "reason") == {("private-address",)}


@pytest.mark.parametrize("address, host", [("127.0.0.1", "localhost"), ("::1", "localhost"),
                                           (NEAR.v4, NEAR.v4), (NEAR.v6, NEAR.v6)])
def test_a_rule_opens_another_sandboxs_listener(postern, address, host):
    server = postern.sandbox()
    named, unnamed, datagrams = (server.listen(address), server.listen(address),
                                 server.listen_udp(address))
    box = postern.sandbox(allow=[endpoint(host, named), endpoint(host, f"{datagrams}/udp")])
    assert [box.tcp(address, named), box.udp(address, datagrams)] == ["ok", "ok"]
    assert box.tcp(address, unnamed) == "EPERM"
    assert server.finish().denials == []


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("options", [[], ["--audit"]], ids=["enforce", "audit"])
def test_polling_a_port_before_its_server_starts_is_no_denial(postern, address, options):
    box = postern.sandbox(options=options)
    port = 7008  # not ephemeral, or a socket could connect to itself
    assert [box.tcp(address, port) for _ in range(3)] == ["ECONNREFUSED"] * 3
    assert box.connected_udp(address, port) == "ECONNREFUSED"
    box.listen(address, int(socket.SOCK_STREAM), port)
    assert box.tcp(address, port) == "ok"
    assert not {"deny", "would-deny"} & {event.get("verdict") for event in box.finish().events}


def test_a_port_that_passes_to_a_foreign_server_closes(postern):
    box = postern.sandbox()
    port = box.eval("""
        server = listener("127.0.0.1", socket.SOCK_DGRAM)
        sock = connect(*server.getsockname(), socket.SOCK_DGRAM)
        sock.send(b"own")
        server.recv(9)
        server.close()
        sock.getpeername()[1]
    """)
    with probe.listener("127.0.0.1", socket.SOCK_DGRAM, port) as foreign:
        assert box.eval("sock.send(b'foreign')") == "EPERM"
        assert not was_contacted(foreign)


def wait_behind_a_full_queue(box):
    """The SYN of `waiting` is dropped, and will be sent again. Returns the port of `server`."""
    return box.eval("""
        import select
        server = socket.create_server(("127.0.0.1", 0), backlog=0)
        queued, waiting = connect(*server.getsockname()), socket.socket()
        select.select([server], [], [], 20)
        waiting.setblocking(False)
        waiting.connect_ex(peer := server.getsockname())
        peer[1]
    """)


def test_a_waiting_connection_reaches_its_own_server(postern):
    box = postern.sandbox()
    wait_behind_a_full_queue(box)
    assert box.eval("""
        server.accept()
        waiting.settimeout(20)
        waiting.send(b"own")
        server.accept()[0].recv(9).decode()""") == "own"
    assert box.finish().denials == []


def test_a_waiting_connection_does_not_pass_to_a_foreign_server(postern):
    box = postern.sandbox()
    port = wait_behind_a_full_queue(box)
    box.eval("server.close()")
    with probe.listener("127.0.0.1", socket.SOCK_STREAM, port) as foreign:
        assert box.eval("waiting.settimeout(20); waiting.send(b'foreign')") == "ECONNABORTED"
        assert not was_contacted(foreign)


def test_listening_on_a_port_does_not_open_it_on_other_hosts(postern, wire):
    box = postern.sandbox()
    box.listen("::", int(socket.SOCK_STREAM), 7007)
    box.listen_udp("::", 7007)
    assert box.tcp("::1", 7007) == "ok"
    for address in *ALLOWED, *PRIVATE:
        assert box.tcp(address, 7007) in ("EPERM", "ECONNABORTED", "ECONNREFUSED")
        assert box.fast_open(address, 7007) in ("EPERM", "ECONNABORTED", "ECONNREFUSED")
        assert [box.udp(address, 7007), box.connected_udp(address, 7007)] == ["EPERM", "EPERM"]
    assert wire.packets() == []
    assert distinct(box.finish().denials, "addr") == {(at,) for at in (*ALLOWED, *PRIVATE)}


def test_an_address_that_the_host_gains_is_guarded(postern):
    box, address = postern.sandbox(allow=EVERYTHING), "192.0.2.77"
    sh("ip", "address", "add", address, "dev", "lo")
    try:
        with probe.listener(address, socket.SOCK_DGRAM) as foreign:
            send = f"connect(*{foreign.getsockname()}, socket.SOCK_DGRAM).send(b'')"
            wait_for(lambda: box.eval(send) == "EPERM", "the new address to be guarded")
    finally:
        sh("ip", "address", "delete", f"{address}/32", "dev", "lo")
    assert distinct(box.finish().denials, "reason", "addr") == {("private-address", address)}


def connect_to_an_address_that_then_moves(box):
    sh("ip", "address", "add", DENIED.v4, "dev", "lo")
    try:
        assert box.eval(f"""
            server = listener("0.0.0.0", socket.SOCK_STREAM)
            peer = {DENIED.v4!r}, server.getsockname()[1]
            held = socket.create_connection(peer, 20, ({NEAR.v4!r}, 0))
            accepted = server.accept()[0]
            held.send(b"own")""") == 3
    finally:
        sh("ip", "address", "delete", f"{DENIED.v4}/32", "dev", "lo")


def test_lockdown_holds_a_connection_whose_address_moved_in_audit_mode_too(postern, wire):
    box = postern.sandbox(options=["--audit", "--name", "moved"])
    assert box.tcp(ALLOWED.v4) == "ok"
    connect_to_an_address_that_then_moves(box)
    postern.json("lockdown", "moved")
    result = box.eval("held.send(b'astray'); held.recv(1)")
    assert not wire.carried(b"astray") and result == "ECONNABORTED"
    assert ("deny", DENIED.v4) in distinct(box.finish().denials, "verdict", "addr")


def test_a_connection_to_an_own_listener_does_not_follow_its_address_away(postern, wire):
    box = postern.sandbox(allow=[ALLOWED.v4])
    connect_to_an_address_that_then_moves(box)
    assert [box.eval("echo(held)"), box.tcp(ALLOWED.v4)] == ["ECONNABORTED", "ok"]
    assert not any(packet.payload for packet in wire.packets(DENIED.v4))
    assert distinct(box.finish().denials, "reason", "addr") == {("private-address", DENIED.v4)}


def test_wide_rules_leave_private_addresses_closed(postern, wire):
    box = postern.sandbox(allow=[*EVERYTHING, "8.0.0.0/6", "internal.test:7"])
    assert box.tcp("allowed.test", 7) == "ok"
    assert box.resolve("internal.test") in ("EAI_NONAME", "EAI_NODATA")
    for address in *PRIVATE, PRIVATE.mapped:
        assert [box.tcp(address), box.udp(address)] == ["EPERM", "EPERM"]
    for address in PRIVATE:
        box.try_denied("ping", address)
    assert wire.packets(*PRIVATE) == []
    assert distinct(box.finish().denials, "reason") == {("private-address",)}


@pytest.mark.parametrize("rules", [
    list(PRIVATE), ["10.0.0.0/8:7", "fd00:5::/64"], [{"to": "internal.test:7", "private": True}],
], ids=["address", "prefix", "name"])
def test_naming_a_private_destination_opens_it(postern, rules):
    box = postern.sandbox(policy={"allow": rules})
    box.resolve("internal.test")
    assert [box.tcp(address) for address in (*PRIVATE, PRIVATE.mapped)] == ["ok"] * 3


def test_private_does_not_spread_to_another_rule_for_the_name(postern, wire):
    box = postern.sandbox(policy={
        "allow": [{"to": "internal.test:7", "private": True}, "internal.test:7007"]})
    assert [box.tcp("internal.test", 7), box.tcp("internal.test", 7007)] == ["ok", "EPERM"]
    assert wire.packets(port=7007) == []


FORGER = """
    def forger(kind, source):
        sock = socket.socket(socket.AF_INET6, kind)
        sock.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND, which needs no privilege
        sock.bind((source, 0))
        sock.settimeout(0.2)
        return sock

    None
"""


@pytest.mark.parametrize("allow", [[], [NEAR.v6, "localhost"]])
@pytest.mark.parametrize("local", ["::1", NEAR.v6])
def test_a_sandbox_cannot_call_itself_from_a_denied_address(postern, wire, allow, local):
    box = postern.sandbox(allow=[*allow, ALLOWED.v6])
    box.eval(FORGER)
    box.eval(f"""
        stream, datagram = listen("::"), listen_udp("::")
        attempt(lambda: forger(socket.SOCK_STREAM, {DENIED.v6!r}).connect(({local!r}, stream)))
        source = [(socket.IPPROTO_IPV6, socket.IPV6_PKTINFO,
                   socket.inet_pton(socket.AF_INET6, {DENIED.v6!r}) + bytes(4))]
        sock = forger(socket.SOCK_DGRAM, "::1")
        attempt(lambda: sock.sendmsg([b"secret"], source, 0, ({local!r}, datagram)))
        None""")
    assert box.eval(f"[udp({local!r}, datagram), tcp({local!r}, stream)]") == ["ok", "ok"]
    assert box.tcp(ALLOWED.v6) == "ok"
    assert wire.packets(DENIED.v6) == []
    assert box.finish().denials


def test_a_query_cannot_be_steered_by_the_address_of_its_socket(postern, wire):
    box = postern.sandbox(allow=[ALLOWED.v6])
    box.eval(FORGER)
    box.eval(f"""
        attempt(lambda: forger(socket.SOCK_DGRAM, {DENIED.v6!r}).sendto(b"x", ({ALLOWED.v6!r}, 53)))
        None""")
    assert box.udp(ALLOWED.v6) == "ok"
    assert wire.packets(DENIED.v6) == []
