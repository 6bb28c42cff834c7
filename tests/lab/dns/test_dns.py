"""Names: what real resolver libraries see, and what reaches the upstream resolver."""

import ipaddress
import itertools
import random
import socket
import subprocess
import time
from pathlib import Path

import pytest
from dnslib import CNAME, QTYPE, RR, DNSRecord

from harness import pick
from lab.network import ALLOWED, CDN, DENIED, NO_RESOLVER, PRIVATE, RESOLVER
from lab.scripted import answer
from lab.system import sh, wait_for
from lab.world import install

SEARCHING = f"nameserver {RESOLVER.v4}\nsearch a.test b.test\noptions ndots:5\n"
STUB = "127.0.0.53"


def through(server, *allow):
    return {"allow": allow, "dns": {"upstream": [server]}}


def names(events):
    return {event.get("name") for event in events}


@pytest.fixture
def sandbox(postern):
    """Starts a sandbox that also has the functions of clients/lookup.py."""
    install(Path(__file__).parents[1] / "clients/lookup.py")

    def start(**how):
        box = postern.sandbox(**how)
        box.eval("import site; site.main(); from lookup import *")
        return box

    return start


@pytest.fixture(params=["glibc", "musl", "go"])
def fetch(request, client):
    """The command that fetches a host's page with that resolver library."""
    if request.param == "musl":
        return lambda host: [client("fetch.c"), host]
    program = ["curl", "-sS"] if request.param == "glibc" else [client("fetch.go")]
    return lambda host: [*program, f"http://{host}/"]


def test_only_allowed_names_resolve_or_leave(postern, fetch, fresh_name, resolver, wire):
    name = fresh_name()
    allowed = postern.run(*fetch(name), allow=["*.cdn.test"])
    assert f"hello from {name}" in allowed.stdout
    assert allowed.denials == []

    denied = postern.run(*fetch("denied.test"), allow=["*.cdn.test"])
    assert denied.status != 0
    assert set(pick(denied.denials, "proto", "name", "reason")) == {
        ("dns", "denied.test", "name-not-allowed")}
    assert resolver.names() == {name}
    assert not wire.carried(b"denied")


@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
@pytest.mark.parametrize("server", [*RESOLVER, *DENIED, "127.0.0.1", "::1"])
def test_postern_answers_for_any_server(postern, wire, server, transport):
    result = postern.run("dig", f"@{server}", transport, "+tries=1", "+noall", "+comments",
                         "+answer", "AlloweD.test", "AAAA", "denied.test", "A",
                         allow=["allowed.test"])
    first, second = result.stdout.split("->>HEADER<<-")[1:]
    assert "NOERROR" in first and "AlloweD.test." in first and ALLOWED.v6 in first
    assert "NXDOMAIN" in second
    assert pick(result.denials, "name") == [("denied.test",)]
    assert wire.packets(*DENIED) == []
    assert not wire.carried(b"denied") and not wire.carried(b"AlloweD")


@pytest.mark.parametrize("servers", [
    [RESOLVER.v4, DENIED.v4, "127.0.0.1"],
    [RESOLVER.v6, DENIED.v6, DENIED.mapped, "::1"],
], ids=["ipv4", "dual-stack"])
def test_one_socket_hears_from_each_server_that_it_asked(sandbox, fresh_name, servers):
    box = sandbox(allow=["*.cdn.test"])
    assert box.ask_each(servers, fresh_name()) == [
        [server, 53, "NOERROR", CDN.v4] for server in servers]


def test_an_address_outlives_its_ttl_and_its_name_moving_on(sandbox, upstream, fresh_name):
    name, addresses = fresh_name(), iter(["198.51.100.1", "198.51.100.2"])
    upstream.script = lambda query: answer(query, next(addresses), ttl=1)
    box = sandbox(policy=through(upstream.address, f"{name}:7"))
    assert box.resolve(name, socket.AF_INET.value) == ["198.51.100.1"]
    time.sleep(5)  # the age of the answer is what is tested
    assert box.resolve(name, socket.AF_INET.value) == ["198.51.100.2"]
    assert [box.tcp(f"198.51.100.{host}") for host in (1, 2, 3)] == ["ok", "ok", "EPERM"]


