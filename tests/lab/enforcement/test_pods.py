"""What a Kubernetes pod needs, without a cluster: a cgroup and a veth, a scripted resolver for the
cluster, and DNAT for a Service."""

import json
import socket
import subprocess
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import yaml
from dnslib import CNAME, QTYPE, RCODE, RR, SRV, A
from harness import distinct
from service import Daemon

from lab.network import ALLOWED, DENIED, NEAR, PRIVATE, RESOLVER
from lab.scripted import answer
from lab.system import sh, wait_for

SVC = "svc.cluster.local"
CLUSTER_IP, CLUSTER_IP6, NODE = "10.0.5.200", "fd00:5::200", "10.0.6.1"
SPELLED = f"{DENIED.v4.replace('.', '-')}.team.pod.cluster.local"
ZONE = {f"web.team.{SVC}": PRIVATE.v4, f"api.billing.{SVC}": "10.0.5.8",
        f"web.dev.{SVC}": "10.0.5.9",
        f"db.team.{SVC}": "10.0.5.10", f"db-0.db.team.{SVC}": "10.0.5.10",
        f"cdn.dev.{SVC}": ALLOWED.v4, "allowed.test": ALLOWED.v4, "denied.test": DENIED.v4,
        SPELLED: DENIED.v4,
        "web.dev": "203.0.113.50", "web.mine.test": DENIED.v4}
EXTERNAL = {f"loop.team.{SVC}": "127.0.0.1", f"node.team.{SVC}": NODE,
            f"public.team.{SVC}": NEAR.v4}

CLIENT = """
import ssl, subprocess

def get(name, host=None):
    with socket.create_connection((name, 80), PATIENCE) as sock:
        sock.sendall(f"GET / HTTP/1.0\\r\\nHost: {host or name}\\r\\n\\r\\n".encode())
        return sock.recv(100).split()[1].decode()

def hello(name):
    context = ssl._create_unverified_context()
    with context.wrap_socket(socket.create_connection((name, 443), PATIENCE), server_hostname=name):
        return "ok"

def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout
"""


def cluster_dns(query):
    name = str(query.q.qname).rstrip(".")
    reply = answer(query, *([ZONE[name]] if name in ZONE else []))
    if name in EXTERNAL and query.q.qtype == QTYPE.A:
        reply.add_answer(RR(name, QTYPE.CNAME, rdata=CNAME("target.test")),
                         RR("target.test", rdata=A(EXTERNAL[name])))
    elif name == f"_pg._tcp.db.team.{SVC}":
        reply.add_answer(RR(name, QTYPE.SRV, rdata=SRV(0, 0, 7, f"db-0.db.team.{SVC}")))
    elif name not in ZONE | EXTERNAL:
        reply.header.rcode = RCODE.NXDOMAIN
    return reply


def document(expires=None, **keys):
    return {"text": json.dumps(keys), **({"expires": expires.isoformat()} if expires else {})}


def in_seconds(seconds):
    return datetime.now(timezone.utc) + timedelta(seconds=seconds)


class Pod:
    def __init__(self, daemon, work, guest):
        self.daemon, self.work, self.guest = daemon, work, guest

    def start(self, documents, engine, audit):
        self.daemon.call("PUT", f"/sandboxes/{self.work.name}", {
            "targets": [{"cgroup": str(self.work.path)}, {"link": self.guest.device}],
            "fresh": True, "engine": engine, "policy": {"documents": documents, "audit": audit},
            "labels": {"io.kubernetes.pod.namespace": "team", "app": "agent",
                       "io.kubernetes.pod.name": "agent-1", "pod-template-hash": "5f"}})
        self.box = self.work.probe(netns=self.guest)
        self.box.eval(CLIENT)
        search = [f"team.{SVC}", SVC, "cluster.local", *engine.get("search", [])]
        self.box.eval(f"os.environ.update(LOCALDOMAIN={' '.join(search)!r}, RES_OPTIONS='ndots:5')")
        return self

    def reload(self, *documents):
        return self.daemon.change(self.work.name, "reload", {"policy": {"documents": documents}})

    def finish(self, verdict="deny"):
        self.daemon.detach(self.work.name)
        self.work.wait_for_event(notice="detach")
        return self.work.events(verdict=verdict)


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


