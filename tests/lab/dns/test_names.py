"""Local names, short names, trusted ranges, and the records that are left out of an answer."""

import json
import socket
from pathlib import Path

import pytest

from harness import distinct, pick
from lab.network import ALLOWED, CDN, NEAR, PRIVATE, RESOLVER, STAND_INS
from lab.scripted import answer
from lab.system import wait_for
from lab.world import install
from service import Daemon, PolicyFile

CLIENTS = Path(__file__).parents[1] / "clients"
BOTH_HOOKS = pytest.mark.parametrize("hook", ["cgroup", "link"])
IPV4 = int(socket.AF_INET)

# Dials one name and presents another. Gives the status line, or the TLS version.
PRESENT = """
    def http(host, shown=None):
        with socket.create_connection((host, 80), 5) as sock:
            sock.send(f"GET / HTTP/1.0\\r\\nHost: {shown or host}\\r\\n\\r\\n".encode())
            return sock.recv(12).decode()[-3:]

    def tls(host, shown=None):
        import ssl
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with socket.create_connection((host, 443), 5) as sock:
            return context.wrap_socket(sock, server_hostname=shown or host).version()
    """


def equip(box):
    install(CLIENTS / "lookup.py")
    box.eval("import site; site.main(); from lookup import *")
    box.eval(PRESENT)
    return box


@pytest.fixture
def guarded(postern, hook, request):
    """Starts a sandbox on that kind of hook."""
    def start(**how):
        owner = postern if hook == "cgroup" else request.getfixturevalue("hooked")()
        return equip(owner.sandbox(**how))

    return start


@pytest.fixture
def search(etc):
    return lambda *domains, options="": etc(
        "resolv.conf", f"nameserver {RESOLVER.v4}\nsearch {' '.join(domains)}\n{options}\n")


@pytest.fixture
def corp(search, fresh_name, resolver):
    """A fresh zone, second in the search list, in which `wiki` has a private address."""
    zone = fresh_name("corp.test")
    resolver.add(f"wiki.{zone}", PRIVATE.v4)
    search("other.test", zone)
    return zone


@pytest.fixture
def host_name(resolver):
    """Renames the lab's own UTS namespace, to a name that only DNS knows."""
    before = socket.gethostname()

    def rename(name, in_dns):
        resolver.add(in_dns, NEAR.v4)
        socket.sethostname(name)

    yield rename
    socket.sethostname(before)


def explain(postern, *words):
    return json.loads(postern.cli("explain", "--json", *words).stdout)


# Local names

@BOTH_HOOKS
@pytest.mark.parametrize("how", [{"allow": [ALLOWED.v4]}, {"allow": ["*"]},
                                 {"allow": [ALLOWED.v4], "options": ["--audit"]}],
                         ids=["no-rule", "wildcard", "audit"])
def test_local_names_resolve_here(guarded, how, host_name, search, resolver):
    host_name("Build7", "build7.corp.test")
    search("corp.test")
    box = guarded(**how)
    for name in "localhost", "a.b.localhost", "build7", "build7.corp.test":
        assert [box.ask(RESOLVER.v4, name, kind) for kind in ("A", "AAAA", "TXT")] == [
            ["NOERROR", "127.0.0.1"], ["NOERROR", "::1"], ["NOERROR"]]
    assert box.ask(RESOLVER.v4, "app.localhost.corp.test") == ["NXDOMAIN"]
    port = box.listen("127.0.0.1")
    assert [box.tcp(name, port) for name in ("app.localhost", "build7")] == ["ok", "ok"]
    assert box.finish().denials == []
    assert resolver.names() == set()


def test_a_local_name_opens_only_what_a_rule_says(postern):
    with socket.create_server(("127.0.0.1", 0)) as foreign:
        port = foreign.getsockname()[1]
        dial = f"attempt(lambda: connect('app.localhost', {port}).close())"
        entry = f"app.localhost:{port}"
        for allow in f"*:{port}", entry:
            assert postern.sandbox(allow=[allow]).eval(dial) is not None
            said = explain(postern, "--allow", allow, entry)
            assert (said["verdict"], said["addr"], said["hint"]) == (
                "deny", "127.0.0.1", f"allow 127.0.0.1:{port}")
        foreign.setblocking(False)
        with pytest.raises(BlockingIOError):
            foreign.accept()

        private = f'{{to: "{entry}", private: true}}'
        assert postern.sandbox(allow=[private]).eval(dial) is None
        foreign.accept()[0].close()
        assert explain(postern, "--allow", private, entry)["verdict"] == "allow"


def test_a_rule_for_the_hosts_name_gets_its_real_address(postern, host_name, fresh_name):
    name = fresh_name("corp.test")
    host_name(name, name)
    box = postern.sandbox(policy={"allow": [{"to": f"{name}:7", "private": True}]})
    assert box.resolve(name, IPV4) == [NEAR.v4]


