"""The resolver process is confined, and look-ups outlive both it and the daemon."""

import os
import shutil
import signal
import socket
import threading
from pathlib import Path

import pytest
from dnslib import DNSRecord

from harness import status_of
from lab.network import ALLOWED, DENIED, SCRIPTED
from lab.scripted import answer
from lab.system import wait_for
from service import Daemon

ASKERS = (Path(__file__).parents[1] / "clients/askers.py").read_text()
POLICY = {"allow": ["*.slow.test:7"], "dns": {"upstream": [SCRIPTED.v4]}}
FIRST_UID = 0x70000000


class SlowUpstream:
    """Answers each query with ALLOWED.v4, after `delay`. The delays overlap."""

    def __init__(self, far):
        self.delay, self.asked, self._timers = 0.3, 0, []
        with far.entered():
            self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((SCRIPTED.v4, 53))
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        while (received := self._socket.recvfrom(4096))[0]:
            message, client = received
            self.asked += 1
            reply = answer(DNSRecord.parse(message), ALLOWED.v4).pack()
            self._timers.append(threading.Timer(self.delay, self._socket.sendto, (reply, client)))
            self._timers[-1].start()

    def stop(self):
        self._socket.sendto(b"", (SCRIPTED.v4, 53))
        self._thread.join()
        for timer in self._timers:
            timer.join()
        self._socket.close()


@pytest.fixture
def slow(far):
    server = SlowUpstream(far)
    yield server
    server.stop()


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


def resolver_of(daemon_pid, other_than=None):
    """The pid of the daemon's only child, once that is confined."""
    def confined():
        children = Path(f"/proc/{daemon_pid}/task/{daemon_pid}/children").read_text().split()
        return [int(pid) for pid in children
                if int(pid) != other_than and status_of(pid, "CapBnd") == "0" * 16
                and status_of(pid, "Seccomp_filters") > status_of(daemon_pid, "Seccomp_filters")]

    [pid] = wait_for(confined, "the resolver process")
    return pid


def asking(box, **threads):
    box.eval(ASKERS)
    box.eval(f"askers = Askers({box.pid()}, **{threads}); askers.go_on()")
    return box


def guarded(work, **how):
    work.attach(policy=POLICY)
    return work.probe(**how)


def test_the_resolver_process_has_nothing(own_postern, workload, slow):
    daemon = Daemon(own_postern)
    with daemon:
        daemon.stop()
        daemon.start(env={"SECRET": "of the daemon"})
        pid = resolver_of(daemon.process.pid)
        process = Path(f"/proc/{pid}")
        box = guarded(workload())
        box.eval(ASKERS)
        assert box.ask_once("a.slow.test") == ALLOWED.v4

        status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())
        assert status["Name"] == "postern-resolve"
        assert set(status["Uid"].split() + status["Gid"].split()) == {str(FIRST_UID + pid)}
        assert status["Groups"].split() == []
        for kind in "Inh", "Prm", "Eff", "Bnd", "Amb":
            assert int(status[f"Cap{kind}"], 16) == 0
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert (process / "mem").stat().st_uid == 0, "it is dumpable"
        for directory in "root", "cwd", "root/..":
            assert os.listdir(process / directory) == []
        assert os.statvfs(process / "root").f_flag & os.ST_RDONLY
        assert b"SECRET" not in (process / "environ").read_bytes()
        assert "bpf" not in (process / "maps").read_text().replace("libbpf", "")
        # Its two channels and its event loop; standard error, and libevent's pipe for signals.
        assert sorted(os.readlink(fd).split(":[")[0] for fd in (process / "fd").iterdir()) == [
            "anon_inode", "pipe", "pipe", "pipe", "socket", "socket"]

        os.kill(pid, signal.SIGSTOP)  # so that it cannot notice by itself
        daemon.kill()
        wait_for(lambda: not process.exists(), "it to die with the daemon")


