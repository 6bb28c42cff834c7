"""A sandbox's record or maps are lost: it stays closed and is listed, until it is mended."""

import json
from contextlib import contextmanager

import pytest

from harness import pick
from lab.network import ALLOWED, CDN, DENIED
from lab.system import sh, wait_for
from service import ANY_CDN, Daemon, bpftool, hooks_of, strace

RULES = [ALLOWED.v4, *ANY_CDN]
BOTH_HOOKS = pytest.mark.parametrize("hook", ["cgroup", "link"])

# It waits for no answer, since a link whose maps are lost gives none.
KNOCKER = """
    def knock(addresses):
        for address in addresses:
            for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
                with open_socket(address, kind | socket.SOCK_NONBLOCK) as sock:
                    attempt(sock.connect, (address, 7))
                    attempt(sock.send, b"knock")

    def keep_knocking(addresses):
        for _ in range(100_000):
            knock(addresses)
            knocked.set()
            if enough.wait(0.001):
                return

    knocked, enough = threading.Event(), threading.Event()
"""


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


def unmount_bpffs(postern):
    sh("umount", postern.pins)


def delete_state(postern):
    """With POSTERN_DIR the pins and logs are in the folder too. Elsewhere they are not."""
    for path in postern.state.iterdir():
        if path != postern.pins and path.suffix not in (".log", ".jsonl"):
            path.unlink()


def corrupt_records(postern):
    for path in postern.state.glob("sandbox-*.json"):
        path.write_bytes(path.read_bytes()[:40])


EACH_FAULT = pytest.mark.parametrize("fault", [unmount_bpffs, delete_state, corrupt_records])


def restart_after(fault, daemon):
    daemon.kill()
    fault(daemon.postern)
    daemon.start()


@contextmanager
def nothing_denied_arrives(box, wire):
    box.eval(KNOCKER)
    box.eval(f"""
        knocker = threading.Thread(target=keep_knocking, args=[{list(DENIED)}], daemon=True)
        knocker.start()
        knocked.wait()
    """)
    yield
    assert box.eval("knocked.clear(); knocked.wait(30)")
    box.eval("enough.set(); knocker.join()")
    assert wire.packets(*DENIED) == []


def diagnosis(postern):
    done = postern.cli("doctor", "--json")
    check, = [each for each in json.loads(done.stdout)["checks"] if each["name"] == "sandboxes"]
    return done.status, check["status"]


def stubs_of(sandbox_record):
    links = json.loads(sandbox_record.read_text())["content"]["links"]
    return {link[direction] for link in links for direction in ("from_guest", "to_guest")}


def wait_until_freed(programs):
    assert programs
    wait_for(lambda: not programs & {program["id"] for program in bpftool("prog", "show")},
             "the orphan's programs to be freed")


class Guarded:
    """An attached workload that has used its policy, and what its sandbox is made of."""

    def __init__(self, daemon, work):
        self.empty = daemon.footprint()
        self.summary = work.attach(allow=RULES)
        self.id = self.summary["id"]
        self.box = work.probe()
        assert self.box.tcp("a.cdn.test") == "ok"
        record, = daemon.postern.state.glob(f"sandbox-{self.id}-*.json")
        self.programs = {*hooks_of(work.path), *stubs_of(record)}