def test_a_jvm_finds_its_host_and_calls_itself(postern, host_name, search, resolver):
    host_name("build7", "build7.corp.test")
    search("corp.test")
    result = postern.run("java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
                         install(CLIENTS / "OwnHost.java"), allow=["allowed.test"],
                         options=["--fail-on-deny"], timeout=120)
    assert (result.status, result.stdout) == (0, "build7/127.0.0.1\n"), result.stderr
    assert result.denials == []
    assert resolver.names() == set()


# Short names

@BOTH_HOOKS
@pytest.mark.parametrize("form", ["full", "short"])
def test_a_short_name_is_its_full_name(guarded, postern, form, corp, web):
    entry = "wiki" if form == "short" else f'{{to: "wiki.{corp}", private: true}}'
    box = guarded(allow=[entry])
    assert [box.http("wiki"), box.tls("wiki"), box.http(f"wiki.{corp}")] == [
        "200", "TLSv1.3", "200"]
    assert box.http(PRIVATE.v4, "mail") == box.aborted
    assert len(web.requests()) == 2
    result = box.finish()
    assert pick(result.denials, "name", "reason") == [("mail", "name-mismatch")]
    assert (f"wiki.{corp}", entry) in pick(result.with_verdict("allow"), "name", "rule")
    assert explain(postern, "--allow", entry, "--resolves-to", PRIVATE.v4, "wiki")["checks"] == [
        "tls"]


def test_each_resolver_library_searches_without_a_denial(postern, client, corp, resolver):
    resolver.add(f"db.staging.{corp}", CDN.v4)
    allow = [f'{{to: "wiki.{corp}", private: true}}', f"db.staging.{corp}"]
    for command in (["curl", "-sS", "http://wiki/", "http://db.staging/"],
                    [client("fetch.c"), "wiki"], [client("fetch.go"), "http://wiki/"],
                    [client("fetch.go"), "http://db.staging/"]):
        result = postern.run(*command, allow=allow, options=["--fail-on-deny"])
        assert (result.status, result.denials) == (0, []), result.stderr
        assert "hello from" in result.stdout


@pytest.mark.parametrize("denied", ["full", "short"])
def test_a_deny_of_either_form_holds(postern, corp, denied, resolver, wire):
    full = f"wiki.{corp}"
    allow, deny = ("wiki", full) if denied == "full" else (f"**.{corp}", "wiki")
    result = postern.run("curl", "-sS", "http://wiki/", allow=[allow], deny=[deny])
    assert result.status != 0
    assert ("deny-rule", deny) in pick(result.denials, "reason", "rule")
    assert full not in resolver.names() and wire.packets(PRIVATE.v4) == []
    assert explain(postern, "--allow", allow, "--deny", deny, full)["rule"] == deny


def test_a_full_name_is_not_granted_if_its_short_form_is_denied(postern, workload, corp):
    work = workload()
    work.attach(deny=["wiki"])
    refused = postern.cli("grant", work.name, f"wiki.{corp}", "--for=1m")
    assert refused.status == 1 and "deny" in refused.stderr
    assert postern.cli("grant", work.name, f"docs.{corp}", "--for=1m").status == 0


def test_a_deny_of_the_full_name_holds_in_the_hosts_file(postern, corp, etc, wire):
    etc("hosts", f"{Path('/etc/hosts').read_text()}{PRIVATE.v4} wiki.{corp} wiki\n")
    box = postern.sandbox(allow=["wiki:7,7007"], deny=[f"wiki.{corp}:7007"])
    assert [box.tcp("wiki", 7), box.tcp("wiki", 7007)] == ["ok", "EPERM"]
    assert wire.packets(PRIVATE.v4, port=7007) == []


def test_a_failed_search_is_a_visible_denial(postern, corp):
    result = postern.run("curl", "-sS", "http://missing/", allow=[f"**.{corp}"])
    assert "missing" in {event["name"] for event in result.denials}


def test_a_public_name_is_never_a_short_name(postern, corp, resolver, web):
    resolver.add(f"example.com.{corp}", CDN.v4)
    box = equip(postern.sandbox(allow=[f"**.{corp}"]))
    assert box.http(f"example.com.{corp}") == "200"
    assert box.http(CDN.v4, "example.com") == box.aborted
    assert len(web.requests()) == 1


def test_the_sandboxs_own_search_list_counts_for_nothing(postern, search, resolver):
    search("other.test")
    result = postern.run("curl", "-sS", "http://www/", allow=["www"],
                         env={"LOCALDOMAIN": "cdn.test"})
    assert result.status != 0
    assert "www.cdn.test" in {event["name"] for event in result.denials}
    assert "www.cdn.test" not in resolver.names()


