"""A real build of the last release hands its live sandboxes to this one. `make test-upgrade` builds
that release and runs this file."""

import json
import os
import re
import select
import shlex
import socket
from collections import Counter

import pytest
from harness import PATIENCE, Postern, Running, pick, total
from hellos import hello
from service import ANY_CDN, Daemon, Traffic, bpftool, hooks_of
from streams import Stream
from daemon.test_faults import fill, small_disk  # noqa: F401
from hosts.test_install import dpkg
from enforcement.test_name_check import BAD, GOOD, TALK, get

from lab.network import ALLOWED, CDN, DENIED
from lab.system import sh, wait_for
from lab.world import CHECKOUT, install

GRANTED = "198.51.100.1"
RELEASE = CHECKOUT / os.environ["RELEASE"]
UDP_HEADERS = 28

both_hooks = pytest.mark.parametrize("hook", ["cgroup", "link"])


@pytest.fixture(scope="module")
def released(world):
    return install(RELEASE / "postern", "postern-released")


class Upgrade(Daemon):
    """Starts as the released daemon. `start()` then starts the new one."""

    def __init__(self, postern, released):
        super().__init__(postern)
        self.released = released

    def __enter__(self):
        self.start(binary=self.released)
        return self

    def pins(self):
        return {path.name for path in self.postern.pins.iterdir()}


@pytest.fixture
def daemon(own_postern, released):
    with Upgrade(own_postern, released) as running:
        yield running


def layout_of(postern):
    [entry] = bpftool("map", "dump", "pinned", postern.pins / "settings")
    return entry["formatted"]["value"]["layout"]


def programs_using(pin):
    """A function that lists the loaded programs which use the map that is pinned there now."""
    used = bpftool("map", "show", "pinned", pin)["id"]
    return lambda: [program["name"] for program in bpftool("prog", "show")
                    if used in program.get("map_ids", [])]


@pytest.mark.parametrize("end", [Daemon.kill, Daemon.stop], ids=["killed", "stopped"])
def test_traffic_on_both_hooks_sees_no_gap(daemon, workload, guests, wire, end):
    works = workload(), workload(guest=guests.add())
    boxes = [work.probe() for work in works]
    for work, box in zip(works, boxes):
        work.attach(allow=[ALLOWED.v4, *ANY_CDN])
        box.resolve("a.cdn.test")
    # With no daemon, nobody tells a guest that its datagram was denied.
    traffic = (Traffic(boxes[0], [ALLOWED.v4, *CDN], DENIED),
               Traffic(boxes[1], [ALLOWED.v4, *CDN], []))
    old_programs = programs_using(daemon.postern.pins / "slots")
    assert layout_of(daemon.postern) == 1 and old_programs()

    end(daemon)
    for each in traffic:
        each.go_on()
    daemon.start()
    for each in traffic:
        each.finish()

    assert layout_of(daemon.postern) == 2 and "slots" not in daemon.pins()
    wait_for(lambda: not old_programs(), "the old programs to be freed")
    for box in boxes:
        assert box.resolve("b.cdn.test") == sorted(CDN)
        assert box.tcp(DENIED.v4) == box.refused
    assert wire.packets(*DENIED) == []
    assert {json.loads(path.read_text())["layout"]
            for path in daemon.postern.state.glob("*-*.json")} == {2}


