"""Two properties, over seeded jobs: hints work, and what `learn` prints runs the job.

A job is many steps. Each has a client, a way to find its server, and names and addresses of its
own, so that every event and every rule belongs to one step.
"""

import itertools
import json
import random
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from socket import AF_INET, AF_INET6
from typing import NamedTuple

import pytest
import yaml
from dnslib import QTYPE, RCODE, RR, SRV
from harness import distinct, pick
from hellos import hello
from logs import event as logged, lines

from lab.network import ALLOWED, RESOLVER, STAND_INS
from lab.scripted import answer
from lab.world import install

CLIENTS = Path(__file__).parents[1] / "clients"
SEEDED = pytest.mark.parametrize("hook, seed", [("cgroup", 1), ("link", 4)])
TRUST = f"dns: {{trusted_ranges: [{STAND_INS}]}}"
OTHER_NAME = "tunnel.cluster.local"
CLOSED_PORT = 7007
MAX_ROUNDS = 8  # the look-up, the guard, the port and the check, for each of a step's two names

STEPS = f"""
    import site; site.main(); from lookup import ask

    def take(host, family, proto, port, message, service, then):
        if service:
            records = ask("{RESOLVER.v4}", service, "SRV")[1:]
            if not records:
                return "no record"
            host = records[0].split()[-1].rstrip(".")
        address = socket.getaddrinfo(host, None, family)[0][4][0]
        if then:
            resolve(then, family)
        kind = socket.SOCK_STREAM if proto == "tcp" else socket.SOCK_DGRAM
        with open_socket(address, kind, socket.getprotobyname(proto)) as sock:
            sock.connect((address, port))
            sock.send(bytes.fromhex(message))
            return "ok" if sock.recv(1) else "closed"
    """


def get(host):
    return f"GET / HTTP/1.0\r\nHost: {host}\r\n\r\n".encode()


class Client(NamedTuple):
    proto: str
    port: int
    message: object = lambda host: b"probe"
    check: str | None = None  # the option that it needs, if it dials a name

    @property
    def ports(self):
        return {"tcp": f":{self.port}", "udp": f":{self.port}/udp", "icmp": "/icmp"}[self.proto]


KINDS = [
    Client("tcp", 443, hello), Client("tcp", 80, get), Client("tcp", 8443, hello),
    Client("tcp", 443, get, "http"), Client("tcp", 80, hello, "tls"),
    Client("tcp", 443, lambda host: hello(), "none"),
    Client("tcp", 443, lambda host: hello(OTHER_NAME), "none"),
    Client("tcp", 80, lambda host: get(OTHER_NAME), "none"),
    Client("tcp", 80, lambda host: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "none"),
    Client("tcp", 7), Client("udp", 7), Client("icmp", 0, lambda host: b"\10" + bytes(7)),
]

# "shared" looks up a second name of the same address before it connects to the first.
ROUTES = ["address", "name", "short", "service", "shared"]

PLACES = {"public": ("198.51.100.{}", "2001:db8:1::a:{}"), "private": ("10.0.5.{}", "fd00:5::{}"),
          "stand-in": ("198.18.0.{}",) * 2}


@dataclass
class Step:
    client: Client
    route: str
    place: str
    address: str
    label: str
    zone: str
    listed: list = field(default_factory=list)  # its entries in the policy that the job starts with

    @property
    def name(self):
        return f"{self.label}.{self.zone}"

    @property
    def second(self):
        """The name of its service, or the other name of its address."""
        return f"{self.label}-second.{self.zone}"

    @property
    def dialled(self):
        return {"address": self.address, "short": self.label}.get(self.route, self.name)

    @property
    def hosts(self):
        if self.route == "address":
            return {self.address}
        return {self.dialled, self.name, *[self.second] * (self.route in ("service", "shared"))}

    def take(self, box, port=None):
        def dial(host, service=None, then=None):
            return box.take(host, int(AF_INET6 if ":" in self.address else AF_INET),
                            self.client.proto, port or self.client.port,
                            self.client.message(host).hex(), service, then)

        if self.route == "service":
            return dial(self.name, service=f"_db._{self.transport}.{self.second}")
        if self.route == "shared":
            return dial(self.name, then=self.second) == "ok" and dial(self.second)
        return dial(self.dialled)

    @property
    def transport(self):
        return "udp" if self.client.proto == "udp" else "tcp"


