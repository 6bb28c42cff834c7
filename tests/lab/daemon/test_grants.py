"""Grants, timeouts, lockdown and budgets, on new, busy and idle connections."""

import time

import pytest
from harness import distinct, pick
from streams import Stream

from lab.network import ALLOWED, CDN, DENIED, PRIVATE
from lab.system import wait_for

# In seconds. Only the longer one must outlast a step of a test.
BRIEF, SHORT = 0.5, 3

cgroup_only = pytest.mark.parametrize("hook", ["cgroup"])  # where the hook plays no part


@pytest.fixture
def guarded(hooked):
    """`guarded(...)` gives an attached workload and a probe in it."""

    def make(**how):
        work = hooked()
        box = work.probe()
        work.attach(**how)
        return work, box

    return make


def grants(work):
    return [rule for rule in work.status()["rules"] if rule["effect"] == "grant"]


def test_a_grant_opens_one_entry_and_ends_on_time(postern, guarded, wire):
    work, box = guarded(allow=[ALLOWED.v4])
    assert box.resolve("denied.test") == "EAI_NONAME"
    postern.json("grant", work.name, "denied.test:7", "--for", "10m")
    assert box.resolve("denied.test") == sorted(DENIED)
    kept, busy, idle = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4), Stream(box, DENIED.v6)
    assert box.tcp(DENIED.v4, 7007) == box.refused

    start = time.monotonic()
    postern.json("grant", work.name, "denied.test:7", "--for", BRIEF)
    wait_for(lambda: not busy.works(), "the grant to end")
    assert time.monotonic() - start >= BRIEF
    assert idle.is_cut() and kept.works()
    busy.send(b"after the grant")
    assert not wire.carried(b"after the grant")
    assert box.tcp(DENIED.v4) == box.refused
    assert box.resolve("denied.test") == "EAI_NONAME"
    assert work.wait_for_event(notice="grant")["uid"] == 0
    work.wait_for_event(notice="grant-expired")
    work.wait_for_event(verdict="deny", reason="expired")


@cgroup_only
def test_granting_again_restarts_the_clock(postern, guarded):
    work, box = guarded()
    postern.json("grant", work.name, ALLOWED.v4, "--for", "1h")
    postern.json("grant", work.name, CDN.v4, "--for", "1h")
    renewed, lapsing = Stream(box, ALLOWED.v4), Stream(box, CDN.v4)
    for host, duration in (ALLOWED, SHORT), (ALLOWED, "1h"), (CDN, SHORT):
        postern.json("grant", work.name, host.v4, "--for", duration)
    assert lapsing.is_cut() and renewed.works()
    assert [grant["rule"] for grant in grants(work) if grant["time_left"]] == [ALLOWED.v4]

    assert box.tcp(CDN.v4) == box.refused
    postern.json("grant", work.name, CDN.v4, "--for", "1h")
    assert box.tcp(CDN.v4) == "ok"


def test_revoke_cuts_only_what_the_grant_alone_allowed(postern, guarded, wire):
    work, box = guarded(allow=[ALLOWED.v4])
    result = postern.cli("grant", work.name, "203.0.113.0/24:7", "--for", "10m")
    assert result.status == 0 and "  + grant 203.0.113.0/24:7" in result.stdout
    kept, cut = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4)
    change = postern.json("revoke", work.name, "203.0.113.0/24:7")
    assert pick([change], "removed", "cut") == [(["grant 203.0.113.0/24:7"], 1)]
    assert cut.is_cut() and kept.works()
    wire.clear()
    assert box.tcp(DENIED.v4) == box.refused
    assert wire.packets(DENIED.v4) == []
    assert work.wait_for_event(notice="revoke")["uid"] == 0


@cgroup_only
def test_only_a_grant_can_be_revoked_however_it_is_spelled(postern, guarded):
    work, box = guarded(allow=[ALLOWED.v4])
    result = postern.cli("revoke", work.name, ALLOWED.v4)
    assert result.status == 1 and ALLOWED.v4 in result.stderr
    assert box.tcp(ALLOWED.v4) == "ok"
    postern.json("grant", work.name, "Denied.Test.:7", "--for", "10m")
    postern.json("revoke", work.name, "denied.test:7")
    assert grants(work) == []


@pytest.mark.parametrize("entry", [f"{DENIED.v4}:7", "a.cdn.test:7"])
def test_a_grant_that_deny_overrides_fails(postern, guarded, wire, entry):
    work, box = guarded(allow=[ALLOWED.v4], deny=[DENIED.v4, "*.cdn.test"])
    result = postern.cli("grant", work.name, entry, "--for", "10m")
    assert result.status == 1 and "deny" in result.stderr
    assert grants(work) == []
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", box.refused]
    assert box.resolve("a.cdn.test") == "EAI_NONAME"
    assert wire.packets(DENIED.v4) == []


def test_a_granted_name_reaches_a_private_address_only_if_told(postern, guarded, wire):
    work, box = guarded()
    postern.json("grant", work.name, "internal.test:7", "--for", "10m")
    assert box.resolve("internal.test") != sorted(PRIVATE)
    assert box.tcp(PRIVATE.v4) == box.refused
    assert wire.packets(PRIVATE.v4) == []
    postern.json("grant", work.name, "internal.test:7", "--for", "10m", "--private")
    assert box.resolve("internal.test") == sorted(PRIVATE)
    assert box.tcp(PRIVATE.v4) == "ok"