@both_hooks
def test_a_name_check_goes_on_in_the_middle_of_the_name(daemon, hooked, wire, web):
    work = hooked()
    work.attach(allow=[GOOD])
    box = work.probe()
    box.eval(TALK + "\nheld = {}")
    messages = {(port, name): make(name) for name in (GOOD, BAD)
                for port, make in ((443, hello), (80, get))}
    cuts = {key: message.index(key[1].encode()) + 4 for key, message in messages.items()}
    for key, message in messages.items():
        box.eval(f"""
            held[{key}], destination = dial({GOOD!r}, "v4", {key[0]})
            held[{key}].connect(destination)
            held[{key}].sendall({message[:cuts[key]]!r})
        """)
    wait_for(lambda: sum(packet.payload.endswith((b"allo", b"neig"))
                         for packet in wire.packets()) == len(messages), "the first halves")

    daemon.kill()
    daemon.start()

    replies = {key: box.eval(f"held[{key}].sendall({message[cuts[key]:]!r})\n"
                             f"read_reply(held[{key}].makefile('rb'))")
               for key, message in messages.items()}
    assert replies == {(443, GOOD): "server-hello", (80, GOOD): 200,
                       (443, BAD): box.aborted, (80, BAD): box.aborted}
    hosts = [request.host for request in web.requests()]
    assert (hosts.count(GOOD), hosts.count(BAD)) == (1, 0)
    assert not wire.carried(BAD[4:].encode())
    for port in 443, 80:
        work.wait_for_event(reason="name-mismatch", name=BAD, port=port)


@both_hooks
def test_all_state_carries_over(daemon, hooked, wire):
    work, locked, spent = hooked(), hooked(), hooked()
    work.attach(policy={"allow": ANY_CDN, "max_sent": "1MiB"},
                options=["--timeout=1h", "--label=team=a"])
    locked.attach(allow=[ALLOWED.v4])
    spent.attach(policy={"allow": [ALLOWED.v4], "max_sent": 1})
    box, prisoner, spender = work.probe(), locked.probe(), spent.probe()
    box.resolve("a.cdn.test")
    daemon.change(work.name, "grant", {"entry": GRANTED, "for": "10m"})
    daemon.change(locked.name, "lockdown")
    assert (box.udp(CDN.v4), box.udp(GRANTED), box.tcp(DENIED.v4)) == ("ok", "ok", box.refused)
    assert spender.tcp(ALLOWED.v4) != "ok"
    work.wait_for_event(verdict="deny")
    spent.wait_for_event(notice="budget-spent")
    before = daemon.status(work.name)
    assert before["sent"] > 0 and before["counts"]["deny"] == 1

    daemon.kill()
    daemon.start()

    after = daemon.status(work.name)
    for field in "id", "started", "labels", "targets", "sent", "max_sent", "counts", "coverage":
        assert after[field] == before[field], field
    assert 0 < after["time_left"] < before["time_left"]
    assert sorted(pick(after["learned"], "name", "addr")) == [
        ("a.cdn.test", address) for address in sorted(CDN)]
    assert pick(after["rules"], "effect", "rule") == pick(before["rules"], "effect", "rule")
    assert 0 < after["rules"][-1]["time_left"] < before["rules"][-1]["time_left"]
    assert [box.tcp(address) for address in (*CDN, GRANTED, DENIED.v4)] == [
        "ok", "ok", "ok", box.refused]
    assert [daemon.status(each.name)["state"] for each in (locked, spent)] == [
        "lockdown", "budget-spent"]
    assert prisoner.tcp(ALLOWED.v4) == spender.tcp(ALLOWED.v4) == box.refused
    assert wire.packets(ALLOWED.v4, DENIED.v4) == []
    assert len(spent.events(notice="budget-spent")) == 1

    stream = Stream(box, GRANTED)
    daemon.change(work.name, "revoke", {"entry": GRANTED})
    assert stream.is_cut()
    daemon.call("DELETE", f"/sandboxes/{locked.name}/lockdown")
    assert prisoner.tcp(ALLOWED.v4) == "ok"


@both_hooks
def test_a_grant_and_a_deadline_end_under_the_new_daemon(daemon, hooked):
    granted, timed = hooked(), hooked()
    boxes = granted.probe(), timed.probe()
    granted.attach(allow=[ALLOWED.v4])
    timed.attach(allow=[GRANTED], options=["--timeout=5s"])
    daemon.change(granted.name, "grant", {"entry": GRANTED, "for": "5s"})
    streams = [Stream(box, GRANTED) for box in boxes]

    daemon.kill()
    daemon.start()

    granted.wait_for_event(notice="grant-expired")
    timed.wait_for_event(notice="timeout")
    assert [stream.is_cut() for stream in streams] == [True, True]
    assert (boxes[0].tcp(ALLOWED.v4), boxes[0].tcp(GRANTED)) == ("ok", boxes[0].refused)


