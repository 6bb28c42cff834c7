"""A kernel that really lacks something. These change the kernel, so only a guest runs them."""

import time
from pathlib import Path

import pytest
from harness import pick
from lacks import assert_lacks_are_named, assert_unaborted_connections_stop
from service import ANY_CDN, Daemon
from streams import Stream

from lab.network import ALLOWED, CDN, DENIED
from lab.scripted import answer
from lab.system import sh, wait_for

AUTOLOADER = Path("/proc/sys/kernel/modprobe")
GUEST_MODPROBE = "/modprobe"  # from tools/vm/init


@pytest.fixture(autouse=True)
def only_in_a_guest():
    assert AUTOLOADER.read_text().strip() == GUEST_MODPROBE, "this is not a test guest"


@pytest.fixture
def only_diag_modules(only_in_a_guest, world):
    """Leaves just the named ones loaded, and has the kernel load no more."""

    def keep(*modules):
        for module in "udp_diag", "tcp_diag", "inet_diag":
            if Path("/sys/module", module).exists():
                sh("rmmod", module)
        for module in modules:
            sh(GUEST_MODPROBE, module)
        AUTOLOADER.write_text("\n")

    yield keep
    AUTOLOADER.write_text(GUEST_MODPROBE)


def assert_a_socket_from_outside_is_a_gap(workload, kind):
    work = workload()
    Stream(outsider := workload().probe(), ALLOWED.v4, kind=kind)
    (work.path / "cgroup.procs").write_text(str(outsider.pid()))
    sandbox = work.attach(allow=[ALLOWED.v4])
    assert sandbox["coverage"] == "partial" and "cannot tell" in sandbox["warnings"][0]
    outsider.finish()
    Stream(work.probe(), ALLOWED.v4, kind=kind)
    assert work.status()["coverage"] == "full"


def assert_an_open_socket_keeps_its_address(daemon, work, upstream, kind):
    """The daemon removes expired addresses once a minute, unless a socket uses them."""
    upstream.script = lambda query: answer(query, CDN.v4, ttl=1)
    work.attach(policy={"allow": ANY_CDN, "dns": {"upstream": [upstream.address]}})
    box = work.probe()
    stream = Stream(box, "held.cdn.test", kind=kind)
    upstream.script = lambda query: answer(query, DENIED.v4, ttl=1)
    assert box.resolve("idle.cdn.test") == [DENIED.v4]

    def has_cleaned():
        time.sleep(1)
        return len(daemon.status(work.name)["learned"]) < 2

    wait_for(has_cleaned, "expired addresses to be removed", seconds=180)
    daemon.change(work.name, "grant", {"entry": ALLOWED.v4, "for": "1h"})
    assert stream.works() and box.udp(CDN.v4) == "EPERM"


def test_without_udp_diag(only_diag_modules, own_postern, workload, upstream, wire):
    only_diag_modules("tcp_diag")
    with Daemon(own_postern, "--min-ttl=10s") as daemon:
        assert_lacks_are_named(own_postern, wire, "udp_diag")

        work = workload()
        work.attach(allow=[ALLOWED.v4])
        box = work.probe()
        daemon.change(work.name, "grant", {"entry": DENIED.v4, "for": "1h"})
        kept, datagrams = (Stream(box, to.v4, kind="SOCK_DGRAM") for to in (ALLOWED, DENIED))
        stream = Stream(box, DENIED.v4)
        assert daemon.change(work.name, "revoke", {"entry": DENIED.v4})["cut"] == 1
        assert stream.is_cut() and kept.works()
        assert datagrams.send(b"after the revoke") == "EPERM"
        assert not wire.carried(b"after the revoke")

        assert_a_socket_from_outside_is_a_gap(workload, "SOCK_DGRAM")
        assert_an_open_socket_keeps_its_address(daemon, workload(), upstream, "SOCK_DGRAM")


def test_without_inet_diag(only_diag_modules, own_postern, workload, wire):
    only_diag_modules()
    with Daemon(own_postern) as daemon:
        assert_lacks_are_named(own_postern, wire, "tcp_diag", "udp_diag", "abort")
        assert_unaborted_connections_stop(daemon, workload(), wire)
        assert_a_socket_from_outside_is_a_gap(workload, "SOCK_STREAM")
        assert "cannot list the connections" not in own_postern.daemon_log.text()


def test_under_lockdown(own_postern, wire, tmp_path):
    """Lockdown cannot be lifted, so this test comes last."""
    sh("unshare", "--mount", "sh", "-ec",
       'mount -t securityfs none "$0"; echo confidentiality >"$0/lockdown"', tmp_path)
    with Daemon(own_postern):
        denials = assert_lacks_are_named(own_postern, wire, "probe_read")
    assert set(pick(denials, "addr", "comm", "pid")) == {(DENIED.v4, "python3", None)}