@EACH_FAULT
@BOTH_HOOKS
def test_an_orphan_stays_closed_until_and_while_attach_mends_it(daemon, hooked, wire, tmp_path,
                                                                fault):
    postern, work = daemon.postern, hooked()
    old = Guarded(daemon, work)
    with nothing_denied_arrives(old.box, wire):
        restart_after(fault, daemon)
        orphan, = postern.json("ls")["sandboxes"]
        assert pick([orphan], "id", "name", "state") == [
            (old.id, work.name if fault is unmount_bpffs else old.id, "orphaned")]
        assert pick(orphan["targets"], "cgroup", "link") == pick(old.summary["targets"],
                                                                 "cgroup", "link")
        assert postern.json("status", orphan["name"]) == orphan

        # The pause after each call makes any open window wide enough for many knocks.
        with strace(tmp_path / "trace", "-p", daemon.process.pid, "-e", "trace=bpf",
                    "-e", "inject=bpf:delay_exit=5000"):
            work.attach(allow=[*RULES, "198.51.100.1"])

    assert pick(postern.json("ls")["sandboxes"], "name", "state", "problems") == [
        (work.name, "active", [])]
    assert [old.box.tcp(to) for to in ("198.51.100.1", "b.cdn.test", DENIED.v4)] == [
        "ok", "ok", old.box.refused]
    assert wire.packets("198.51.100.1") and wire.packets(*DENIED) == []
    wait_until_freed(old.programs)

    restart_after(lambda _: None, daemon)
    assert daemon.names() == [work.name] and old.box.tcp("c.cdn.test") == "ok"
    daemon.detach(work.name)
    wait_for(lambda: daemon.footprint() == old.empty, "its files and entries to go")


@pytest.mark.parametrize("fault", [unmount_bpffs, corrupt_records])
@BOTH_HOOKS
def test_mending_lets_no_connection_escape_its_name_check(daemon, hooked, wire, fault):
    work, request = hooked(), "GET / HTTP/1.1\r\nHost: %s\r\n\r\n"
    work.attach(allow=["allowed.test"])
    box = work.probe()
    box.eval("""
        def ask(sock, request):
            sock.sendall(request.encode())
            return sock.recv(12).decode()

        held = socket.create_connection(("allowed.test", 80), timeout=30)
    """)
    restart_after(fault, daemon)
    work.attach(allow=["allowed.test"])

    fresh = "socket.create_connection(('allowed.test', 80))"
    assert box.eval(f"ask({fresh}, {request % 'allowed.test'!r})") == "HTTP/1.1 200"
    assert box.eval(f"attempt(ask, held, {request % 'neighbour.test'!r})") == box.aborted
    assert wire.carried(b"allowed.test") and not wire.carried(b"neighbour.test")


@EACH_FAULT
@BOTH_HOOKS
def test_detach_leaves_nothing_of_an_orphan(daemon, hook, hooked, wire, fault):
    work = hooked()
    old = Guarded(daemon, work)
    with nothing_denied_arrives(old.box, wire):
        restart_after(fault, daemon)

    def allowed_arrives():
        wire.clear()
        old.box.knock([ALLOWED.v4])
        return wire.packets(ALLOWED.v4)

    if (hook, fault) == ("link", unmount_bpffs):
        wait_for(lambda: not allowed_arrives(), "the kernel to empty the stubs' jump table")
    else:
        assert old.box.tcp(ALLOWED.v4) == "ok"
    assert daemon.postern.json("detach", old.id) == {"id": old.id}
    assert old.box.tcp(DENIED.v4) == "ok" and wire.packets(DENIED.v4)
    assert daemon.names() == [] and hooks_of(work.path) == []
    assert daemon.postern.logged(notice="detach", sandbox_id=old.id)
    wait_until_freed(old.programs)
    wait_for(lambda: daemon.footprint() == old.empty, "its files and entries to go")
    daemon.stop()
    assert not daemon.postern.pins.exists()


@pytest.mark.parametrize("fault", [unmount_bpffs, delete_state])
def test_the_commands_say_what_is_wrong_with_no_service(daemon, workload, fault):
    postern, work = daemon.postern, workload()
    old = Guarded(daemon, work)
    daemon.kill()
    fault(postern)
    assert diagnosis(postern) == (0, "warning") and not postern.daemon_pid()

    listed = postern.cli("ls")
    assert listed.stdout.splitlines()[1].split()[1:] == [old.id, "orphaned!", *"-----",
                                                         str(work.path)]
    assert "attach its targets again, or detach it" in listed.stderr
    postern.wait_for_daemon_exit()
    shown = postern.cli("status", old.id).stdout
    assert ": orphaned\n" in shown and str(work.path) in shown and "sent" not in shown

    daemon.start()
    assert diagnosis(postern) == (1, "missing")
    (work.path / "inner").mkdir()
    for words in ["lockdown", old.id], ["reload"], ["attach", "--cgroup", work.path / "inner"]:
        refusal = postern.cli(*words)
        assert refusal.status == 1 and "orphaned" in refusal.stderr
    work.remove()
    assert daemon.names() == [] and diagnosis(postern) == (0, "ok")


