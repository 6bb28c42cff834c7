"""Real gVisor, whose network stack writes frames to a veth. Only `make test-kernels` runs this:
Debian's runsc does not start that stack on the newest kernels."""

import json
import shutil

import pytest
from harness import Running, distinct
from routed import VETH, behind_veth, guest_setup

from lab.network import DENIED


@pytest.fixture
def veth():
    return VETH


@pytest.fixture
def namespace(far, veth):
    with behind_veth(far, veth) as inside:
        yield inside


@pytest.fixture
def bundle(tmp_path, namespace):
    """A container that is a busybox shell."""
    (tmp_path / "root/etc").mkdir(parents=True)
    shutil.copy("/busybox", tmp_path / "root")  # the static one, from the guest's initramfs
    shutil.copy("/etc/resolv.conf", tmp_path / "root/etc")
    (tmp_path / "config.json").write_text(json.dumps({
        "ociVersion": "1.0.0",
        "root": {"path": "root"},
        "process": {"args": ["/busybox", "sh"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
        "linux": {"namespaces": [{"type": "network", "path": str(namespace.path)}]},
    }))
    return tmp_path


@pytest.fixture
def container(bundle, workload):
    work = workload()
    shell = Running(["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', work.path,
                     "runsc", f"--root={bundle}/state", "--ignore-cgroups", "--network=sandbox",
                     "run", f"--bundle={bundle}", work.name])
    yield work, shell
    shell.stop()


def test_gvisors_own_stack_is_guarded_by_its_cgroup_alone(container, resolver, web, wire):
    work, shell = container

    def wget(words):
        shell.send(f"/busybox wget -qO- {words} 2>&1")
        return shell.readline()

    assert wget(f"http://{DENIED.v4}/") == f"hello from {DENIED.v4}"
    targets = work.attach(allow=["allowed.test"])["targets"]
    assert (VETH, "veth") in distinct(targets, "link", "kind")
    wire.clear()
    web.reset()

    assert wget("http://allowed.test/") == "hello from allowed.test"
    assert "bad address" in wget("http://denied.test/")
    assert "refused" in wget(f"http://{DENIED.v4}/")
    assert "reset" in wget("--header 'Host: neighbour.test' http://allowed.test/")
    assert [request.host for request in web.requests()] == ["allowed.test"]
    assert wire.packets(*DENIED) == [] and not wire.carried(b"neighbour.test")
    assert "denied.test" not in resolver.names()
    for fields in {"name": "denied.test"}, {"addr": DENIED.v4}, {"name": "neighbour.test"}:
        work.wait_for_event(verdict="deny", **fields)


@pytest.mark.parametrize("veth", ["veth-agent"])
def test_the_recipe(examples, bundle, namespace, workload, postern, wire):
    def assert_guarded(shell):
        wire.clear()
        for host, said in ("allowed.test", "hello from allowed.test"), (DENIED.v4, "refused"):
            shell.send(f"/busybox wget -qO- http://{host}/ 2>&1")
            assert said in shell.readline()
        assert wire.packets(*DENIED) == []
        assert shell.finish("exit 0\n").status == 0

    def give_addresses_back():
        """runsc takes them from the veth, and leaves the IPv6 route."""
        namespace.sh("ip", "-batch", "-", stdin=guest_setup("eth0").replace(" add ", " replace "))

    with examples("docs/recipes/gvisor.md") as page:
        page.write("policy.yaml", "allow: [allowed.test]")
        (page.home / "agent").symlink_to(bundle)
        workload("system.slice")
        scope = workload("system.slice/agent.scope")
        shell = Running(["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', scope.path,
                         "runsc", "--ignore-cgroups", "run", f"--bundle={bundle}", "running"])
        page.undo.callback(shell.stop)
        shell.send("echo ready")
        assert shell.readline() == "ready"
        page.run("sudo postern attach --cgroup")
        assert "veth-agent" in page.run("sudo postern status").stdout
        assert_guarded(shell)
        postern.json("detach", "agent")

        give_addresses_back()
        page.run("sudo postern attach --link")
        assert_guarded(page.start("sudo runsc run"))
        postern.json("detach", "agent")

        give_addresses_back()
        assert_guarded(page.start("sudo postern oci-runtime"))
