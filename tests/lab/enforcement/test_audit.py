"""Audit mode makes the same decisions, logs them, and blocks nothing."""

import pytest
from clients import probe
from harness import distinct, pick

from lab.network import ALLOWED, DENIED, NEAR, PRIVATE
from lab.system import wait_for

POLICY = {"allow": [f"{ALLOWED.v4}:7", "198.51.100.0/24"], "deny": ["198.51.100.9"]}
CALLS = [("tcp", ALLOWED.v4, 7007), ("tcp", DENIED.v4), ("fast_open", DENIED.v6),
         ("udp", DENIED.mapped), ("connected_udp", DENIED.v6), ("ping", DENIED.v4),
         ("tcp", PRIVATE.v4), ("tcp", "198.51.100.9")]
FIELDS = "reason", "proto", "addr", "port", "count", "hint"


def call_all(box):
    assert box.tcp(ALLOWED.v4) == "ok"
    return {getattr(box, method)(*arguments) for method, *arguments in CALLS}


@pytest.mark.parametrize("how", [{"policy": POLICY, "options": ["--audit"]},
                                 {"policy": {**POLICY, "mode": "audit"}}], ids=["flag", "file"])
def test_audit_logs_what_enforcing_denies(postern, how):
    enforced, audited = postern.sandbox(policy=POLICY), postern.sandbox(**how)
    assert (call_all(enforced), call_all(audited)) == ({"EPERM"}, {"ok"})
    denied, logged = enforced.finish().denials, audited.finish().denials
    assert pick(logged, "verdict") == [("would-deny",)] * len(CALLS)
    assert distinct(logged, *FIELDS) == distinct(denied, *FIELDS)


def test_every_name_resolves_and_is_logged_with_its_port(postern):
    box = postern.sandbox(options=["--audit"])
    assert [box.tcp("denied.test", 7), box.tcp("internal.test", 7007)] == ["ok", "ok"]
    connections = [event for event in box.finish().denials if event["proto"] == "tcp"]
    assert distinct(connections, "name", "port") == {("denied.test", 7), ("internal.test", 7007)}


def test_a_caller_is_let_in_and_logged(postern, far):
    box = postern.sandbox(policy={"allow": [], "inbound": "deny", "mode": "audit"})
    port = box.listen(NEAR.v4)
    with far.entered():
        assert probe.tcp(NEAR.v4, port) == "ok"
    assert wait_for(lambda: postern.logged(verdict="would-deny", port=port), "the event")


def test_auditing_one_sandbox_opens_no_other(postern, wire):
    audited, enforced = postern.sandbox(options=["--audit"]), postern.sandbox()
    assert audited.resolve("denied.test") == sorted(DENIED)
    assert [enforced.resolve("denied.test"), enforced.tcp(DENIED.v4)] == ["EAI_NONAME", "EPERM"]
    assert wire.packets(*DENIED) == []
