"""Where a daemon that a command starts lives. hosts/guest_systemd.py has the case of systemd."""

import json
import os
import shlex

import pytest
from harness import PROBE, Postern, Sandbox, cgroup_of

from lab.network import ALLOWED, DENIED
from lab.world import USER


@pytest.fixture
def shell(own_postern):
    """`shell(work, script)` runs the script in that cgroup, with a `postern` that has no daemon
    yet. The shell then becomes a probe."""
    boxes = []

    def start(work, script, instance=own_postern, prefix=()):
        join = 'echo $$ >"$0/cgroup.procs" && exec "$@"'
        script = f"set -e; {{ {script}; }} >&2; exec {shlex.join(PROBE)}"
        boxes.append(Sandbox(["sh", "-c", join, work.path, *prefix, "sh", "-c", script],
                             env={**os.environ, **instance.env, "P": str(instance.binary)}))
        assert boxes[-1].readline() == "ready"
        return boxes[-1]

    yield start
    for box in boxes:
        box.stop()


def test_a_shell_attaches_itself_and_ends_without_the_daemon(own_postern, workload, shell, wire):
    work, other = workload(), workload()
    box = shell(work, "$P attach --pid $$ --allow allowed.test:7")
    assert (box.tcp("allowed.test", 7), box.tcp(DENIED.v4, 7)) == ("ok", "EPERM")
    assert wire.packets(DENIED.v4) == []
    daemon = own_postern.daemon_pid()
    assert cgroup_of(daemon) == cgroup_of(1)

    other.attach(allow=["allowed.test:7"])
    work.remove()
    assert other.probe().tcp("allowed.test", 7) == "ok"
    assert own_postern.daemon_pid() == daemon


def test_each_instance_leaves_the_cgroup(own_postern, workload, shell, binary, tmp_path):
    work, other, second = workload(), workload(), Postern(binary, tmp_path / "second")
    shell(work, f"$P attach --cgroup {other.path} --name other", second)
    box = shell(work, f"$P attach --pid $$ --allow {ALLOWED.v4}")
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert cgroup_of(second.daemon_pid()) == cgroup_of(own_postern.daemon_pid()) != work.path
    second.json("detach", "other")
    second.wait_for_daemon_exit()
    second.check_daemon_log()


def test_a_daemon_that_cannot_move_says_so_and_serves(own_postern, workload, shell):
    work, other = workload(), workload()
    shell(work, f"mount -o bind,ro {cgroup_of(1)} {cgroup_of(1)}; "
                f"$P attach --cgroup {other.path} --name other --allow allowed.test:7",
          prefix=["unshare", "--mount"])
    assert cgroup_of(own_postern.daemon_pid()) == work.path
    assert "cannot move the daemon" in own_postern.daemon_log.text()
    assert other.probe().tcp("allowed.test", 7) == "ok"
    own_postern.json("detach", "other")
    own_postern.wait_for_daemon_exit()


@pytest.mark.parametrize("terminal", [False, True])
def test_a_passing_sudo_is_no_gap(own_postern, workload, shell, sudoers, tmp_path, terminal):
    sudoers("use_pty", "env_keep+=POSTERN_DIR")
    work, answers = workload(), tmp_path / "answers"
    answers.mkdir()
    answers.chmod(0o777)
    script = (f"sudo $P attach --pid $$ --name me --allow {ALLOWED.v4} --json >{answers}/attach; "
              f"sudo $P status me --json >{answers}/status; "
              f"sudo sh -c '$0 status me --json; :' $P >{answers}/under-root")
    if terminal:
        script = f"SHELL=/bin/sh script -qec {shlex.quote(script)} /dev/null </dev/null"
    box = shell(work, script,
                prefix=["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"])
    attach, status, under_root = (json.loads((answers / name).read_text())
                                  for name in ("attach", "status", "under-root"))
    assert (attach["coverage"], attach["warnings"], status["gaps"]) == ("full", [], [])
    assert "is privileged" in under_root["gaps"][0]
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