def make_steps(seed, zone):
    """Each client on each route. The seed picks the order, places, families and first rules."""
    chance = random.Random(seed)
    pairs = [(client, route) for client, route in itertools.product(KINDS, ROUTES)
             if (client.proto, route) != ("icmp", "service")]
    chance.shuffle(pairs)
    for number, (client, route) in enumerate(pairs, 100):
        place = chance.choice(["public", "public", "private", "stand-in"])
        # Linux hides the error of a denied IPv6 echo request, so the client would wait.
        family = 0 if client.proto == "icmp" else chance.randrange(2)
        step = Step(client, route, place, PLACES[place][family].format(number), f"s{number}", zone)
        if route != "address":
            step.listed = chance.choice([[], [], [f"{step.name}:22"], [step.name + client.ports]])
        yield step


class Job:
    def __init__(self, steps, upstream, start):
        self.steps, self._start = steps, start
        self._by_name = {name: step for step in steps for name in (step.name, step.second)}
        self.policy = {"allow": [entry for step in steps for entry in step.listed],
                       "dns": {"upstream": [upstream.address]}}
        upstream.script = self._answer

    def _answer(self, query):
        name = str(query.q.qname).rstrip(".")
        step = self._by_name.get(name.split(".", 2)[2] if name[0] == "_" else name)
        reply = answer(query, step.address) if step else query.reply()
        if not step:
            reply.header.rcode = RCODE.NXDOMAIN
        elif query.q.qtype == QTYPE.SRV:
            reply.add_answer(RR(query.q.qname, QTYPE.SRV, ttl=60,
                                rdata=SRV(0, 0, step.client.port, step.name)))
        return reply

    def add(self, allow=(), trusted_ranges=None):
        self.policy["allow"] += [yaml.safe_load(entry) if entry[0] == "{" else entry
                                 for entry in allow]
        if trusted_ranges:
            self.policy["dns"]["trusted_ranges"] = trusted_ranges

    def start(self, *options):
        box = self._start(policy=self.policy, options=options)
        box.eval(STEPS)
        return box

    def run(self, *options):
        """The steps that failed, and the sandbox's result."""
        box = self.start(*options)
        return [step for step in self.steps if step.take(box) != "ok"], box.finish()

    def assert_is_narrow(self, text, knows_port=True):
        """The entry is for one step's host, and has only what that step needs."""
        entry = yaml.safe_load(text) if text[0] == "{" else {"to": text}
        [(step, host)] = [(step, host) for step in self.steps for host in step.hosts
                          if entry["to"].lstrip("[").replace("]", "").startswith(host)
                          and entry["to"].lstrip("[")[len(host):][:1] in ":/]"]
        assert not knows_port or entry["to"].endswith(step.client.ports), (text, step)
        assert entry.get("check") in (None, step.client.check), (text, step)
        assert not entry.get("private") or step.place != "public", (text, step)

    def assert_rest_is_closed(self, wire):
        wire.clear()
        box = self.start()
        for step in self.steps:
            assert step.client.proto == "icmp" or step.take(box, CLOSED_PORT) != "ok", step
        assert wire.packets(port=CLOSED_PORT) == []


@pytest.fixture
def job(postern, hook, seed, request, upstream, etc, fresh_name, stand_ins):
    zone = fresh_name("hints.test")
    etc("resolv.conf", f"nameserver {RESOLVER.v4}\nsearch {zone} other.test\n")
    install(CLIENTS / "lookup.py")

    def start(**how):
        return (postern if hook == "cgroup" else request.getfixturevalue("hooked")()).sandbox(**how)

    return Job(list(make_steps(seed, zone)), upstream, start)


