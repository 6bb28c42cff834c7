"""A full disk, a dead resolver, a full table, a stampede: enforcement holds, and `status` tells."""

import errno
import socket
import time

import pytest

from harness import PROBE, Sandbox, pick
from lab.network import ALLOWED, CDN, DENIED
from lab.scripted import answer
from lab.system import sh, wait_for
from service import Daemon, PolicyFile, strace


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


@pytest.fixture
def small_disk():
    """`small_disk(directory)` mounts a tiny file system there."""
    mounted = []

    def mount(directory):
        directory.mkdir()
        sh("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", directory)
        mounted.append(directory)
        return directory

    yield mount
    for directory in mounted:
        sh("umount", "--lazy", directory)


def fill(disk):
    ballast = disk / "ballast"
    with pytest.raises(OSError) as failure:
        ballast.write_bytes(bytes(1 << 20))
    assert failure.value.errno == errno.ENOSPC
    return ballast


def assert_status_says(daemon, work, words):
    assert [problem for problem in work.status()["problems"] if words in problem]
    assert words in " ".join(daemon.postern.cli("status", work.name).stdout.split())


def test_a_full_log_disk_stops_nothing_and_loses_nothing(small_disk, own_postern, workload, wire,
                                                         tmp_path):
    disk = small_disk(tmp_path / "disk")
    own_postern.logs.mkdir()
    (own_postern.logs / "events.jsonl").symlink_to(disk / "events.jsonl")
    with Daemon(own_postern) as daemon:
        work = workload()
        work.attach(allow=["allowed.test:7"])
        box = work.probe()
        assert work.status()["problems"] == []
        ballast = fill(disk)

        ports = range(100, 200)
        assert {box.tcp(DENIED.v4, port) for port in ports} == {"EPERM"}
        wait_for(lambda: daemon.metrics()["postern_log_failing"], "the log to fail")
        assert_status_says(daemon, work, "No space left on device")
        assert box.tcp("allowed.test") == "ok"
        daemon.change(work.name, "grant", {"entry": CDN.v4, "for": "1m"})
        assert box.tcp(CDN.v4) == "ok"

        ballast.unlink()
        wait_for(lambda: not daemon.status(work.name)["problems"], "the log to recover")
        assert pick(work.events(verdict="deny"), "port") == [(port,) for port in ports]
        assert work.events(notice="grant")
        assert wire.packets(DENIED.v4) == []


def test_a_full_state_disk_refuses_a_reload_but_not_a_lockdown(small_disk, own_postern, workload,
                                                               tmp_path):
    disk = small_disk(own_postern.state)
    policy = PolicyFile(tmp_path / "policy.yaml")
    with Daemon(own_postern) as daemon:
        work = workload()
        work.attach(policy=policy.allowing(ALLOWED.v4))
        box = work.probe()
        ballast = fill(disk)
        policy.allowing(CDN.v4)
        refusal = own_postern.cli("reload", work.name)
        assert refusal.status == 1 and "No space left on device" in refusal.stderr
        assert (box.tcp(ALLOWED.v4), box.tcp(CDN.v4)) == ("ok", "EPERM")
        daemon.change(work.name, "lockdown")
        assert box.tcp(ALLOWED.v4) == "EPERM"

        ballast.unlink()
        daemon.call("DELETE", f"/sandboxes/{work.name}/lockdown")
        daemon.change(work.name, "reload")
        assert (box.tcp(ALLOWED.v4), box.tcp(CDN.v4)) == ("EPERM", "ok")


def test_a_restart_on_a_full_state_disk_takes_over_once_there_is_room(small_disk, own_postern,
                                                                      workload):
    disk = small_disk(own_postern.state)
    with Daemon(own_postern) as daemon:
        work = workload()
        work.attach(allow=[ALLOWED.v4, "*.cdn.test:7"])
        box = work.probe()
        daemon.kill()
        ballast = fill(disk)
        daemon.start()
        assert "disk is full" in own_postern.cli("status", work.name).stderr
        assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")

        ballast.unlink()
        wait_for(lambda: work.name in daemon.names(), "the takeover")
        assert (box.tcp("late.cdn.test"), box.tcp(DENIED.v4)) == ("ok", "EPERM")


