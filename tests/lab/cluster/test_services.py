"""DNS and Services, as pods use them."""

from lab.cluster.cluster import container
from lab.cluster.control_plane import until
from lab.system import sh
from teams import AGENT, fetch

SERVER = "mkdir /www; hostname >/www/index.html; exec httpd -f -v -h /www"


def serving(**fields):
    return {"containers": [container("main", SERVER, **fields)]}


def wait_for_service(nodes, service):
    """Until kube-proxy serves it, and the cluster's DNS knows it."""
    found = service.get()
    name = f"{service.name}.{found['metadata']['namespace']}.svc.cluster.local"
    for node in nodes:
        until(lambda: node.sh("sh", "-c", f"curl -s -m 1 {found['spec']['clusterIP']} || :"), name)
        until(lambda: node.sh("dig", "+short", "@10.96.0.10", name), name)


def test_a_service_is_reached_in_every_spelling(team):
    team.policy(allow=["web"])
    nodes = team.cluster.nodes
    web, db = (team.service(name, {"app": name}) for name in ("web", "db"))
    servers = [team.pod(nodes[1], {"app": name}, **serving()) for name in ("web", "db")]
    pods = team.pods()
    for service in web, db:
        wait_for_service(nodes, service)
    for pod in pods:
        for suffix in "", f".{team.name}", f".{team.name}.svc", f".{team.name}.svc.cluster.local":
            assert fetch(pod, f"http://web{suffix}") == f"{servers[0].name}\n"
        assert fetch(pod, "http://db") is None
        assert fetch(pod, f"http://{db.get()['spec']['clusterIP']}") is None
        assert f"{pod.address}]" in servers[0].log()
        assert f"{pod.address}]" not in servers[1].log()
        until(lambda: any("addr" in line for line in team.denials(pod)), "the last denial")
        assert not [line for line in team.denials(pod) if line.get("name", "").startswith("web")]


def test_the_search_list_makes_no_noise(team):
    team.policy(allow=["allowed.test"])
    asked_before = team.cluster.dns.log()
    for pod in team.pods():
        assert "ndots:5" in pod.sh("cat", "/etc/resolv.conf")
        assert pod.sh("curl", "-sS", "https://allowed.test") == "hello from allowed.test\n"
        assert fetch(pod, "https://denied.test") is None
        team.wait_for_denial(pod, "denied.test")
        assert {line["name"] for line in team.denials(pod)} == {"denied.test"}
    assert "denied.test" not in team.cluster.dns.log().removeprefix(asked_before)


def test_probes_and_a_pod_s_own_service_pass_inbound_deny(team):
    nodes = team.cluster.nodes
    team.policy(inbound="deny", allow=[node.name for node in nodes])
    probed = serving(readinessProbe={"httpGet": {"port": 80}, "periodSeconds": 1})
    pods = [team.pod(node, {**AGENT, "on": node.name}, **probed) for node in nodes]
    services = [team.service(node.name, {"on": node.name}) for node in nodes]
    control = team.pod(nodes[0], {"app": "other"}, **serving()).wait()
    for pod, service in zip(pods, services):
        until(pod.wait().is_ready, "the kubelet's probe to pass")
        wait_for_service([pod.node], service)
        assert fetch(pod, f"http://{service.name}") == f"{pod.name}\n"
    assert sh("curl", "-sS", f"http://{control.address}") == f"{control.name}\n"
    for pod in pods:
        assert fetch(control, f"http://{pod.address}", "--max-time", "0.5") is None
        until(lambda: any(line.get("direction") == "inbound" for line in team.denials(pod)),
              "the caller's denial")
        assert f"{control.address}]" not in pod.log()
