"""The daemon dies, or is replaced: the kernel carries on, and the next daemon takes over."""

import json
import re
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from harness import pick, total
from lab.network import ALLOWED, CDN, DENIED
from lab.system import wait_for
from service import ANY_CDN, GONE, Daemon, PolicyFile, Traffic, bpftool, hooks_of, strace

OLD, NEW = "198.51.100.1", "198.51.100.2"


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


@pytest.mark.parametrize("end", [Daemon.kill, Daemon.stop], ids=["killed", "stopped"])
def test_an_upgrade_replaces_the_programs_with_no_gap(daemon, workload, wire, tmp_path, end):
    work = workload()
    work.attach(allow=[ALLOWED.v4, *ANY_CDN])
    box = work.probe()
    box.resolve("a.cdn.test")
    traffic = Traffic(box, [ALLOWED.v4, *CDN], DENIED)
    before = hooks_of(work.path)

    end(daemon)
    traffic.go_on()
    assert hooks_of(work.path) == before
    daemon.start(binary=shutil.copy(daemon.postern.binary, tmp_path / "postern-next"))

    traffic.finish()
    after = hooks_of(work.path)
    assert len(after) == len(before) > 0 and not set(after) & set(before)
    wait_for(lambda: not {program["id"] for program in bpftool("prog", "show")} & set(before),
             "the old programs to be freed")
    assert box.resolve("b.cdn.test") == sorted(CDN)
    assert wire.packets(*DENIED) == []


def test_a_run_outlives_its_daemon(daemon, wire):
    box = daemon.postern.sandbox(allow=ANY_CDN)
    box.resolve("a.cdn.test")
    traffic = Traffic(box, CDN, DENIED)
    daemon.kill()
    traffic.go_on()
    daemon.start()
    traffic.finish()
    assert box.resolve("b.cdn.test") == sorted(CDN)
    assert box.finish().status == 0
    assert wire.packets(*DENIED) == []


def test_a_new_daemon_keeps_all_state_and_reads_no_policy_file(daemon, workload, wire, tmp_path):
    policy = PolicyFile(tmp_path / "policy.yaml")
    work, locked = workload(), workload()
    work.attach(policy=policy.allowing(*ANY_CDN, max_sent="1MiB"), options=["--timeout=1h"])
    locked.attach(allow=[ALLOWED.v4])
    box, prisoner = work.probe(), locked.probe()
    box.resolve("a.cdn.test")
    daemon.change(work.name, "grant", {"entry": OLD, "for": "10m"})
    daemon.change(locked.name, "lockdown")
    assert (box.udp(CDN.v4), box.udp(OLD)) == ("ok", "ok")
    before = daemon.status(work.name)

    daemon.kill()
    policy.allowing(DENIED.v4)
    daemon.start()

    after = daemon.status(work.name)
    for field in "id", "started", "targets", "files", "sent", "max_sent":
        assert after[field] == before[field], field
    assert after["sent"] > 0
    assert 0 < after["time_left"] < before["time_left"]
    assert sorted(pick(after["learned"], "name", "addr")) == [
        ("a.cdn.test", address) for address in sorted(CDN)]
    assert pick(after["rules"], "effect", "rule") == [
        *(("allow", entry) for entry in ANY_CDN), ("grant", OLD)]
    assert 0 < after["rules"][-1]["time_left"] < before["rules"][-1]["time_left"]
    assert [box.tcp(address) for address in (*CDN, OLD, DENIED.v4)] == ["ok", "ok", "ok", "EPERM"]
    assert daemon.status(locked.name)["state"] == "lockdown"
    assert prisoner.tcp(ALLOWED.v4) == "EPERM"
    assert wire.packets(ALLOWED.v4, DENIED.v4) == []

    assert daemon.change(work.name, "reload")["added"] == [f"allow {DENIED.v4}"]
    assert box.tcp(DENIED.v4) == "ok"


def test_denials_made_with_no_daemon_are_delivered(daemon, workload):
    work = workload()
    work.attach(allow=[ALLOWED.v4])
    box = work.probe()
    daemon.kill()
    assert box.tcp(ALLOWED.v4) == "ok"
    assert {box.tcp(DENIED.v4, port) for port in [80] * 30 + [81]} == {"EPERM"}
    daemon.start()
    daemon.detach(work.name)
    assert total(work.events(verdict="deny", addr=DENIED.v4, port=80, pid=box.pid())) == 30
    assert total(work.events(verdict="deny")) == 31
    assert len(daemon.postern.logged(notice="daemon-started")) == 1


def test_a_sandbox_whose_cgroup_went_meanwhile_is_cleared_away(daemon, workload):
    empty = daemon.footprint()
    work = workload()
    work.attach(allow=[ALLOWED.v4, *ANY_CDN])
    work.probe().resolve("a.cdn.test")
    daemon.kill()
    work.remove()
    daemon.start()
    work.wait_for_event(notice="detach")
    wait_for(lambda: daemon.footprint() == empty, "its files and entries to go")


def test_a_grant_ends_on_time_with_no_daemon(daemon, workload, wire):
    seconds = 3
    work = workload()
    work.attach(allow=[ALLOWED.v4])
    box = work.probe()
    earliest = time.monotonic() + seconds
    daemon.change(work.name, "grant", {"entry": OLD, "for": seconds})
    latest = time.monotonic() + seconds
    daemon.kill()
    assert box.eval(f"held = connect({OLD!r}); echo(held)") == "ok"

    def has_ended():
        asked = time.monotonic()
        if box.udp(OLD) == "ok":
            assert asked <= latest
            return False
        assert time.monotonic() >= earliest
        return True

    wait_for(has_ended, "the grant to end")
    box.eval("held.send(b'too late')")
    assert (box.tcp(OLD), box.tcp(ALLOWED.v4)) == ("EPERM", "ok")
    daemon.start()
    assert box.eval("held.recv(100)") == "ECONNABORTED"
    assert box.tcp(OLD) == "EPERM"
    assert not wire.carried(b"too late")


