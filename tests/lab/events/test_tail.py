"""`postern tail`, the log's rotation, and `run`'s record across a daemon's death."""

import gzip
import json
import os
import pty
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from harness import Running, pick, total
from lab.network import ALLOWED, DENIED
from lab.system import sh, wait_for


def stored(postern, *words):
    result = postern.cli("tail", "--no-follow", "--json", *words)
    assert (result.status, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


@contextmanager
def background(postern, *words):
    running = Running([postern.binary, *words], env={**os.environ, **postern.env})
    try:
        yield running
    finally:
        running.process.send_signal(signal.SIGCONT)
        running.process.terminate()
        assert running.stop() == ""


@contextmanager
def daemon(postern, *words):
    with background(postern, "daemon", *words) as running:
        wait_for(postern.daemon_pid, "the daemon")
        try:
            yield running
        finally:
            postern.stop_commands()


def follower(postern, *words):
    return background(postern, "tail", "--json", "--since", "1h", *words)


def read_until(tail, **fields):
    events = [json.loads(tail.readline())]
    while not fields.items() <= events[-1].items():
        events.append(json.loads(tail.readline()))
    return events


def knock(box, ports):
    assert box.eval(f"[attempt(tcp, {DENIED.v4!r}, port) for port in {ports!r}]") == [
        "EPERM"] * len(ports)


def ports(events):
    return sorted(event["port"] for event in events if event["verdict"] == "deny")


def kill_daemon(postern):
    os.kill(postern.daemon_pid(), signal.SIGKILL)
    wait_for(lambda: not postern.daemon_pid(), "the daemon to die")


def write_log(postern, *events):
    postern.logs.mkdir(exist_ok=True)
    (postern.logs / "events.jsonl").write_text("".join(
        json.dumps({"time": "2020-01-05T10:00:00.123Z", **event}) + "\n" for event in events))


DENIAL = {"sandbox": "job", "sandbox_id": "0000000a", "verdict": "deny", "proto": "tcp",
          "reason": "port-not-allowed", "name": "secret.example.test", "port": 22, "pid": 7,
          "comm": "ssh\x1b[2J", "count": 3, "hint": "allow secret.example.test:22"}


def test_filters_need_no_daemon_and_start_none(own_postern):
    assert stored(own_postern) == []
    write_log(own_postern, {**DENIAL, "port": 1}, {**DENIAL, "port": 2, "verdict": "quiet"},
              {**DENIAL, "port": 3, "sandbox": "other", "sandbox_id": "0000000b"},
              {**DENIAL, "port": 4, "reason": "expired", "time": "2020-01-05T11:00:00.000Z"})
    for words, expected in {
        "": [1, 3, 4], "--all": [1, 2, 3, 4], "job": [1, 4], "0000000b": [3], "nobody": [],
        "--verdict quiet,allow": [2], "--reason expired": [4], "--since 1h": [],
        "--since 2020-01-05T12:00+01:00": [4],
    }.items():
        assert [event["port"] for event in stored(own_postern, *words.split())] == expected
    for words in "--since soon", "--verdict denied", "--reason=", "a b":
        assert own_postern.cli("tail", *words.split()).status == 2
    assert not own_postern.socket.exists()


def test_after_resumes_behind_an_event(own_postern):
    box = own_postern.sandbox()
    knock(box, [1, 2, 3])
    wait_for(lambda: ports(stored(own_postern)) == [1, 2, 3], "the denials")
    first, *rest = stored(own_postern, "--verdict=deny")
    assert stored(own_postern, "--verdict=deny", "--after", first["seq"]) == rest
    with background(own_postern, "tail", "--json", "--reason=address-not-allowed", "--after",
                    first["seq"]) as tail:
        knock(box, [4])
        assert read_until(tail, port=4)[:-1] == rest
    result = own_postern.cli("tail", "--no-follow", "--after=1")
    assert result.stdout and "does not reach back to seq 1" in result.stderr
    for bad in "", "-1", "1x", "9" * 30:
        assert own_postern.cli("tail", f"--after={bad}").status == 2


def test_a_pipe_gets_plain_text_and_redaction(own_postern):
    write_log(own_postern, DENIAL)
    assert own_postern.cli("tail", "--no-follow", "--redact").stdout == (
        "2020-01-05T10:00:00.123Z job deny tcp [redacted].example.test:22 port-not-allowed "
        "ssh\\x1b[2J[7] x3 hint: allow [redacted].example.test:22\n")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_columns(own_postern, no_color):
    write_log(own_postern, DENIAL, {**DENIAL, "sandbox": "longer", "name": "a.test"})
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb") as terminal:
        subprocess.run([own_postern.binary, "tail", "--no-follow"], stdout=terminal, check=True,
                       env={**own_postern.env, "NO_COLOR": no_color, "TERM": "xterm"})
        os.write(theirs, b"$")
        text = ""
        while not text.endswith("$"):
            text += screen.read(4096).decode()
    plain = re.sub(r"\x1b\[[\d;]*m", "", text)
    assert "\x1b" not in plain and (plain == text) == bool(no_color)
    first, second = (line for line in plain.splitlines() if "deny" in line)
    assert first.index("deny") == second.index("deny")
    assert first.index("port-not") == second.index("port-not")


def test_readers_see_each_event_once_across_rotations_and_daemons(own_postern):
    small = "--log-size", "4KiB", "--log-keep", "1000"
    with follower(own_postern, "job") as early:
        with daemon(own_postern, *small):
            box = own_postern.sandbox(options=["--name", "job"])
            knock(box, range(101, 201))
            with follower(own_postern, "job") as late:
                knock(box, range(201, 301))
                seen = read_until(late, port=300)
                os.kill(own_postern.daemon_pid(), signal.SIGKILL)
                knock(box, range(301, 401))
                result = box.finish()
                seen += read_until(late, notice="detach")
        assert read_until(early, notice="detach") == seen
    assert ports(seen) == list(range(101, 401))
    assert seen == stored(own_postern, "job") == result.events
    own_postern.wait_for_daemon_exit()
    archives = list(own_postern.logs.glob("events.jsonl.*"))
    assert len(archives) > 5
    assert all(0 < len(gzip.decompress(path.read_bytes())) <= 4096 for path in archives)


def test_without_since_only_new_events_come(postern):
    box = postern.sandbox(options=["--name", "fresh"])
    knock(box, [1])
    wait_for(lambda: postern.logged(port=1), "the old denial")
    with background(postern, "tail", "fresh", "--json") as tail:
        wait_for(lambda: f"pid={tail.process.pid}," in sh("ss", "-Hxp"), "tail to connect")
        knock(box, [2])
        assert json.loads(tail.readline())["port"] == 2


def test_a_stalled_reader_holds_up_nothing_and_misses_nothing(own_postern):
    """Sends more than the 4 MiB that the daemon queues for a reader."""
    zone = ".".join(["x" * 60] * 3) + ".test"
    with daemon(own_postern, "--log-size", "1MiB"), follower(own_postern) as tail:
        boxes = [own_postern.sandbox() for _ in range(4)]
        knock(boxes[0], [1])
        seen = read_until(tail, port=1)
        tail.process.send_signal(signal.SIGSTOP)
        for batch in range(1000):
            if (own_postern.logs / "events.jsonl.5.gz").exists():
                break
            boxes[batch % 4].eval(
                f"for i in range(200): attempt(resolve, f'n{batch}-{{i}}.{zone}.', 2)")
        else:
            pytest.fail("the log did not reach 5 MiB")
        for box in boxes:
            box.finish()
        expected = stored(own_postern)
        tail.process.send_signal(signal.SIGCONT)
        with open(tail.process.stdout.fileno(), closefd=False) as lines:
            while seen[-1] != expected[-1]:
                seen.append(json.loads(lines.readline()))
        assert seen == expected


def test_a_full_disk_hides_no_live_event_and_loses_none(own_postern):
    own_postern.logs.mkdir()
    filler = own_postern.logs / "filler"
    sh("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", own_postern.logs)
    try:
        with daemon(own_postern, "--log-size", "8KiB", "--log-keep", "100"):
            box = own_postern.sandbox()
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(2 << 20))
            knock(box, range(101, 201))
            wait_for(lambda: b'"port":200,' in box._log.read_bytes(), "run to hear of them")
            assert len(stored(own_postern)) < 50
            with follower(own_postern) as tail:
                knock(box, [201])
                assert ports(read_until(tail, port=201)) == list(range(101, 202))
            filler.unlink()
            wait_for(lambda: ports(stored(own_postern)) == list(range(101, 202)), "the log")
    finally:
        sh("umount", "--recursive", "--lazy", own_postern.logs)


def test_run_records_the_denials_made_while_no_daemon_ran(own_postern, wire):
    box = own_postern.sandbox(allow=[ALLOWED.v4])
    knock(box, [1])
    wait_for(lambda: own_postern.logged(port=1), "the first denial")
    box.process.send_signal(signal.SIGSTOP)
    kill_daemon(own_postern)
    knock(box, [2, 3, 3])
    assert box.tcp(ALLOWED.v4, 7) == "ok"
    box.process.send_signal(signal.SIGCONT)
    result = box.finish()
    assert wire.packets(DENIED.v4) == []
    assert total(result.denials) == 4
    assert result.events == own_postern.logged(sandbox_id=result.events[0]["sandbox_id"])
    assert pick(result.events[-1:], "notice") == [("detach",)]
    assert "denied 4 attempts" in result.stderr and "missing" not in result.stderr
