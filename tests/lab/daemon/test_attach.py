"""postern attach and detach: targets, running workloads, namespaces and refusals."""

import socket
import struct
from pathlib import Path

import pytest
from dnslib import DNSRecord
from harness import distinct, pick
from streams import Stream
from workload import CGROUPS

from lab.network import ALLOWED, CDN, DENIED, RESOLVER
from lab.system import Namespace, sh, wait_for

CLONE_NEWNET = 0x40000000


def assert_guarded(box, wire):
    assert box.tcp(ALLOWED.v4) == "ok"
    assert box.tcp(DENIED.v4) == "EPERM"
    assert wire.packets(DENIED.v4) == []


def names(postern):
    return [sandbox["name"] for sandbox in postern.json("ls")["sandboxes"]]


def addresses_in(reply):
    return [str(record.rdata) for record in DNSRecord.parse(bytes.fromhex(reply)).rr]


def ask(box, name, transport):
    """The IPv4 addresses that one query yields, or the name of its error."""
    query = bytes(DNSRecord.question(name).pack())
    prefix = struct.pack("!H", len(query)) if transport == socket.SOCK_STREAM else b""
    reply = box.eval(f"""
        with connect({RESOLVER.v4!r}, 53, {int(transport)}) as sock:
            sock.send({prefix + query!r})
            reply = sock.recv(4096)
        reply[{len(prefix)}:].hex()""")
    return reply if reply.startswith(("E", "timeout")) else addresses_in(reply)


def assert_names_work(box, fresh_name):
    for transport in socket.SOCK_DGRAM, socket.SOCK_STREAM:
        assert ask(box, fresh_name(), transport) == [CDN.v4]
        assert ask(box, "denied.test", transport) == []


@pytest.fixture
def namespace():
    """Makes network namespaces that have only a loopback."""
    made = []

    def make():
        made.append(Namespace(f"guest{len(made)}"))
        return made[-1]

    yield make
    for each in made:
        if each.path.exists():
            each.remove()


@pytest.fixture
def systemctl(tmp_path):
    """`systemctl(script)` gives an environment in which that script stands in for it."""

    def write(script):
        (tmp_path / "systemctl").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "systemctl").chmod(0o755)
        return {"PATH": str(tmp_path)}

    return write


def test_an_empty_cgroup_guards_what_joins_it_or_a_child(postern, workload, wire):
    work = workload()
    result = postern.cli("attach", "--cgroup", work.path, "--name", work.name,
                         "--allow", ALLOWED.v4, "--allow", "allowed.test:7")
    assert result.status == 0
    assert result.stdout.startswith(f"{work.name}: attached\n")
    assert "one life" in result.stderr and "warning" not in result.stderr
    for box in work.probe(), workload(f"{work.name}/child").probe():
        assert_guarded(box, wire)
        assert box.resolve("allowed.test") == sorted(ALLOWED)
        assert box.resolve("denied.test") == "EAI_NONAME"
    assert work.wait_for_event(notice="attach")["uid"] == 0
    assert work.status()["coverage"] == "full"


@pytest.mark.parametrize("spelling", ["/{}", "{}", "./{}", "/sys/fs/cgroup/{}/"])
def test_a_cgroup_may_be_spelled_several_ways(postern, workload, spelling):
    work = workload()
    sandbox = postern.attach("--cgroup", spelling.format(work.name), cwd=CGROUPS)
    assert sandbox["targets"] == [{"cgroup": str(work.path)}]


def test_a_pid_stands_for_its_whole_cgroup(postern, workload, wire):
    work, bystander = workload(), workload().probe()
    named, sibling = work.probe(), work.probe()
    sandbox = postern.attach("--pid", named.pid(), allow=[ALLOWED.v4])
    assert sandbox["targets"] == [{"cgroup": str(work.path)}]
    assert_guarded(named, wire)
    assert_guarded(sibling, wire)
    assert bystander.tcp(DENIED.v4) == "ok"


def test_a_unit_is_where_systemd_says(postern, workload, wire, systemctl, tmp_path):
    work = workload()
    workload("agent@1.service")
    env = systemctl(f'printf "%s\\n" "$@" >{tmp_path}/words; echo /{work.name}')
    sandbox = postern.attach("--unit", "agent@1", allow=[ALLOWED.v4], env=env)
    assert sandbox["targets"] == [{"cgroup": str(work.path)}]
    assert (tmp_path / "words").read_text().split() == [
        "show", "--property=ControlGroup", "--value", "--", "agent@1.service"]
    assert_guarded(work.probe(), wire)


