"""Thirty services, three policies and one runtime, through every kind of restart."""

import shutil
from contextlib import ExitStack

import pytest

from engines import IMAGE, SHARED, Docker, write
from harness import distinct
from lab.network import ALLOWED, CDN, DENIED
from lab.system import wait_for
from service import Daemon

POLICIES = {"web": ALLOWED.v4, "jobs": CDN.v4, "data": "203.0.113.40"}
EVERYWHERE = [*POLICIES.values(), DENIED.v4]
SERVICES = {f"{policy}{number}": policy for policy in POLICIES for number in range(10)}
PROJECT, SERVICE = "com.docker.compose.project", "com.docker.compose.service"


def allowing(address):
    return {"allow": [f"{address}:7/udp"]}


class Project:
    """Each service runs clients/beacon.c. `reaches` has the one address that each may reach."""

    def __init__(self, docker, wire, beacon, home):
        self.docker, self.wire, self.folder = docker, wire, home / "beacons"
        self.reaches = {name: POLICIES[policy] for name, policy in SERVICES.items()}
        self.round = 0
        self.next_round()
        self.file = write(home / "compose.json", {"services": {name: {
            "image": IMAGE, "container_name": name, "runtime": "postern", "restart": "always",
            "labels": {"postern.policy": policy}, "stop_signal": "SIGKILL",
            "command": [str(beacon), "/beacons", name, *EVERYWHERE],
            "volumes": [f"{self.folder}:/beacons", *(f"{path}:{path}:ro" for path in SHARED)],
        } for name, policy in SERVICES.items()}})

    def compose(self, *words):
        self.docker.compose("--file", self.file, "--project-name", "shop", *words)

    def next_round(self):
        self.round += 1
        write(self.folder / "round", str(self.round))

    def check(self, names=SERVICES):
        """Waits until those have sent this round, and judges all that has arrived meanwhile."""
        wait_for(lambda: all((self.folder / f"{name}.{self.round}").exists() for name in names),
                 f"round {self.round}", seconds=120)
        arrived = {(packet.payload.decode(), packet.address)
                   for packet in self.wire.packets(*EVERYWHERE, proto="udp")}
        assert arrived == {(f"{name} {self.round}", self.reaches[name])
                           for name in names if self.reaches[name]}
        self.wire.clear()
        for path in self.folder.glob("*.*"):
            path.unlink()

    def check_again(self):
        self.next_round()
        self.check()


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


@pytest.fixture
def project(router, daemon, own_postern, binary, wire, client, tmp_path):
    for name, address in POLICIES.items():
        write(f"/etc/postern/policies/{name}.yaml", allowing(address))
    with ExitStack() as undo:
        docker = Docker(binary, [f"--copy-label={PROJECT}", f"--copy-label={SERVICE}"],
                        own_postern.env, newest_store=True)
        undo.callback(docker.stop)
        undo.callback(docker.clear)
        yield Project(docker, wire, client("beacon.c"), tmp_path)


def reboot(project, daemon, postern):
    """Nothing runs, and what was in /run and in bpffs is gone."""
    project.docker.stop_daemon()
    wait_for(lambda: not daemon.names(), "the sandboxes to end")
    daemon.stop()
    assert not postern.pins.exists() or not list(postern.pins.iterdir())
    for path in postern.state.glob("*.json"):
        path.unlink()
    project.next_round()
    daemon.start()
    project.docker.start_daemon()


def test_thirty_services_keep_their_policies(project, daemon, own_postern, tmp_path):
    postern, docker, shop = own_postern, project.docker, f"--label={PROJECT}=shop"
    project.compose("up", "--detach")
    project.check()
    assert {each["name"]: each["labels"]["policy"]
            for each in postern.json("ls", shop)["sandboxes"]} == SERVICES

    other = write(tmp_path / "other.yaml", allowing(DENIED.v4))
    postern.json("lockdown", f"--label={SERVICE}=web0")
    postern.json("lockdown", "jobs0")
    postern.json("reload", f"--label={SERVICE}=data0", "-p", other)
    postern.json("reload", "data1", "-p", "-", input=f"allow: [{CDN.v4}:7/udp]")
    postern.json("grant", "web1", f"{DENIED.v4}:7/udp", "--for=10m")
    project.reaches.update(web0=None, jobs0=None, data0=DENIED.v4, data1=CDN.v4)
    some = ["web0", "jobs0", "data0", "data1", "web1"]
    project.compose("restart", *some)
    project.check(some)

    daemon.kill()
    project.check_again()
    daemon.start()
    postern.json("lockdown", "--lift", "jobs0")
    postern.json("lockdown", "jobs1")
    project.reaches.update(jobs0=CDN.v4, jobs1=None)
    project.check_again()

    reboot(project, daemon, postern)
    project.check()
    (tmp_path / "docker").symlink_to(shutil.which("docker"))
    only_docker = {"PATH": str(tmp_path)}  # Podman has no storage of the lab's here
    assert {each["name"]: (each["lockdown"], each["policy"])
            for each in postern.json("kept", shop, env=only_docker)["containers"]} == {
        "web0": (True, []), "jobs1": (True, []), "data0": (False, [str(other)]),
        "data1": (False, ["<stdin>"])}
    denials = [event for event in postern.logged(verdict="deny") if event["reason"] == "lockdown"]
    assert {event["labels"][SERVICE] for event in denials} == {"web0", "jobs0", "jobs1"}
    assert distinct([event["labels"] for event in denials], PROJECT) == {("shop",)}

    # A new container under the same name keeps nothing.
    project.compose("up", "--detach", "--force-recreate", "web0", "data0")
    project.reaches.update(web0=ALLOWED.v4, data0=POLICIES["data"])
    project.check(["web0", "data0"])
    assert len(list(docker.data.glob("containers/*/postern*"))) == 2

    # In the containerd image store too, if this Docker has it.
    postern.json("detach", "web2")
    assert postern.attach("--container=docker:web2")["files"] == ["/etc/postern/policies/web.yaml"]
    stranger = docker.load_image("stranger", '"config": {"Labels": {"postern.policy": "web"}}')
    refused = docker.attempt(*docker.run_words("--rm", image=stranger), "true")
    assert refused.returncode >= 125 and "may not choose its policy" in refused.stderr
    docker(*docker.run_words("--rm", "--label=postern.policy=web.yaml", image=stranger), "true")