def test_a_name_with_ever_new_addresses_cuts_no_stream(sandbox, upstream, fresh_name):
    name, first = fresh_name(), ipaddress.ip_address("2001:db8:1:1::1")
    addresses = (str(first + number) for number in itertools.count())
    upstream.script = lambda query: answer(query, *itertools.islice(addresses, 8), ttl=0)
    box = sandbox(policy=through(upstream.address, f"{name}:7"))
    box.eval(f"stream = connect(resolve({name!r}, socket.AF_INET6)[0])")
    assert box.dial_rotating_name(name, 2000) == ["ok"]
    assert box.eval("echo(stream)") == "ok"
    assert box.tcp(str(first + 8)) == "EPERM", "an old address should have made room"


def test_a_fresh_name_can_be_dialled_at_once(sandbox, fresh_name, wire):
    box = sandbox(allow=["*.cdn.test:7"])
    assert box.dial_fresh_names([fresh_name() for _ in range(1000)]) == ["ok"] * 1000
    assert sum(packet.is_syn for packet in wire.packets(CDN.v4)) == 1000
    assert box.finish().denials == []


def test_a_fresh_address_can_be_dialled_at_once(sandbox, upstream, fresh_name, wire):
    addresses = (f"198.51.100.{host}" for host in range(1, 201))
    upstream.script = lambda query: answer(query, next(addresses))
    box = sandbox(policy=through(upstream.address, "*.cdn.test:7"))
    assert box.dial_fresh_names([fresh_name() for _ in range(200)]) == ["ok"] * 200
    assert sum(packet.is_syn for packet in wire.packets(port=7)) == 200
    assert box.finish().denials == []


def test_a_dead_resolver_gives_servfail_and_opens_nothing(sandbox, resolver, fresh_name):
    name, gone = fresh_name(), fresh_name("gone.test")
    resolver.stop()
    box = sandbox(allow=[f"{name}:7", gone])
    assert box.ask(RESOLVER.v4, name) == ["SERVFAIL"]
    assert box.resolve(name) == "EAI_AGAIN"
    assert box.ask(RESOLVER.v4, "denied.test") == ["NXDOMAIN"]
    assert box.tcp(CDN.v4) == "EPERM"
    resolver.start()
    assert box.ask(RESOLVER.v4, gone) == ["NXDOMAIN"]
    assert box.tcp(name) == "ok"


def test_the_policys_servers_are_tried_in_turn(sandbox, fresh_name):
    policy = {"allow": ["*.cdn.test"], "dns": {"upstream": [NO_RESOLVER.v4, RESOLVER.v6]}}
    assert sandbox(policy=policy).resolve(fresh_name()) == sorted(CDN)


def test_a_new_resolv_conf_takes_effect(sandbox, etc, upstream, fresh_name):
    upstream.script = lambda query: answer(query, "198.51.100.1")
    name, box = fresh_name(), sandbox(allow=["*.cdn.test"])
    assert box.ask(RESOLVER.v4, name) == ["NOERROR", CDN.v4]
    etc("resolv.conf", f"nameserver {upstream.address}\n")
    wait_for(lambda: box.ask(RESOLVER.v4, name) == ["NOERROR", "198.51.100.1"], "the new server")


def test_a_search_list_makes_no_visible_denial(postern, fetch, etc, resolver, fresh_name):
    etc("resolv.conf", SEARCHING)
    name = fresh_name()
    result = postern.run(*fetch(name), allow=[name])
    assert f"hello from {name}" in result.stdout
    assert result.denials == []
    assert names(result.with_verdict("quiet")) == {f"{name}.a.test", f"{name}.b.test"}
    assert resolver.names() == {name}


@pytest.mark.parametrize("name", ["denied.test", "wiki.a.test"])
def test_a_search_list_hides_no_real_denial(postern, fetch, etc, resolver, name):
    etc("resolv.conf", SEARCHING)
    result = postern.run(*fetch(name), allow=["allowed.test"])
    assert result.status != 0
    assert names(result.denials) == {name}
    assert resolver.names() == set()


