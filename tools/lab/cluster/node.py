"""A node: containerd, the kubelet and kube-proxy, in namespaces and a cgroup of their own."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from ..system import ROOT, LabError, Namespace, directory, sh
from . import seal
from .control_plane import ADDRESS, DNS_SERVICE, PODS, home, kubeconfig, spawn, until, write_json

SWITCH = "nodes"
GUARDED = "guarded"  # the label by which the DaemonSet selects a node
PAUSE_IMAGE = "localhost/pause:lab"
PLUGINS = [Path("/usr/lib/cni"), Path("/opt/cni/bin")]

# Runs in the node's new namespaces. $1 is the node's directory, and $2 is the lab's.
MOUNTS = """
umount --lazy /sys
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t bpf -o mode=700 bpf /sys/fs/bpf
mount -t overlay -o "lowerdir=/opt,upperdir=$1/opt,workdir=$1/work" overlay /opt
mkdir -p /opt/cni/bin /etc/cni/net.d
mount --bind "$1/bin" /opt/cni/bin
mount --bind "$1/net.d" /etc/cni/net.d
mount -t tmpfs -o mode=755 tmpfs /var/lib
mount -t tmpfs -o mode=755 tmpfs /var/log
mount -t tmpfs -o mode=755 tmpfs "$1/work"
mkdir -p "$1/work/${2#/run/}"
mount --rbind "$2" "$1/work/${2#/run/}"
mount --no-mtab --move "$1/work" /run
echo 1 >/proc/sys/net/ipv4/ip_forward
"""

# The lab's cgroups may have no controllers, and runc fails on a limit that it cannot set.
RUNC = """#!/bin/sh
for word; do
    if [ "$option" = --bundle ]; then
        config=$(jq -c '.linux.resources |= {devices}' "$word/config.json") || exit
        printf %s "$config" >"$word/config.json"
    fi
    option=$word
