"""Guests on a veth: where the link hook attaches, what it answers, and how it ends."""

import os
import socket
from pathlib import Path

import pytest
from clients import probe
from frames import Tap, udp
from guests import ip
from harness import distinct, pick, total
from service import Daemon, bpftool
from streams import Stream

from lab.network import ALLOWED, CDN, DENIED, GATEWAY, NO_RESOLVER, RESOLVER
from lab.system import sh, wait_for
from lab.world import install

REFUSED = "ECONNREFUSED"

# Sends a frame past the cgroup hooks, from a packet socket.
SEND_FRAME = """
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.sendto({!r}, ("eth0", 0))
"""


def assert_guarded(box, wire, allowed=ALLOWED, denied=DENIED):
    wire.clear()
    assert [box.tcp(address) for address in (*allowed, *denied)] == ["ok"] * 2 + [box.refused] * 2
    assert wire.packets(*denied) == []


def assert_frames_are_judged(send, source, wire):
    wire.clear()
    for host in DENIED, ALLOWED:
        send(udp(source.v4, host.v4, b"a frame"))
    wait_for(lambda: wire.packets(ALLOWED.v4), "the allowed frame")
    assert wire.packets(DENIED.v4) == []


def links(work):
    return pick([target for target in work.status()["targets"] if "link" in target],
                "link", "kind", "found")


def test_guests_on_one_bridge_have_their_own_policies(workload, guests, wire):
    bridge = guests.bridge()
    one, other = (workload(guest=guests.add(bridge)) for _ in range(2))
    box = one.sandbox(allow=[*ALLOWED, *other.guest.address])
    neighbour = other.sandbox(allow=DENIED)
    assert_guarded(box, wire)
    assert_guarded(neighbour, wire, DENIED, ALLOWED)
    for family in 0, 1:
        here, there = one.guest.address[family], other.guest.address[family]
        assert box.tcp(there, neighbour.listen(there)) == "ok"
        assert neighbour.tcp(here, box.listen(here)) == REFUSED


def test_clones_share_an_address_and_a_device_name_and_nothing_else(postern, workload, guests,
                                                                    wire):
    clones = [workload(guest=guests.clone()) for _ in range(2)]
    assert len({(work.guest.address, work.guest.device) for work in clones}) == 1
    first, second = (work.sandbox(allow=[f"{name}.test:7"])
                     for work, name in zip(clones, ["allowed", "denied"]))
    assert [first.resolve("allowed.test"), second.resolve("denied.test")] == [
        sorted(ALLOWED), sorted(DENIED)]
    assert_guarded(first, wire)
    assert_guarded(second, wire, DENIED, ALLOWED)
    same_flow = f"""
        sock = open_socket({ALLOWED.v4!r})
        sock.bind(("", 5000))
        sock.connect(({ALLOWED.v4!r}, 7))
        echo(sock)"""
    assert [first.eval(same_flow), second.eval(same_flow)] == ["ok", REFUSED]
    assert first.eval("echo(sock)") == "ok"
    shown = postern.cli("status", clones[0].name).stdout
    assert f"veth vm0 in {clones[0].guest.host.path}\n" in shown


@pytest.mark.parametrize("qdisc", ["ingress", "clsact"])
def test_other_filters_come_second_and_stay(workload, guests, wire, qdisc):
    work = workload(guest=guests.add())
    device = work.guest.device
    sh("tc", "qdisc", "add", "dev", device, qdisc)
    # A classic program that accepts all, and so ends the chain. Before it, one that drops a port.
    drop_7007 = "4,40 0 0 36,21 0 1 7007,6 0 0 2,6 0 0 4294967295"
    for priority, code in (2, drop_7007), (3, "1,6 0 0 0"):
        sh("tc", "filter", "add", "dev", device, "ingress", "prio", priority, "bpf", "da",
           "bytecode", code)
    before = sh("tc", "filter", "show", "dev", device, "ingress")
    box = work.sandbox(allow=ALLOWED)
    assert_guarded(box, wire)
    box.eval(f"connect({ALLOWED.v4!r}, 7007, socket.SOCK_DGRAM).send(b'filtered')")
    assert box.udp(ALLOWED.v4) == "ok" and not wire.carried(b"filtered")
    box.finish()
    assert sh("tc", "filter", "show", "dev", device, "ingress") == before