@pytest.mark.parametrize("name", ["v4.test", "v6.test"])
def test_a_name_with_one_family_resolves(postern, fetch, name):
    assert f"hello from {name}" in postern.run(*fetch(name), allow=[name]).stdout


@pytest.mark.parametrize("options", ["", "edns0", "use-vc"])
def test_sixty_addresses_resolve(postern, fetch, etc, upstream, fresh_name, options):
    etc("resolv.conf", f"nameserver {RESOLVER.v4}\noptions {options}\n")
    name, addresses = fresh_name(), [f"2001:db8:1:2::{host}" for host in range(1, 61)]
    upstream.script = lambda query: answer(query, *addresses)
    result = postern.run(*fetch(name), policy=through(upstream.address, name))
    assert f"hello from {name}" in result.stdout
    assert result.denials == []


def test_a_long_answer_arrives_whole_and_open(sandbox, upstream, fresh_name):
    name, addresses = fresh_name(), [f"2001:db8:1:2::{host}" for host in range(1, 61)]
    upstream.script = lambda query: answer(query, *addresses)
    box = sandbox(policy=through(upstream.address, f"{name}:7"))
    assert box.resolve(name) == sorted(addresses)
    assert {box.tcp(address) for address in addresses} == {"ok"}


def test_a_cname_chain_goes_by_the_asked_name(sandbox, resolver, fresh_name):
    name = fresh_name("alias.test")
    resolver.configure(f"cname={name},one.test", "cname=one.test,two.test",
                       "cname=two.test,denied.test")
    box = sandbox(allow=[f"{name}:7"])
    assert box.ask(RESOLVER.v4, name) == ["NOERROR", DENIED.v4]
    assert box.tcp(name) == "ok"
    assert box.tcp(DENIED.v4, 7007) == "EPERM"
    assert pick(box.finish().denials, "name", "reason") == [(name, "port-not-allowed")]


def test_an_unfinished_cname_chain_is_chased(sandbox, upstream, fresh_name):
    name = fresh_name()

    def script(query):
        if query.q.qname == "end.test":
            return answer(query, "198.51.100.1")
        reply = query.reply()
        reply.add_answer(RR(name, QTYPE.CNAME, ttl=60, rdata=CNAME("end.test")))
        return reply

    upstream.script = script
    assert sandbox(policy=through(upstream.address, f"{name}:7")).tcp(name) == "ok"


@pytest.mark.parametrize("records", [[], ["denied.test,80"]], ids=["none", "unlisted-mirror"])
def test_apt_is_not_held_up_by_its_service_look_up(postern, resolver, fresh_name, tmp_path,
                                                   records):
    name = fresh_name()
    resolver.configure(*(f"srv-host=_http._tcp.{name},{record}" for record in records))
    tmp_path.chmod(0o777)
    result = postern.run("/usr/lib/apt/apt-helper", "-o", "APT::Sandbox::User=root",
                         "-o", "Acquire::http::Proxy=DIRECT", "download-file", f"http://{name}/",
                         tmp_path / "page", allow=[name])
    assert result.status == 0, result.stderr
    assert (tmp_path / "page").read_text() == f"hello from {name}\n"
    assert result.denials == []
    assert (f"_http._tcp.{name}", "SRV") in resolver.queries()


@pytest.fixture
def stub(etc):
    """A caching resolver on the host's loopback, which resolv.conf names."""
    def answers():
        return subprocess.run(["dig", "+tries=1", f"@{STUB}", "allowed.test"],
                              capture_output=True).returncode == 0

    with subprocess.Popen(["dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--no-hosts",
                           "--no-resolv", "--pid-file=", "--user=root", "--bind-interfaces",
                           f"--listen-address={STUB}", f"--server={RESOLVER.v4}"]) as process:
        try:
            wait_for(answers, "the stub to start")
            etc("resolv.conf", f"nameserver {STUB}\n")
            yield
        finally:
            process.terminate()