@pytest.fixture
def pods(guests, daemon, workload, upstream):
    upstream.script = cluster_dns

    def start(*documents, guest=None, audit=False, engine=None, **keys):
        cluster = {"domain": "cluster.local", "namespace": "team", "dns": [upstream.address]}
        return Pod(daemon, workload(), guest or guests.add()).start(
            [*documents] or [document(**keys)], {"cluster": cluster, **(engine or {})}, audit)
    return start


def test_a_service_works_in_every_spelling(pods):
    pod = pods(allow=[])
    own = ["web", "web.team", "web.team.svc", f"web.team.{SVC}", f"web.team.{SVC}."]
    other = ["api.billing", "api.billing.svc", f"api.billing.{SVC}"]
    like_a_tld = ["web.dev", "web.dev.svc", f"web.dev.{SVC}"]
    # team is a top-level domain too.
    for rules, names in (own[:1] + own[2:], own), (other, other), (like_a_tld[1:], like_a_tld):
        for rule in rules:
            pod.reload(document(allow=[rule]))
            for name in names:
                assert (pod.box.get(name), pod.box.hello(name)) == ("200", "ok"), (rule, name)
    assert pod.finish() == []


def test_a_service_and_an_internet_name_do_not_open_each_other(pods, upstream):
    pod = pods(allow=["web.dev", "cdn.dev.svc", "*.staging"])
    assert pod.box.resolve("web.dev") == ["203.0.113.50"]
    assert pod.box.resolve(f"web.dev.{SVC}.") == "EAI_NONAME"
    assert pod.box.get("cdn.dev.svc") == "200"
    assert pod.box.resolve("cdn.dev.") == "EAI_NONAME"
    assert pod.box.get("cdn.dev.svc", "cdn.dev") == "ECONNABORTED"
    assert not {f"web.dev.{SVC}", "cdn.dev"} & {query.name for query in upstream.queries}
    assert pod.box.resolve("api.staging") == "EAI_NONAME"
    assert f"api.staging.{SVC}" in {query.name for query in upstream.queries}


def test_a_denied_pattern_holds_in_a_namespace_called_like_a_tld(pods):
    pod = pods(document(deny=["*.dev"]), document(allow=["web.dev.svc", "web"]))
    assert pod.box.get("web") == "200"
    assert pod.box.resolve(f"web.dev.{SVC}.") == "EAI_NONAME"


def test_a_name_that_spells_a_public_address_does_not_open_it(pods):
    pod = pods(allow=["**.cluster.local"])
    assert pod.box.get("web") == "200"
    assert pod.box.get(f"{SPELLED}.") == "EPERM"
    assert distinct(pod.finish(), "hint") == {(f"allow {DENIED.v4}:80",)}


def test_a_headless_service_covers_its_pods(pods):
    pod = pods(allow=["db:7"])
    assert f"7 db-0.db.team.{SVC}" in pod.box.run("dig", "+short", "SRV", f"_pg._tcp.db.team.{SVC}")
    assert pod.box.tcp("db-0.db") == "ok"
    assert pod.finish() == []


def test_no_name_opens_the_node_or_loopback(pods, daemon, guests):
    sh("ip", "address", "add", f"{NODE}/32", "dev", "lo")
    guests.undo.callback(sh, "ip", "address", "delete", f"{NODE}/32", "dev", "lo")
    pod = pods(allow=["loop", "node", "public", {"to": f"**.{SVC}", "private": True}])
    assert pod.box.get("web") == "200"
    for name in EXTERNAL:
        assert pod.box.resolve(f"{name}.") in ("EAI_NODATA", "EAI_NONAME")
    said = daemon.call("GET", f"/sandboxes/{pod.work.name}/explain?destination=web.team.{SVC}"
                              "&resolves_to=169.254.169.254")
    assert said["verdict"] == "deny"
    denials = pod.finish()
    assert distinct(denials, "name", "addr") == set(EXTERNAL.items())
    assert not any("hint" in denial for denial in denials)


