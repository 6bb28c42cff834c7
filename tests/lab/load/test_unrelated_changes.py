"""A change on the host touches only the sandboxes that it concerns."""

import re
import signal
from pathlib import Path

import pytest

from lab.network import ALLOWED, CDN
from lab.system import sh, wait_for
from service import Daemon, strace

BYSTANDERS = 10


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


def records_of(daemon, work):
    """Each commit writes the sandbox's record anew."""
    return {(path.name, path.stat().st_mtime_ns) for path in daemon.postern.state.glob("*.json")
            if f'"{work.name}"' in path.read_text()}


def test_an_edit_of_the_hosts_file_commits_no_bystander(daemon, workload, etc):
    concerned, bystander = workload(), workload()
    concerned.attach(allow=["added.test:7"])
    bystander.attach(allow=["allowed.test:7"])
    box, other = concerned.probe(), bystander.probe()
    assert (box.tcp("added.test"), other.tcp("allowed.test")) == ("EAI_NONAME", "ok")
    before = records_of(daemon, bystander)

    etc("hosts", Path("/etc/hosts").read_text() + f"{CDN.v4} added.test\n")
    wait_for(lambda: box.tcp("added.test") == "ok", "the new name to be allowed")
    assert (other.tcp("added.test"), other.tcp(ALLOWED.v4)) == ("EPERM", "ok")
    assert records_of(daemon, bystander) == before

    daemon.change(bystander.name, "grant", {"entry": "added.test:7", "for": "1m"})
    assert records_of(daemon, bystander) != before


def test_taps_that_nobody_holds_rescan_no_bystander(daemon, workload, guests, tmp_path):
    control, *bystanders = [workload() for _ in range(1 + BYSTANDERS)]
    for work in control, *bystanders:
        work.probe()
        work.attach()

    # `ip` holds each tap for a moment, and the daemon would rightly look for that holder.
    daemon.process.send_signal(signal.SIGSTOP)
    guests.undo.callback(daemon.process.send_signal, signal.SIGCONT)
    for number in range(10):
        guests.undo.callback(guests.remove_device, f"unrelated{number}")
        sh("ip", "tuntap", "add", f"unrelated{number}", "mode", "tap")
    with strace(tmp_path / "trace", "-e", "trace=openat", "-p", daemon.process.pid):
        daemon.process.send_signal(signal.SIGCONT)
        daemon.names()  # by its answer, the daemon has read the link messages
        daemon.change(control.name, "scan")
    listed = re.findall(r"/(w\d+)/cgroup\.(?:threads|procs)>", (tmp_path / "trace").read_text())
    assert control.name in listed
    # Slow periodic work may visit a few of them meanwhile.
    assert len(set(listed) - {control.name}) < BYSTANDERS
