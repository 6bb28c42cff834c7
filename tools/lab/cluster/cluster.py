"""Two nodes, cluster DNS, and the pods that tests start."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import image

from ..network import NEAR, RESOLVER
from ..system import LabError, Namespace, directory, sh
from ..web import TRUST_STORE
from ..world import CHECKOUT
from . import seal
from .control_plane import (ADDRESS, DNS_SERVICE, PODS, ApiError, ControlPlane, home, log_of,
                            until)
from .node import PAUSE_IMAGE, SWITCH, Node

TOOLS_IMAGE = "localhost/tools:lab"
RESOURCES = {"EgressPolicy": "egresspolicies", "ClusterEgressPolicy": "clusteregresspolicies"}

COREFILE = f"""
.:53 {{
    log
    kubernetes cluster.local in-addr.arpa
    forward . {RESOLVER.v4}
}}
"""


def _link_programs() -> None:
    """By bind mounts, since a node's own /var/lib may cover the place where they are."""
    cache = CHECKOUT / os.environ.get("CLUSTER_CACHE", "build/cluster") / "bin"
    if not cache.is_dir():
        raise LabError(f"{cache} is missing: use `make test-cluster`, which fills it")
    for program in cache.iterdir():
        (directory("bin") / program.name).touch()
        sh("mount", "--bind", program, directory("bin") / program.name)


def _images() -> list[Path]:
    """Both have busybox. The tools also have curl, which trusts the lab's web servers."""
    tree = image.Tree()
    tree.program("/bin/busybox", Path(shutil.which("busybox") or "busybox"))
    for applet in set(sh("busybox", "--list").split()) - {"busybox"}:
        tree.link(f"/bin/{applet}", "busybox")
    pause, tools = home() / "pause.tar", home() / "tools.tar"
    idle = {"Cmd": ["sleep", "86400"], "StopSignal": "SIGKILL"}
    pause.write_bytes(image.archive(PAUSE_IMAGE, tree, idle, compression=0))
    tree.program("/usr/bin/curl", Path("/usr/bin/curl"))
    tree.file(str(TRUST_STORE), TRUST_STORE.read_bytes())
    tree.directory("/tmp", 0o1777)
    tools.write_bytes(image.archive(TOOLS_IMAGE, tree, idle, compression=0))
    return [pause, tools]


def _build_network(far: Namespace) -> None:
    """Nothing is translated on the way out, so the far side sees each pod's own address."""
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    sh("ip", "-batch", "-", stdin=f"""
        link add {SWITCH} address 02:00:00:00:09:fe type bridge
        address add {ADDRESS}/24 dev {SWITCH}
        link set {SWITCH} up""")
    for prefix in PODS, "10.0.9.0/24":
        far.sh("ip", "route", "add", prefix, "via", NEAR.v4)


def collection(version: str, kind: str, namespace: str = "") -> str:
    """The API's path for the objects of a kind."""
    return "/".join([f"/apis/{version}" if "/" in version else f"/api/{version}",
                     *(["namespaces", namespace] if namespace else []),
                     RESOURCES.get(kind, f"{kind.lower()}s")])


def container(name: str, script: str = "", **fields: object) -> dict[str, object]:
    return {"name": name, "image": TOOLS_IMAGE,
            **({"command": ["sh", "-c", script]} if script else {}), **fields}


class Resource:
    """An object in the API server."""

    def __init__(self, cluster: "Cluster", path: str) -> None:
        self.cluster, self.path, self.name = cluster, path, path.rpartition("/")[2]

    def get(self) -> Any:
        return self.cluster.call("GET", self.path)

    def exists(self) -> bool:
        try:
            return bool(self.get())
        except ApiError as error:
            if error.status != 404:
                raise
            return False

    def patch(self, **changes: object) -> None:
        self.cluster.call("PATCH", self.path, changes)

    def delete(self) -> None:
        if self.exists():
            self.cluster.call("DELETE", self.path)


class Pod(Resource):
    """Its first container is the one in which commands run."""

    def __init__(self, cluster: "Cluster", namespace: str, name: str) -> None:
        super().__init__(cluster, f"{collection('v1', 'Pod', namespace)}/{name}")
        self.namespace = namespace

    def is_running(self) -> bool:
        found = self.get()
        states = found["status"].get("containerStatuses", [])
        if not states or "running" not in states[0]["state"] or "podIP" not in found["status"]:
            return False
        self.node = next(node for node in self.cluster.nodes
                         if node.name == found["spec"]["nodeName"])
        self.address: str = found["status"]["podIP"]
        self._container = states[0]["containerID"].rpartition("/")[2]
        return True

    def is_ready(self) -> bool:
        return any(each["type"] == "Ready" and each["status"] == "True"
                   for each in self.get()["status"].get("conditions", []))

    def wait(self) -> "Pod":
        until(self.is_running, f"pod {self.name} to run")
        return self

    def command(self, *argv: object) -> list[str]:
        """Unlike `kubectl exec`, this needs no API server."""
        return self.node.command("runc", "--root=/run/containerd/runc/k8s.io", "exec",
                                 self._container, *argv)

    def run(self, *argv: object) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(self.command(*argv), stdin=subprocess.DEVNULL, capture_output=True,
                              text=True, timeout=120)

    def sh(self, *argv: object) -> str:
        return sh(*self.command(*argv))

    def log(self, container: str = "") -> str:
        return self.cluster.control_plane.request("GET", f"{self.path}/log?container={container}")

    def events(self) -> list[Any]:
        return self.cluster.items(collection("v1", "Event", self.namespace)
                                  + f"?fieldSelector=involvedObject.name={self.name}")