def test_a_stopped_unit_is_not_mistaken_for_a_namesake(postern, workload, systemctl):
    workload("agent.service")
    result = postern.cli("attach", "--unit", "agent", env=systemctl("echo"))
    assert result.status == 1 and "agent.service is not running" in result.stderr


def test_without_systemd_a_unit_is_found_in_the_tree(postern, workload, wire, systemctl):
    env = systemctl("exit 1")
    workload("system.slice")
    work = workload("system.slice/agent.service")
    postern.attach("--unit", "agent.service", allow=[ALLOWED.v4], env=env)
    assert_guarded(work.probe(), wire)

    workload("twin.service")
    workload("system.slice/twin.service")
    for unit, complaint in ("twin", "choose one with --cgroup"), ("absent", "start the unit"):
        result = postern.cli("attach", "--unit", unit, env={"PATH": "/nonexistent"})
        assert result.status == 1 and complaint in result.stderr


def test_several_targets_are_one_sandbox_until_the_last_goes(postern, workload, wire):
    first, second = workload(), workload()
    one, two = first.probe(), second.probe()
    first.attach(allow=[ALLOWED.v4, "allowed.test:7"], options=["--pid", two.pid()])
    assert_guarded(one, wire)
    assert_guarded(two, wire)

    first.remove()
    wait_for(lambda: first.status()["targets"] == [{"cgroup": str(second.path)}], "one target")
    assert_guarded(two, wire)
    assert two.resolve("allowed.test") == sorted(ALLOWED)

    second.remove()
    first.wait_for_event(notice="detach")
    assert first.name not in names(postern)


def test_a_new_cgroup_at_the_same_path_can_take_the_same_name_at_once(postern, workload, wire):
    old = workload()
    first = old.attach()
    old.remove()
    new = workload(old.name)
    second = postern.attach("--cgroup", new.path, "--name", old.name, allow=[ALLOWED.v4])
    assert old.wait_for_event(notice="detach")["sandbox_id"] == first["id"]
    assert old.status()["id"] == second["id"]
    assert_guarded(new.probe(), wire)


def test_attach_starts_a_daemon_which_leaves_with_the_cgroup(own_postern, workload, wire):
    work = workload()
    work.attach(allow=[ALLOWED.v4])
    assert own_postern.daemon_pid()
    assert_guarded(work.probe(), wire)
    work.remove()
    own_postern.wait_for_daemon_exit()
    assert list(own_postern.state.glob("*.json")) == []


def test_open_connections_are_judged_by_their_address(postern, workload, wire):
    work = workload()
    box = work.probe()
    kept = [Stream(box, CDN.v4), Stream(box, ALLOWED.v4), Stream(box, ALLOWED.v6)]
    cut = [Stream(box, DENIED.v4), Stream(box, DENIED.v6), Stream(box, ALLOWED.v4, 7007)]
    work.attach(allow=["allowed.test:7", CDN.v4])
    assert [stream.works() for stream in kept] == [True] * 3
    assert [stream.is_cut() for stream in cut] == [True] * 3
    for stream in cut:
        stream.send(b"after the attach")
    assert not wire.carried(b"after the attach")
    assert [stream.works() for stream in kept] == [True] * 3


def test_exact_names_are_resolved_for_a_client_that_holds_an_address(workload, wire):
    work = workload()
    box = work.probe()
    work.attach(allow=["allowed.test:7"])
    wait_for(lambda: distinct(work.status()["learned"], "addr") == {(a,) for a in ALLOWED},
             "the name to be resolved")
    assert_guarded(box, wire)


def test_a_silent_resolver_does_not_fail_the_attach(workload, wire, upstream, fresh_name):
    upstream.script = lambda query: None
    work = workload()
    box = work.probe()
    work.attach(policy={"allow": [fresh_name(), ALLOWED.v4],
                        "dns": {"upstream": [upstream.address]}})
    assert_guarded(box, wire)