def aliased(query):
    """The Service `out` leads to allowed.test by way of hop.test, in two responses."""
    name, reply = str(query.q.qname).rstrip("."), query.reply()
    if name != f"out.team.{SVC}":
        return cluster_dns(query)
    reply.add_answer(RR(name, QTYPE.CNAME, ttl=60, rdata=CNAME("hop.test")),
                     RR("hop.test", QTYPE.CNAME, ttl=60, rdata=CNAME("allowed.test")))
    return reply


@pytest.mark.parametrize("rule, target", [
    ("allowed.test", "allowed.test"), ("hop.test:443", "hop.test"),
    ({"to": "allowed.test", "http": ["POST /**"]}, "allowed.test")])
def test_an_alias_does_not_lift_a_denial(pods, upstream, rule, target):
    upstream.script = aliased
    # A denial that covers the alias too is not escaped.
    assert pods(allow=["out"], deny=["*:25"]).box.get("out") == "200"
    pod = pods(document(deny=[rule]), document(allow=["out"]))
    assert pod.box.resolve(f"out.team.{SVC}.") == "EAI_NONAME"
    assert pod.box.tcp(ALLOWED.v4, 80) == "EPERM"
    denial = pod.work.wait_for_event(name=target, via=f"out.team.{SVC}")
    assert (denial["verdict"], denial["reason"]) == ("deny", "deny-rule")
    assert target in denial["rule"] and "hint" not in denial


def test_an_alias_of_a_denied_name_is_audited(pods, upstream):
    upstream.script = aliased
    pod = pods(allow=["out"], deny=["hop.test"], audit=True)
    assert pod.box.get("out") == "200"
    assert distinct(pod.finish("would-deny"), "name", "rule") == {("hop.test", "hop.test")}


@pytest.mark.parametrize("rule", ["allowed.test", "*"])
def test_a_search_makes_no_noise(pods, upstream, client, etc, rule):
    pod = pods(allow=[rule], deny=["denied.test"] if rule == "*" else [])
    etc("resolv.conf", f"nameserver {upstream.address}\nsearch team.{SVC} {SVC} cluster.local\n"
                       "options ndots:5\n")
    musl, go = str(client("fetch.c")), str(client("fetch.go"))
    for name, works in ("allowed.test", True), ("denied.test", False), ("api.other", False):
        assert (pod.box.get(name) == "200") == works
        assert ("hello" in pod.box.run(musl, name)) == works
        assert ("hello" in pod.box.run(go, f"http://{name}")) == works
    assert distinct(pod.finish(), "name", "hint") == (
        {("denied.test", None), (f"api.other.{SVC}", f"allow api.other.{SVC}")} if rule == "*" else
        {("denied.test", "allow denied.test"), ("api.other", "allow api.other")})
    assert {query.name for query in upstream.queries} <= {"allowed.test", "api.other"}


def test_a_pods_own_dns_settings_open_nothing(pods, upstream, resolver):
    resolver.add("mine.test", ALLOWED.v4)
    rules = ["web.dev", "web", "allowed.test", "mine.test"]
    pod = pods(allow=rules, engine={"nameservers": ["127.0.0.1", RESOLVER.v4],
                                    "search": ["mine.test"]})
    assert pod.box.get("allowed.test") == "200"
    assert pod.box.resolve("web.mine.test.") == pod.box.resolve("mine.test.") == "EAI_NONAME"
    assert not resolver.names()
    hint = pod.work.wait_for_event(addr=RESOLVER.v4)["hint"]
    assert hint == f"allow {RESOLVER.v4}:53/udp"

    pod.reload(document(allow=[*rules, hint.split()[1]]))
    assert pod.box.get("mine.test") == pod.box.get("web") == "200"
    assert set(resolver.names()) == {"mine.test"}
    assert pods(allow=rules).box.resolve("mine.test.") == "EAI_NONAME"


def test_a_pods_own_server_cannot_give_a_long_life(pods, upstream):
    upstream.script = lambda query: answer(query, ALLOWED.v4, ttl=86400)
    own = {"cluster": {"domain": "cluster.local", "namespace": "team", "dns": [RESOLVER.v4]},
           "nameservers": [upstream.address]}
    for engine, ttl in (own, "3600"), (None, "86400"):
        pod = pods(allow=["allowed.test", f"{upstream.address}:53/udp"], engine=engine)
        assert pod.box.run("dig", "+noall", "+answer", "allowed.test").split()[1] == ttl


