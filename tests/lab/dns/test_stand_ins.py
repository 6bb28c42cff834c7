"""Names behind a company's proxy: stand-in addresses, and the proxy's own address."""

import ipaddress

import pytest
from dnslib import RCODE

from harness import distinct
from lab.network import ALLOWED, DENIED, PRIVATE, RESOLVER, SCRIPTED, STAND_INS
from lab.scripted import answer
from lab.system import wait_for
from service import Daemon

# Nothing here goes through it, so the lab's echo server does for a proxy.
PORT = 7007
PROXY = f"http://{PRIVATE.v4}:{PORT}"


def proxied(*allow, proxy=PROXY, **more):
    return {"allow": allow, "proxy": proxy, **more}


def stand_in(box, name):
    """The name's one address, which has to be a stand-in."""
    found = box.resolve(name)
    assert isinstance(found, list) and len(found) == 1, found
    assert ipaddress.ip_address(found[0]) in ipaddress.ip_network(STAND_INS)
    return found[0]


def test_only_an_allowed_name_with_no_address_gets_a_stand_in(postern, resolver):
    allow = ["allowed.test", "*.outside.test", {"to": "inside.test", "private": True}]
    box, direct = postern.sandbox(policy=proxied(*allow)), postern.sandbox(policy={"allow": allow})
    assert sorted(box.resolve("allowed.test")) == sorted(ALLOWED)
    assert stand_in(box, "a.outside.test") != stand_in(box, "b.outside.test")
    assert [box.resolve("inside.test"), box.resolve("unlisted.test"),
            direct.resolve("a.outside.test")] == ["EAI_NONAME"] * 3
    assert "unlisted.test" not in resolver.names()
    assert {event["name"] for event in box.finish().denials} == {"unlisted.test"}


def test_a_stand_in_is_the_same_on_every_host(postern):
    box = postern.sandbox(policy=proxied("outside.test"))
    assert stand_in(box, "outside.test") == "198.18.62.105"


def test_two_names_with_one_hash_get_an_address_each(postern):
    names = ["n282.outside.test", "n450.outside.test"]
    one, other = (postern.sandbox(policy=proxied("*.outside.test")) for _ in names)
    assert stand_in(one, names[0]) == stand_in(other, names[1])
    assert stand_in(one, names[1]) != stand_in(one, names[0])


@pytest.mark.parametrize("code", ["SERVFAIL", "REFUSED", None])
def test_a_server_that_fails_or_is_silent(postern, upstream, fresh_name, code):
    def fail(query):
        reply = query.reply()
        reply.header.rcode = getattr(RCODE, code)
        return reply

    upstream.script = fail if code else lambda query: None
    name = fresh_name()
    box = postern.sandbox(policy=proxied(name, dns={"upstream": [upstream.address]}))
    assert stand_in(box, name) == stand_in(box, name)
    assert box.finish().denials == []


def test_a_search_list_makes_up_no_hits(postern, etc):
    etc("resolv.conf", f"nameserver {RESOLVER.v4}\nsearch corp.test\noptions ndots:5\n")
    box = postern.sandbox(policy=proxied("*.corp.test", "git.corp.test", "allowed.test", "wiki"))
    assert sorted(box.resolve("allowed.test")) == sorted(ALLOWED)
    assert [box.resolve("wiki"), box.resolve("a.example.corp.test.")] == ["EAI_NONAME"] * 2
    stand_in(box, "git")


def test_an_audited_stand_in_is_learned_as_a_plain_name(postern):
    box = postern.sandbox(policy=proxied(), options=["--audit", "--name", "behind-proxy"])
    box.tcp(stand_in(box, "outside.test"), 22)
    events = box.finish().with_verdict("would-deny")
    assert {(event["reason"], event["hint"]) for event in events} == {
        ("name-not-allowed", "allow outside.test"), ("name-not-allowed", "allow outside.test:22")}
    lesson = postern.json("learn", "behind-proxy")
    assert [rule["entry"] for rule in lesson["allow"]] == ["outside.test:22"]
    assert "trusted_ranges" not in lesson


@pytest.mark.parametrize("host", ["internal.test", "internal", "listed", PRIVATE.v4])
def test_the_proxy_stays_closed_under_an_address_rule(postern, etc, wire, host):
    etc("resolv.conf", f"nameserver {RESOLVER.v4}\nsearch missing.test test\n")
    etc("hosts", f"{PRIVATE.v4} listed\n")
    box = postern.sandbox(policy=proxied("10.0.0.0/8:*", proxy=f"http://{host}:{PORT}"))
    assert box.tcp(PRIVATE.v4, PORT) == "EPERM"
    assert wire.packets(PRIVATE.v4) == []
    assert box.tcp(PRIVATE.v4, 7) == "ok"
    assert distinct(box.finish().denials, "reason") == {("deny-rule",)}


def test_a_proxy_that_does_not_resolve_changes_nothing(postern):
    missing = proxied("allowed.test:7", proxy="http://missing.test:3128")
    result = postern.run("echo", "started", policy=missing)
    assert result.status != 0 and result.stdout == ""
    assert "cannot resolve the proxy missing.test: it has no usable address" in result.stderr

    box = postern.sandbox(allow=[f"{DENIED.v4}:7"], options=["--name", "kept"])
    reloaded = postern.cli("reload", "kept", "-p", "-", input="proxy: http://missing.test:3128")
    assert reloaded.status != 0 and "cannot resolve the proxy" in reloaded.stderr
    assert box.tcp(DENIED.v4, 7) == "ok"


def test_the_closure_follows_the_proxy_and_outlasts_its_name(own_postern, etc, upstream):
    etc("resolv.conf", f"nameserver {SCRIPTED.v4}\n")
    upstream.script = lambda query: answer(query, ALLOWED.v4, ttl=0)
    policy = proxied("203.0.113.0/24:*", proxy=f"http://proxy.test:{PORT}")
    with Daemon(own_postern) as daemon:
        box = own_postern.sandbox(policy=policy)
        assert [box.tcp(ALLOWED.v4, PORT), box.tcp(DENIED.v4, PORT)] == ["EPERM", "ok"]

        # A change of the hosts file has the name looked up again, with no wait for its TTL.
        upstream.script = lambda query: answer(query, DENIED.v4, ttl=0)
        etc("hosts", "192.0.2.9 unrelated\n")
        wait_for(lambda: box.tcp(DENIED.v4, PORT) == "EPERM", "the new address to close")

        upstream.script = lambda query: None
        daemon.stop()
        daemon.start()
        later = own_postern.sandbox(policy=policy)
        assert [each.tcp(DENIED.v4, PORT) for each in (box, later)] == ["EPERM"] * 2
        assert later.tcp(DENIED.v4, 7) == "ok"
        box.finish()
        later.finish()