class Cluster:
    """Its nodes differ in their network and kube-proxy's mode, so that a test covers both."""

    def __init__(self, far: Namespace) -> None:
        self._sysctls = seal.snapshot()
        _link_programs()
        _build_network(far)
        self.control_plane = ControlPlane()
        os.environ["KUBECONFIG"] = str(self.control_plane.admin)
        self.nodes = [Node(1, "ptp", "iptables"), Node(2, "bridge", "nftables")]
        for archive in _images():
            self.load(archive)
        self.control_plane.start_controllers()
        for node in self.nodes:
            node.join(self.control_plane.admin)
        self._start_dns()

    def load(self, archive: Path) -> None:
        for node in self.nodes:
            node.load(archive)

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(self.control_plane.request(method, path, body))

    def items(self, path: str) -> list[Any]:
        return list(self.call("GET", path)["items"])

    def create(self, kind: str, name: str, namespace: str = "", version: str = "v1",
               metadata: Mapping[str, object] = {}, **fields: object) -> Resource:
        path = collection(version, kind, namespace)
        self.call("POST", path,
                  dict(fields, apiVersion=version, kind=kind, metadata=dict(metadata, name=name)))
        return Resource(self, f"{path}/{name}")

    def wait_for_account(self, namespace: str) -> None:
        """No pod is admitted to a new namespace before this."""
        account = Resource(self, collection("v1", "ServiceAccount", namespace) + "/default")
        until(account.exists, f"the service account of {namespace}")

    def pod(self, namespace: str, name: str, node: Node, labels: Mapping[str, str] = {},
            **spec: object) -> Pod:
        """Creates a pod, which idles unless `containers` says otherwise. `wait` for it."""
        self.create("Pod", name, namespace, metadata={"labels": labels}, spec={
            "nodeName": node.name, "containers": [container("main")],
            "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1, **spec})
        return Pod(self, namespace, name)

    def _start_dns(self) -> None:
        self.wait_for_account("kube-system")
        folder = directory("cluster/dns")
        (folder / "Corefile").write_text(COREFILE)
        rbac = "rbac.authorization.k8s.io"
        self.create("ClusterRoleBinding", "coredns", version=f"{rbac}/v1",
                    roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
                    subjects=[{"kind": "ServiceAccount", "name": "default",
                               "namespace": "kube-system"}])
        self.create("Service", "kube-dns", "kube-system", spec={
            "clusterIP": DNS_SERVICE, "selector": {"app": "coredns"},
            "ports": [{"name": name.lower(), "protocol": name, "port": 53}
                      for name in ("UDP", "TCP")]})
        mounts = {"coredns": directory("bin") / "coredns", "config": folder}
        self.dns = self.pod(
            "kube-system", "coredns", self.nodes[0], {"app": "coredns"}, dnsPolicy="Default",
            automountServiceAccountToken=True,
            volumes=[{"name": name, "hostPath": {"path": str(at)}} for name, at in mounts.items()],
            containers=[container(
                "main", "exec /coredns -conf /config/Corefile",
                volumeMounts=[{"name": name, "mountPath": f"/{name}", "readOnly": True}
                              for name in mounts])])

    def wait_for_dns(self) -> None:
        def answers(node: Node) -> bool:
            return subprocess.run(
                node.command("dig", "+short", "+time=1", "+tries=1", f"@{DNS_SERVICE}",
                             "kubernetes.default.svc.cluster.local"),
                capture_output=True).stdout.startswith(b"10.")

        until(lambda: all(map(answers, self.nodes)), "the cluster's DNS")

    def describe(self) -> str:
        """For the report of a failure."""
        state = subprocess.run(
            ["kubectl", "get", "--request-timeout=5s", "-A", "-o", "wide", "pods"],
            capture_output=True, text=True).stdout + subprocess.run(
            ["kubectl", "events", "--request-timeout=5s", "-A", "--types=Warning"],
            capture_output=True, text=True).stdout[-3000:]
        logs = [log_of(f"{node.name}-kubelet") for node in self.nodes]
        for node in self.nodes:
            logs += sorted(node.path("/var/log/pods").glob("postern_*/*/*.log"))
        return state + "".join(f"\n--- {log}\n{log.read_text()[-2000:]}" for log in logs)

    def stop(self) -> None:
        for node in self.nodes:
            seal.check(node.sh)
            node.stop()
        self.control_plane.stop()
        if seal.snapshot() != self._sysctls:
            raise LabError(f"the machine's sysctls changed from {self._sysctls}")