def test_pages_and_selectors_include_orphans(daemon, workload):
    def attach(team):
        return workload().attach(options=["--label", f"team={team}"])["id"]

    orphans = sorted(attach("a") for _ in range(3))
    attach("b")
    restart_after(unmount_bpffs, daemon)
    live = attach("a")

    pages = [daemon.call("GET", "/sandboxes?label=team=a&limit=1")]
    while "next" in pages[-1] and len(pages) < 9:
        pages.append(daemon.call("GET", f"/sandboxes?label=team=a&limit=1"
                                        f"&cursor={pages[-1]['next']}"))
    assert [pick(page["sandboxes"], "id") for page in pages] == [
        [(each,)] for each in [*orphans, live]]
    locked = daemon.call("POST", "/lockdown?label=team=a")
    assert [each["id"] for each in locked["sandboxes"] if "error" in each] == orphans
    assert (locked["failed"], daemon.status(live)["state"]) == (3, "lockdown")
    assert pick([daemon.call("GET", "/status")], "sandboxes", "orphans") == [(1, 4)]


def test_a_target_that_is_mended_alone_keeps_no_old_verdict(daemon, workload, wire):
    mended, other = workload(), workload()
    old = mended.attach(allow=[CDN.v4], options=["--cgroup", other.path])
    box, bystander = mended.probe(), other.probe()
    send = "attempt(sock.sendto, %r, " + f"({CDN.v4!r}, 7))"
    box.eval(f"sock = open_socket({CDN.v4!r}, socket.SOCK_DGRAM)")
    restart_after(corrupt_records, daemon)
    box.eval(send % b"before")
    mended.attach(allow=[ALLOWED.v4])

    assert box.eval(send % b"after") == "EPERM" and box.tcp(ALLOWED.v4) == "ok"
    assert wire.carried(b"before") and not wire.carried(b"after")
    assert daemon.status(old["id"])["targets"] == [{"cgroup": str(other.path)}]
    assert bystander.tcp(CDN.v4) == "EPERM"
    other.attach(allow=[CDN.v4])
    assert bystander.tcp(CDN.v4) == "ok" and daemon.names() == [mended.name, other.name]


def test_a_link_in_another_namespace_is_found_without_its_record(daemon, workload, guests, wire):
    work = workload(guest=guests.clone())
    old = Guarded(daemon, work)
    with nothing_denied_arrives(old.box, wire):
        restart_after(delete_state, daemon)
        assert pick(daemon.status(old.id)["targets"], "link", "netns") == [
            (work.guest.device, str(work.guest.host.path))]
    daemon.detach(old.id)
    assert old.box.tcp(DENIED.v4) == "ok"


@EACH_FAULT
def test_attaching_a_cgroup_mends_the_veth_that_was_found_for_it(daemon, workload, guests, fault):
    work = workload()
    box = work.probe(netns=guests.add())
    targets = work.attach(allow=RULES)["targets"]
    restart_after(fault, daemon)
    assert work.attach(allow=RULES)["targets"] == targets and len(targets) == 2
    assert daemon.names() == [work.name]
    assert [box.tcp("a.cdn.test"), box.tcp(DENIED.v4)] == ["ok", "EPERM"]


def test_detach_kills_the_command_of_an_orphaned_run(daemon, wire):
    box = daemon.postern.sandbox(allow=[ALLOWED.v4])
    cgroup, (name,) = box.cgroup(), daemon.names()
    corrupt_records(daemon.postern)
    daemon.kill()
    daemon.start()
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", "EPERM"]
    wait_for(lambda: daemon.request("DELETE", f"/v1/sandboxes/{name}")[0] != 500, "its end")
    assert box.finish().status != 0
    assert not cgroup.exists() and daemon.names() == [] and wire.packets(*DENIED) == []
