"""Running pods stay guarded whatever fails, and new ones wait or are caught."""

import time
from datetime import datetime, timezone

from lab.cluster.control_plane import until
from lab.cluster.release import CHART
from lab.network import ALLOWED, DENIED
from teams import at_once, fetch, mounting, wait_for_event

FIRST = at_once(f"wget -qO- http://{DENIED.v4}/; wget -qO- http://allowed.test/$HOSTNAME; :")

# Each name is new, and is asked for once, so that a lost look-up is a failure.
TRAFFIC = f"""
for round in $(seq 20000); do
    wget -qO- http://$HOSTNAME-$round.cdn.test./ 2>&1
    wget -qO- http://{DENIED.v4}/ 2>/dev/null
    sleep 0.02
done >/tmp/log
"""
ONE_TRY = {"options": [{"name": "attempts", "value": "1"}, {"name": "timeout", "value": "30"}]}


class Traffic:
    """Pods on both nodes that keep looking up new names, and trying a denied address."""

    def __init__(self, team):
        self.team = team
        team.policy(allow=["allowed.test", "*.cdn.test"])
        self.pods = team.pods(**mounting(TRAFFIC), dnsConfig=ONE_TRY)
        self.failures()

    def failures(self):
        """Waits until each pod has had some more successes."""
        def lines(pod):
            return pod.run("cat", "/tmp/log").stdout.split("\n")[:-1]

        for pod in self.pods:
            known = len(lines(pod))
            until(lambda: sum("hello" in line for line in lines(pod)[known:]) >= 3, "traffic")
        assert not self.team.wire.packets(DENIED.v4)
        return [line for pod in self.pods for line in lines(pod) if "hello" not in line]


def wait_for_plugin(nodes):
    for node in nodes:
        until(lambda: node.pids("postern-cni"), f"the plugin to wait on {node.name}")


def assert_started_guarded(pods, web, wire):
    for pod in pods:
        pod.wait()
    assert {f"/{pod.name}" for pod in pods} <= {request.path for request in web.requests()}
    assert not wire.packets(DENIED.v4)


def test_an_upgrade_opens_nothing_and_fails_no_look_up(team, release):
    traffic = Traffic(team)
    old = release.agents()
    release.helm("upgrade", "postern", CHART, "--reuse-values",
                 "--set-string=node.podAnnotations.upgraded=yes")
    release.wait()
    until(lambda: not any(pod.exists() for pod in old), "the old agents to go")
    assert traffic.failures() == []
    team.assert_guarded(*traffic.pods, *team.pods())


def test_a_deleted_agent_pod_serves_until_the_next_one_does(team, release):
    traffic = Traffic(team)
    old = release.agents()
    for pod in old:
        team.cluster.call("DELETE", f"/api/v1/namespaces/postern/pods/{pod.name}")
    until(lambda: not any(pod.exists() for pod in old), "the old agents to go")
    release.wait()
    assert traffic.failures() == []
    team.assert_guarded(*traffic.pods, *team.pods())


def test_a_killed_agent_opens_nothing_and_fails_no_look_up(team, release, web, wire):
    traffic = Traffic(team)
    for node in team.cluster.nodes:
        release.kill_agent(node)
    pods = [team.pod(node, **FIRST) for node in team.cluster.nodes]
    assert_started_guarded(pods, web, wire)
    assert traffic.failures() == []


def test_with_no_agent_pods_stay_guarded_and_new_ones_wait(team, release, web, wire):
    team.policy(allow=["allowed.test", ALLOWED.v4])
    nodes, running = team.cluster.nodes, team.pods()
    with release.down():
        waiting = [team.pod(node, **FIRST) for node in nodes]
        wait_for_plugin(nodes)
        exempt = team.cluster.pod("kube-system", team.name, nodes[1]).wait()
        exempt.delete()
        for pod in running:
            assert fetch(pod, f"http://{ALLOWED.v4}")
            assert fetch(pod, f"http://{DENIED.v4}") is None
        assert {request.path for request in web.requests()} == {"/"}
    assert_started_guarded(waiting, web, wire)
    team.assert_guarded(*running)


def test_allowances_expire_with_the_agent_down(team, release):
    """On a machine so slow that they end before the agents have, it tries again with more time."""
    url = f"http://{DENIED.v4}"
    team.policy(allow=[ALLOWED.v4])
    pods = team.pods()
    for seconds in 5, 20, 80:
        end = int(time.time()) + seconds
        grant = team.policy(allow=[DENIED.v4],
                            expires=datetime.fromtimestamp(end, timezone.utc).isoformat())
        until(lambda: all(fetch(pod, url) for pod in pods) or time.time() > end, "the grant")
        with release.down():
            held = all(fetch(pod, url) for pod in pods)
            if time.time() < end - 1:
                assert held
                until(lambda: time.time() > end + 1, "the time to pass")
                team.wire.clear()
                for pod in pods:
                    assert fetch(pod, f"http://{ALLOWED.v4}") and fetch(pod, url) is None
                break
        grant.delete()
    else:
        raise AssertionError("the agents never ended in time")
    assert not any(fetch(pod, url) for pod in pods)
    assert not [packet for packet in team.wire.packets(DENIED.v4) if packet.is_syn]


def test_an_overwritten_plugin_list_is_mended(team, web, wire):
    team.policy(allow=["allowed.test"])
    for node in team.cluster.nodes:
        node.write_plugin_list()
        until(lambda: "postern-cni" in node.plugin_list.read_text(), "the entry to be back")
    assert_started_guarded([team.pod(node, **FIRST) for node in team.cluster.nodes], web, wire)


def test_a_pod_that_slips_past_the_plugin_is_caught(team, release):
    team.policy(allow=["allowed.test"])
    running = team.pods()
    with release.down():
        for node in team.cluster.nodes:
            node.write_plugin_list()
        slipped = team.pods()
        team.assert_open(*slipped)
    for pod in slipped:
        wait_for_event(pod, "GuardedLate")
        until(lambda: any(line.get("notice") == "pod-slipped" for line in team.output(pod)),
              "the agent's line")
    team.assert_guarded(*running, *slipped)


def test_with_no_api_server_pods_stay_guarded_and_new_ones_wait(team, web, wire, tmp_path):
    """The kubelets learn of the new pods in time, but hold them until a volume is there."""
    traffic, nodes = Traffic(team), team.cluster.nodes
    gated = mounting(gate=tmp_path / "gate")
    gated["volumes"][0]["hostPath"]["type"] = "File"
    waiting = [team.pod(node, **FIRST, **gated, enableServiceLinks=False) for node in nodes]
    for pod in waiting:
        wait_for_event(pod, "FailedMount")
    team.cluster.control_plane.stop_api_server()
    try:
        (tmp_path / "gate").touch()
        wait_for_plugin(nodes)
        assert traffic.failures() == []
        assert not {f"/{pod.name}" for pod in waiting} & {each.path for each in web.requests()}
    finally:
        team.cluster.control_plane.restart_api_server()
    assert_started_guarded(waiting, web, wire)
    assert traffic.failures() == []