def test_the_nodes_hosts_file_does_not_answer(pods, etc, daemon):
    etc("hosts", f"127.0.0.1 localhost\n{PRIVATE.v4} app.localhost\n")
    daemon.kill()
    daemon.start()
    pod = pods(allow=[{"to": "app.localhost", "private": True}])
    assert pod.box.run("dig", "+short", "app.localhost") == "127.0.0.1\n"
    assert pod.box.tcp(PRIVATE.v4, 80) == "EPERM"


def test_http_rules_hold_for_a_service(pods, web):
    pod = pods(allow=[{"to": "web", "http": ["GET /"]}, {"to": "web.dev.svc", "http": ["GET /"]}])
    for name in "web", f"web.team.{SVC}", "web.dev":
        assert pod.box.get(name) == "200"
        assert pod.box.run("curl", "-so", "/dev/null", "-w", "%{http_code}", "-d", "x",
                           f"http://{name}/") == "403"
    assert len(web.requests()) == 3


def calls(address, port):
    """A refusal is a dropped SYN. On these links, an answer takes microseconds."""
    try:
        sock = socket.create_connection((address, port), 0.3)
    except TimeoutError:
        return None
    sock.settimeout(10)
    return sock


def echoes(sock):
    try:
        return sock.send(b"x") and sock.recv(1) == b"x"
    except ConnectionError:
        return False


@pytest.mark.parametrize("network", ["ptp", "bridge"])
def test_probes_and_hairpin_pass_where_other_callers_do_not(pods, guests, far, network):
    subnet = guests.bridge() if network == "bridge" else None
    guest, neighbour = guests.add(subnet), guests.add(subnet)
    if subnet:
        sh("bridge", "link", "set", "dev", guest.device, "hairpin", "on")
    sh("nft", "-f", "-", stdin=f"""table inet services {{
        chain in {{ type nat hook prerouting priority -100
            ip daddr {{ {CLUSTER_IP}, {NEAR.v4} }} tcp dport 7007 dnat ip to {guest.address.v4}:8080
            ip6 daddr {CLUSTER_IP6} tcp dport 7007 dnat ip6 to [{guest.address.v6}]:8080
        }}
        chain out {{ type nat hook postrouting priority 100; ct status dnat masquerade; }}
    }}""")
    guests.undo.callback(sh, "nft", "delete table inet services")
    allow = [f"{CLUSTER_IP}:7007", f"[{CLUSTER_IP6}]:7007"]
    pod = pods(guest=guest, allow=allow)
    pod.box.eval("""
        server = listener("::", socket.SOCK_STREAM, 8080)
        for _ in range(8):
            threading.Thread(target=echo_streams, args=(server,), daemon=True).start()""")
    assert pod.box.tcp(CLUSTER_IP, 7007) == "ok"
    pod.box.eval(f"own = connect({CLUSTER_IP!r}, 7007)")
    probe = calls(guest.address.v4, 8080)
    with far.entered():
        outsider = calls(NEAR.v4, 7007)
    with probe, outsider:
        assert echoes(probe) and echoes(outsider)
        pod.reload(document(allow=allow), document(inbound="deny"))
        assert echoes(probe) and not echoes(outsider)
        assert pod.box.eval("echo(own)") == "ok"

    for address, service in zip(guest.address, (CLUSTER_IP, CLUSTER_IP6)):
        with calls(address, 8080) as probe:
            assert echoes(probe)
        assert pod.box.tcp(service, 7007) == "ok"
    with neighbour.entered():
        assert not calls(guest.address.v4, 8080) and not calls(CLUSTER_IP, 7007)
    with far.entered():
        assert not calls(NEAR.v4, 7007)
    as_user = subprocess.run(["curl", "-sm", "0.3", f"{guest.address.v4}:8080"], user="tester")
    assert as_user.returncode == 28


def test_an_empty_pod_without_its_link_is_partial(daemon, workload, guests):
    work = workload("kubepods-pod1.slice")
    assert work.attach(allow=[ALLOWED.v4])["coverage"] == "partial"
    work.probe(netns=guests.add())
    daemon.change(work.name, "scan")
    assert work.status()["coverage"] == "full"


