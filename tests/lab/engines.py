"""Real Docker, Podman and runc in the lab. Their state, bridges and firewall rules stay in it.

The image holds only busybox. A container also gets the machine's /usr, for Python and the probe.
"""

import itertools
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

from harness import PROBE, Sandbox
from lab.network import GATEWAY, NEAR
from lab.system import ROOT, directory, sh, wait_for

CGROUPS = Path("/sys/fs/cgroup")
IMAGE = "localhost/lab"
SHARED = ["/usr", str(ROOT / "bin")]
serial = itertools.count()


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def make_tree():
    tree = directory("image")
    if not (tree / "bin").exists():
        for name in "bin", "etc", "tmp":
            (tree / name).mkdir()
        shutil.copy(shutil.which("busybox"), tree / "bin")
        for name in "sh", "sleep", "true":
            (tree / "bin" / name).symlink_to("busybox")
        for name in "lib", "lib64":
            (tree / name).symlink_to(f"usr/{name}")
        sh("tar", "-C", tree, "-cf", ROOT / "image.tar", ".")
    return tree


def wait_until_empty(cgroup):
    wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), f"{cgroup} to empty")


def remove_cgroup(cgroup):
    wait_until_empty(cgroup)
    for each, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(each)


class Engine:
    """Calling it runs the engine's command, which must succeed."""

    def __init__(self, binary):
        self.binary = binary
        self.policy = write(directory(self.command) / "policy.yaml", {"allow": []})
        self._probes = []
        make_tree()

    def __call__(self, *words):
        return sh(self.command, *words).strip()

    def attempt(self, *words):
        return subprocess.run([self.command, *map(str, words)], stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, timeout=60)

    def allow(self, *entries, **more):
        """Sets the policy of the guarded containers that start from now on."""
        write(self.policy, {"allow": entries, **more})

    def run_words(self, *options, guarded=True):
        volumes = [f"--volume={path}:{path}:ro" for path in SHARED]
        return [*self.choose(guarded), *volumes, *options, IMAGE]

    def probe(self, *options, guarded=True):
        """A container that runs the probe. Its name, and its sandbox's, is in `name`."""
        name = f"c{next(serial)}"
        box = self.follow(*self.run_words("-i", "--name", name, *options, guarded=guarded), *PROBE)
        box.name = name
        return box

    def follow(self, *words):
        self._probes.append(box := Sandbox([self.command, *words]))
        assert box.readline() == "ready"
        return box

    def inspect(self, name):
        return json.loads(self("container", "inspect", name))[0]

    def address(self, name, network):
        return self.inspect(name)["NetworkSettings"]["Networks"][network]["IPAddress"]

    def settle(self):
        """Once all containers have been told to end, waits until the engine has tidied up."""

    def clear(self):
        probes, self._probes = self._probes, []
        for box in probes:
            box.stop()
        self.settle()
        if containers := self("ps", "--all", "--quiet").split():
            self("rm", "--force", *containers)
        self.allow()


class Docker(Engine):
    """Guarded containers have the runtime `postern`. The network `backend` has service names."""

    command = "docker"
    gateway = "10.0.6.1"

    def __init__(self, binary):
        super().__init__(binary)
        wrapper = ["oci-runtime", "-p", str(self.policy), "--", "runc"]
        write("/etc/docker/daemon.json", {
            "data-root": str(directory("docker/data")), "storage-driver": "vfs",
            "bip": f"{self.gateway}/24", "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "default-address-pools": [{"base": "10.0.16.0/20", "size": 24}],
            "runtimes": {"postern": {"path": str(binary), "runtimeArgs": wrapper}}})
        (CGROUPS / "docker").mkdir()
        log = directory("logs") / "dockerd"
        with log.open("w") as output:
            self._daemon = subprocess.Popen(["dockerd"], stdin=subprocess.DEVNULL, stdout=output,
                                            stderr=output)
        wait_for(lambda: self._daemon.poll() is not None or "API listen" in log.read_text(),
                 "dockerd to start", seconds=120)
        assert self._daemon.poll() is None, log.read_text()
        self("import", ROOT / "image.tar", IMAGE)
        self("network", "create", "backend")

    def choose(self, guarded):
        return ["run", "--runtime", "postern" if guarded else "runc"]

    def compose(self, *words):
        """Compose is a plugin of the `docker` command, or in its first version a program."""
        has_plugin = self.attempt("compose", "version").returncode == 0
        return sh(*(["docker", "compose"] if has_plugin else ["docker-compose"]), *words)

    def stop(self):
        self("network", "prune", "--force")
        self._daemon.terminate()
        self._daemon.wait(60)
        sh("ip", "link", "delete", "docker0")
        remove_cgroup(CGROUPS / "docker")


