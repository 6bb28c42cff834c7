"""Gaps in coverage: a container engine within reach, and what `report` says of any gap.

The engines are stand-ins: sockets that listen under an engine's name, and must get no caller."""

import gzip
import json
import os
import select
import shutil
import signal
import socket
import struct
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path

import pytest
from harness import PROBE, Sandbox, pick
from logs import HOSTILE, allowed, lines, notice

from lab.network import ALLOWED
from lab.system import wait_for
from lab.world import UID

GROUP = 4400
AS_TESTER = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--no-new-privs",
             "--bounding-set=-all"]


@pytest.fixture
def engine():
    """`engine(path, mode)` listens there. The socket belongs to root and GROUP."""
    listeners = []

    def listen(path, mode=0o660):
        if not path.parent.exists():
            path.parent.mkdir()
            undo.callback(shutil.rmtree, path.parent)
        listeners.append(undo.enter_context(socket.socket(socket.AF_UNIX)))
        listeners[-1].bind(str(path))
        listeners[-1].listen()
        undo.callback(path.unlink)
        os.chown(path, 0, GROUP)
        path.chmod(mode)
        return path

    with ExitStack() as undo:
        yield listen
        assert select.select(listeners, [], [], 0)[0] == [], "something has connected"


@pytest.fixture
def member(workload):
    """`member(work, groups, mounts)` is a probe of `tester`'s, perhaps with mounts of its own."""
    boxes = []

    def start(work, groups=(), mounts=None):
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', work.path]
        mount = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "-"] if mounts else []
        keep = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
        boxes.append(Sandbox([*join, *mount, *AS_TESTER, keep, *PROBE]))
        assert boxes[-1].readline() == "ready"
        return boxes[-1]

    yield start
    for box in boxes:
        box.stop()


def reached(work):
    """The socket that `status` names, or None if coverage is full."""
    status = work.status()
    assert status["coverage"] == ("partial" if status["gaps"] else "full")
    if not status["gaps"]:
        return None
    [gap] = status["gaps"]
    return Path(gap.split(" through ")[1].split(", and")[0])


def kinds(report):
    return {sandbox["name"]: [gap["gap"] for gap in sandbox["coverage_gaps"]]
            for sandbox in report["sandboxes"]}


def now():
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def test_attach_status_and_report_name_an_engine(postern, workload, member, engine):
    engine(Path("/run/docker.sock"))
    work, control = workload(), workload()
    member(work), member(work, [GROUP]), member(control)
    attached = postern.cli("attach", "--cgroup", work.path, "--name", work.name)
    control.attach()
    [gap] = work.status()["gaps"]
    assert "/run/docker.sock" in gap and "postern job start" in gap
    assert "partial" in attached.stdout and f"warning: {gap}" in attached.stderr
    assert reached(control) is None
    assert pick(work.events(notice="gap"), "gap", "message") == [("engine", gap)]

    for form in [], ["--markdown"]:
        result = postern.cli("report", work.name, "--fail-on-deny", *form)
        assert result.status == 0 and gap in result.stdout
        assert result.stdout.splitlines()[0].endswith("no denial logged; coverage was partial")
        assert "nothing denied" in postern.cli("report", control.name, *form).stdout
    report = postern.json("report", work.name)
    assert (report["partial"], report["gaps"], kinds(report)) == (True, [], {work.name: ["engine"]})
    assert postern.json("report", control.name)["partial"] is False


@pytest.mark.parametrize("name", ["containerd/containerd.sock", "podman/podman.sock",
                                  "buildkit/buildkitd.sock", "crio/crio.sock", "odd/docker.sock"])
def test_each_engine_is_known_by_its_socket(workload, engine, name):
    work = workload()
    work.probe()
    engine(Path("/run", name).with_name("other.sock"), 0o666)
    assert work.attach()["coverage"] == "full"
    path = engine(Path("/run", name), 0o666)
    assert reached(work) == path


def test_reach_goes_by_the_kernels_permissions(workload, member, engine, tmp_path):
    def acl(tag, who, rights, mask=6):
        entries = sorted([(1, 6, 0), (4, 6, 0), (16, mask, 0), (32, 0, 0), (tag, rights, who)])
        os.setxattr(path, "system.posix_acl_access", struct.pack("<I", 2) + b"".join(
            struct.pack("<HHI", *entry) for entry in entries))

    work, path = workload(), engine(tmp_path / "docker.sock")
    box = member(work, [4300])
    work.attach()
    for change, expected in [
        (lambda: None, False), (lambda: path.chmod(0o664), False),
        (lambda: path.chmod(0o666), True), (lambda: tmp_path.chmod(0o750), False),
        (lambda: os.chown(tmp_path, 0, 4300), True), (lambda: acl(2, UID + 1, 6), False),
        (lambda: acl(2, UID, 6), True), (lambda: acl(2, UID, 6, mask=4), False),
        (lambda: acl(8, 4300, 6), True), (lambda: acl(8, 4300, 4), False),
        (lambda: os.chown(path, UID, 0), True),
    ]:
        change()
        assert box.eval(f"__import__('os').access({str(path)!r}, 2)") is expected
        assert reached(work) == (path if expected else None)