def test_a_guest_cannot_mark_its_packets_as_judged(own_postern, workload, guests, wire):
    work = workload(guest=guests.add())
    box = work.sandbox(allow=ALLOWED)
    work.guest.sh("tc", "qdisc", "add", "dev", "eth0", "clsact")
    # The class becomes the packet's tc_index, which crosses a veth.
    for index in 0x8000, 0x8001, 0xFFFF:
        work.guest.sh("tc", "filter", "replace", "dev", "eth0", "egress", "prio", 1, "handle", 1,
                      "bpf", "da", "bytecode", "1,6 0 0 0", "classid", f"1:{index:x}")
        assert_guarded(box, wire)


def test_any_resolver_is_answered_over_udp_and_none_over_tcp(workload, guests, wire, resolver):
    box = workload(guest=guests.add()).sandbox(allow=["allowed.test", *RESOLVER])
    install(Path(__file__).parents[1] / "clients/lookup.py")
    box.eval("import site; site.main(); from lookup import *")
    for server in *RESOLVER, *NO_RESOLVER, *DENIED:
        assert box.ask(server, "allowed.test") == ["NOERROR", ALLOWED.v4]
        assert box.ask(server, "denied.test") == ["NXDOMAIN"]
        assert box.tcp(server, 53) == REFUSED
    assert "denied.test" not in resolver.names()
    assert wire.packets(*NO_RESOLVER, *DENIED) == wire.packets(proto="tcp", port=53) == []


def test_a_large_answer_is_made_to_fit(workload, guests, resolver, fresh_name):
    name, addresses = fresh_name("large.test"), [f"2001:db8:1:9::{n}" for n in range(1, 100)]
    resolver.add(name, *addresses)
    box = workload(guest=guests.add()).sandbox(allow=[f"{name}:7"])
    found = box.resolve(name, int(socket.AF_INET6))
    assert len(found) >= 8 and set(found) <= set(addresses)
    assert {box.tcp(address) for address in found} == {"ok"}


@pytest.mark.parametrize("family", [0, 1], ids=["v4", "v6"])
def test_callers_are_answered_and_open_nothing_else(workload, guests, far, family):
    work = workload(guest=guests.add())
    box, address = work.sandbox(), work.guest.address[family]
    streams, datagrams = box.listen(address), box.listen_udp(address)
    with far.entered():
        assert [probe.tcp(address, streams), probe.fast_open(address, streams),
                probe.udp(address, datagrams), probe.ping(address)] == ["ok"] * 4
        assert probe.attempt(probe.tcp, address, 9) == REFUSED
    assert work.status()["counts"]["deny"] == 0
    assert box.tcp(GATEWAY[family]) == REFUSED
    box.ping(GATEWAY[family], False)
    assert distinct(box.finish().denials, "proto") == {("tcp",), ("icmp",)}


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
def test_inbound_deny_shuts_callers_out(workload, guests, far, wire, kind):
    work = workload(guest=guests.add())
    box = work.sandbox(policy={"allow": list(ALLOWED), "inbound": "deny"})
    port = box.eval(f"server = listener('::', socket.{kind}); server.getsockname()[1]")
    for address, caller in zip(work.guest.address, GATEWAY):
        with far.entered(), probe.open_socket(address, getattr(socket, kind)) as sock:
            sock.bind((caller, 0))
            sock.setblocking(False)
            sock.connect_ex((address, port))
            probe.attempt(sock.send, b"call")
            work.wait_for_event(direction="inbound", addr=caller, port=port)
    assert box.eval("import select; select.select([server], [], [], 0)[0]") == []
    assert wire.packets(*GATEWAY) == []
    assert [box.tcp(ALLOWED.v4), box.udp(ALLOWED.v6)] == ["ok", "ok"]


def test_only_allowed_outbound_connections_outlive_the_attach(workload, guests, far, wire):
    work = workload(guest=guests.add())
    box, address = work.probe(), work.guest.address.v4
    kept, cut = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4)
    port = box.listen(address)
    with far.entered(), probe.connect(address, port) as caller:
        assert probe.echo(caller) == "ok"
        work.attach(allow=["allowed.test:7"])
        caller.send(b"an old call")
        work.wait_for_event(verdict="deny", addr=caller.getsockname()[0])
        assert not wire.carried(b"an old call")
    assert kept.works()
    cut.send(b"after the attach")
    assert cut.is_cut() and not wire.carried(b"after the attach")