def test_short_names_and_ranges_outlive_reloads_and_restarts(own_postern, workload, corp, search,
                                                             tmp_path):
    policy = PolicyFile(tmp_path / "policy.yaml")
    trusting = {"dns": {"trusted_ranges": ["10.0.5.0/24"]}}
    with Daemon(own_postern) as daemon:
        empty = daemon.footprint()
        work = workload()
        work.attach(policy=policy.allowing(f"wiki.{corp}", **trusting))
        box = equip(work.probe())
        assert box.http("wiki") == "200"

        daemon.kill()
        daemon.start()
        assert box.http(PRIVATE.v4, "wiki") == "200"
        said = explain(own_postern, work.name, "--resolves-to", PRIVATE.v4, "wiki")
        assert (said["verdict"], said["full_name"]) == ("allow", f"wiki.{corp}")

        policy.allowing(f"wiki.{corp}")
        assert "trusted range: 10.0.5.0/24" in own_postern.cli("reload", work.name).stdout
        assert box.http(PRIVATE.v4, "wiki") == "EPERM"

        policy.allowing("wiki", deny=[f"wiki.{corp}:80"])
        daemon.change(work.name, "reload")
        assert (box.http(PRIVATE.v4, "wiki"), box.tls(PRIVATE.v4, "wiki")) == ("EPERM", "TLSv1.3")

        search("other.test")
        wait_for(lambda: box.tls(PRIVATE.v4, "wiki") == "EPERM", "the new search list")
        daemon.detach(work.name)
        wait_for(lambda: daemon.footprint() == empty, "the tables to empty")


# Trusted ranges

@pytest.fixture
def vpn(stand_ins, upstream):
    """A resolver that answers every name with a stand-in address, which the far side owns."""
    given = {}

    def script(query):
        return answer(query, given.setdefault(str(query.q.qname), f"198.18.0.{len(given) + 1}"))

    upstream.script = script
    return {"upstream": [upstream.address]}


@BOTH_HOOKS
def test_a_preset_works_behind_a_vpn_with_stand_in_addresses(guarded, vpn, web):
    box = guarded(policy={"use": ["python"], "dns": vpn})
    assert box.ask(RESOLVER.v4, "pypi.org") == ["NOERROR"]
    assert distinct(box.finish().denials, "name", "reason") == {("pypi.org", "private-address")}

    box = guarded(policy={"dns": {**vpn, "trusted_ranges": [STAND_INS]}},
                  options=["--use", "python"])
    assert (box.tls("pypi.org"), box.http("files.pythonhosted.org")) == ("TLSv1.3", "200")
    [address] = box.resolve("pypi.org", IPV4)
    assert box.http(address, "denied.test") == box.aborted
    assert [box.tcp(address, 7), box.tcp("198.18.9.9", 443)] == [box.refused] * 2
    assert box.ask(RESOLVER.v4, "denied.test") == ["NXDOMAIN"]
    assert len(web.requests()) == 1


def test_only_the_trusted_part_of_an_answer_is_kept(postern, upstream, fresh_name):
    name = fresh_name()
    upstream.script = lambda query: answer(query, "10.0.5.7", "10.0.5.8", "10.0.5.200", "127.0.0.1")
    box = equip(postern.sandbox(policy={
        "allow": [f"{name}:7"], "deny": ["10.0.5.8"],
        "dns": {"upstream": [upstream.address], "trusted_ranges": ["10.0.5.0/25"]}}))
    assert box.ask(RESOLVER.v4, name) == ["NOERROR", "10.0.5.7"]
    assert box.tcp("10.0.5.7") == "ok"
    assert pick(box.finish().denials, "addr", "reason") == [
        ("10.0.5.8", "deny-rule"), ("10.0.5.200", "private-address"),
        ("127.0.0.1", "private-address")]


# Records that are left out

@BOTH_HOOKS
def test_a_withheld_target_is_a_denial_whose_hint_works(guarded, resolver, fresh_name):
    cluster, shard = fresh_name(), fresh_name()
    resolver.configure(f"srv-host=_db._tcp.{cluster},{shard},7007")
    question, record = (RESOLVER.v4, f"_db._tcp.{cluster}", "SRV"), f"0 0 7007 {shard}."

    box = guarded(allow=[cluster])
    assert box.ask(*question) == ["NOERROR"]
    assert pick(box.finish().denials, "verdict", "proto", "name", "port", "hint") == [
        ("deny", "dns", shard, 7007, f"allow {shard}:7007")]

    box = guarded(allow=[cluster], options=["--audit"])
    assert box.ask(*question) == ["NOERROR", record]
    assert pick(box.finish().denials, "verdict", "name", "port") == [("would-deny", shard, 7007)]

    box = guarded(allow=[cluster, f"{shard}:7007"])
    assert (box.ask(*question), box.tcp(shard, 7007)) == (["NOERROR", record], "ok")
    assert box.finish().denials == []


@pytest.mark.parametrize("hook", ["link"])
def test_a_guest_that_cannot_get_every_record_has_a_notice(guarded, upstream, fresh_name):
    name = fresh_name()
    upstream.script = lambda query: answer(query, *(f"198.51.100.{n}" for n in range(1, 61)))
    box = guarded(policy={"allow": [name], "dns": {"upstream": [upstream.address]}})
    assert 20 < len(box.ask(RESOLVER.v4, name)) < 60
    [notice] = [event for event in box.finish().events if event.get("notice") == "answer-shortened"]
    assert name in notice["message"]