def test_a_killed_resolver_process_loses_no_lookup(daemon, workload, slow, wire, tmp_path):
    daemon.stop()
    binary = Path(shutil.copy(daemon.postern.binary, tmp_path / "replaced"))
    daemon.start(binary=binary)
    binary.unlink()
    binary.write_text("a later version")
    work = workload()
    box = asking(guarded(work), udp=16)
    assert work.status()["problems"] == []

    pid = None
    for _ in range(3):
        pid = resolver_of(daemon.process.pid, other_than=pid)
        box.eval("askers.go_on(); askers.go_on()")
        os.kill(pid, signal.SIGKILL)
        assert box.tcp(DENIED.v4) == "EPERM"
    box.eval("askers.go_on()")
    assert box.eval("askers.finish()") == [ALLOWED.v4]
    assert box.tcp(ALLOWED.v4) == "ok" and wire.packets(*DENIED) == []
    assert daemon.metrics()["postern_resolver_restarts_total"] == 3
    [notice] = daemon.postern.logged(notice="resolver-restarted")
    [problem] = work.status()["problems"]
    assert "signal 9" in notice["message"] and "signal 9" in problem


def test_a_hung_resolver_process_is_replaced(daemon, workload, slow):
    slow.delay = 0
    work = workload()
    box = guarded(work)
    box.eval(ASKERS)
    os.kill(resolver_of(daemon.process.pid), signal.SIGSTOP)
    box.eval("askers = Askers(0, udp=1)")
    assert work.status()["state"] == "active", "the daemon does not wait for it"
    box.eval("askers.go_on()")
    assert set(box.eval("askers.finish()")) <= {ALLOWED.v4, "code 2"}
    assert box.ask_once("later.slow.test") == ALLOWED.v4
    assert "stopped responding" in work.status()["problems"][0]


def test_a_query_that_nobody_waits_for_is_still_logged(postern):
    result = postern.python(ASKERS + """
sock = socket.socket(type=socket.SOCK_DGRAM)
for number in range(100):
    sock.sendto(_query(f"n{number}.denied.test"), ("192.0.2.99", 53))
""", allow=["allowed.test"])
    assert sum(event["count"] for event in result.denials) == 100


@pytest.fixture
def everywhere(daemon, workload, guests):
    """Probes in a cgroup, in the daemon's network namespace and in another; and on a link."""
    return [guarded(workload()), guarded(workload(), netns=guests.add()),
            guarded(workload(guest=guests.add()))]


def test_a_graceful_restart_loses_no_lookup(daemon, everywhere, slow, tmp_path):
    boxes = [asking(box, udp=8, tcp=tcp) for box, tcp in zip(everywhere, (2, 2, 0))]
    for binary in None, shutil.copy(daemon.postern.binary, tmp_path / "postern-next"):
        daemon.stop()
        daemon.start(binary=binary)
        for box in boxes:
            box.eval("askers.go_on()")
    assert [box.eval("askers.finish()") for box in boxes] == [[ALLOWED.v4]] * 3
    assert not (daemon.postern.state / "queries.saved").exists()
    assert daemon.postern.logged(notice="lookups-dropped") == []


def test_a_service_takes_over_the_lookups_of_an_on_demand_daemon(own_postern, slow):
    box = asking(own_postern.sandbox(policy=POLICY), udp=8, tcp=2)
    with Daemon(own_postern):
        box.eval("askers.go_on()")
        assert box.eval("askers.finish()") == [ALLOWED.v4]


def test_lookups_made_after_a_kill_wait_for_the_next_daemon(daemon, everywhere, slow):
    for box in everywhere:
        box.eval(ASKERS)
    daemon.kill()
    for number, box in enumerate(everywhere):
        box.eval(f"askers = Askers({number}, udp=8)")
    assert slow.asked == 0
    daemon.start()
    for box in everywhere:
        box.eval("askers.go_on()")
    assert [box.eval("askers.finish()") for box in everywhere] == [[ALLOWED.v4]] * 3