def test_the_link_stays_guarded_while_no_daemon_runs(own_postern, workload, guests, wire,
                                                     fresh_name):
    with Daemon(own_postern) as daemon:
        work = workload(guest=guests.clone())
        box = work.sandbox(allow=["allowed.test:7", "*.cdn.test:7"])
        box.resolve("allowed.test")
        stream = Stream(box, ALLOWED.v4)
        daemon.kill()
        assert_guarded(box, wire)
        box.eval(f"connect({RESOLVER.v4!r}, 53, socket.SOCK_DGRAM).send(b'a query')")
        assert stream.works() and not wire.carried(b"a query")

        daemon.start()
        assert box.resolve(fresh_name()) == sorted(CDN)
        assert stream.works() and links(work) == [("vm0", "veth", False)]
        own_postern.json("lockdown", work.name)
        assert stream.is_cut()
        box.finish()
        assert box.tcp(DENIED.v4) == "ok"


def test_detach_leaves_nothing(own_postern, workload, guests):
    work = workload(guest=guests.add())
    workload().attach()
    shown = sh("tc", "qdisc", "show", "dev", work.guest.device)
    box = work.sandbox(allow=[ALLOWED.v4])
    Stream(box, ALLOWED.v4)
    assert [box.udp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", REFUSED]
    assert bpftool("map", "dump", "pinned", own_postern.pins / "link_flows")
    box.finish()
    assert box.tcp(DENIED.v4) == "ok"
    assert sh("tc", "qdisc", "show", "dev", work.guest.device) == shown
    assert bpftool("map", "dump", "pinned", own_postern.pins / "link_flows") == []
    work.attach()
    assert box.tcp(DENIED.v4) == REFUSED


def test_a_sandbox_ends_with_its_device(workload, guests):
    work = workload(guest=guests.add())
    work.attach()
    guests.remove_device(work.guest.device)
    work.wait_for_event(notice="detach")


def test_a_guarded_device_holds_no_namespace_alive(workload, guests):
    work = workload(guest=guests.clone())
    assert work.sandbox(allow=["allowed.test"]).resolve("allowed.test") == sorted(ALLOWED)
    jail = work.guest.host
    jail.remove()
    wait_for(lambda: not Path("/sys/class/net", jail.device).exists(), "the jail to end")
    work.wait_for_event(notice="detach")


@pytest.mark.parametrize("late", [False, True], ids=["before", "later"])
def test_the_veth_of_a_cgroup_is_found(workload, guests, wire, late):
    work, guest = workload(), guests.unplugged()
    box = work.probe(netns=guest, user=None)
    steps = [guest.plug, lambda: work.attach(allow=ALLOWED)]
    for step in reversed(steps) if late else steps:
        step()
    wait_for(lambda: links(work) == [(guest.device, "veth", True)], "the veth to be found")
    assert_guarded(box, wire)
    assert_frames_are_judged(lambda frame: box.eval(SEND_FRAME.format(frame)), guest.address, wire)


@pytest.mark.parametrize("late", [False, True], ids=["before", "later"])
def test_the_tap_of_a_cgroup_is_found(workload, guests, wire, late):
    work, tap = workload(), Tap(guests)
    box = work.probe(user=None)
    steps = [lambda: tap.hand_over(box), lambda: work.attach(allow=ALLOWED)]
    for step in reversed(steps) if late else steps:
        step()
    wait_for(lambda: links(work) == [(tap.device, "tap", True)], "the tap to be found")
    assert_frames_are_judged(lambda frame: box.eval(f"os.write(tap, {frame!r})"), tap.address, wire)


def test_what_both_hooks_see_is_counted_once(postern, workload, guests):
    work, guest = workload(), guests.add()
    box = work.probe(netns=guest)
    work.attach(allow=[ALLOWED.v4], options=["--audit"])
    assert links(work) == [(guest.device, "veth", True)]
    assert [box.tcp(DENIED.v4), box.udp(DENIED.v6)] == ["ok", "ok"]
    before = work.status()["sent"]
    box.eval(f"connect({ALLOWED.v4!r}, 7, socket.SOCK_DGRAM).send(bytes(20_000))")
    assert 20_000 < work.status()["sent"] - before < 22_000
    postern.json("detach", work.name)
    work.wait_for_event(notice="detach")
    denials = work.events(verdict="would-deny")
    assert distinct(denials, "addr", "comm") == {(address, "python3") for address in DENIED}
    assert total(denials) == 2


def test_a_tap_behind_a_veth_is_charged_once(workload, guests, wire):
    work, jail = workload(), guests.add()
    box = work.probe(netns=jail, user=None)
    with jail.entered():
        Path("/proc/sys/net/ipv4/conf/all/forwarding").write_text("1")
        tap = Tap(guests)
        tap.hand_over(box)
    work.attach(allow=ALLOWED)
    assert sorted(links(work)) == [(jail.device, "veth", True), (tap.device, "tap", True)]
    box.eval(f"os.write(tap, {udp(tap.address.v4, ALLOWED.v4, bytes(1000), 9)!r})")
    wait_for(lambda: wire.packets(ALLOWED.v4), "the frame")
    assert work.status()["sent"] == 1028


def test_a_namespace_that_is_another_s_is_not_guarded(workload, guests):
    guest, work = guests.add(), workload()
    owner = workload().probe(netns=guest)
    started = os.times().elapsed
    wait_for(lambda: os.times().elapsed > started, "the clock that tells processes' ages apart")
    box = work.probe(netns=guest)
    work.attach()
    assert links(work) == []
    assert [owner.tcp(DENIED.v4), box.tcp(DENIED.v4)] == ["ok", "EPERM"]


def test_packet_sockets_on_a_device_that_cannot_be_hooked_are_refused(postern, workload, guests):
    work, guest = workload(), guests.unplugged()
    ip(f"link add eth0 netns {guest.name} link {guests.add().device} type macvlan")
    box = work.probe(netns=guest, user=None)
    box.eval("raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)")
    result = postern.cli("attach", "--cgroup", work.path)
    assert result.status and "packet sockets" in result.stderr and "eth0" in result.stderr


def test_a_macvtap_is_refused(postern, workload, guests, tmp_path):
    work = workload()
    ip(f"link add direct0 link {guests.add().device} type macvtap")
    [number] = Path("/sys/class/net/direct0/macvtap").glob("*/dev")
    os.mknod(tmp_path / "tap", 0o20600, os.makedev(*map(int, number.read_text().split(":"))))
    assert work.probe(user=None).eval(f"os.open({str(tmp_path / 'tap')!r}, os.O_RDWR) > 0") is True
    for target in ["--cgroup", work.path], ["--link", "direct0"]:
        result = postern.cli("attach", *target)
        assert result.status and "tap" in result.stderr, result.stderr


def test_a_bad_link_is_refused(postern, workload, guests):
    work = workload(guest=guests.add())
    work.attach()
    for words, said in [(["--link", "absent0"], "absent0"),
                        (["--link", "lo"], "neither a tap nor a veth"),
                        (["--link", guests.bridge().bridge], "neither a tap nor a veth"),
                        (["--link", work.guest.device], work.name),
                        (["--link", "eth0", "--netns", "/etc/hosts"], "/etc/hosts"),
                        (["--netns", work.guest.path], "--link")]:
        result = postern.cli("attach", *words)
        assert result.status and said in result.stderr, result.stderr


def test_the_firewall_rule_of_the_manual_stops_false_sources(postern, guests, wire):
    tap = Tap(guests)
    postern.attach(*tap.target, "--name", tap.device, allow=ALLOWED)
    guests.undo.callback(postern.json, "detach", tap.device)
    sh("nft", "add table inet guests; add chain inet guests sources { type filter hook prerouting "
       f"priority raw; iifname {tap.device} fib saddr . iif oif missing drop; }}")
    guests.undo.callback(sh, "nft", "delete table inet guests")
    for own, allowed, denied in zip(tap.address, ALLOWED, DENIED):
        tap.send(udp(denied, allowed, b"false", hops=1), udp(own, allowed, b"true"))
    assert {packet.payload for packet in wire.packets()} == {b"true"}


def test_an_isolated_port_keeps_arp_from_a_neighbour(workload, guests):
    bridge = guests.bridge()
    asker, isolated, exposed = (guests.add(bridge) for _ in range(3))
    for guest in asker, isolated:
        sh("bridge", "link", "set", "dev", guest.device, "isolated", "on")
    box = workload(guest=asker).sandbox()
    for guest in isolated, exposed:
        box.eval(f"connect({guest.address.v4!r}, 7, socket.SOCK_DGRAM).send(b'')")
    wait_for(lambda: asker.address.v4 in exposed.sh("ip", "neighbour"), "the request")
    assert asker.address.v4 not in isolated.sh("ip", "neighbour")
