"""Which pods are guarded, from when, and what they report."""

import json
import re

import frames
from lab.cluster.cluster import container
from lab.cluster.control_plane import until
from lab.cluster.release import METRICS_PORT
from lab.network import ALLOWED, DENIED
from lab.system import sh
from teams import AGENT, at_once, condition, fetch, mounting, wait_for_event

ETHERNET_HEADER = 14


def test_a_selected_pod_is_guarded_and_another_is_untouched(team, release):
    team.policy(allow=["allowed.test"])
    others = [team.pod(node, {"app": "other"}) for node in team.cluster.nodes]
    selected = team.pods()
    team.assert_guarded(*selected)
    for guarded, other in zip(selected, others):
        team.assert_open(other.wait())
        [sandbox] = [each for each in release.sandboxes(other.node) if team.name in each["name"]]
        assert sandbox["labels"]["io.kubernetes.pod.name"] == guarded.name
        assert sandbox["coverage"] == "full"


def test_fifty_pods_are_guarded_before_their_first_instruction(team, web, wire):
    """Each pod's main container is never needed, so it names an image that is not there."""
    team.policy(allow=["allowed.test"])
    first = at_once(f"wget -qO- http://{DENIED.v4}/$HOSTNAME & "
                    "wget -qO- http://allowed.test/$HOSTNAME; wait; echo finished")
    absent = [container("main", image="localhost/absent:lab", imagePullPolicy="Never")]
    pods = [team.pod(node, **first, containers=absent) for node in team.cluster.nodes * 25]
    for pod in pods:
        until(lambda: "terminated" in pod.get()["status"].get(
            "initContainerStatuses", [{"state": {}}])[0]["state"], f"{pod.name} to finish", 300)
    assert sorted((request.host, request.path) for request in web.requests()) == sorted(
        ("allowed.test", f"/{pod.name}") for pod in pods)
    assert wire.packets(DENIED.v4) == []
    assert not [event for pod in pods for event in pod.events()
                if event["reason"] in ("FailedCreatePodSandBox", "GuardedLate")]

    team.leave()
    until(lambda: not any(team.name in sandbox["name"] for node in team.cluster.nodes
                          for sandbox in team.release.sandboxes(node)), "the sandboxes to end")


def test_a_packet_socket_does_not_get_past_the_policy(team, client):
    team.policy(allow=[ALLOWED.v4])
    spec = mounting(inject=client("inject.c"))
    spec["containers"][0]["securityContext"] = {"capabilities": {"add": ["NET_RAW"]}}
    for pod in team.pods(**spec):
        assert fetch(pod, f"http://{ALLOWED.v4}")  # so that it knows its gateway's address
        [mac] = re.findall(r"\.1 .* ((?:..:){5}..) ", pod.sh("cat", "/proc/net/arp"))
        for address in DENIED.v4, ALLOWED.v4:
            sent = pod.run("/inject", "eth0", mac.replace(":", ""),
                           frames.udp(pod.address, address, b"injected")[ETHERNET_HEADER:].hex())
            assert sent.returncode in (0, 1), sent.stderr
        until(lambda: any(packet.payload == b"injected"
                          for packet in team.arrived(pod, ALLOWED.v4)), "the allowed packet")
        assert not team.arrived(pod, DENIED.v4)


def test_a_pod_on_the_node_s_network_is_named(team):
    policy = team.policy(allow=["allowed.test"])
    pod = team.pod(team.cluster.nodes[1], hostNetwork=True)

    def unguarded():
        return policy.get()["status"].get("unguarded", {})

    [(name, entry)] = until(unguarded, "the policy's status").items()
    assert (name, entry["node"]) == (f"{team.name}/{pod.name}", "node2")
    assert "hostNetwork" in entry["reason"]
    assert wait_for_event(pod, "Unguarded", "hostNetwork")["type"] == "Warning"
    pod.delete()
    until(lambda: not unguarded(), "the entry to go with the pod")


def test_denials_are_reported(team, release):
    for node in team.cluster.nodes:
        release.kill_agent(node)  # other tests may have used up its Events
    team.policy(allow=["allowed.test"])
    for pod in team.pods():
        team.assert_guarded(pod)
        assert AGENT.items() <= team.wait_for_denial(pod, "denied.test")["labels"].items()
        wait_for_event(pod, "EgressDenied")
        assert "postern_sandboxes" in sh(
            "curl", "-sSf", f"http://{pod.node.address}:{METRICS_PORT}/metrics")


def test_a_policy_is_learned_from_an_audit(team, tmp_path):
    audit = team.policy(mode="audit", allow=[])
    pod = team.pod(team.cluster.nodes[0]).wait()
    assert fetch(pod, "https://allowed.test")
    until(lambda: any(line.get("port") == 443 for line in team.output(pod)), "the audit's line")
    log = "".join(f"{json.dumps(line)}\n" for line in team.output(pod))
    learned = sh("postern", "learn", "--log", "-", "--format", "kubernetes", stdin=log)
    made = json.loads(sh("kubectl", "apply", "-o", "json", "-f", "-", stdin=learned))
    assert made["metadata"]["namespace"] == team.name
    assert condition(team.adopt(made))["status"] == "True"
    audit.delete()
    team.wait_until([pod], False, "https://denied.test")
    team.assert_guarded(pod)


def test_an_http_rule_holds_in_a_pod(team, release, api):
    team.policy(allow=[{"to": "api.test", "http": ["read"]}])
    for pod in team.pods(**mounting(ca=release.authority)):
        api.reset()
        assert fetch(pod, "https://api.test/read", "--cacert", "/ca") == "hello from api.test\n"
        refused = pod.sh("curl", "-sS", "--cacert", "/ca", "-w", "%{http_code}", "-d", "x",
                         "https://api.test/write")
        assert refused.endswith("403")
        assert [(each.method, each.target) for each in api.requests()] == [("GET", "/read")]
