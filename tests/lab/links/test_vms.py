"""A real QEMU guest, whose own kernel makes the connections. The probe runs in it, as root."""

import shlex

import pytest
from harness import PYTHON, Sandbox, distinct, policy_words
from routed import guest_setup, routed

from lab.network import ALLOWED, DENIED
from lab.system import sh
from lab.vm import Guest

TAP = "vm0"
RULES = ["allowed.test", "allowed.test:7", "allowed.test:7/udp", "allowed.test/icmp"]
SCRIPT = f"""
/modprobe virtio_net
echo 0 0 >/proc/sys/net/ipv4/ping_group_range
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
echo '{{network}}' | ip -batch -
exec {PYTHON} -S tests/lab/clients/probe.py
"""
USER_NETWORK = "link set eth0 up\naddress add 10.0.2.15/24 dev eth0\nroute add default via 10.0.2.2"


@pytest.fixture
def tap(far):
    sh("ip", "tuntap", "add", TAP, "mode", "tap")
    with routed(far, TAP):
        yield f"tap,ifname={TAP},script=no,downscript=no"


@pytest.fixture
def boot():
    """`boot(prefix, netdev, network)` starts QEMU behind a command prefix, and gives the probe."""
    started = []

    def start(prefix, netdev, network):
        guest = Guest(SCRIPT.format(network=network))
        started.append((guest, box := Sandbox([*prefix, *guest.qemu(netdev)])))
        assert box.readline() == "ready"
        return box

    yield start
    for guest, box in started:
        box.process.terminate()
        box.stop()
        guest.close()


def curl(box, *words):
    command = ["curl", "--silent", "--max-time", "30", *words]
    return box.eval("import subprocess\n"
                    f"subprocess.run({command!r}, capture_output=True, text=True).stdout")


def check_names(box, resolver, web, wire):
    assert ALLOWED.v4 in box.resolve("allowed.test")
    assert box.resolve("denied.test") == "EAI_NONAME"
    assert resolver.names() <= {"allowed.test"}
    assert curl(box, "https://allowed.test/") == "hello from allowed.test\n"
    assert curl(box, "--connect-to", "::allowed.test:", "https://neighbour.test/") == ""
    assert curl(box, "--header", "Host: neighbour.test", "http://allowed.test/") == ""
    assert [request.host for request in web.requests()] == ["allowed.test"]
    assert not wire.carried(b"neighbour.test")


def test_a_guest_on_a_tap_is_guarded_by_its_cgroup_alone(postern, tap, workload, boot, resolver,
                                                         web, wire):
    work = workload()
    box = boot(["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', work.path],
               tap, guest_setup("eth0"))
    assert [box.tcp(address) for address in DENIED] == ["ok", "ok"]

    targets = work.attach(allow=RULES)["targets"]
    assert (TAP, "tap") in distinct(targets, "link", "kind")
    wire.clear()
    check_names(box, resolver, web, wire)
    for allowed, denied in zip(ALLOWED, DENIED):
        assert [box.tcp(allowed), box.udp(allowed), box.ping(allowed)] == ["ok"] * 3
        assert box.tcp(denied) == "ECONNREFUSED"
        assert box.connected_udp(denied) in ("EHOSTUNREACH", "EACCES")
        assert box.ping(denied, False) == "sent"
        for proto in "tcp", "udp", "icmp":
            work.wait_for_event(verdict="deny", addr=denied, proto=proto)
    assert wire.packets(*DENIED) == []
    work.wait_for_event(verdict="deny", reason="name-mismatch", name="neighbour.test")

    # The gateway, for a guest whose clock is an hour behind.
    postern.json("grant", work.name, "{to: neighbour.test, http: [read]}", "--for", "1h")
    box.eval("import time; time.clock_settime(time.CLOCK_REALTIME, time.time() - 3600)\n"
             f"open('/tmp/ca.pem', 'w').write({postern.cli('ca').stdout!r})")
    web.reset()
    for family in "-4", "-6":
        words = [family, "--cacert", "/tmp/ca.pem", "https://neighbour.test/"]
        assert curl(box, *words) == "hello from neighbour.test\n"
        assert "request-not-allowed" in curl(box, *words, "--data", "x")
    assert [request.address for request in web.requests()] == [*ALLOWED]

    assert postern.cli("detach", work.name).status == 0
    assert box.tcp(DENIED.v4) == "ok"


def test_a_guest_with_user_networking_is_guarded_by_run(postern, boot, resolver, web, wire):
    box = boot([postern.binary, "run", "--name=slirp", *policy_words(RULES), "--"],
               "user,ipv6=off", USER_NETWORK)
    check_names(box, resolver, web, wire)
    assert box.tcp(DENIED.v4) in ("ECONNREFUSED", "ENETUNREACH")
    assert box.eval(f"connect({DENIED.v4!r}, 7, socket.SOCK_DGRAM).send(b'x')") == 1
    assert [box.tcp(ALLOWED.v4), box.udp(ALLOWED.v4)] == ["ok", "ok"]
    assert wire.packets(*DENIED) == []

    box.send('"os._exit(0)"')
    assert box.finish().status == 0
    denials = postern.logged(sandbox="slirp", verdict="deny", comm="qemu-system-x86")
    assert distinct(denials, "name") == {("denied.test",), ("neighbour.test",), (None,)}
    assert {("tcp", DENIED.v4), ("udp", DENIED.v4)} <= distinct(denials, "proto", "addr")


def test_the_recipe(examples, postern, workload, far, wire):
    """The dots stand for the options of the lab's guest. Only root can reach that guest's files."""
    def boot_example(beginning, network, **how):
        guest = Guest(SCRIPT.format(network=network))
        page.undo.callback(guest.close)
        box = page.start(beginning, fill={"...": shlex.join(guest.qemu()[1:])}, kind=Sandbox,
                         user=0, group=0, **how)
        assert box.readline() == "ready"
        return box

    def assert_guarded(box):
        wire.clear()
        assert box.tcp(ALLOWED.v4) == "ok"
        assert box.tcp(DENIED.v4) in ("ECONNREFUSED", "ENETUNREACH")
        assert wire.packets(*DENIED) == []

    with examples("docs/recipes/qemu.md") as page:
        page.write("policy.yaml", f"allow: [{ALLOWED.v4}]")
        page.run("sudo ip tuntap")
        with routed(far, TAP):
            page.run("sudo postern attach --link")
            box = boot_example("qemu-system-x86_64", guest_setup("eth0"))
            assert_guarded(box)
            postern.json("detach", "agent")

            workload("machine.slice")
            scope = workload("machine.slice/agent.scope")
            (scope.path / "cgroup.procs").write_text(str(box.process.pid))
            assert box.tcp(DENIED.v4) == "ok"
            page.run("sudo postern attach --cgroup")
            assert TAP in page.run("sudo postern status").stdout
            assert_guarded(box)
            box.process.terminate()
            box.finish()

        assert_guarded(boot_example("postern run", USER_NETWORK))
