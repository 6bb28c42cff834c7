"""A job on a machine like a hosted runner's: systemd runs the runner, dockerd and containerd as
services, and Docker has the systemd cgroup driver. Only `make test-guest-job` runs this."""

import shutil

import pytest

import pipeline
from engines import write
from lab.system import directory, sh
from runner import REGISTRY, Runner, start_registry
from service_manager import Systemd
from workload import Workload

PLACES = ["step", "service", "container", "classic", "buildkit", "pull"]


@pytest.fixture
def system(binary, tmp_path):
    units = tmp_path / "units"
    write(units / "runner.service", "[Service]\nExecStart=sleep infinity\n")
    for name in "docker.service", "docker.socket", "containerd.service":
        shutil.copy(f"/lib/systemd/system/{name}", units)
    write("/etc/docker/daemon.json", {
        "data-root": str(directory("docker")), "storage-driver": "vfs", "bip": "10.0.6.1/24",
        "default-address-pools": [{"base": "10.0.16.0/20", "size": 24}],
        "exec-opts": ["native.cgroupdriver=systemd"]})
    work = Workload(None)
    running = Systemd(work.path, units)
    yield running
    work.remove()
    running.process.wait()


@pytest.fixture
def runner(system, sudoers, far):
    sudoers()
    system("systemctl start runner docker")
    with start_registry(far):
        pipeline.make_images(lambda *words: sh(*system.join("init.scope"), "docker", *words))
        running = Runner(system.join("system.slice/runner.service"))
        yield running
        running.probe.stop()


def test_a_job_under_the_systemd_cgroup_driver(system, runner, resolver, wire, web):
    def machine():
        return pipeline.machine(lambda *argv: sh(*system.join("init.scope"), *argv))

    assert runner.must("docker info --format '{{.CgroupDriver}}'") == "systemd\n"
    pipeline.prepare(runner, resolver)
    before = machine()
    inputs = {"allow": f"*.cdn.test {REGISTRY}", "fail-on-deny": True}
    job = pipeline.run(runner, inputs, leak=True, places=PLACES)
    assert job.failed == ["post"]
    pipeline.assert_denied_and_reported(job, wire, resolver, web, PLACES)

    assert machine() == before
    runner.must(pipeline.script("bridge", leak=True))
    assert pipeline.leaks(wire, resolver) == ({"bridge"}, {"bridge"})