@both_hooks
def test_denials_that_were_never_logged_are_delivered(daemon, hooked):
    """There are more kinds than the kernel keeps for one sandbox, so some are only counted."""
    work = hooked()
    work.attach(allow=[ALLOWED.v4])
    box = work.probe()
    daemon.kill()
    ports = [80] * 30 + list(range(1000, 1600))
    assert set(box.eval(f"[attempt(tcp, {DENIED.v4!r}, port) for port in {ports}]")) == {
        box.refused}

    daemon.start()
    daemon.detach(work.name)

    assert total(work.events(verdict="deny", port=80)) == 30
    lost = total(work.events(notice="lost"))
    assert lost > 0 and total(work.events(verdict="deny")) + lost == len(ports)


def test_a_socket_that_outlived_its_cgroup_is_not_left_open(daemon, workload, wire):
    """Its hooks cannot be replaced, and nothing would ever change the slot that they read."""
    gone, staying, outside = workload(), workload(), workload()
    daemon.postern.attach("--cgroup", gone.path, "--cgroup", staying.path, "--name", gone.name,
                          allow=[ALLOWED.v4])
    box = daemon.postern.probe_in(gone.path, user="tester")
    stream = Stream(box, ALLOWED.v4, kind="SOCK_DGRAM")
    (outside.path / "cgroup.procs").write_text(str(box.pid()))
    gone.path.rmdir()
    assert stream.works()

    daemon.kill()
    daemon.start()

    assert stream.send(b"stranded") == "EPERM"
    assert staying.probe().udp(ALLOWED.v4) == "ok"
    assert not wire.carried(b"stranded")