def test_a_dead_resolver_fails_new_names_only(daemon, workload, resolver, wire):
    work = workload()
    work.attach(allow=["*.cdn.test:7"])
    box = work.probe()
    assert box.resolve("known.cdn.test") == sorted(CDN)
    assert work.status()["problems"] == []

    resolver.stop()
    assert box.resolve("new.cdn.test") == "EAI_AGAIN"
    assert box.resolve("denied.test") == "EAI_NONAME"
    assert (box.tcp("known.cdn.test"), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert_status_says(daemon, work, "upstream resolver")
    assert daemon.metrics()["postern_dns_failures_total"] > 0

    resolver.start()
    assert box.resolve("new.cdn.test") == sorted(CDN)
    assert wire.packets(DENIED.v4) == []


def test_a_full_table_harms_no_neighbour(daemon, workload, upstream, wire):
    def block(number):
        return [f"2001:db8:1:{number}::{host}" for host in range(1, 201)]

    def learn(box, number):
        assert box.resolve(f"{number}.many.test", int(socket.AF_INET6)) == sorted(block(number))

    upstream.script = lambda query: answer(query, *block(int(query.q.qname.label[0])))
    hog, neighbour = workload(), workload()
    for work in hog, neighbour:
        work.attach(policy={"allow": ["*.many.test:7", "*.many.test:7/udp"],
                            "dns": {"upstream": [upstream.address]}})
    greedy, modest = hog.probe(), neighbour.probe()
    learn(modest, 1)
    learn(greedy, 2)
    greedy.eval(f"held = connect({block(2)[0]!r})")
    assert greedy.eval(f"quic = connect({block(2)[1]!r}, 7, socket.SOCK_DGRAM); echo(quic)") == "ok"
    quota = hog.status()["learned_quota"]
    last = quota // 200 + 4
    for number in range(3, last + 1):
        learn(greedy, number)

    status, metrics = hog.status(), daemon.metrics()
    assert quota * 0.8 < len(status["learned"]) <= quota
    assert status["evicted"] == metrics["postern_learned_addresses_evicted_total"] > 0
    labels = f'sandbox="{hog.name}",sandbox_id="{status["id"]}"'
    assert metrics[f"postern_sandbox_learned_addresses{{{labels}}}"] == len(status["learned"])
    assert len(hog.events(notice="table-full")) == 1
    assert_status_says(daemon, hog, "is full")

    evicted = min({*block(2), *block(3)} - {entry["addr"] for entry in status["learned"]})
    assert [greedy.tcp(at) for at in (block(last)[0], evicted, DENIED.v6)] == [
        "ok", "EPERM", "EPERM"]
    assert greedy.eval("echo(held)") == "ok"
    assert block(2)[1] in {entry["addr"] for entry in status["learned"]}
    daemon.change(hog.name, "reload")
    assert greedy.eval("echo(quic)") == "ok"
    assert wire.packets(evicted, DENIED.v6) == []

    status = neighbour.status()
    assert (len(status["learned"]), status["evicted"], status["problems"]) == (200, 0, [])
    learn(modest, last + 1)
    assert (modest.tcp(block(1)[0]), modest.tcp(block(last + 1)[0])) == ("ok", "ok")


def test_a_table_that_is_all_in_use_does_not_busy_the_daemon(daemon, workload, upstream, tmp_path):
    """Looking for room lists every socket of the host, while all other sandboxes wait."""
    def block(number):
        return [f"2001:db8:1:{number}::{host}" for host in range(1, 129)]

    upstream.script = lambda query: answer(query, *block(int(query.q.qname.label[0])))
    work = workload()
    work.attach(policy={"allow": ["**.many.test:7"], "dns": {"upstream": [upstream.address]}})
    box, blocks = work.probe(), work.status()["learned_quota"] // (16 * 128)
    box.eval(f"""
        for block in range(1, {blocks} + 1):
            for alias in range(16):
                addresses = resolve(f"{{block}}.{{alias}}.many.test", socket.AF_INET6)
            globals()[f"held{{block}}"] = [connect(address) for address in addresses]
    """)
    look_up = "attempt(resolve, '99.many.test', socket.AF_INET6)"

    began = time.monotonic()
    with strace(tmp_path / "trace", "-p", daemon.process.pid, "-e", "trace=sendto"):
        assert set(box.eval(f"[{look_up} for _ in range(50)]")) == {"EAI_AGAIN"}
    listings = (tmp_path / "trace").read_text().count("AF_INET6, sdiag_protocol=IPPROTO_TCP")
    assert 1 <= listings <= 1 + time.monotonic() - began

    box.eval("del held1")
    wait_for(lambda: box.eval(look_up) == sorted(block(99)), "room to be found")


def test_twenty_runs_at_once_share_one_new_daemon(own_postern, wire):
    addresses = [f"198.51.100.{number}" for number in range(1, 21)]
    runs = [own_postern.start(*PROBE, allow=[address, "allowed.test:7"]) for address in addresses]
    assert [run.readline() for run in runs] == ["ready"] * 20
    assert len(own_postern.json("ls")["sandboxes"]) == 20
    assert not own_postern.logged(notice="daemon-started")

    for run, own, other in zip(runs, addresses, addresses[1:] + addresses):
        assert Sandbox.eval(run, f"[attempt(tcp, *to) for to in "
                            f"{[(own,), ('allowed.test',), (other, 80)]}]") == ["ok", "ok", "EPERM"]
        result = run.finish()
        assert (result.status, pick(result.denials, "addr")) == (0, [(other,)])
    assert wire.packets(port=80) == []
