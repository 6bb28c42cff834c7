"""What a node's agent is told, and what it reports, against a scripted API server."""

import json
import os
import select
import subprocess

import pytest

from kube_server import PATIENCE, KubeServer

PODS = "/api/v1/pods"
NAMESPACES = "/api/v1/namespaces"
POLICIES = "/apis/postern.internal/v1alpha1/egresspolicies"
CLUSTER_POLICIES = "/apis/postern.internal/v1alpha1/clusteregresspolicies"
CURRENT = {"current": True}


def pod(name, uid, version="1", namespace="team", **spec):
    return {"metadata": {"namespace": namespace, "name": name, "uid": uid,
                         "resourceVersion": version}, "spec": spec}


def namespace(name, **labels):
    return {"metadata": {"name": name, "resourceVersion": "2", "labels": labels}}


def cluster_policy(**status):
    return {"metadata": {"name": "low", "uid": "p", "resourceVersion": "3", "generation": 1},
            "spec": {"namespaceSelector": {"matchLabels": {"tier": "low"}}}, "status": status}


def ruling(uid, policies=("low",), waits=False):
    return {"pod": uid, "waits": waits, "policies": list(policies) or None}


class Follower:
    def __init__(self, server):
        self.server = server
        self.lists = {}
        self.watches = {}
        self.process = subprocess.Popen([f"{os.environ['POSTERN']}-follow"], bufsize=0,
                                        stdout=subprocess.PIPE,
                                        env={**os.environ, **server.environment})

    def begin(self, *pods):
        for path, items in {PODS: pods, NAMESPACES: [namespace("team", tier="low")], POLICIES: [],
                            CLUSTER_POLICIES: [cluster_policy()]}.items():
            self.lists[path] = self.server.next(path)
            self.lists[path].list("10", *items)
            self.watches[path] = self.server.next(path).start()
        self.hears(*(ruling(pod["metadata"]["uid"]) for pod in pods), CURRENT)

    def hears(self, *lines):
        for line in lines:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0]
            assert json.loads(self.process.stdout.readline()) == line


@pytest.fixture
def follower(tmp_path):
    follower = Follower(KubeServer(tmp_path))
    yield follower
    follower.process.terminate()
    follower.process.communicate(timeout=PATIENCE)
    follower.server.stop()
    assert follower.process.returncode == 0


def test_it_asks_for_little_and_follows_labels(follower):
    follower.begin(pod("a", "a1"))
    assert follower.lists[PODS].query == {"limit": "500", "fieldSelector": "spec.nodeName=n1"}
    assert follower.lists[NAMESPACES].query == {"limit": "500"}
    assert follower.watches[PODS].query["fieldSelector"] == "spec.nodeName=n1"
    assert "as=PartialObjectMetadataList;" in follower.lists[NAMESPACES].headers["Accept"]
    assert "as=PartialObjectMetadata;" in follower.watches[NAMESPACES].headers["Accept"]

    follower.watches[NAMESPACES].event("MODIFIED", namespace("team"))
    follower.hears(ruling("a1", []))
    follower.watches[PODS].event("MODIFIED", pod("a", "a1", "11", priority=1))
    follower.watches[PODS].event("ADDED", pod("b", "b1", "12", "young"))
    follower.hears(ruling("b1", [], waits=True))
    follower.watches[NAMESPACES].event("ADDED", namespace("young", tier="low"))
    follower.hears(ruling("b1"))


def test_it_resumes_and_then_lists_again(follower):
    server = follower.server
    follower.begin(pod("a", "a1"), pod("b", "b1"))
    follower.watches[PODS].event("BOOKMARK", {"metadata": {"resourceVersion": "20"}})
    follower.watches[PODS].write('{"type": "DELETED", "obj')
    follower.watches[PODS].cut()
    resumed = server.next(PODS)
    assert (resumed.query["watch"], resumed.query["resourceVersion"]) == ("true", "20")

    resumed.answer({"code": 410}, 410)
    relist = server.next(PODS)
    assert relist.query["resourceVersion"] == "20" and "limit" not in relist.query
    relist.answer({"message": "Too large resource version"}, 504)
    relist = server.next(PODS)
    assert "resourceVersion" not in relist.query
    relist.list("5", pod("b", "b2"))
    follower.hears({"deleted": "a1"}, {"deleted": "b1"}, ruling("b2"))
    server.next(PODS).start()
    follower.hears(ruling("b2"), CURRENT)


def test_it_reports_a_pod_that_cannot_be_guarded(follower):
    server = follower.server
    host = pod("a", "a1", hostNetwork=True)
    follower.begin(host)
    entry = {"team/a": {"node": "n1", "reason": "it has hostNetwork"}}
    patch = server.next(f"{CLUSTER_POLICIES}/low/status", "PATCH")
    assert patch.body["status"] == {"unguarded": entry}
    patch.answer({})

    refused = server.next(f"{NAMESPACES}/team/events", "POST")
    refused.answer({}, 503)
    event = server.next(f"{NAMESPACES}/team/events", "POST").body
    assert event == refused.body
    assert (event["reason"], event["involvedObject"]["uid"]) == ("Unguarded", "a1")

    follower.watches[CLUSTER_POLICIES].event("MODIFIED", cluster_policy(unguarded=entry))
    follower.watches[PODS].event("DELETED", host)
    patch = server.next(f"{CLUSTER_POLICIES}/low/status", "PATCH")
    assert patch.body["status"] == {"unguarded": {"team/a": None}}