def to_add(postern, result):
    report = postern.json("report", "--log", "-", input=lines(*result.events))
    return report["sandboxes"][0]["to_add"]


@SEEDED
def test_following_the_hints_gets_a_job_through(postern, job, wire):
    followed, reasons = set(job.policy["allow"]), set()
    for _ in range(MAX_ROUNDS + 1):
        failed, result = job.run()
        assert bool(failed) == bool(result.denials), failed
        if not failed:
            break
        hints = {event.get("hint") for event in result.denials}
        assert None not in hints, [event for event in result.denials if "hint" not in event]
        entries = {hint.removeprefix("allow ") for hint in hints}
        suggested = {rule["entry"] for rule in to_add(postern, result)["allow"]}
        assert not (entries | suggested) & followed
        for event in result.denials:
            if event["hint"] != TRUST:
                job.assert_is_narrow(event["hint"].removeprefix("allow "),
                                     event["proto"] != "dns" or "port" in event)
        followed |= entries
        reasons |= {event["reason"] for event in result.denials}
        job.add(sorted(entries - {TRUST}), TRUST in hints and [STAND_INS])
    assert failed == []
    assert TRUST in followed and reasons == {"name-not-allowed", "address-not-allowed",
                                             "port-not-allowed", "private-address", "name-mismatch"}
    job.assert_rest_is_closed(wire)


@SEEDED
@pytest.mark.parametrize("start", ["nothing", "policy", "anew"])
def test_a_learned_policy_runs_the_audited_job(postern, job, wire, tmp_path, start):
    """With "anew", the job is audited under a policy that the learned one replaces."""
    if start == "nothing":
        job.policy["allow"] = []
    failed, audited = job.run("--audit")
    assert failed == []

    if start == "anew":
        job.policy["allow"] = []
    (tmp_path / "policy.yaml").write_text(json.dumps(job.policy))
    printed = postern.cli("learn", "--log", "-", "-p", tmp_path / "policy.yaml",
                          input=lines(*audited.events)).stdout
    learned = yaml.safe_load(printed)
    assert "Left out" not in printed
    for entry in learned["allow"]:
        assert entry not in job.policy["allow"]
        job.assert_is_narrow(json.dumps(entry) if isinstance(entry, dict) else entry)
    job.policy["allow"] += learned["allow"]
    job.policy["dns"].update(learned["dns"])

    failed, enforced = job.run()
    assert (failed, enforced.denials) == ([], [])
    job.assert_rest_is_closed(wire)


@pytest.mark.parametrize("command, name, dialled, entry", [
    (["-k", "--connect-to", "::allowed.test:", f"https://{OTHER_NAME}/"],
     OTHER_NAME, "allowed.test", '{to: "allowed.test:443", check: none}'),
    (["--http2-prior-knowledge", "http://allowed.test/"],
     "allowed.test", None, '{to: "allowed.test:80", check: none}'),
], ids=["another-name", "no-name"])
def test_a_mismatch_names_the_host_that_was_dialled(postern, wire, command, name, dialled, entry):
    result = postern.run("curl", "-s", *command, allow=["allowed.test"])
    assert distinct(result.denials, "reason", "name", "dialled", "hint") == {
        ("name-mismatch", name, dialled, f"allow {entry}")}
    assert result.stderr.endswith(f"add: --allow '{entry}'\n")
    assert pick(to_add(postern, result)["allow"], "entry") == [(entry,)]
    assert not any(packet.payload for packet in wire.packets(*ALLOWED))

    audited = postern.run("curl", "-s", *command, options=["--audit"])
    assert audited.stderr.endswith(f"add: --allow '{entry}'\n")
    assert "would have denied 1 attempt:" in audited.stderr
    lesson = postern.json("learn", "--log", "-", input=lines(*audited.events))
    assert pick(lesson["allow"], "entry") == [(entry,)]

    wire.clear()
    assert postern.run("curl", "-s", *command, allow=[entry]).denials == []
    assert any(packet.payload for packet in wire.packets(*ALLOWED))


