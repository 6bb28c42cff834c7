"""The engines, which start once for each file."""

from pathlib import Path

import pytest

from engines import Docker, Podman
from lab.system import sh


@pytest.fixture(scope="module")
def router(keeper):
    """Had Docker to turn forwarding on, it would drop what is not its own, and so Podman's."""
    forwarding = Path("/proc/sys/net/ipv4/ip_forward")
    before = forwarding.read_text()
    forwarding.write_text("1")
    yield
    forwarding.write_text(before)
    sh("nft", "flush", "ruleset")


@pytest.fixture(scope="module")
def dockerd(router, binary):
    engine = Docker(binary)
    yield engine
    engine.stop()


@pytest.fixture(scope="module")
def libpod(router, binary):
    engine = Podman(binary)
    yield engine
    engine.stop()


def use(engine, postern):
    yield engine
    engine.clear()
    for sandbox in postern.json("ls")["sandboxes"]:
        if "container" in sandbox.get("labels", {}):
            postern.cli("detach", sandbox["id"])


@pytest.fixture
def docker(dockerd, postern):
    yield from use(dockerd, postern)


@pytest.fixture
def podman(libpod, postern):
    libpod.wrapped = False
    yield from use(libpod, postern)


@pytest.fixture(params=["docker", "podman-hook", "podman-runtime"])
def engine(request, dockerd, libpod, postern):
    libpod.wrapped = request.param == "podman-runtime"
    yield from use(dockerd if request.param == "docker" else libpod, postern)


@pytest.fixture(params=["docker", "podman"])
def either(request, dockerd, libpod, postern):
    libpod.wrapped = False
    yield from use(dockerd if request.param == "docker" else libpod, postern)


@pytest.fixture(params=["docker", "podman"])
def wrapped(request, dockerd, libpod, postern):
    """An engine whose guarded containers have `oci-runtime`."""
    libpod.wrapped = True
    yield from use(dockerd if request.param == "docker" else libpod, postern)