def test_a_resolver_socket_from_before_is_answered_by_postern(workload, resolver, fresh_name):
    work = workload()
    box = work.probe()
    box.eval(f"old = connect({RESOLVER.v4!r}, 53, socket.SOCK_DGRAM)")

    def ask_on_it(name):
        query = bytes(DNSRecord.question(name).pack())
        return addresses_in(box.eval(f"old.send({query!r}); old.recv(512).hex()"))

    assert ask_on_it("allowed.test") == [ALLOWED.v4]
    work.attach(allow=["*.cdn.test:7"])
    assert ask_on_it("denied.test") == []
    assert "denied.test" not in resolver.names()
    assert ask_on_it(fresh_name()) == [CDN.v4]
    assert box.tcp(CDN.v4) == "ok"
    # More than the daemon would search for the socket's namespace.
    name = fresh_name()
    assert all(ask_on_it(name) == [CDN.v4] for _ in range(300))


def test_names_work_in_every_network_namespace(workload, namespace, resolver, fresh_name):
    work = workload()
    early = [work.probe(), work.probe(netns=namespace()), work.probe(netns=namespace())]
    work.attach(allow=["*.cdn.test:7"])
    for box in *early, work.probe(netns=namespace()):
        assert_names_work(box, fresh_name)
        assert box.tcp(DENIED.v4) == "EPERM"
    assert [box.tcp(CDN.v4) for box in early] == ["ok", "ENETUNREACH", "ENETUNREACH"]
    assert "denied.test" not in resolver.names()


@pytest.mark.parametrize("transport", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["udp", "tcp"])
def test_the_first_lookup_works_in_a_namespace_entered_later(workload, namespace, fresh_name,
                                                             transport):
    work = workload()
    box = work.probe(user=None)
    work.attach(allow=["*.cdn.test"])
    assert box.eval(f"""
        import ctypes
        with open({str(namespace().path)!r}) as target:
            failed = ctypes.CDLL(None).setns(target.fileno(), {CLONE_NEWNET})
        failed""") == 0
    assert ask(box, fresh_name(), transport) == [CDN.v4]
    assert_names_work(box, fresh_name)


def test_a_sandbox_cannot_pose_as_its_neighbours_engine(workload, namespace, resolver):
    """Docker serves its own names on 127.0.0.11, which any member of a pod could bind."""
    work, neighbour, pod = workload(), workload(), namespace()
    sh("ip", "link", "add", "pod0", "type", "veth", "peer", "name", "eth0", "netns", pod.name)
    try:
        resolver.add("db", CDN.v4)
        box = work.probe(netns=pod)
        work.attach(allow=["db:7"])
        neighbour.attach()
        other = neighbour.probe(netns=pod)
        other.eval("server = listener('127.0.0.11', socket.SOCK_DGRAM)")
        assert ask(box, "db", socket.SOCK_DGRAM) == [CDN.v4]
        assert other.eval("server.recv(512, socket.MSG_DONTWAIT)") == "timeout"
    finally:
        sh("ip", "link", "delete", "pod0")


def test_a_sandbox_holds_no_namespace_alive(postern, workload, namespace, fresh_name):
    """A veth goes when the namespace of its other end does."""
    work, guest = workload(), namespace()
    sh("ip", "link", "add", "witness", "type", "veth", "peer", "name", "eth0", "netns", guest.name)
    box = work.probe(netns=guest)
    work.attach(allow=["*.cdn.test"])
    assert_names_work(box, fresh_name)
    box.finish()
    guest.remove()
    wait_for(lambda: "witness" not in dict(socket.if_nameindex()).values(), "the namespace to go")
    assert_names_work(work.probe(), fresh_name)


@pytest.mark.parametrize("server", [*RESOLVER, RESOLVER.mapped])
def test_a_resolver_socket_works_on_after_detach(postern, workload, server):
    """nginx keeps one for good. Old PostgreSQL has a socket that it connects to itself."""
    work = workload()
    work.attach(allow=["allowed.test"])
    box = work.probe()
    box.eval(f"""
        kept = connect({server!r}, 53, socket.SOCK_DGRAM)
        own = listener("127.0.0.1", socket.SOCK_DGRAM)
        own.connect(own.getsockname())
    """)
    query = bytes(DNSRecord.question("denied.test").pack())
    exchange = f"kept.send({query!r}); kept.recv(512).hex()"
    assert addresses_in(box.eval(exchange)) == []
    assert postern.cli("detach", work.name).status == 0
    assert addresses_in(box.eval(exchange)) == [DENIED.v4]
    assert box.eval("echo(own)") == "ok"