@pytest.mark.parametrize("how", [{"allow": ["allowed.test", "v4.test"]}, {"options": ["--audit"]}],
                         ids=["enforce", "audit"])
def test_each_host_that_is_shown_one_name_has_its_hint(postern, web, how):
    job = "sh", "-c", f"""for host in allowed.test v4.test; do
        curl -sk --connect-to ::$host: https://{OTHER_NAME}/; done"""
    entries = [f'{{to: "{host}:443", check: none}}' for host in ("allowed.test", "v4.test")]
    heading, *rows, advice = postern.run(*job, **how).stderr.splitlines()
    assert heading.endswith("denied 2 attempts:")
    assert "allowed.test" in "".join(rows) and "v4.test" in "".join(rows)
    assert sorted(shlex.split(advice.partition(" add: ")[2])) == ["--allow"] * 2 + entries
    assert len(web.requests()) == (0 if "allow" in how else 2)

    mended = postern.run(*job, allow=entries)
    assert (mended.stdout, mended.stderr) == (f"hello from {OTHER_NAME}\n" * 2, "")


def test_no_hint_gets_around_a_denied_name(postern, web):
    result = postern.run("curl", "-s", "-H", "Host: neighbour.test", "http://allowed.test/",
                         "http://allowed.test/", allow=["allowed.test"], deny=["neighbour.test"])
    assert distinct(result.denials, "reason", "rule", "hint") == {
        ("name-mismatch", "neighbour.test", None)}
    assert to_add(postern, result)["allow"] == [] and web.requests() == []


def test_no_hint_repeats_a_grant(postern, workload):
    work = workload()
    work.attach(allow=["v4.test"])
    box = work.probe()
    assert [box.tcp("v4.test") for _ in range(3)] == ["EPERM"] * 3
    hint = work.wait_for_event(verdict="deny", count=1)["hint"]
    postern.json("grant", work.name, hint.removeprefix("allow "), "--for=1m")
    assert box.tcp("v4.test") == "ok"
    postern.json("detach", work.name)
    work.wait_for_event(notice="detach")
    granted = work.wait_for_event(notice="grant")["seq"]
    assert [event for event in work.events() if event["seq"] > granted and "hint" in event] == []


def test_the_hint_after_a_grant_has_ended_works(postern, workload):
    work = workload()
    work.attach(allow=["v4.test:22"])
    box = work.probe()
    postern.json("grant", work.name, "v4.test:7", "--for=1s")
    work.wait_for_event(notice="grant-expired")
    assert box.tcp("v4.test", 7) == "EPERM"
    assert work.wait_for_event(verdict="deny")["hint"] == "allow v4.test:7"
    postern.json("grant", work.name, "v4.test:7", "--for=1m")
    assert box.tcp("v4.test", 7) == "ok"


def test_an_address_kept_past_its_look_up_is_learned_as_an_address(postern):
    stale = logged("a.test", 22, reason="expired", hint="allow 203.0.113.7:22")
    lesson = postern.json("learn", "--log", "-", input=lines(logged("a.test", 22), stale))
    assert pick(lesson["allow"], "entry") == [("a.test:22",), ("203.0.113.7:22",)]


def test_the_summary_and_the_report_say_to_trust_stand_in_addresses(postern, upstream, fresh_name):
    name = fresh_name()
    upstream.script = lambda query: answer(query, "198.18.0.1")
    result = postern.run("curl", "-s", f"https://{name}/",
                         policy={"allow": [name], "dns": {"upstream": [upstream.address]}})
    assert result.stderr.endswith(f"add to the policy: {TRUST}\n")
    assert "--allow" not in result.stderr
    assert to_add(postern, result) == {"allow": [], "left_out": [], "trusted_ranges": [STAND_INS]}