def test_a_caching_stub_serves_allowed_names_only(postern, stub, fetch, resolver, fresh_name):
    name, secret = fresh_name(), fresh_name()
    assert ALLOWED.v4 in sh("getent", "ahostsv4", "allowed.test")
    assert f"hello from {name}" in postern.run(*fetch(name), allow=[name]).stdout
    for denied in secret, "allowed.test":
        assert names(postern.run(*fetch(denied), allow=[name]).denials) == {denied}
    assert resolver.names() == {"allowed.test", name}


@pytest.fixture
def nscd(etc):
    """Caches hosts alone, and keeps nothing outside the lab's /run."""
    etc("nscd.conf", "enable-cache hosts yes\nshared hosts yes\npersistent hosts no\n"
                     "positive-time-to-live hosts 600\n")
    Path("/run/nscd").mkdir(exist_ok=True)
    with subprocess.Popen(["nscd", "--foreground"]) as process:
        try:
            wait_for(lambda: subprocess.run(["nscd", "--statistics"],
                                            capture_output=True).returncode == 0, "nscd to start")
            yield
        finally:
            process.terminate()


def test_nscd_neither_answers_nor_asks_for_a_sandbox(postern, nscd, resolver, fresh_name):
    name, secret = fresh_name(), fresh_name()
    for cached in name, "allowed.test":
        sh("getent", "ahosts", cached)
    resolver.reset()
    assert ALLOWED.v4 in sh("getent", "ahosts", "allowed.test")
    assert resolver.names() == set(), "nscd does not serve the host"

    box = postern.sandbox(allow=[f"{name}:7"])
    assert box.resolve(name) == sorted(CDN)
    assert box.tcp(CDN.v4) == "ok"
    assert [box.resolve(secret), box.resolve("allowed.test")] == ["EAI_NONAME"] * 2
    assert names(box.finish().denials) == {secret, "allowed.test"}
    assert resolver.names() == {name}


def test_the_hosts_file_counts_as_an_answer(sandbox, etc, resolver):
    hosts = Path("/etc/hosts").read_text() + "198.51.100.1 one.test\n198.51.100.3 unlisted.test\n"
    etc("hosts", hosts)
    box = sandbox(allow=["one.test:7", "two.test:7"])
    assert box.tcp("one.test") == "ok"
    assert box.tcp("unlisted.test") == "EPERM"
    assert box.ask(RESOLVER.v4, "one.test") == ["NOERROR", "198.51.100.1"]
    assert box.ask(RESOLVER.v4, "one.test", "AAAA") == ["NOERROR"]
    assert box.tcp("198.51.100.2") == "EPERM"
    etc("hosts", hosts + "198.51.100.2 two.test\n")
    wait_for(lambda: box.tcp("198.51.100.2") == "ok", "the new line to open its address")
    assert resolver.names() == set()


def test_guarded_addresses_are_removed_with_an_event(sandbox, resolver, fresh_name, wire):
    name = fresh_name("mixed.test")
    resolver.add(name, ALLOWED.v4, *PRIVATE)
    box = sandbox(allow=[f"{name}:7"])
    assert box.ask(RESOLVER.v4, name) == ["NOERROR", ALLOWED.v4]
    assert box.ask(RESOLVER.v4, name, "AAAA") == ["NOERROR"]
    assert [box.tcp(address) for address in (ALLOWED.v4, *PRIVATE)] == ["ok", "EPERM", "EPERM"]
    assert {("dns", name, address, "private-address") for address in PRIVATE} <= set(
        pick(box.finish().events, "proto", "name", "addr", "reason"))
    assert wire.packets(*PRIVATE) == []

    box = sandbox(policy={"allow": [{"to": f"{name}:7", "private": True}]})
    assert box.resolve(name) == sorted([ALLOWED.v4, *PRIVATE])
    assert box.tcp(PRIVATE.v4) == "ok"


def test_a_cached_answer_opens_nothing_for_a_neighbour(sandbox, resolver, fresh_name):
    name = fresh_name()
    first, second, other = (sandbox(allow=[f"{entry}:7"]) for entry in (name, name, "allowed.test"))
    assert first.tcp(name) == "ok"
    assert other.ask(RESOLVER.v4, name) == ["NXDOMAIN"]
    assert [other.tcp(CDN.v4), second.tcp(CDN.v4), second.tcp(name)] == ["EPERM", "EPERM", "ok"]
    assert resolver.queries() == [(name, "A")]