done
exec runc "$@"
"""


def _reference_plugins() -> list[Path]:
    for folder in PLUGINS:
        if (folder / "ptp").exists():
            return [folder / name for name in ("ptp", "bridge", "host-local", "loopback")]
    raise LabError("the CNI's reference plugins are missing: install containernetworking-plugins")


class Node:
    """`network` is "ptp" or "bridge", and `proxy_mode` is "iptables" or "nftables"."""

    def __init__(self, number: int, network: str, proxy_mode: str) -> None:
        self.name, self.address = f"node{number}", f"10.0.9.{number}"
        self.network, self.proxy_mode = network, proxy_mode
        self.pod_range = f"10.244.{number}.0/24"
        self.home = directory(f"cluster/{self.name}")
        self.cgroup = Path("/sys/fs/cgroup", self.name)
        self.plugin_list = self.home / "net.d/10-lab.conflist"
        self._processes: list[subprocess.Popen[bytes]] = []
        self._namespace = Namespace(self.name)
        for folder in "opt", "work", "bin", "net.d":
            (self.home / folder).mkdir()
        self._connect()
        self._boot()
        self._install_network()
        self._start_containerd()

    def _connect(self) -> None:
        sh("ip", "-batch", "-", stdin=f"""
            link add {self.name} type veth peer name eth0 netns {self.name}
            link set {self.name} master {SWITCH} up
            route add {self.pod_range} via {self.address}""")
        self._namespace.sh("ip", "-batch", "-", stdin=f"""
            link set eth0 up
            address add {self.address}/24 dev eth0
            route add default via {ADDRESS}""")

    def _boot(self) -> None:
        """Process 1 only reaps. The node's cgroup becomes its root, and then holds no process."""
        (self.cgroup / "main").mkdir(parents=True)
        outer = spawn(self.name, *self._in_cgroup(self.cgroup), "nsenter",
                      f"--net={self._namespace.path}", "unshare", "--mount", "--uts", "--ipc",
                      "--cgroup", "--pid", "--kill-child", "--mount-proc",
                      "env", "--ignore-signal=CHLD", "sleep", "infinity")
        self._processes.append(outer)
        members = self.cgroup / "cgroup.procs"
        self._init = until(lambda: self._pids("sleep", members), f"{self.name} to boot")[0]
        for pid in outer.pid, self._init:
            (self.cgroup / "main/cgroup.procs").write_text(str(pid))
        self.sh("sh", "-ec", MOUNTS, "mounts", self.home, ROOT)
        seal.apply(self.sh)
        self.sh("mount", "--make-rshared", "/")
        self.sh("hostname", self.name)

    @staticmethod
    def _in_cgroup(cgroup: Path) -> list[str]:
        return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(cgroup)]

    @staticmethod
    def _pids(program: str, *lists: Path) -> list[int]:
        found = []
        for members in lists:
            with suppress(OSError):
                for pid in members.read_text().split():
                    with suppress(OSError):
                        if Path("/proc", pid, "exe").readlink().name == program:
                            found.append(int(pid))
        return found

    def pids(self, program: str) -> list[int]:
        """The node's processes that run a program, by the ids that the lab sees."""
        return self._pids(program, *(Path(folder, "cgroup.procs")
                                     for folder, _, _ in os.walk(self.cgroup)))

    def path(self, path: str) -> Path:
        """Where the lab finds a file of the node."""
        return Path(f"/proc/{self._init}/root{path}")

    def command(self, *argv: object) -> list[str]:
        return [*self._in_cgroup(self.cgroup / "main"), "nsenter", f"--target={self._init}",
                "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", *map(str, argv)]

    def sh(self, *argv: object, stdin: str = "") -> str:
        return sh(*self.command(*argv), stdin=stdin)

    def _spawn(self, program: str, *arguments: object) -> None:
        self._processes.append(spawn(f"{self.name}-{program}", *self.command(program, *arguments)))

    def _install_network(self) -> None:
        for plugin in _reference_plugins():
            sh("cp", plugin, self.home / "bin")
        self.write_plugin_list()

    def write_plugin_list(self) -> None:
        """As a main CNI does whenever it starts: with no regard for what was there."""
        addresses = {"type": "host-local", "subnet": self.pod_range,
                     "routes": [{"dst": "0.0.0.0/0"}]}
        plugin: dict[str, object] = {"type": self.network, "ipam": addresses}
        if self.network == "bridge":
            plugin.update(isGateway=True, hairpinMode=True)
        write_json(self.plugin_list.with_suffix(".new"), {
            "cniVersion": "1.0.0", "name": "lab", "plugins": [plugin]}).rename(self.plugin_list)

    def _start_containerd(self) -> None:
        runc, config = self.home / "runc", self.home / "containerd.toml"
        runc.write_text(RUNC)
        runc.chmod(0o755)
        config.write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d"}}
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            options = {{BinaryName = "{runc}"}}
            """)
        self._spawn("containerd", f"--config={config}")

    def load(self, image: Path) -> None:
        until(self.path("/run/containerd/containerd.sock").exists, f"containerd on {self.name}")
        with image.open("rb") as file:
            subprocess.run(self.command("ctr", "--namespace=k8s.io", "images", "import", "-"),
                           stdin=file, stdout=subprocess.DEVNULL, check=True, timeout=300)

    def join(self, admin: Path) -> None:
        seal.check(self.sh)
        kubelet = write_json(self.home / "kubelet.json", {
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": f"{home()}/ca.pem"}},
            "clusterDNS": [DNS_SERVICE], "clusterDomain": "cluster.local",
            "enforceNodeAllocatable": [], "oomScoreAdj": 0, "failSwapOn": False, "maxPods": 200,
            "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
            "containerLogMaxSize": "1Gi",
            "kubeAPIQPS": 500, "kubeAPIBurst": 500, "volumePluginDir": f"{self.home}/flex"})
        proxy = write_json(self.home / "proxy.json", {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(admin)}, "mode": self.proxy_mode,
            "clusterCIDR": PODS, "conntrack": {"maxPerCore": 0}, "oomScoreAdj": 0})
        identity = kubeconfig(self.name, f"/O=system:nodes/CN=system:node:{self.name}")
        self._spawn("kubelet", f"--config={kubelet}", f"--kubeconfig={identity}",
                    f"--node-ip={self.address}", f"--node-labels={GUARDED}=yes")
        self._spawn("kube-proxy", f"--config={proxy}")

    def stop(self) -> None:
        """The kernel ends the node's other processes with its first."""
        os.kill(self._init, signal.SIGKILL)
        for process in reversed(self._processes):
            process.wait(120)
        self._namespace.remove()
