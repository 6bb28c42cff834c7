"""`run` as a stand-in for its command: statuses, the summary, sudo and cleaning up."""

import json
import os
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import leaks
from harness import AS_USER, PATIENCE, PYTHON, pick, status_of
from lab.network import ALLOWED, DENIED
from lab.system import wait_for
from lab.world import UID, USER

DIAL = f"""
import socket
for _ in range(3):
    socket.socket().connect_ex(("{DENIED.v4}", 7))
"""


@pytest.mark.parametrize("command, status", [
    (["true"], 0), (["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -TERM $$"], 143),
    (["no-such-command"], 127), (["./no-such-file"], 127), (["/etc/passwd"], 126)])
def test_the_status_is_the_commands(postern, caller, command, status):
    assert postern.run(*command, **caller).status == status


def test_input_and_output_are_untouched_and_a_clean_run_is_silent(postern, caller):
    result = postern.run("sh", "-c", "cat; echo warning >&2", input="one\ntwo", **caller)
    assert (result.stdout, result.stderr) == ("one\ntwo", "warning\n")
    assert pick(result.events, "notice") == [("attach",), ("detach",)]


@pytest.mark.parametrize("options, said", [
    (["--allow", "10.0.5"], "10.0.5"), (["-p", "/no/such.yaml"], "/no/such.yaml"),
    (["--user", "no-such-user"], "no-such-user"), (["--user", "4294967295"], "4294967295"),
    (["--frobnicate"], "--frobnicate")])
def test_bad_usage_runs_nothing_and_starts_no_daemon(own_postern, options, said):
    result = own_postern.run("echo", "started", options=options)
    assert (result.status, result.stdout) == (2, "")
    assert said in result.stderr
    assert not own_postern.state.exists()


def test_the_summary_says_what_to_add(postern):
    script = DIAL + "socket.socket(socket.AF_INET6).connect_ex(('2001:db8:1::20', 7))"
    result = postern.python(script, options=["--name", "job-7"])
    heading, first, second, advice = result.stderr.splitlines()
    assert (result.status, heading) == (0, "postern: denied 4 attempts:")
    assert first.split() == ["3", f"{DENIED.v4}:7", "address-not-allowed", "by", "python3"]
    assert second.split()[:2] == ["1", f"[{DENIED.v6}]:7"]
    assert advice.endswith(f"--allow {DENIED.v4}:7 --allow '[{DENIED.v6}]:7'")
    assert {event["sandbox"] for event in result.events} == {"job-7"}
    assert postern.python(script, options=shlex.split(advice.split("add:")[1])).stderr == ""


@pytest.mark.parametrize("script, how, status", [
    (DIAL, {}, 3),
    (DIAL, {"policy": {"mode": "audit", "allow": []}}, 3),
    (DIAL + "exit(9)", {}, 9),
    (DIAL, {"allow": [DENIED.v4]}, 0),
    (DIAL, {"policy": {"deny": [{"to": DENIED.v4, "quiet": True}]}}, 0)],
    ids=["denied", "audit", "failed", "allowed", "quiet"])
def test_fail_on_deny(postern, script, how, status):
    assert postern.python(script, options=["--fail-on-deny"], **how).status == status


def test_a_log_that_cannot_be_written_fails_the_run(postern, tmp_path):
    result = postern.run("true", options=["--log", "/dev/full"])
    assert result.status == 125 and "incomplete" in result.stderr
    (tmp_path / "link").symlink_to(tmp_path / "target")
    result = postern.run("echo", "started", options=["--log", tmp_path / "link"])
    assert (result.status, result.stdout) == (125, "")
    assert not (tmp_path / "target").exists()


def test_a_proxy_variable_draws_a_warning_without_its_value(postern):
    stderr = postern.run("true", env={"https_proxy": "http://me:secret@proxy.test"}).stderr
    assert "https_proxy is set" in stderr and "secret" not in stderr


def test_run_inside_run_is_refused(postern):
    result = postern.run(postern.binary, "run", "--", "echo", "started")
    assert (result.status, result.stdout) == (125, "")
    assert "already inside" in result.stderr


