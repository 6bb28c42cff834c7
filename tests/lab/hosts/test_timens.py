"""Time namespaces shift a process's CLOCK_BOOTTIME, but not that of the kernel's programs."""

import shlex
import signal
import time
from datetime import datetime

import pytest
from harness import PYTHON
from service import ANY_CDN, Daemon
from streams import Stream

from lab.network import ALLOWED, CDN, DENIED
from lab.scripted import answer
from lab.system import wait_for

DAY, HOUR, BRIEF = 86400, 3600, 1

# unshare(1) takes only whole seconds.
UNSHARE = """
import ctypes, os, sys
assert ctypes.CDLL(None).unshare(0x80) == 0  # CLONE_NEWTIME
with open("/proc/self/timens_offsets", "w") as offsets:
    offsets.write("boottime %d %d" % divmod(int(sys.argv[1]), 10**9))
if sys.argv[2] == "enter":
    assert ctypes.CDLL(None).setns(os.open("/proc/self/ns/time_for_children", 0), 0) == 0
os.execv(sys.argv[3], sys.argv[3:])
"""


def offset_of(shift):
    """In nanoseconds. "ahead" is 1 ns short of a whole clock tick, which changes how start times
    are rounded. "behind" is as far as the kernel allows: every process began before its zero."""
    return DAY * 10**9 - 1 if shift == "ahead" else -time.clock_gettime_ns(time.CLOCK_BOOTTIME)


@pytest.fixture
def shifted(binary, tmp_path):
    """`shifted("ahead")` is the path of a `postern` that runs in such a time namespace."""

    def make(shift, enter=True):
        if shift == "host":
            return binary
        words = [PYTHON, "-c", UNSHARE, str(offset_of(shift)), "enter" if enter else "stay",
                 str(binary)]
        path = tmp_path / f"postern-{shift}"
        path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        path.chmod(0o755)
        return path

    return make


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern, "--min-ttl=1s") as running:
        yield running


def restart(daemon, binary):
    daemon.kill()
    daemon.start(binary=binary)


def assert_grants_end_on_time(daemon, work, wire):
    """The daemon is dead when the brief grant ends, so that only the kernel can end it."""
    box = work.probe()
    daemon.change(work.name, "grant", {"entry": ALLOWED.v4, "for": HOUR})
    daemon.change(work.name, "grant", {"entry": DENIED.v4, "for": HOUR})
    kept, ended = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4, kind="SOCK_DGRAM")
    start = time.monotonic()
    daemon.change(work.name, "grant", {"entry": DENIED.v4, "for": BRIEF})
    daemon.kill()
    wait_for(lambda: not ended.works(), "the grant to end", seconds=BRIEF + 20)
    assert time.monotonic() - start >= BRIEF
    wire.clear()
    assert box.tcp(DENIED.v4) == "EPERM" and kept.works()
    assert wire.packets(DENIED.v4) == []


@pytest.mark.parametrize("shift", ["ahead", "behind"])
class TestAShiftedDaemon:
    @pytest.fixture(autouse=True)
    def moved(self, daemon, shifted, shift):
        restart(daemon, shifted(shift))

    def test_ends_a_grant_on_time(self, daemon, workload, wire):
        work = workload()
        work.attach()
        assert_grants_end_on_time(daemon, work, wire)

    def test_keeps_deadlines(self, workload, wire):
        late, early = workload(), workload()
        late.attach(allow=[ALLOWED.v4], options=["--timeout=1h"])
        early.attach(allow=[DENIED.v4], options=[f"--timeout={BRIEF}"])
        early.wait_for_event(notice="timeout")
        assert (late.probe().tcp(ALLOWED.v4), early.probe().tcp(DENIED.v4)) == ("ok", "EPERM")
        assert wire.packets(DENIED.v4) == []

    def test_lets_a_learned_address_expire(self, workload, upstream, wire):
        upstream.script = lambda query: (answer(query, DENIED.v4, ttl=1) if "brief" in str(query.q)
                                         else answer(query, CDN.v4, ttl=HOUR))
        work = workload()
        work.attach(policy={"allow": ANY_CDN, "dns": {"upstream": [upstream.address]}})
        box = work.probe()
        assert box.resolve("lasting.cdn.test") == [CDN.v4]
        assert box.resolve("brief.cdn.test") == [DENIED.v4]
        wait_for(lambda: box.udp(DENIED.v4) == "EPERM", "the address to expire", seconds=20)
        wire.clear()
        assert (box.tcp(CDN.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
        assert wire.packets(DENIED.v4) == []

    def test_has_a_heartbeat_that_stops_with_it(self, daemon, workload):
        work = workload()
        work.attach(allow=ANY_CDN)
        box = work.probe()
        assert box.resolve("a.cdn.test") == sorted(CDN)
        daemon.kill()
        query = f"connect({CDN.v4!r}, 53, socket.SOCK_DGRAM).send(bytes(12))"
        wait_for(lambda: box.eval(query) == "EPERM", "look-ups to fail at once", seconds=20)

    def test_dates_events_by_the_calendar(self, workload):
        work = workload()
        start = time.time()
        work.attach()
        assert work.probe().tcp(DENIED.v4) == "EPERM"
        for event in work.wait_for_event(verdict="deny"), work.wait_for_event(notice="attach"):
            assert start - 1 < datetime.fromisoformat(event["time"]).timestamp() < time.time() + 1


def test_a_namespace_that_only_its_children_would_enter_is_ignored(daemon, shifted, workload, wire):
    """On Linux 6.1 the daemon stays outside it. Later kernels move a process in as it execs."""
    restart(daemon, shifted("behind", enter=False))
    work = workload()
    work.attach()
    assert_grants_end_on_time(daemon, work, wire)


@pytest.mark.parametrize("shift", ["ahead", "behind"])
def test_a_shifted_command_line_gets_the_same_times(daemon, shifted, shift, wire, monkeypatch):
    postern = daemon.postern
    with monkeypatch.context() as patch:
        patch.setattr(postern, "binary", shifted(shift))
        box = postern.sandbox(options=["--name=job", "--timeout=1h"])
        postern.json("grant", "job", ALLOWED.v4, "--for", "1h")
        postern.json("grant", "job", DENIED.v4, "--for", BRIEF)
        wait_for(lambda: postern.logged(notice="grant-expired"), "the grant to end", seconds=20)
        assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
        assert HOUR - 120 < postern.json("status", "job")["time_left"] < HOUR
    assert wire.packets(DENIED.v4) == []
    assert box.finish().status == 0


def test_a_restart_into_another_namespace_keeps_a_run_and_its_times(daemon, shifted, wire):
    box = daemon.postern.sandbox(allow=ANY_CDN, options=["--name=job", "--timeout=1h"])
    runner = box.process
    box.resolve("a.cdn.test")
    daemon.change("job", "grant", {"entry": ALLOWED.v4, "for": HOUR})
    lives = max(learned["time_left"] for learned in daemon.status("job")["learned"])
    for shift in "ahead", "behind", "host":
        # A `run` that sees its daemon die starts one in its own namespace.
        runner.send_signal(signal.SIGSTOP)
        try:
            restart(daemon, shifted(shift))
        finally:
            runner.send_signal(signal.SIGCONT)
        status = daemon.status("job")
        [grant] = [rule for rule in status["rules"] if rule["effect"] == "grant"]
        assert all(HOUR - 120 < timed["time_left"] < HOUR for timed in (status, grant))
        assert lives - 120 < status["learned"][0]["time_left"] <= lives
        assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert wire.packets(DENIED.v4) == []
    assert box.finish().status == 0
