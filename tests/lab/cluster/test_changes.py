"""Changes of policy, labels and lockdown, under running pods on both nodes."""

import json
import subprocess

import pytest

from lab.cluster.release import VERSION
from lab.network import ALLOWED, DENIED
from lab.system import sh
from teams import AGENT, LOCKDOWN, Stream, condition, fetch

KEPT, DROPPED = (f"{name}:7,80,443" for name in ("allowed.test", "denied.test"))


def test_a_change_of_policy_cuts_only_what_it_should(team, wire):
    policy = team.policy(allow=[KEPT, DROPPED])
    pods = team.pods()
    kept, dropped = ([Stream(pod, host) for pod in pods]
                     for host in ("allowed.test", "denied.test"))
    policy.patch(spec={"allow": [KEPT, "v4.test"]})
    team.wait_until(pods, True, "http://v4.test")
    assert all(stream.echoes("kept") for stream in kept)
    assert not any(stream.echoes("dropped") for stream in dropped)
    assert wire.carried(b"kept") and not wire.carried(b"dropped")
    team.assert_guarded(*pods)

    policy.delete()
    team.wait_until(pods, True, "http://denied.test")
    assert all(stream.echoes("still") for stream in kept)


def test_a_label_claims_a_warm_pod(team):
    team.policy({"pool": "warm"}, allow=[])
    team.policy({"tenant": "a"}, allow=["allowed.test"])
    claimed, spare = team.pods({"pool": "warm"}), team.pods({"pool": "warm"})
    for pod in claimed:
        pod.patch(metadata={"labels": {"tenant": "a"}})
    team.wait_until(claimed, True, "http://allowed.test")
    team.assert_guarded(*claimed)
    for pod in spare:
        assert fetch(pod, "http://allowed.test") is None
        assert not team.arrived(pod, ALLOWED.v4)


def test_a_label_guards_a_pod_that_was_open(team):
    team.policy(allow=["allowed.test"])
    pods = team.pods({"app": "other"})
    team.assert_open(*pods)
    for pod in pods:
        pod.patch(metadata={"labels": AGENT})
    team.wait_until(pods, False, f"http://{DENIED.v4}")
    team.assert_guarded(*pods)


def test_an_annotation_locks_one_pod_down(team, wire):
    team.policy(allow=[KEPT])
    locked, others = team.pods(), team.pods()
    cut, kept = ([Stream(pod, "allowed.test") for pod in pods] for pods in (locked, others))
    for pod in locked:
        pod.patch(metadata={"annotations": {LOCKDOWN: "true"}})
    team.wait_until(locked, False, "http://allowed.test")
    assert not any(stream.echoes("locked") for stream in cut)
    assert all(stream.echoes("kept") for stream in kept)
    assert wire.carried(b"kept") and not wire.carried(b"locked")
    for pod in locked:
        pod.patch(metadata={"annotations": {LOCKDOWN: None}})
    team.wait_until(locked, True, "http://allowed.test")


def test_a_namespace_cannot_lift_a_cluster_policy(team, web):
    team.cluster_policy(deny=["denied.test"], max_sent="64KiB")
    team.policy(mode="audit", allow=["allowed.test", "denied.test"], max_sent="1GiB")
    pods = team.pods()
    team.assert_guarded(*pods)
    for pod in pods:
        assert fetch(pod, "http://v4.test") is None
        team.wire.clear()
        pod.run("curl", "-m", "1", "-H", "Expect:", "-T", "/bin/busybox", "http://allowed.test/")
        assert 0 < sum(len(packet.payload) for packet in team.arrived(pod, ALLOWED.v4)) < 256 << 10
        assert fetch(pod, "http://allowed.test", "--max-time", "1") is None


def test_a_bad_policy_keeps_the_last_good_one_or_opens_nothing(team):
    policy = team.policy(allow=["allowed.test"])
    assert (condition(policy)["type"], condition(policy)["status"]) == ("Accepted", "True")
    pods = team.pods()
    bad = ["allowed.test", "denied.test", "203.0.113.5/24"]
    policy.patch(spec={"allow": bad})
    verdict = condition(policy)
    assert (verdict["status"], verdict["reason"]) == ("False", "Invalid")
    assert "203.0.113.5/24" in verdict["message"]

    team.policy({"app": "new"}, allow=bad)
    for pod in team.pods({"app": "new"}):
        assert fetch(pod, "http://allowed.test") is None
        assert fetch(pod, f"http://{DENIED.v4}") is None
        assert not [packet for packet in team.wire.packets() if packet.source == pod.address]
    team.assert_guarded(*pods)

    heading, row, _ = sh("kubectl", "get", "-n", team.name, "egresspolicies").splitlines()
    assert row[heading.index("ACCEPTED"):].startswith("False")


@pytest.mark.parametrize("key, value", [
    ("use", ["/etc/postern/base.yaml"]), ("use", ["../base"]), ("proxy", "http://proxy.test:3128"),
    ("dns", {"upstream": ["192.0.2.54"]}), ("secrets", {"KEY": {"to": "api.test"}}),
    ("mode", "off"), ("inbound", "maybe"), ("expires", "tomorrow"), ("max_sent", "plenty"),
    ("alow", []), ("namespaceSelector", {}), ("podSelector", None)])
def test_the_schema_refuses(release, key, value):
    def apply(spec):
        return subprocess.run(
            ["kubectl", "create", "--dry-run=server", "-f", "-"], text=True, capture_output=True,
            input=json.dumps({"apiVersion": VERSION, "kind": "EgressPolicy",
                              "metadata": {"name": "tried"}, "spec": spec}))

    good = {"podSelector": {}, "allow": ["allowed.test"]}
    assert apply(good).returncode == 0
    refused = apply({**good, key: value})
    assert refused.returncode and key in refused.stderr
