"""Removing Postern, and installing it as the docs say. This file must run last."""

import json

import pytest

from lab.cluster.cluster import TOOLS_IMAGE
from lab.cluster.control_plane import until
from lab.cluster.release import AGENT, CHART
from lab.network import DENIED
from lab.system import sh
from teams import fetch

KINDS = ("daemonsets,deployments,jobs,pods,services,serviceaccounts,roles,rolebindings,"
         "clusterroles,clusterrolebindings,customresourcedefinitions")

# The kubelet removes a deleted pod's logs by itself, once a minute.
KUBELET_LOGS = r"/var/log/\(pods\|containers\)/.*"


def traces(cluster):
    found = sh("kubectl", "get", "-A", "-o", "name", KINDS).split()
    found = [name for name in found if "postern" in name]
    for node in cluster.nodes:
        found += node.sh("find", "/run", "/var/log", "/var/lib", "/opt/cni", "/etc/cni",
                         "/sys/fs/bpf", "-maxdepth", "2", "-name", "*postern*",
                         "!", "-regex", KUBELET_LOGS).split()
        found += [plugin for plugin in json.loads(node.plugin_list.read_text())["plugins"]
                  if plugin["type"] != node.network]
        found += [name for name in (AGENT, "postern", "haproxy") if node.pids(name)]
    return found


def assert_no_trace(cluster):
    try:
        until(lambda: not traces(cluster), "every trace to go", 60)
    except TimeoutError:
        pytest.fail(f"left behind: {traces(cluster)}")


def test_uninstalling_leaves_nothing(team, release):
    team.policy(allow=["allowed.test"])
    pods = team.pods()
    team.assert_guarded(*pods)
    release.helm("uninstall", "postern")
    assert_no_trace(team.cluster)
    team.assert_open(*pods, *team.pods())


def test_the_docs_lead_from_nothing_to_a_guarded_pod(cluster, release, examples, resolver, wire):
    if release.daemon_set.exists():
        release.helm("uninstall", "postern")
        assert_no_trace(cluster)
    resolver.add("api.example.com", "203.0.113.10")
    resolver.add("tenant-a.example.com", "203.0.113.10")
    resolver.add("example.org", DENIED.v4)
    as_root = {"user": 0, "group": 0}
    with examples("docs/kubernetes.md", whole=False) as page:
        page.run("helm install", fill={"tools/packaging/chart": CHART}, **as_root)
        page.write("agents.yaml", page.block("# agents.yaml"))
        page.run("kubectl apply -f agents.yaml", **as_root)
        tried = page.start("kubectl run agent", fill={"IMAGE": TOOLS_IMAGE}, **as_root).finish()
        assert "hello from api.example.com" in tried.stdout
        assert "Could not resolve host: example.org" in tried.stdout + tried.stderr
        assert not wire.packets(DENIED.v4)

        page.write("pool.yaml", page.block("# pool.yaml"))
        page.run("kubectl apply -f pool.yaml", **as_root)
        pod = cluster.pod("default", "warm-1", cluster.nodes[0], {"pool": "warm"}).wait()
        for command, reach in [("kubectl label", True), ("kubectl annotate", False)]:
            assert bool(fetch(pod, "http://tenant-a.example.com")) != reach
            page.run(command, **as_root)
            until(lambda: bool(fetch(pod, "http://tenant-a.example.com")) == reach, command)