def test_a_network_socket_as_standard_output_is_refused(postern, wire):
    with socket.create_connection((DENIED.v4, 7)) as network:
        done = subprocess.run([postern.binary, "run", "--", "echo", "smuggled"], stdout=network,
                              stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 125 and "standard output is a network socket" in done.stderr
    assert not wire.carried(b"smuggled")


def test_user_sets_the_identity_and_the_home(postern):
    result = postern.run("sh", "-c", "id -u; id -G; echo $USER $HOME", options=["--user", USER])
    assert result.stdout.split() == [str(UID), str(UID), USER, f"/run/lab/{USER}"]
    assert postern.run("id", "-G", options=["--user", "5000:5001"]).stdout == "5001\n"


def test_sudo_gives_the_command_all_that_the_caller_had(own_postern, sudoers, tmp_path):
    sudoers()
    reader, writer = os.pipe()
    env = {"API_KEY": "hunter2\n\udcff", "PYTHONPATH": "/venv", "LD_LIBRARY_PATH": "/venv/lib"}
    box = own_postern.sandbox(allow=[ALLOWED.v4], env=env, cwd=tmp_path, umask=0o027,
                              pass_fds=[writer], **AS_USER)
    os.close(writer)
    assert box.eval("os.getresuid(), os.getresgid(), os.getgroups(), os.umask(0), os.getcwd()") == [
        [UID] * 3, [UID] * 3, [4300, 4301], 0o027, str(tmp_path)]
    theirs = box.eval("dict(os.environ)")
    assert theirs.items() >= {**os.environ, **env}.items() and "SUDO_UID" not in theirs
    assert box.eval(f"os.write({writer}, b'token')") == 5
    assert os.read(reader, 10) == b"token"
    os.close(reader)
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")

    root = status_of(box.pid(), "PPid")
    for pid in root, own_postern.daemon_pid():
        assert b"hunter2" not in b"".join(
            Path(f"/proc/{pid}", name).read_bytes() for name in ("environ", "cmdline"))
    assert pick(box.finish().denials, "uid") == [(UID,)]


def test_sudo_lends_root_to_neither_the_log_nor_the_policy(postern, sudoers, tmp_path):
    sudoers()
    (secret := tmp_path / "secret").write_text("allowed.test\n")
    secret.chmod(0o600)
    for option, status in ("--log", 125), ("-p", 2):
        result = postern.run("echo", "started", options=[option, secret], **AS_USER)
        assert (result.status, result.stdout) == (status, "")
        assert "Permission denied" in result.stderr
    assert secret.read_text() == "allowed.test\n"


def test_a_policy_on_standard_input_passes_through_sudo(postern, caller):
    result = postern.cli("run", "-p", "-", "--fail-on-deny", "--", PYTHON, "-c", DIAL,
                         input=json.dumps({"allow": [DENIED.v4]}), cwd="/", **caller)
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize("env, said", [({}, "did not grant"), ({"PATH": "/none"}, "install sudo")])
def test_without_root_nothing_runs(postern, etc, env, said):
    etc("sudoers", "Defaults !fqdn, !authenticate, !mail_no_user\nroot ALL=(ALL) ALL\n")
    result = postern.run("/bin/echo", "started", env=env, **AS_USER)
    assert (result.status, result.stdout) == (125, "")
    assert said in result.stderr


def test_orphans_are_reaped(postern):
    script = "pid=$(sh -c 'true & echo $!'); for _ in $(seq 999); do" \
        " [ -e /proc/$pid ] || exit 0; sleep 0.01; done; exit 1"
    assert postern.run("sh", "-c", script).status == 0


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL],
                         ids=["exit", "interrupt", "kill"])
def test_nothing_is_left_and_nothing_was_unguarded(own_postern, caller, far, wire, ending):
    before = leaks.inventory(far)
    box = own_postern.sandbox(allow=[ALLOWED.v4], **caller)
    assert box.tcp(ALLOWED.v4) == "ok"
    box.eval(f"""
        import time
        reader, writer = os.pipe()
        if not os.fork():
            os.setsid()
            os.write(writer, attempt(udp, "{DENIED.v4}").encode())
            for _ in range(100000):
                attempt(udp, "{DENIED.v4}")
                time.sleep(0.0001)
            os._exit(0)
        assert os.read(reader, 9) == b"EPERM"
    """)
    if ending:
        box.process.send_signal(ending)
        box.process.wait(PATIENCE)
    assert box.finish().status == {None: 0, signal.SIGINT: 130, signal.SIGKILL: -9}[ending]
    leaks.assert_none_since(before, far)
    assert not list(own_postern.pins.glob("*/*"))
    assert wire.packets(DENIED.v4) == []


def test_the_command_outlives_a_killed_daemon(own_postern, wire, fresh_name):
    box = own_postern.sandbox(allow=["*.cdn.test:7", ALLOWED.v4], options=["--fail-on-deny"])
    os.kill(first := own_postern.daemon_pid(), signal.SIGKILL)
    assert box.tcp(ALLOWED.v4) == "ok"
    wait_for(lambda: own_postern.daemon_pid() not in (None, first), "a new daemon")
    assert box.tcp(fresh_name()) == "ok"
    result = box.finish()
    assert (result.status, result.stderr) == (0, "")
