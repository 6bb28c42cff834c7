"""The link hook on a kernel without tcx, where it is one tc filter among others.
Only `make test-kernels` runs this."""

import json

import pytest
from harness import policy_words
from routed import VETH, behind_veth
from service import Daemon, hooks_of
from enforcement.test_name_check import ABORTED, BAD, GOOD, HELLO, TALK, get, hello

from lab.network import ALLOWED, DENIED
from lab.system import sh

RULES = [GOOD, f"{GOOD}:7", f"{GOOD}:7/udp", f"{GOOD}/icmp"]


@pytest.fixture
def box(far, workload):
    """A probe behind the veth, in a cgroup that nothing guards."""
    with behind_veth(far) as inside:
        inside.sh("sysctl", "net.ipv4.ping_group_range=0 2147483647")
        probe = workload().probe(netns=inside)
        probe.eval(TALK)
        yield probe


def tc(line):
    return sh("tc", *line.split())


def add_bystander(qdisc, priority):
    """A filter that passes everything, and lets no later filter run."""
    tc(f"qdisc add dev {VETH} {qdisc}")
    tc(f"filter add dev {VETH} ingress prio {priority} matchall action pass")


def setup_of_device():
    return tc(f"qdisc show dev {VETH}"), tc(f"filter show dev {VETH} ingress")


def check_policy(box, wire):
    wire.clear()
    assert [box.resolve(GOOD), box.resolve("denied.test")] == [sorted(ALLOWED), "EAI_NONAME"]
    for family, allowed, denied in zip(("v4", "v6"), ALLOWED, DENIED):
        assert box.tcp(denied) == "ECONNREFUSED"
        assert box.connected_udp(denied) in ("EHOSTUNREACH", "EACCES")
        assert box.ping(denied, False) == "sent"
        assert [box.tcp(allowed), box.udp(allowed), box.ping(allowed)] == ["ok"] * 3
        assert box.talk(GOOD, family, 80, [get(GOOD), get(BAD)]) == [200, ABORTED]
        assert box.talk(GOOD, family, 443, [hello(GOOD)]) == [HELLO]
        assert box.talk(GOOD, family, 443, [hello(BAD)]) == [ABORTED]
    assert wire.packets(*DENIED) == [] and not wire.carried(BAD.encode())


def detach(postern, box, before):
    assert postern.cli("detach", "link").status == 0
    assert setup_of_device() == before
    assert box.tcp(DENIED.v4) == "ok"


def test_a_bare_device_is_guarded_and_left_bare(postern, box, wire):
    before = setup_of_device()
    postern.attach("--link", VETH, "--name=link", allow=RULES)
    assert "postern_link" in tc(f"filter show dev {VETH} ingress")
    check_policy(box, wire)
    detach(postern, box, before)


@pytest.mark.parametrize("qdisc", ["clsact", "ingress"])
def test_another_filter_comes_second_and_stays(postern, box, wire, qdisc):
    add_bystander(qdisc, priority=100)
    before = setup_of_device()
    postern.attach("--link", VETH, "--name=link", allow=RULES)

    def passed():
        shown = json.loads(tc(f"-s -j filter show dev {VETH} ingress prio 100"))
        return shown[-1]["options"]["actions"][0]["stats"]["packets"]

    earlier = passed()
    check_policy(box, wire)
    assert passed() > earlier + 20
    detach(postern, box, before)


def test_a_device_whose_first_place_is_taken_is_refused(postern, box):
    add_bystander("clsact", priority=1)
    before = setup_of_device()
    result = postern.cli("attach", "--link", VETH, "--name=link", *policy_words(RULES))
    assert result.status == 2 and VETH in result.stderr and "priority 1" in result.stderr
    assert setup_of_device() == before
    assert "link" not in [sandbox["name"] for sandbox in postern.json("ls")["sandboxes"]]


def test_a_new_daemon_takes_over_both_kinds_of_hook(own_postern, box, workload, wire):
    before = setup_of_device()
    with Daemon(own_postern) as daemon:
        own_postern.attach("--link", VETH, "--name=link", allow=RULES)
        work = workload()
        work.attach(allow=RULES)
        process, old_hooks = work.probe(), hooks_of(work.path)
        assert box.resolve(GOOD) == process.resolve(GOOD) == sorted(ALLOWED)

        daemon.kill()
        assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", "ECONNREFUSED"]
        assert [process.tcp(ALLOWED.v4), process.tcp(DENIED.v4)] == ["ok", "EPERM"]
        assert wire.packets(*DENIED) == []

        daemon.start()
        new_hooks = hooks_of(work.path)
        assert len(new_hooks) == len(old_hooks) and not set(new_hooks) & set(old_hooks)
        assert [process.tcp(GOOD), process.tcp(DENIED.v4)] == ["ok", "EPERM"]
        check_policy(box, wire)
        detach(own_postern, box, before)


def test_an_orphan_is_mended_and_detached(own_postern, box, wire):
    add_bystander("clsact", priority=100)
    before = setup_of_device()
    with Daemon(own_postern) as daemon:
        def orphan():
            daemon.kill()
            next(own_postern.state.glob("sandbox-*.json")).unlink()
            daemon.start()
            assert box.tcp(DENIED.v4) == "ECONNREFUSED"
            name, = daemon.names()
            assert daemon.status(name)["state"] == "orphaned"
            return name

        own_postern.attach("--link", VETH)
        orphan()
        own_postern.attach("--link", VETH, "--name=link", allow=RULES)
        assert daemon.names() == ["link"]
        check_policy(box, wire)
        daemon.detach(orphan())
        assert setup_of_device() == before and box.tcp(DENIED.v4) == "ok"
