"""The lab itself: with no Postern in the way, everything arrives and is recorded."""

import shutil
import signal
import socket
import subprocess

import pytest
from clients import probe

from lab.network import ALLOWED, CDN, DENIED, PRIVATE
from lab.scripted import answer
from lab.system import sh
from lab.world import CHECKOUT

ENTER = CHECKOUT / "tools/lab/enter"


def test_no_route_leads_out():
    assert sh("ip", "-4", "route", "show", "default") == ""
    assert sh("ip", "-6", "route", "show", "default") == ""


@pytest.mark.parametrize("address", [*DENIED, *PRIVATE])
@pytest.mark.parametrize("method", ["tcp", "fast_open", "udp", "connected_udp", "ping"])
def test_the_far_side_answers_and_records(wire, method, address):
    assert getattr(probe, method)(address) == "ok"
    assert any(packet.payload.endswith(probe.MESSAGE) for packet in wire.packets(address))
    assert wire.packets(*ALLOWED) == []


def test_the_record_misses_nothing_of_a_burst(wire):
    with probe.open_socket(DENIED.v4, socket.SOCK_DGRAM) as sock:
        for _ in range(5000):
            sock.sendto(b"burst", (DENIED.v4, 9))
    assert len(wire.packets(DENIED.v4, proto="udp", port=9)) == 5000


def test_no_packet_waits_for_a_guest_that_has_gone(guests, far, wire):
    guest = guests.add()
    guests.remove_device(guest.device)
    with far.entered(), probe.open_socket(guest.address.v4, socket.SOCK_DGRAM) as sock:
        sock.sendto(b"late", (guest.address.v4, 9))
    assert wire.packets() == []
    assert sh("ip", "neighbour", "show", guest.address.v4) == ""


def test_the_resolver_answers_and_records(resolver):
    resolver.add("added.test", "198.51.100.1", "198.51.100.2")
    assert probe.resolve("added.test") == ["198.51.100.1", "198.51.100.2"]
    assert probe.resolve("a.b.cdn.test") == sorted(CDN)
    assert probe.attempt(probe.resolve, "missing.test") == "EAI_NONAME"
    assert resolver.names() == {"added.test", "a.b.cdn.test", "missing.test"}


def test_the_scripted_upstream_falls_back_to_tcp(upstream):
    addresses = [f"2001:db8:1::{n}" for n in range(1, 61)]
    upstream.script = lambda query: answer(query, *addresses)
    assert sh("dig", "+short", f"@{upstream.address}", "big.test", "AAAA").split() == addresses
    assert upstream.queries == [("big.test", "AAAA")] * 2


@pytest.mark.parametrize("name", ["allowed.test", "neighbour.test", "a.cdn.test"])
def test_the_web_server_is_trusted_and_records(web, name):
    assert sh("curl", "-sS", f"https://{name}/page") == f"hello from {name}\n"
    assert [request[:4] for request in web.requests()] == [(name, name, "/page", "HTTP/2.0")]


def test_an_inner_lab_changes_nothing_outside_it():
    before = sh("cat", "/etc/hosts")
    script = "echo changed > /etc/hosts; mkdir /sys/fs/cgroup/child; sleep 100 & exit 7"
    assert subprocess.call([ENTER, "sh", "-c", script]) == 7
    assert sh("cat", "/etc/hosts") == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_all_of_a_lab(ending):
    with subprocess.Popen([ENTER, "sh", "-c", "echo ready; sleep 100 & sleep 100"],
                          stdout=subprocess.PIPE) as lab:
        assert lab.stdout.readline() == b"ready\n"
        lab.send_signal(ending)
        assert lab.communicate(timeout=20)[0] == b""


def test_the_checkout_may_lie_under_a_directory_that_the_lab_covers(tmp_path):
    enter = tmp_path / "tools/lab/enter"
    enter.parent.mkdir(parents=True)
    shutil.copy(ENTER, enter)
    assert sh(enter, "ls", enter.parent) == "enter\n"