def test_detach_restores_traffic_and_leaves_the_workload(postern, workload, wire):
    work = workload()
    box = work.probe()
    work.attach(allow=[ALLOWED.v4])
    stream = Stream(box, ALLOWED.v4)
    assert_guarded(box, wire)
    result = postern.cli("detach", work.name)
    assert (result.status, result.stdout) == (0, f"{work.name}: detached\n")
    assert stream.works()
    assert box.tcp(DENIED.v4) == "ok"
    assert box.resolve("denied.test") == sorted(DENIED)
    assert work.name not in names(postern)
    assert pick(work.events(verdict="notice"), "notice", "uid") == [("attach", 0), ("detach", 0)]
    assert postern.cli("detach", work.name).status == 1

    wire.clear()
    work.attach(allow=[ALLOWED.v4])
    assert_guarded(box, wire)
    assert stream.works()


def test_a_privileged_workload_is_covered_partly(postern, workload, wire):
    work = workload()
    box = work.probe(user=None)
    result = postern.cli("attach", "--cgroup", work.path, "--name", work.name,
                         "--allow", ALLOWED.v4)
    assert result.status == 0 and "postern: warning: " in result.stderr
    status = work.status()
    assert status["coverage"] == "partial" and status["gaps"]
    assert status["gaps"][0] in postern.cli("status", work.name).stdout
    assert_guarded(box, wire)


def test_a_socket_from_outside_the_cgroup_is_a_gap(workload):
    work, box = workload(), workload().probe()
    Stream(box, ALLOWED.v4)
    (work.path / "cgroup.procs").write_text(str(box.pid()))
    sandbox = work.attach(allow=[ALLOWED.v4])
    assert sandbox["coverage"] == "partial" and "outside" in sandbox["warnings"][0]
    box.finish()
    assert work.status()["coverage"] == "full"


def refusal(postern, *words):
    """Nothing may come of it."""
    before = names(postern)
    result = postern.cli("attach", *words)
    assert result.status in (1, 2) and result.stdout == "", result.stderr
    assert names(postern) == before
    return result


def test_the_labs_root_cgroup_is_refused(postern):
    """It is an ordinary cgroup of the machine, but it holds all of the lab, the daemon too."""
    assert Path("/proc/self/cgroup").read_text().endswith("0::/main\n")
    assert "move the workload" in refusal(postern, "--cgroup", CGROUPS).stderr


def test_the_daemons_own_cgroup_is_refused(own_postern, workload):
    home, other = workload(), workload()
    other.attach()
    (home.path / "cgroup.procs").write_text(str(own_postern.daemon_pid()))
    try:
        assert "daemon" in refusal(own_postern, "--cgroup", home.path).stderr
        assert "daemon" in refusal(own_postern, "--pid", own_postern.daemon_pid()).stderr
    finally:
        (CGROUPS / "main/cgroup.procs").write_text(str(own_postern.daemon_pid()))


def test_sandboxes_do_not_nest(postern, workload, wire):
    outer = workload()
    middle = workload(f"{outer.name}/middle")
    inner = workload(f"{outer.name}/middle/inner")
    middle.attach(allow=[ALLOWED.v4])
    for work in outer, middle, inner:
        result = refusal(postern, "--cgroup", work.path, "--allow", DENIED.v4)
        assert middle.name in result.stderr
    assert_guarded(inner.probe(), wire)


def test_one_bad_target_leaves_the_others_alone(postern, workload, tmp_path):
    work = workload()
    box = work.probe()
    for target in ["--cgroup", tmp_path], ["--cgroup", "/absent"], ["--pid", 2**22 + 1]:
        assert str(target[1]) in refusal(postern, "--cgroup", work.path, *target).stderr
    assert box.tcp(DENIED.v4) == "ok"


def test_a_name_is_used_once(postern, workload):
    first, second = workload(), workload()
    first.attach()
    assert first.name in refusal(postern, "--cgroup", second.path, "--name", first.name).stderr


@pytest.mark.parametrize("words, complaint", [
    ("--allow 10.0.5", "--allow: '10.0.5'"),
    ("-p /absent.yaml", "/absent.yaml"),
    ("--label plain", "KEY=VALUE"),
    ("--pid 12x", "not a process id"),
    ("--unit a*", "not the name of a unit"),
    ("--timeout soon", "not a duration"),
    ("--watch", "needs a policy file"),
    ("extra", "not expected"),
])
def test_bad_usage_starts_no_daemon(own_postern, words, complaint):
    result = own_postern.cli("attach", "--cgroup", "/absent", *words.split())
    assert result.status == 2 and complaint in result.stderr
    assert not own_postern.state.exists()