@cgroup_only
def test_a_bad_grant_is_bad_usage(postern, guarded):
    work, _ = guarded()
    for words in "a.test", "a.test --for 0", "a.test --for soon", "10.0.5 --for 1m", "--for 1m":
        assert postern.cli("grant", work.name, *words.split()).status == 2, words
    assert grants(work) == []


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_lockdown_cuts_everything_until_it_is_lifted(postern, guarded, wire, resolver, fresh_name,
                                                     mode):
    work, box = guarded(policy={"mode": mode, "allow": [ALLOWED.v4, "*.cdn.test"]})
    _, neighbour = guarded(allow=[ALLOWED.v4])
    postern.json("grant", work.name, DENIED.v4, "--for", "10m")
    streams = [Stream(box, ALLOWED.v4), Stream(box, DENIED.v4)]
    bystander = Stream(neighbour, ALLOWED.v4)
    result = postern.cli("lockdown", work.name)
    assert result.stdout == f"{work.name}: locked down, 2 connections cut\n"
    assert all(stream.is_cut() for stream in streams) and bystander.works()

    wire.clear()
    name = fresh_name()
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == [box.refused] * 2
    assert box.connected_udp(ALLOWED.v4) in ("EPERM", "EHOSTUNREACH")
    assert box.resolve(name) != sorted(CDN)
    assert wire.packets(ALLOWED.v4, DENIED.v4) == [] and name not in resolver.names()
    work.wait_for_event(verdict="deny", reason="lockdown")
    assert work.status()["state"] == "lockdown"

    assert postern.cli("lockdown", work.name, "--lift").stdout == f"{work.name}: lockdown lifted\n"
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", "ok"]
    assert box.resolve(name) == sorted(CDN)
    for notice in "lockdown", "lockdown-lifted":
        assert work.wait_for_event(notice=notice)["uid"] == 0


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_a_timeout_locks_an_attached_sandbox_down(postern, hook, hooked, wire, mode):
    work = hooked()
    box = work.probe()
    busy, idle = Stream(box, ALLOWED.v4), Stream(box, ALLOWED.v4)
    start = time.monotonic()
    work.attach(policy={"mode": mode, "allow": [ALLOWED.v4]}, options=["--timeout", BRIEF])
    wait_for(lambda: not busy.works(), "the timeout")
    assert time.monotonic() - start >= BRIEF
    # A link learns of a connection from before the attach only when that next sends.
    assert idle.is_cut() if hook == "cgroup" else not idle.works()
    work.wait_for_event(notice="timeout")
    postern.json("grant", work.name, CDN.v4, "--for", "10m")
    wire.clear()
    assert [box.tcp(ALLOWED.v4), box.tcp(CDN.v4)] == [box.refused] * 2
    assert wire.packets(CDN.v4) == []
    assert work.status()["state"] == "timed-out"

    postern.json("lockdown", work.name, "--lift")
    assert box.tcp(ALLOWED.v4) == "ok"


@cgroup_only
def test_lifting_a_lockdown_keeps_a_timeout_that_is_still_running(postern, guarded):
    work, _ = guarded(options=["--timeout", "1h"])
    postern.json("lockdown", work.name)
    postern.json("lockdown", work.name, "--lift")
    assert 3000 < work.status()["time_left"] < 3600


def test_a_timeout_ends_the_network_of_run_and_not_its_command(postern):
    box = postern.sandbox(allow=[ALLOWED.v4], options=["--timeout", SHORT])
    assert Stream(box, ALLOWED.v4).is_cut()
    assert box.tcp(ALLOWED.v4) == "EPERM"
    result = box.finish()
    assert result.status == 0
    assert ("timeout",) in pick(result.events, "notice")
    assert distinct(result.denials, "reason") == {("expired",)}


def test_a_budget_bounds_what_leaves(postern, guarded, wire, tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(f"allow: [{ALLOWED.v4}]\nmax_sent: 64KiB\n")
    work, box = guarded(policy=file)
    idle = Stream(box, ALLOWED.v4)
    outcome, returned = box.eval(f"""
        sock, returned = connect({ALLOWED.v4!r}), 0
        def pour():
            global returned
            for _ in range(256):
                sock.sendall(bytes(1024))
                returned += len(sock.recv(1024, socket.MSG_WAITALL))
        [attempt(pour), returned]""")
    assert outcome in (box.aborted, "EPERM", "EPIPE")
    assert 32 << 10 < returned <= 64 << 10
    assert idle.is_cut()
    work.wait_for_event(notice="budget-spent")
    assert work.status()["state"] == "budget-spent"

    for words in ["reload"], ["lockdown", "--lift"]:
        postern.json(*words, work.name)
        wire.clear()
        assert box.tcp(ALLOWED.v4) == box.refused
        assert not any(packet.is_syn for packet in wire.packets(ALLOWED.v4))
    work.wait_for_event(verdict="deny", reason="budget-spent")

    file.write_text(f"allow: [{ALLOWED.v4}]\nmax_sent: 1MiB\n")
    postern.json("reload", work.name)
    assert box.tcp(ALLOWED.v4) == "ok"


def test_loopback_costs_no_budget(guarded):
    work, box = guarded(policy={"allow": [ALLOWED.v4], "max_sent": "4KiB"})
    assert box.eval("""
        sock = connect("127.0.0.1", listen("127.0.0.1"))
        sum(sock.send(bytes(1024)) and len(sock.recv(1024, socket.MSG_WAITALL))
            for _ in range(64))""") == 64 << 10
    assert box.tcp(ALLOWED.v4) == "ok"
    assert work.status()["state"] == "active"