def test_a_cgroup_that_refuses_the_new_programs_holds_up_no_other(daemon, workload, wire):
    parent = workload()
    stuck, other = workload(f"{parent.name}/inner"), workload()
    for work in stuck, other:
        work.attach(allow=[ALLOWED.v4, *ANY_CDN])
    box, neighbour = stuck.probe(), other.probe()
    [harmless] = (program["id"] for program in bpftool("cgroup", "show", stuck.path)
                  if program["name"] == "postern_peer6")
    exclusive = parent.path, "cgroup_inet6_getpeername", "id", harmless
    bpftool("cgroup", "attach", *exclusive)

    daemon.kill()
    daemon.start()
    assert [daemon.status(work.name)["state"] for work in (stuck, other)] == ["orphaned", "active"]
    assert neighbour.tcp("a.cdn.test") == "ok"
    assert (box.udp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")

    bpftool("cgroup", "detach", *exclusive)
    daemon.stop()
    daemon.start()
    assert daemon.status(stuck.name)["sent"] == UDP_HEADERS + len("probe")
    assert box.tcp("b.cdn.test") == "ok" and "slots" not in daemon.pins()
    stuck.wait_for_event(verdict="deny", addr=DENIED.v4)
    assert wire.packets(*DENIED) == []


def test_an_upgrade_on_a_full_state_disk_waits_for_room(small_disk, own_postern,  # noqa: F811
                                                        released, workload):
    disk = small_disk(own_postern.state)
    with Upgrade(own_postern, released) as daemon:
        work = workload()
        work.attach(allow=[ALLOWED.v4, *ANY_CDN])
        box = work.probe()
        daemon.kill()
        ballast = fill(disk)
        daemon.start()
        assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")

        ballast.unlink()
        wait_for(lambda: work.name in daemon.names(), "the takeover")
        assert (box.tcp("late.cdn.test"), box.tcp(DENIED.v4)) == ("ok", "EPERM")


def test_the_old_release_refuses_the_new_state_and_leaves_it_enforcing(daemon, workload, wire):
    work = workload()
    work.attach(allow=[ALLOWED.v4])
    traffic = Traffic(work.probe(), [ALLOWED.v4], DENIED)
    daemon.stop()
    daemon.start()
    daemon.stop()
    before = hooks_of(work.path), daemon.footprint(), daemon.pins()

    refusal = Postern(daemon.released, daemon.postern.state).cli("daemon")

    assert refusal.status == 1 and "layout 2" in refusal.stderr and "guarded" in refusal.stderr
    assert (hooks_of(work.path), daemon.footprint(), daemon.pins()) == before
    traffic.go_on()
    daemon.start()
    assert daemon.names() == [work.name]
    traffic.finish()
    assert wire.packets(*DENIED) == []


def test_the_released_commands_work_with_this_daemon(own_postern, released, workload, tmp_path):
    work, old = workload(), Postern(released, own_postern.state)
    (policy := tmp_path / "policy.yaml").write_text("allow: [allowed.test]")
    with Daemon(own_postern):
        tail = old._spawn(Running, ["tail", "--json", "--since=1m"])
        old.attach("--cgroup", work.path, "--name=job", "--label=a=b", "--watch", "--timeout=1h",
                   "--use=github", policy=policy)
        assert json.loads(tail.readline())["notice"] == "attach"
        for line in ["ls", "status job", "reload", f"reload job -p {policy}",
                     "explain job allowed.test --resolves-to 203.0.113.10",
                     "grant job a.test --private --for 1m", "revoke job a.test", "lockdown job",
                     "lockdown job --lift", "detach job"]:
            old.json(*line.split())
        box = old.sandbox(allow=[ALLOWED.v4])
        assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
        assert pick(box.finish().denials, "addr") == [(DENIED.v4,)]
        tail.process.terminate()
        old.stop_commands()


def test_this_run_works_with_the_released_daemon(daemon):
    box = daemon.postern.sandbox(allow=[ALLOWED.v4], options=["--name=job"])
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert daemon.postern.cli("ls").stdout.splitlines()[1].endswith(str(box.cgroup()))
    assert daemon.postern.cli("lockdown", "--label=team=a").status == 1
    assert box.tcp(ALLOWED.v4) == "ok"


def test_the_installed_package_is_upgraded_under_a_run(tmp_path, own_postern, wire):
    """The old `run` and its daemon stay as the package changes, until the service starts."""
    root = tmp_path / "root"
    dpkg(root, "--install", RELEASE / "postern.deb")
    own_postern.binary = root / "usr/bin/postern"
    box = own_postern.sandbox(allow=ANY_CDN)
    box.resolve("a.cdn.test")
    traffic = Traffic(box, CDN, DENIED)
    old = sh(own_postern.binary, "--version")

    dpkg(root, "--install", CHECKOUT / os.environ["PACKAGE"])
    assert sh(own_postern.binary, "--version") != old
    assert own_postern.sandbox(allow=[ALLOWED.v4]).tcp(ALLOWED.v4) == "ok"
    with Daemon(own_postern) as service:
        assert layout_of(own_postern) == 2 and len(service.names()) == 2
        traffic.finish()
        assert box.resolve("b.cdn.test") == sorted(CDN)
        assert box.tcp(DENIED.v4, 81) == "EPERM"
        result = box.finish()

    assert result.status == 0 and (DENIED.v4, 81) in pick(result.denials, "addr", "port")
    assert wire.packets(*DENIED) == []


# The calls by which a daemon changes something, from its first pin on.
CHANGES = re.compile(r"bpf\(BPF_(OBJ_PIN|MAP_UPDATE|MAP_DELETE|PROG_ATTACH)|rename|unlink")

# The other hooks are replaced just as these are: the first, one of the system calls, and the last.
HOOKS = re.compile(r"INET4_GETPEERNAME|INET4_CONNECT|INET_INGRESS|INET_EGRESS")


def steps_in(trace):
    """Each change, as strace counts: the system call, and which of those it is."""
    seen, begun = Counter(), False
    for line, call in re.findall(r"^((\w+)\(.*)", trace, re.MULTILINE):
        seen[call] += 1
        begun |= "OBJ_PIN" in line
        if begun and CHANGES.match(line) and ("PROG_ATTACH" not in line or HOOKS.search(line)):
            yield call, seen[call]


class Scene:
    """A cgroup and a link under the released daemon, which has been killed."""

    def __init__(self, daemon, works, boxes, scratch):
        self.daemon, self.works, self.boxes, self.scratch = daemon, works, boxes, scratch
        self.rounds = 0
        for work, box in zip(works, boxes):
            work.attach(allow=ANY_CDN)
            box.resolve("a.cdn.test", int(socket.AF_INET))
            box.eval(f"held = connect({CDN.v4!r}, 7, socket.SOCK_DGRAM)")
        self.ids = [daemon.status(work.name)["id"] for work in works]
        self.sent = [daemon.status(work.name)["sent"] for work in works]
        daemon.kill()
        self.check_enforcement()

    def check_enforcement(self):
        self.rounds += 1
        for box in self.boxes:
            assert (box.eval("echo(held)"), box.tcp(DENIED.v4)) == ("ok", box.refused)

    def start_traced(self, *options):
        """Starts the new daemon under strace, and kills it once it is ready or has given up."""
        wrapper = self.scratch / "traced"
        words = ["strace", "-D", "-o", self.scratch / "trace", *options, self.daemon.postern.binary]
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        wrapper.chmod(0o755)
        with self.daemon.spawn(binary=wrapper, env={"ASAN_OPTIONS": "detect_leaks=0"}) as news:
            assert select.select([news], [], [], PATIENCE)[0]
            self.daemon.kill()
            news.read()  # strace holds it open until it has written all
        return (self.scratch / "trace").read_text()

    def check_counts_and_end(self):
        """No byte and no denial was lost or counted twice, whichever programs counted it."""
        for work, sandbox, sent in zip(self.works, self.ids, self.sent):
            assert self.daemon.status(work.name)["sent"] - sent == self.rounds * (
                UDP_HEADERS + len("probe"))
            self.daemon.detach(work.name)
            assert total(work.events(sandbox_id=sandbox, verdict="deny")) == self.rounds
        self.daemon.stop()
        assert not self.daemon.postern.pins.exists()


SHARDS = 3  # the steps take minutes, so the labs share them
FAULTS = ["signal=KILL", "error=ENOMEM"]

# Each step gets one of the faults, or with EVERY_CALL=1, both.
PAIRS = [(fault, shard) for shard in range(SHARDS) for fault in FAULTS
         if os.environ.get("EVERY_CALL") or fault == FAULTS[shard % len(FAULTS)]]


@pytest.mark.parametrize("fault, shard", PAIRS)
def test_a_fault_at_each_step_leaves_the_old_state_or_the_new(daemon, workload, guests, wire,
                                                              tmp_path, fault, shard):
    works = workload(), workload(guest=guests.add())
    boxes = [work.probe() for work in works]
    scene = Scene(daemon, works, boxes, tmp_path)
    steps = list(steps_in(scene.start_traced("-e", "trace=bpf,%file")))[shard::SHARDS]
    daemon.start()
    scene.check_counts_and_end()

    layouts = Counter()
    for call, number in steps:
        daemon.start(binary=daemon.released)
        scene = Scene(daemon, works, boxes, tmp_path)
        trace = scene.start_traced("-e", f"trace={call}",
                                   "-e", f"inject={call}:{fault}:when={number}")
        print(call, number, trace.splitlines()[number - 1][:100])
        scene.check_enforcement()
        layout = layout_of(daemon.postern)
        layouts[layout] += 1
        if layout == 1:
            daemon.start(binary=daemon.released)
            assert set(daemon.names()) == {work.name for work in works}
            daemon.kill()
            scene.check_enforcement()
        daemon.start()
        scene.check_enforcement()
        scene.check_counts_and_end()
    print(f"{len(steps)} steps ended in the layouts {layouts}")
    assert layouts[1] >= 1 and layouts[2] >= 4
    assert wire.packets(*DENIED) == []
