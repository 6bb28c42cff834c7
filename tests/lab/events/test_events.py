"""Every denial says who, where, why and what to add, and the counts are exact."""

import re
from datetime import datetime, timedelta, timezone

import pytest
from harness import distinct, pick, total

from lab.network import ALLOWED, DENIED, PRIVATE
from lab.system import wait_for
from lab.world import UID, USER


def rename(box, comm):
    box.eval(f"import ctypes; ctypes.CDLL(None).prctl(15, {comm!r})")  # PR_SET_NAME


def test_a_denial_has_every_field(postern):
    box = postern.sandbox(allow=["v4.test"], options=["--name", "job-7", "--user", USER])
    pid = box.pid()
    assert box.tcp("v4.test", 22) == "EPERM"
    [event] = box.finish().denials

    stamp = event.pop("time")
    assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{3}Z", stamp)
    age = datetime.now(timezone.utc) - datetime.fromisoformat(stamp.replace("Z", "+00:00"))
    assert abs(age) < timedelta(minutes=5)
    assert re.fullmatch("[0-9a-f]{8}", event.pop("sandbox_id"))
    assert event.pop("seq") > 0
    assert event == {
        "host": "lab", "sandbox": "job-7", "verdict": "deny", "reason": "port-not-allowed",
        "proto": "tcp", "name": "v4.test", "addr": "203.0.113.40", "port": 22, "pid": pid,
        "uid": UID, "comm": "python3", "count": 1, "hint": "allow v4.test:22"}


def test_a_denied_look_up_names_the_process(postern):
    box = postern.sandbox()
    pid = box.pid()
    assert box.resolve("denied.test") == "EAI_NONAME"
    assert distinct(box.finish().denials, "reason", "proto", "name", "addr", "pid", "comm",
                    "hint") == {
        ("name-not-allowed", "dns", "denied.test", None, pid, "python3", "allow denied.test")}


@pytest.mark.parametrize("method, arguments", [
    ("tcp", (DENIED.v4, 7)), ("tcp", (DENIED.v6, 7)), ("tcp", (DENIED.mapped, 7)),
    ("udp", (DENIED.v4, 7)), ("connected_udp", (DENIED.v6, 7)), ("ping", (DENIED.v4,)),
    ("ping", (DENIED.v6,)), ("tcp", (PRIVATE.v4, 7)), ("tcp", ("v4.test", 7)),
    ("udp", ("v4.test", 7)), ("ping", ("v4.test",)),
], ids=str)
def test_following_the_hint_opens_the_destination(postern, method, arguments):
    box = postern.sandbox(allow=["v4.test"])
    box.try_denied(method, *arguments)
    [event] = box.finish().denials
    verb, entry = event["hint"].split(" ")
    assert verb == "allow"
    assert entry in box.finish().stderr
    assert getattr(postern.sandbox(allow=[entry]), method)(*arguments) == "ok"


def test_a_deny_rule_is_named_and_may_be_quiet(postern, wire):
    box = postern.sandbox(policy={"allow": ["203.0.113.0/24"],
                                  "deny": [DENIED.v4, {"to": "203.0.113.21", "quiet": True}]})
    assert [box.tcp(DENIED.v4), box.tcp("203.0.113.21")] == ["EPERM", "EPERM"]
    assert wire.packets() == []
    [loud], [quiet] = box.finish().denials, box.finish().with_verdict("quiet")
    assert pick([loud, quiet], "reason", "addr") == [("deny-rule", DENIED.v4),
                                                     ("deny-rule", "203.0.113.21")]
    assert DENIED.v4 in loud["rule"]


def test_quic_is_closed_quietly_unless_a_rule_opens_it(postern, wire):
    box = postern.sandbox(allow=["v4.test"])
    assert [box.udp("v4.test", 443), box.connected_udp("v4.test", 443)] == ["EPERM", "EPERM"]
    assert wire.packets(port=443) == []
    assert box.finish().denials == []
    assert distinct(box.finish().with_verdict("quiet"), "proto", "port") == {("udp", 443)}
    assert postern.sandbox(allow=["v4.test:443/udp"]).udp("v4.test", 443) == "ok"


