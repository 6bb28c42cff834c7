"""What `ls` tells of a `run`, and of a sandbox with a problem."""

import os
import re
import signal

import pytest

from harness import AS_USER, pick
from lab.system import wait_for
from service import Daemon

WAIT = ["sh", "-c", "echo ready; read -r _"]


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


def test_a_run_is_told_by_its_command_user_and_start(own_postern, sudoers):
    sudoers()
    for words, how in [(["--token=hunter2"], AS_USER), (["\x1b[2J", "\u00e9" * 9000, "x"], {}),
                       ([], {"options": ["--user=4999:4999"]})]:
        assert own_postern.start(*WAIT, *words, **how).readline() == "ready"
    listed = own_postern.json("ls")["sandboxes"]
    assert pick(listed, "user", "command") == [
        ("tester", [*WAIT, "--token=hunter2"]),
        ("root", [*WAIT, "\x1b[2J", "\u00e9" * 495 + "..."]), ("4999", WAIT)]

    def targets():
        heading, *rows = own_postern.cli("ls", env={"TZ": "UTC"}).stdout.splitlines()
        return [row[heading.index("TARGET"):] for row in rows]

    first, second, _ = before = targets()
    assert first == (f"tester since {listed[0]['started'][11:19]}: "
                     "sh -c 'echo ready; read -r _' '--token=hunter2'")
    assert re.fullmatch(r"root since \S+ sh -c .* '\\x1b\[2J' '\u00e9{9,20}\.\.\.", second)
    assert "--token=hunter2" in own_postern.cli("status", listed[0]["id"]).stdout

    os.kill(pid := own_postern.daemon_pid(), signal.SIGKILL)
    wait_for(lambda: own_postern.daemon_pid() not in (None, pid), "a run to start another daemon")
    assert targets() == before
    assert "hunter2" not in f"{own_postern.logged()}{own_postern.daemon_log.text()}"
    holders = [path for path in own_postern.state.glob("*.json") if "hunter2" in path.read_text()]
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}


def test_a_broken_watched_policy_is_marked_until_it_is_mended(daemon, own_postern, workload,
                                                              tmp_path):
    def states():
        return [row.split()[2] for row in own_postern.cli("ls").stdout.splitlines()[1:]]

    policy = tmp_path / "policy.yaml"
    policy.write_text("allow: [a.test]")
    first, second = workload(), workload()
    first.attach(policy=policy, options=["--watch"])
    second.attach(policy=policy)
    assert states() == ["active", "active"]

    policy.write_text("allow: [a.test:99999]")
    first.wait_for_event(notice="reload-failed")
    assert states() == ["active!", "active"]
    broken, sound = own_postern.json("ls")["sandboxes"]
    [problem] = broken["problems"]
    assert "99999" in problem and (broken["state"], sound["problems"]) == ("active", [])
    result = own_postern.cli("ls")
    assert (result.status, result.stderr) == (0, f"postern: {first.name}: {problem}\n")

    daemon.kill()
    daemon.start()
    wait_for(lambda: len(first.events(notice="reload-failed")) == 2, "the next daemon to try it")
    assert states() == ["active!", "active"]

    policy.write_text("allow: [b.test]")
    first.wait_for_event(notice="reload")
    assert states() == ["active", "active"] and own_postern.cli("ls").stderr == ""