def relabel_maps(postern, layout):
    entry = "pinned", postern.pins / "settings", "key", 0, 0, 0, 0
    value = bpftool("map", "lookup", *entry)["value"]
    bpftool("map", "update", *entry, "value", layout, *value[1:])
    return int(value[0], 16)


def relabel_record(postern, layout):
    path, = postern.state.glob("sandbox-*.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps({**record, "layout": layout}))
    return record["layout"]


@pytest.mark.parametrize("relabel", [relabel_maps, relabel_record])
def test_an_unknown_layout_is_refused_and_left_enforcing(daemon, workload, wire, relabel):
    work = workload()
    work.attach(allow=[ALLOWED.v4])
    traffic = Traffic(work.probe(), [ALLOWED.v4], DENIED)
    daemon.stop()
    before = hooks_of(work.path), daemon.footprint()
    known = relabel(daemon.postern, 99)
    refusal = daemon.postern.cli("daemon")
    after = hooks_of(work.path), daemon.footprint()
    relabel(daemon.postern, known)

    assert refusal.status == 1
    assert "layout 99" in refusal.stderr and "guarded" in refusal.stderr
    assert after == before
    traffic.go_on()
    daemon.start()
    assert daemon.names() == [work.name]
    traffic.finish()
    assert wire.packets(*DENIED) == []


# The system calls by which the daemon changes something. Its stores to shared memory lie between.
TRACED = "bpf,write,writev,?rename,?renameat,renameat2,?unlink,unlinkat"
CHANGES = re.compile(r"bpf\(BPF_(MAP_(UPDATE|DELETE)|PROG_(AT|DE)TACH)|rename|unlink|writev"
                     r"|write\(\d+</.*\.json")


def threads_of(daemon):
    return sorted(int(task.name) for task in Path(f"/proc/{daemon.process.pid}/task").iterdir())


def steps_in(trace, threads):
    """Each change, as strace counts: the thread, the system call, and which of those it is."""
    seen = Counter()
    for thread, line, call in re.findall(r"^(\d+) +((\w+)\(.*)", trace.read_text(), re.MULTILINE):
        seen[thread, call] += 1
        if CHANGES.match(line):
            yield threads.index(int(thread)), call, seen[thread, call]


class Subject:
    """A workload that is unguarded (None), or whose policy allows OLD or NEW."""

    def __init__(self, daemon, work, policy):
        self.daemon, self.work, self.policy = daemon, work, policy
        self.box = work.probe()
        self.box.eval(f"held = connect({ALLOWED.v4!r})")

    def move(self, source, target):
        path = self.policy.allowing(ALLOWED.v4, *ANY_CDN, f"{target}:7")
        if source and target:
            self.daemon.change(self.work.name, "reload")
        elif target:
            self.daemon.attach(self.work, path)
        elif source:
            self.daemon.detach(self.work.name)

    def prepare(self, source, target):
        self.move(source, target)
        if target:
            self.box.resolve("a.cdn.test")
        wait_for(lambda: self.is_tidy(target), "the earlier policy to go")

    def is_tidy(self, state):
        return self.daemon.stored() == Counter(["sandbox.json", "policy.json"] if state else [])

    def enforced(self):
        """The state that the kernel is in. Anything between two states fails."""
        assert self.box.eval("echo(held)") == "ok"
        reached = [at for at in (ALLOWED.v4, OLD, NEW, DENIED.v4) if self.box.tcp(at) == "ok"]
        if len(reached) == 4:
            return None
        assert reached in ([ALLOWED.v4, OLD], [ALLOWED.v4, NEW])
        return reached[1]

    def reported(self):
        if self.daemon.names():
            return self.daemon.status(self.work.name)["rules"][-1]["rule"].removesuffix(":7")
        return None

    def footprint(self):
        return {**self.daemon.footprint(), "hooks": len(hooks_of(self.work.path))}


@pytest.mark.parametrize("before, after", [(None, OLD), (OLD, NEW), (OLD, None)],
                         ids=["attach", "reload", "detach"])
def test_a_kill_at_each_step_leaves_the_old_state_or_the_new(daemon, workload, tmp_path,
                                                             before, after):
    subject = Subject(daemon, workload(), PolicyFile(tmp_path / "policy.yaml"))
    trace = tmp_path / "trace"

    def act():
        with suppress(*GONE):
            subject.move(before, after)
        wait_for(lambda: not daemon.is_running() or subject.is_tidy(after), "the last step")

    subject.prepare(None, before)
    footprints = {before: subject.footprint()}
    with strace(trace, "-f", "-p", daemon.process.pid, "-e", f"trace={TRACED}"):
        act()
    footprints[after] = subject.footprint()
    steps = list(steps_in(trace, threads_of(daemon)))
    assert len(steps) >= 10

    state, outcomes = after, Counter()
    for thread, call, number in steps:
        subject.prepare(state, before)
        with strace(trace, "-p", threads_of(daemon)[thread], "-e", f"trace={call}",
                    "-e", f"inject={call}:signal=KILL:when={number}"):
            act()
            daemon.kill()
        print(f"thread {thread}, {call} {number}:", *trace.read_text().splitlines()[-2:-1])
        state = subject.enforced()
        assert state in (before, after)
        daemon.start()
        assert subject.reported() == subject.enforced() == state
        assert subject.footprint() == footprints[state]
        outcomes[state] += 1
    print(f"{len(steps)} steps ended in {outcomes}")
    assert after in outcomes and (before in outcomes or not after), outcomes