def test_a_destination_is_logged_at_first_use_and_then_summed_up(postern):
    box = postern.sandbox(allow=["v4.test:7"])
    assert [box.tcp("v4.test") for _ in range(20)] == ["ok"] * 20
    allowed = [event for event in box.finish().with_verdict("allow") if event["proto"] == "tcp"]
    assert distinct(allowed, "name", "addr", "port") == {("v4.test", "203.0.113.40", 7)}
    assert [event["count"] for event in allowed if "sent" not in event] == [1]
    assert total(allowed) == 20 and len(allowed) < 5


def test_denials_are_logged_while_the_sandbox_lives(postern):
    box = postern.sandbox()
    assert box.tcp(DENIED.v4) == "EPERM"
    wait_for(lambda: postern.logged(addr=DENIED.v4), "the first denial")
    box.eval(f"[attempt(tcp, {DENIED.v4!r}) for _ in range(99)]")
    wait_for(lambda: total(postern.logged(addr=DENIED.v4)) == 100, "the repeats")
    assert total(box.finish().denials) == 100


@pytest.mark.parametrize("method", ["tcp", "fast_open", "udp", "connected_udp", "ping"])
def test_repeats_are_folded_and_add_up(postern, method):
    box = postern.sandbox()
    assert box.eval(f"{{attempt({method}, {DENIED.v4!r}) for _ in range(5000)}} == {{'EPERM'}}")
    result = box.finish()
    assert total(result.denials) == 5000
    assert len(result.denials) <= 10 * (1 + result.seconds)


def test_counts_are_exact_across_processes_and_seconds(postern):
    result = postern.python(f"""
        import os, socket, time
        for _ in range(2):
            os.fork()
        sock, sent, end = socket.socket(type=socket.SOCK_DGRAM), 0, time.monotonic() + 1.5
        while time.monotonic() < end:
            try:
                sock.sendto(b"", ({DENIED.v4!r}, 7))
            except PermissionError:
                sent += 1
        os.write(1, b"%d\\n" % sent)
        try:
            while True:
                os.wait()
        except ChildProcessError:
            pass
    """)
    sent = sorted(map(int, result.stdout.split()))
    assert len(sent) == 4
    assert sent == sorted(total(event for event in result.denials if event["pid"] == pid)
                          for pid, in distinct(result.denials, "pid"))


def test_a_flood_is_counted_or_reported_lost_and_spares_a_neighbour(postern):
    flooder, neighbour = postern.sandbox(), postern.sandbox()
    flooder.eval(f"for port in range(1000, 21000): attempt(udp, {DENIED.v4!r}, port)")
    assert neighbour.tcp(DENIED.v6) == "EPERM"
    assert pick(neighbour.finish().denials, "addr", "count") == [(DENIED.v6, 1)]
    result = flooder.finish()
    lost = [event for event in result.with_verdict("notice") if "count" in event]
    assert total(result.denials) + total(lost) == 20000


@pytest.mark.parametrize("comm, logged", [
    (b'"},{"a":"\\', '"},{"a":"\\'), (b"two\nlines", "two\nlines"),
    (b"\x1b[2J\x1b]0;x\x07", "\x1b[2J\x1b]0;x\x07"), (b"%s%n$(id)", "%s%n$(id)"),
    ("é".encode() * 8, "é" * 7), (b"bad\xff\xc0\x80", "bad"),
], ids=["json", "newline", "escape", "format", "cut", "invalid"])
def test_a_hostile_process_name_stays_text(postern, comm, logged):
    box = postern.sandbox(allow=[ALLOWED.v4])
    rename(box, comm)
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", "EPERM"]
    result = box.finish()
    [event] = result.denials
    assert event["comm"].startswith(logged)
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f]|^lines", result.stderr, re.MULTILINE)


def test_no_payload_url_or_command_line_is_logged(postern):
    result = postern.run("curl", "-sd", "hunter2", "http://allowed.test/hunter2",
                         f"http://{DENIED.v4}/hunter2", allow=["allowed.test"])
    assert result.with_verdict("allow") and result.denials
    assert "hunter2" not in repr(result.events) + repr(postern.logged())