def test_reach_goes_by_the_workloads_mounts(workload, member, engine, tmp_path):
    path = engine(tmp_path / "engine/podman.sock", 0o666)
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    hide = f"mount -t tmpfs none {path.parent}"
    for mounts, expected in [
        (hide, None), (f"mount --bind /dev/null {path}", None),
        (f"mount --bind {path} {tmp_path}/file && {hide}", tmp_path / "file"),
        (f"mount --bind {path.parent} {tmp_path}/folder && {hide}",
         tmp_path / "folder/podman.sock"),
    ]:
        work = workload()
        member(work, mounts=mounts)
        work.attach()
        assert reached(work) == expected


def test_run_hides_the_usual_sockets_and_owns_up_to_others(postern, engine, tmp_path):
    engine(Path("/run/docker.sock"), 0o666)
    postern.sandbox(options=["--name", "confined"])
    assert postern.json("status", "confined")["gaps"] == []
    path = engine(tmp_path / "docker.sock", 0o666)
    assert str(path) in postern.json("status", "confined")["gaps"][0]


def test_a_gap_that_is_found_later_is_logged_and_kept(own_postern, workload):
    asked, ended = workload(), workload()
    for work in asked, ended:
        assert work.attach(allow=[ALLOWED.v4])["coverage"] == "full"
    box = asked.probe(user=None)
    ended.probe(user=None)
    asked.status(), asked.status()
    own_postern.json("detach", ended.name)
    every = ["privileged", "net-admin", "net-raw"]
    for work in asked, ended:
        assert [event["gap"] for event in work.events(notice="gap")] == every

    daemon = own_postern.daemon_pid()
    os.kill(daemon, signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{daemon}").exists(), "the daemon to end")
    assert pick(own_postern.json("ls")["sandboxes"], "coverage") == [("partial",)]
    since = now()
    assert kinds(own_postern.json("report", "--since", since)) == {asked.name: every}
    assert box.tcp(ALLOWED.v4) == "ok"
    assert asked.wait_for_event(verdict="allow")["coverage"] == "partial"


def test_since_finds_the_gaps_in_rotated_files(own_postern):
    def gap(name, **fields):
        return notice("gap", sandbox=name, sandbox_id=name, time=early, message="m", **fields)

    early, late = "2020-01-01T00:00:00.000Z", "2020-01-03T00:00:00.000Z"
    old = [gap("silent", gap="engine"), gap("released"), gap("over", gap="engine"),
           notice("detach", sandbox="over", sandbox_id="over", time=early)]
    own_postern.logs.mkdir()
    rotated = own_postern.logs / "events.jsonl.1.gz"
    text = lines("torn", *(json.dumps(each, separators=(",", ":")) for each in old))
    rotated.write_bytes(gzip.compress(text.encode()))
    os.utime(rotated, (1577836800, 1577836800))
    (own_postern.logs / "events.jsonl").write_text(lines(
        allowed("a.test", sandbox="clean", sandbox_id="clean", time=late),
        allowed("a.test", sandbox="marked", sandbox_id="marked", time=late, coverage="partial")))
    report = own_postern.json("report", "--since", "2020-01-02", "--fail-on-deny")
    assert list(kinds(report).items()) == [
        ("marked", ["unknown"]), ("silent", ["engine"]), ("released", ["link"]), ("clean", [])]
    assert own_postern.json("report", "clean", "--since", "2020-01-02")["partial"] is False


@pytest.mark.parametrize("form", [[], ["--markdown"]])
def test_a_gaps_sentence_stays_text(postern, form):
    page = postern.cli("report", "--log", "-", *form,
                       input=lines(notice("gap", gap=HOSTILE, message=HOSTILE))).stdout
    [line] = [line for line in page.splitlines() if "evil.test" in line]
    assert line.lstrip().startswith("- ") and r"x\x1b[2J\x0a" in line
    assert not form or (line.count("`") == 2 and "<" not in line)