def test_a_document_expires_with_no_daemon(pods, daemon):
    pod, end = pods(allow=[]), in_seconds(3)
    pod.reload(document(end, allow=[f"{ALLOWED.v4}:7", f"{PRIVATE.v4}:7"], deny=[DENIED.v4]),
               document(allow=[f"{PRIVATE.v4}:7", f"{DENIED.v4}:7"]))
    assert pod.box.tcp(ALLOWED.v4) == "ok"
    pod.box.eval(f"held = connect({ALLOWED.v4!r})")
    daemon.kill()
    time.sleep(max(0, end.timestamp() - time.time()) + 0.01)
    assert [pod.box.tcp(host.v4) for host in (ALLOWED, PRIVATE, DENIED)] == ["EPERM", "ok", "EPERM"]
    daemon.start()
    pod.work.wait_for_event(notice="policy-expired")
    assert pod.box.eval("held.recv(1)") == "ECONNABORTED"
    assert len(pod.work.events(notice="policy-expired")) == 1


def test_expiring_documents_are_pooled_and_replaced(pods, daemon):
    pod = pods(document(in_seconds(-1), use=["python"], allow=["allowed.test"], max_sent="1MiB",
                        inbound="deny", deny=["internal.test", "10.0.5.8"]),
               document(use=["python"], allow=["internal.test", "api.billing.svc"],
                        max_sent="1GiB", inbound="allow", dns={"trusted_ranges": ["10.0.0.0/8"]}),
               document(in_seconds(3600), use=["ruby"]))

    def verdicts(*names):
        return [daemon.call("GET", f"/sandboxes/{pod.work.name}/explain?destination={name}")
                ["verdict"] for name in names]

    assert verdicts("allowed.test", "internal.test", f"api.billing.{SVC}&resolves_to=10.0.5.8",
                    "pypi.org", "rubygems.org") == ["deny"] * 3 + ["allow"] * 2
    status = pod.work.status()
    assert (status["max_sent"], status["inbound"]) == (1 << 20, "deny")
    pod.reload(document(in_seconds(1), allow=[f"{ALLOWED.v4}:7"]))
    assert verdicts("rubygems.org") == ["deny"]
    assert pod.box.eval(f"connect({ALLOWED.v4!r}).recv(1)") in ("ECONNABORTED", "EPERM")
    wait_for(lambda: pod.work.events(notice="policy-expired"), "the notice", 10)
    status, text = daemon.request("POST", f"/v1/sandboxes/{pod.work.name}/reload", {
        "documents": [{"text": "allow: []", "expires": "2027-01-05"}]})
    assert status == 400 and "with its zone" in text
    for end in in_seconds(-1), in_seconds(60):
        status, text = daemon.request("POST", f"/v1/sandboxes/{pod.work.name}/reload", {
            "documents": [document(end, dns={"trusted_ranges": ["10.0.0.0/8"]})]})
        assert status == 400 and "would outlast 'expires'" in text


def test_learn_prints_an_egress_policy(pods, own_postern, tmp_path):
    pod = pods(allow=[], audit=True)
    assert pod.box.get("web") == pod.box.get("allowed.test") == "200"
    events = pod.finish("would-deny")
    elsewhere = {**events[0], "labels": {"io.kubernetes.pod.namespace": "other"}}
    log = Path(tmp_path, "log")
    log.write_text("postern: ready\n" + "".join(
        f"[pod/postern-x/node] 2027-01-05T10:00:00Z {json.dumps(event)}\n"
        for event in [*events, elsewhere]))
    command = "learn", "--format", "kubernetes", "--log", log
    assert "several namespaces" in own_postern.cli(*command).stderr
    result = own_postern.cli(*command, "--label", "app=agent")
    assert result.stderr == ""
    assert yaml.safe_load(result.stdout) == {
        "apiVersion": "postern.internal/v1alpha1", "kind": "EgressPolicy",
        "metadata": {"name": "agent", "namespace": "team"},
        "spec": {"podSelector": {"matchLabels": {"app": "agent"}},
                 "allow": ["allowed.test:80", f"web.team.{SVC}:80"]}}
