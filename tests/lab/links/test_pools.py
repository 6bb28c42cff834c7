"""Sandboxes that wait for their policy, and forks that take another's."""

import pytest
from harness import pick
from streams import Stream

from lab.network import ALLOWED, CDN, DENIED


def test_a_warm_sandbox_gets_its_policy_by_reload(postern, hooked, wire):
    taken, waiting = hooked(), hooked()
    for work in taken, waiting:
        work.attach(policy={"allow": []})
    box, idle = taken.probe(), waiting.probe()
    assert [box.resolve("allowed.test"), box.tcp(ALLOWED.v4)] == ["EAI_NONAME", box.refused]
    assert wire.packets(ALLOWED.v4) == []
    postern.json("reload", taken.name, "-p", "-", input="allowed.test:7")
    assert box.resolve("allowed.test") == sorted(ALLOWED)
    assert [box.tcp(ALLOWED.v4), idle.tcp(ALLOWED.v4)] == ["ok", idle.refused]


def test_a_fork_has_the_policy_and_addresses_but_no_grant(postern, hooked, fresh_name, wire):
    parent, fork = hooked(), hooked()
    parent.attach(allow=["*.cdn.test:7"])
    postern.json("grant", parent.name, "denied.test:7", "--for", "10m")
    box = parent.probe()
    assert [box.resolve(fresh_name()), box.resolve("denied.test")] == [sorted(CDN), sorted(DENIED)]

    fork.attach(options=["--like", parent.name])
    copy = fork.probe()
    assert pick(fork.status()["rules"], "effect", "rule") == [("allow", "*.cdn.test:7")]
    assert [copy.tcp(CDN.v4), copy.tcp(CDN.v6), copy.tcp(DENIED.v4)] == ["ok", "ok", copy.refused]
    assert wire.packets(DENIED.v4) == []
    assert box.tcp(DENIED.v4) == "ok"


def test_a_fork_lives_apart_from_its_parent(postern, hooked, tmp_path):
    file = tmp_path / "policy"
    file.write_text(ALLOWED.v4)
    parent, fork = hooked(), hooked()
    parent.attach(policy=file)
    file.write_text(CDN.v4)
    fork.attach(options=["--like", parent.name])
    box = fork.probe()
    stream = Stream(box, ALLOWED.v4)
    postern.json("lockdown", parent.name)
    postern.json("detach", parent.name)
    assert stream.works() and box.tcp(CDN.v4) == box.refused
    postern.json("reload", fork.name)
    assert stream.is_cut() and box.tcp(CDN.v4) == "ok"


@pytest.mark.parametrize("words, status", [(["--like", "nobody"], 1),
                                           (["--like", "nobody", "--allow", "a.test"], 2)])
def test_a_bad_like_attaches_nothing(postern, workload, words, status):
    work = workload()
    result = postern.cli("attach", "--cgroup", work.path, *words)
    assert result.status == status, result.stderr
    assert work.probe().tcp(DENIED.v4) == "ok"
