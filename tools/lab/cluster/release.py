"""Postern in the cluster, installed as a user would: from the image, with Helm."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..system import LabError, sh
from ..web import TRUST_STORE
from ..world import CHECKOUT
from .cluster import Cluster, Pod, Resource, collection
from .control_plane import home, until, write_json
from .node import GUARDED, Node

CHART = CHECKOUT / "tools/packaging/chart"
NAMESPACE = "postern"
VERSION = "postern.internal/v1alpha1"
METRICS_PORT = 9464
AGENT = "postern-kubernetes"
AGENTS = collection("v1", "Pod", NAMESPACE) + "?labelSelector=app.kubernetes.io/component=node"


def image_archive() -> Path:
    return CHECKOUT / os.environ["IMAGE"]


class Release:
    """Pods must trust `authority` for a host that has `http` rules."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.authority = home() / "gateway.pem"
        self.daemon_set = Resource(
            cluster, collection("apps/v1", "DaemonSet", NAMESPACE) + "/postern-node")

    def helm(self, *words: object) -> str:
        return sh("helm", f"--namespace={NAMESPACE}", *words)

    def install(self, *settings: str) -> None:
        self.cluster.load(image_archive())
        self.cluster.create("Namespace", NAMESPACE)
        key = self.authority.with_suffix(".key")
        sh("openssl", "req", "-x509", "-days", "30", "-nodes", "-subj", "/CN=Lab gateway",
           "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", key,
           "-out", self.authority, "-addext", "keyUsage=critical,keyCertSign")
        self.cluster.create("Secret", "ca", NAMESPACE, type="kubernetes.io/tls", stringData={
            "tls.crt": self.authority.read_text(), "tls.key": key.read_text()})
        self.cluster.create("ConfigMap", "lab", NAMESPACE, data={"ca.crt": TRUST_STORE.read_text()})
        self.helm("install", "postern", CHART, "--values", write_json(home() / "values.json", {
            "caSecret": "ca", "trustConfigMap": "lab", "metrics": {"enabled": True},
            "node": {"nodeSelector": {GUARDED: "yes"}}}), *(f"--set={each}" for each in settings))
        self.wait()

    def is_rolled_out(self) -> bool:
        found = self.daemon_set.get()
        status = found["status"]
        return status.get("observedGeneration") == found["metadata"]["generation"] and all(
            status.get(count) == len(self.cluster.nodes)
            for count in ("updatedNumberScheduled", "numberAvailable"))

    def wait(self) -> None:
        until(self.is_rolled_out, "the DaemonSet to roll out")

    def agents(self) -> list[Pod]:
        return [Pod(self.cluster, NAMESPACE, pod["metadata"]["name"])
                for pod in self.cluster.items(AGENTS)]

    def kill(self, node: Node, *programs: str) -> bool:
        """Returns whether any of them was running."""
        pids = [pid for program in programs for pid in node.pids(program)]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(pids)

    def kill_agent(self, node: Node) -> None:
        """Spares its supervisor, and any probe, which run the same program."""
        pids = node.pids(AGENT)
        for pid in pids:
            with suppress(FileNotFoundError):
                if int(Path(f"/proc/{pid}/stat").read_text().split()[3]) in pids:
                    os.kill(pid, signal.SIGKILL)
                    return
        raise LabError(f"no agent runs on {node.name}")

    @contextmanager
    def down(self) -> Iterator[None]:
        """Kills every agent and daemon, and keeps Kubernetes from starting them again."""
        def label(value: str) -> None:
            for node in self.cluster.nodes:
                self.cluster.call("PATCH", f"/api/v1/nodes/{node.name}",
                                  {"metadata": {"labels": {GUARDED: value}}})

        def are_gone() -> bool:
            killed = [self.kill(node, AGENT, "postern") for node in self.cluster.nodes]
            return not any(killed) and not self.agents()

        label("no")
        try:
            until(lambda: all("deletionTimestamp" in pod["metadata"]
                              for pod in self.cluster.items(AGENTS)), "the agents' deletion")
            until(are_gone, "the agents to be gone")
            until(lambda: not self.is_rolled_out(), "the DaemonSet to notice")
            yield
        finally:
            label("yes")
            self.wait()

    def output(self, node: Node) -> list[Any]:
        """The JSON that the node's agents have printed, from the files behind `kubectl logs`."""
        lines = [line.split(" ", 3)
                 for log in node.path("/var/log/pods").glob(f"{NAMESPACE}_postern-node-*/*/*.log")
                 for line in log.read_text().split("\n")[:-1]]
        return [json.loads(text) for _, stream, _, text in lines if stream == "stdout"]

    def cli(self, node: Node, *words: object) -> Any:
        """Asks the node's daemon, as `postern` on the node would."""
        return json.loads(node.sh("postern", *words, "--json"))

    def sandboxes(self, node: Node) -> list[Any]:
        return list(self.cli(node, "ls")["sandboxes"])

    def policy(self, namespace: str, name: str, **spec: object) -> Resource:
        """With no namespace, it is a ClusterEgressPolicy."""
        kind = "EgressPolicy" if namespace else "ClusterEgressPolicy"
        return self.cluster.create(kind, name, namespace, VERSION, spec=spec)