def test_in_audit_mode_every_name_resolves_unfiltered(sandbox):
    box = sandbox(allow=["allowed.test"], options=["--audit"])
    assert box.ask(RESOLVER.v4, "allowed.test") == ["NOERROR", ALLOWED.v4]
    assert box.ask(RESOLVER.v4, "denied.test") == ["NOERROR", DENIED.v4]
    assert box.ask(RESOLVER.v4, "internal.test") == ["NOERROR", PRIVATE.v4]
    assert set(pick(box.finish().denials, "verdict", "name")) == {
        ("would-deny", "denied.test"), ("would-deny", "internal.test")}


def test_a_reverse_look_up_is_quiet_and_stays_here(postern, resolver):
    result = postern.run("dig", "-x", ALLOWED.v4, "-x", ALLOWED.v6, allow=["allowed.test"])
    assert result.stdout.count("status: NXDOMAIN") == 2
    assert result.denials == []
    assert len(result.with_verdict("quiet")) == 2
    assert resolver.names() == set()


def test_odd_bytes_in_a_name_stay_text(sandbox, resolver):
    box = sandbox(allow=["*.cdn.test"])
    assert box.eval(f"""ask({RESOLVER.v4!r}, [b'"\\n\\x1b\\x7f.cdn', b'test'])""") == ["NXDOMAIN"]
    assert names(box.finish().denials) == {r"\034\010\027\127\046cdn.test"}
    assert resolver.names() == set()


def test_malformed_queries_harm_nothing(sandbox, wire, fresh_name):
    box = sandbox(allow=["*.cdn.test"])
    query = b"\0\0" + DNSRecord.question("secret.cdn.test").pack()[2:]
    noise = [b"", query[:5], query[:20], query + b"secret", query[:2] + b"\x81" + query[3:],
             query[:12] + b"\xc0\x0c\0\1\0\1", query[:-1] + b"\3"]
    assert box.ask_after(RESOLVER.v4, [message.hex() for message in noise], fresh_name()) == [
        "FORMERR", "FORMERR", "FORMERR", "REFUSED", "NOERROR", CDN.v4]

    chance = random.Random(1)
    for _ in range(10):
        noise = [(b"\0" + chance.randbytes(chance.randrange(3000))).hex() for _ in range(20)]
        assert box.ask_after(RESOLVER.v4, noise, fresh_name())[-2:] == ["NOERROR", CDN.v4]
    assert not wire.carried(b"secret")


@pytest.mark.parametrize("spoil", [
    lambda message: message[:-2],
    lambda message: message[:-6] + b"\0\3" + message[-4:-1],
    lambda message: message[:6] + b"\xff\xff" + message[8:],
    lambda message: message[:-16] + (0xc000 + len(message) - 16).to_bytes(2, "big") + message[-14:],
], ids=["cut", "short-address", "false-count", "pointer-loop"])
def test_a_malformed_answer_opens_nothing(sandbox, upstream, fresh_name, spoil):
    name = fresh_name()
    box = sandbox(policy=through(upstream.address, f"{name}:7"))
    upstream.script = lambda query: spoil(answer(query, DENIED.v4).pack())
    assert box.ask(RESOLVER.v4, name) == ["SERVFAIL"]
    assert box.tcp(DENIED.v4) == "EPERM"
    upstream.script = lambda query: answer(query, ALLOWED.v4)
    assert box.tcp(name) == "ok"


def test_records_for_other_names_open_nothing(sandbox, upstream, fresh_name):
    def script(query):
        reply = answer(query, ALLOWED.v4)
        reply.add_answer(*RR.fromZone(f"other.cdn.test 60 A {DENIED.v4}"))
        reply.add_ar(*RR.fromZone(f"{query.q.qname} 60 A {DENIED.v4}"))
        return reply

    upstream.script = script
    box = sandbox(policy=through(upstream.address, "*.cdn.test:7"))
    assert box.ask(RESOLVER.v4, fresh_name()) == ["NOERROR", ALLOWED.v4]
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", "EPERM"]
