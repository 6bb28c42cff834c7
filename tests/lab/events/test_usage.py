"""Usage: the connections and bytes of each allowed destination, against what the far side got."""

import re
import socket
import textwrap
from datetime import datetime, timezone

import pytest

from gateways import READ_ONLY, status_of, web_probe
from harness import PATIENCE, distinct, pick, total
from lab.network import ALLOWED, DENIED, NEAR
from lab.system import wait_for
from service import Daemon

# The last ACKs of a closed connection come from no socket of the sandbox's.
LAST_ACKS = 2 * 72

UPLOAD = textwrap.dedent("""
    def upload(sock, kibibytes):
        for _ in range(kibibytes // 8):
            sock.sendall(bytes(8192))
            assert len(sock.recv(8192, socket.MSG_WAITALL)) == 8192

    def datagram(sock, size, *to):
        sock.sendto(bytes(size), to) if to else sock.send(bytes(size))
        assert len(sock.recv(size)) == size
    None""")


def uploader(work):
    box = work.probe()
    box.eval(UPLOAD)
    return box


def arrived(wire, *addresses, **which):
    return sum(packet.size for packet in wire.packets(*addresses, **which))


def reported(postern, work, *words):
    [sandbox] = postern.json("report", work.name, *words)["sandboxes"]
    return {row["destination"]: row for row in sandbox["allowed"]}


def finish(postern, work):
    postern.json("detach", work.name)
    return work.wait_for_event(notice="detach")


def usage(work):
    return [event for event in work.events(verdict="allow") if "sent" in event]


def test_the_report_agrees_with_the_far_side(postern, hooked, hook, wire):
    work = hooked()
    work.attach(allow=["v4.test:7", "v4.test:7/udp", f"[{ALLOWED.v6}]:7,7007/udp",
                       f"{ALLOWED.v4}:7/udp"])
    box = uploader(work)
    assert box.eval(f"""if True:
        for kibibytes in 1024, 64, 8:
            with connect("v4.test") as sock:
                upload(sock, kibibytes)
        loose = open_socket("v4.test", socket.SOCK_DGRAM)
        tied = connect({ALLOWED.v6!r}, 7, socket.SOCK_DGRAM)
        for size in range(100, 120):
            datagram(loose, size, "v4.test", 7)
            datagram(tied, size)
            tied.sendto(bytes(2 * size), ({ALLOWED.v6!r}, 7007))
        datagram(loose, 4000, {ALLOWED.v4!r}, 7)""") is None
    assert box.tcp(DENIED.v4) == box.refused
    finish(postern, work)

    rows = reported(postern, work)
    stream = rows.pop("v4.test:7")
    assert stream["count"] == 3 and stream["sent"] > 1096 << 10
    assert 0 <= arrived(wire, "203.0.113.40", proto="tcp") - stream["sent"] <= 3 * LAST_ACKS
    # The cgroup hooks see a datagram before it is split, and so miss two IPv4 headers.
    assert {destination: row["sent"] for destination, row in rows.items()} == {
        "v4.test:7/udp": arrived(wire, "203.0.113.40", proto="udp"),
        f"[{ALLOWED.v6}]:7/udp": arrived(wire, ALLOWED.v6, port=7),
        f"[{ALLOWED.v6}]:7007/udp": arrived(wire, ALLOWED.v6, port=7007),
        f"{ALLOWED.v4}:7/udp": arrived(wire, ALLOWED.v4) - (40 if hook == "cgroup" else 0)}


@pytest.mark.parametrize("hook", ["cgroup", "link"])
def test_a_decrypted_host_has_its_bytes(postern, hooked, api):
    work = hooked()
    box = web_probe(postern, work, READ_ONLY)
    for _ in range(20):
        assert status_of(box.fetch("GET", "api.test", "/", "X-Filler: " + "x" * 8000)) == 200
    assert len(api.requests()) == 20
    whole = finish(postern, work)["sent"]
    [(destination, row)] = reported(postern, work).items()
    assert (destination, row["count"]) == ("api.test:443", 20)
    assert 20 * 8000 < row["sent"] < 20 * 12000 and 0 <= whole - row["sent"] <= 20 * LAST_ACKS