class Podman(Engine):
    """Guarded containers have the hook, or with `wrapped` set, the runtime."""

    command = "podman"
    gateway = "10.0.7.1"
    wrapped = False

    def __init__(self, binary):
        super().__init__(binary)
        home = directory("podman")
        runc = shutil.which("runc")
        self._wrapper = write(home / "postern-runc", "#!/bin/sh\n"
                              f'exec {binary} oci-runtime -p {self.policy} -- {runc} "$@"')
        self._wrapper.chmod(0o755)
        write(home / "hooks/postern.json", {
            "version": "1.0.0", "when": {"annotations": {"^guarded$": "^yes$"}},
            "hook": {"path": str(binary), "args": ["postern", "oci-hook", "-p", str(self.policy)]},
            "stages": ["createRuntime", "poststart", "poststop"]})
        write("/etc/containers/storage.conf", f"""
            [storage]
            driver = "vfs"
            graphroot = "{home}/data"
            runroot = "{home}/run"
            """)
        write("/etc/containers/containers.conf", f"""
            [containers]
            default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
            pids_limit = 0
            log_driver = "k8s-file"
            [network]
            network_backend = "netavark"
            default_subnet = "10.0.7.0/24"
            [engine]
            runtime = "runc"
            runtime_supports_json = ["runc", "postern"]
            cgroup_manager = "cgroupfs"
            events_logger = "none"
            lock_type = "file"
            hooks_dir = ["{home}/hooks"]
            [engine.runtimes]
            postern = ["{self._wrapper}"]
            """)
        (CGROUPS / "libpod_parent/conmon").mkdir(parents=True)
        self("import", ROOT / "image.tar", IMAGE)
        self("network", "create", "--subnet", "10.0.8.0/24", "backend")

    def choose(self, guarded):
        if guarded and self.wrapped:
            return ["--runtime", "postern", "run"]
        return ["run", "--annotation", f"guarded={'yes' if guarded else 'no'}"]

    def settle(self):
        """Podman does that in the background, and races with the next command."""
        wait_until_empty(CGROUPS / "libpod_parent")

    def stop(self):
        remove_cgroup(CGROUPS / "libpod_parent")


class Bundle:
    """A container for a bare runtime, with the lab's own network unless `netns` is given."""

    def __init__(self, home, command, annotations=None, netns=None):
        self.id = f"b{next(serial)}"
        self.path = home / self.id
        self.cgroup = CGROUPS / self.id
        spaces = [{"type": "pid"}, {"type": "mount"}]
        spaces += [{"type": "network", "path": str(netns.path)}] if netns else []
        raw = {kind: ["CAP_NET_RAW"] for kind in ("bounding", "permitted", "effective")}
        write(self.path / "config.json", {
            "ociVersion": "1.0.2", "root": {"path": str(make_tree())},
            "process": {"args": list(map(str, command)), "cwd": "/", "env": ["PATH=/bin"],
                        "user": {"uid": 0, "gid": 0}, "capabilities": raw},
            "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
                       {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                       *({"destination": path, "source": path, "options": ["rbind", "ro"]}
                         for path in [*SHARED, "/etc/resolv.conf"])],
            "annotations": annotations or {},
            "linux": {"cgroupsPath": f"/{self.id}", "namespaces": spaces}})


def from_outside(far, port, kind):
    """What the far side gets back from a port that is published on the near side."""
    with far.entered(), socket.socket(socket.AF_INET, kind) as sock:
        sock.settimeout(20)
        sock.bind((GATEWAY.v4, 0))
        sock.connect((NEAR.v4, port))
        sock.send(b"hello")
        return sock.recv(100)