@pytest.mark.parametrize("hook", ["cgroup", "link"])
def test_audited_bytes_count_but_replies_to_a_caller_do_not(postern, hooked, far, wire):
    work = hooked()
    work.attach(options=["--audit"])
    box = uploader(work)
    own = work.guest.address.v4 if hasattr(work, "guest") else NEAR.v4
    stream, datagrams = box.listen(own), box.listen_udp(own)
    for kind, port in (socket.SOCK_STREAM, stream), (socket.SOCK_DGRAM, datagrams):
        with far.entered(), socket.socket(type=kind) as caller:
            caller.settimeout(PATIENCE)
            caller.connect((own, port))
            for _ in range(3):
                caller.send(b"call")
                assert caller.recv(9) == b"call"
    assert (box.tcp("v4.test"), box.udp("v4.test")) == ("ok", "ok")
    finish(postern, work)

    assert distinct(usage(work), "name", "proto", "audit", "count", "rule") == {
        ("v4.test", proto, True, 0, None) for proto in ("tcp", "udp")}
    lines = postern.cli("tail", work.name, "--no-follow", "--verdict", "allow").stdout.splitlines()
    assert lines and all(re.search(r"(?<!x0) sent \S+ rule: none \(audit mode\)$", line)
                         for line in lines), lines
    rows = reported(postern, work)
    assert rows["v4.test:7/udp"]["sent"] == arrived(wire, "203.0.113.40", proto="udp")
    assert pick(postern.json("learn", work.name)["allow"], "entry") == [
        ("v4.test:7",), ("v4.test:7/udp",)]


def test_a_steady_use_is_in_every_window_and_outlasts_its_daemon(own_postern, workload, wire):
    work = workload()
    with Daemon(own_postern, "--usage-interval", "1s") as daemon:
        work.attach(allow=["v4.test:7"])
        box = uploader(work)
        assert box.eval("sock = connect('v4.test'); upload(sock, 64)") is None
        wait_for(lambda: sum(event["sent"] for event in usage(work)) > 64 << 10, "the first bytes")
        middle = datetime.now(timezone.utc).isoformat()

        assert box.eval("upload(sock, 128)") is None
        daemon.kill()
        assert box.eval("upload(sock, 128)") is None
        daemon.start()
        wait_for(lambda: sum(event["sent"] for event in usage(work)) > 320 << 10, "the rest")
        assert box.eval("upload(sock, 8); sock.close()") is None
        finish(own_postern, work)

    [whole], [before], [after] = (reported(own_postern, work, *words).values() for words in
                                  ([], ["--until", middle], ["--since", middle]))
    assert 0 <= arrived(wire, "203.0.113.40") - whole["sent"] <= LAST_ACKS
    assert before["sent"] + after["sent"] == whole["sent"] and after["sent"] > 264 << 10
    assert pick([before, after], "destination", "rule", "count") == [
        ("v4.test:7", "v4.test:7", 1), ("v4.test:7", "v4.test:7", 0)]


def test_bytes_keep_the_name_and_rule_of_a_grant_that_has_ended(postern, workload):
    work = workload()
    work.attach()
    postern.json("grant", work.name, "v4.test:7", "--for", "1m")
    assert work.probe().tcp("v4.test") == "ok"
    work.wait_for_event(verdict="allow")
    postern.json("revoke", work.name, "v4.test:7")
    finish(postern, work)
    assert distinct(usage(work), "name", "rule") == {("v4.test", "v4.test:7")}


def test_too_many_destinations_still_add_up(own_postern, workload, wire):
    work, other = workload(), workload()
    with Daemon(own_postern, "--usage-interval", "1h"):
        for each in work, other:
            each.attach(allow=[f"{ALLOWED.v4}:1-65535/udp"])
        assert work.probe().eval(f"""if True:
            sock = open_socket("", socket.SOCK_DGRAM)
            for port in range(10000, 13000):
                sock.sendto(MESSAGE, ({ALLOWED.v4!r}, port))""") is None
        sent = arrived(wire, ALLOWED.v4)
        assert other.probe().udp(ALLOWED.v4) == "ok"
        for each in work, other:
            finish(own_postern, each)

    assert sum("addr" in event and event["sent"] > 0 for event in usage(work)) == 1024
    assert total(work.events(verdict="allow")) == 3000
    assert pick(usage(other), "addr", "port") == [(ALLOWED.v4, 7)]
    [sandbox] = own_postern.json("report", work.name)["sandboxes"]
    assert (sandbox["sent"], sandbox["connections"]) == (sent, 3000)
    assert sum(row.get("sent", 0) for row in [*sandbox["allowed"], sandbox["unlisted"]]) == sent
