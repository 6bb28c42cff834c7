"""Looking at sandboxes: ls, status, explain and the metrics."""

import json
import os
import re
import signal

import pytest
from harness import pick

from lab.network import ALLOWED, CDN, DENIED
from lab.system import sh, wait_for
from lab.world import CHECKOUT

VERBS = ["attach", "detach", "ls", "status", "reload", "grant", "revoke", "lockdown", "explain"]
HOSTILE = 'a"b\\c\n\x1b[2J\u202e $(id) %s/../?#{x="y"} 1'
SAMPLE = re.compile(r'(\w+)(?:\{((?:\w+="(?:[^"\\\n]|\\["\\n])*",?)*)\})? (\S+)')


def metrics(postern):
    """Each sample as (name, labels, value). Every line must be well formed."""
    text = sh("curl", "-fsS", "--unix-socket", postern.socket, "http://localhost/metrics")
    samples = [SAMPLE.fullmatch(line) for line in text.split("\n")[:-1] if line[0] != "#"]
    assert all(samples), text
    return [(name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels or "")), float(value))
            for name, labels, value in (sample.groups() for sample in samples)]


def measure(postern, metric, **wanted):
    return sum(value for name, labels, value in metrics(postern)
               if name == metric and wanted.items() <= labels.items())


def columns(line):
    return re.split(r"  +", line.strip())


@pytest.mark.parametrize("verb", VERBS)
def test_help(own_postern, verb):
    result = own_postern.cli(verb, "--help")
    assert result.status == 0 and result.stdout.startswith(f"Usage: postern {verb} ")
    assert "--json" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert own_postern.cli(verb, "--absent").status == 2


def test_with_no_sandbox_no_daemon_is_started(own_postern):
    assert own_postern.json("ls") == {"sandboxes": []}
    assert columns(own_postern.cli("ls").stdout)[:2] == ["NAME", "ID"]
    assert own_postern.cli("reload").status == 0
    for words in ("status x", "detach x", "reload x", "lockdown x", "revoke x a.test",
                  "grant x a.test --for 1m", "explain x a.test"):
        result = own_postern.cli(*words.split())
        assert result.status == (2 if "explain" in words else 1)
        assert "there is no sandbox 'x'" in result.stderr
    assert not own_postern.state.exists()


def test_sandboxes_that_a_dead_daemon_left_are_listed(own_postern, workload):
    work = workload()
    sandbox = work.attach()
    os.kill(own_postern.daemon_pid(), signal.SIGKILL)
    wait_for(lambda: not own_postern.daemon_pid(), "the daemon to die")
    assert pick(own_postern.json("ls")["sandboxes"], "id") == [(sandbox["id"],)]


def test_only_root_may_ask(postern):
    result = postern.cli("ls", user="tester")
    assert (result.status, result.stdout) == (1, "") and "sudo" in result.stderr


def test_ls_has_an_aligned_row_for_each_sandbox(own_postern, workload):
    first, second, third = workload(), workload(), workload()
    one = first.attach()
    two = own_postern.attach("--cgroup", second.path, "--cgroup", third.path, "--audit",
                             "--name", "a-much-longer-name")
    own_postern.json("lockdown", two["id"])
    assert first.probe().tcp(DENIED.v4) == "EPERM"
    first.wait_for_event(verdict="deny")
    heading, *rows = own_postern.cli("ls").stdout.splitlines()
    assert [columns(row) for row in rows] == [
        [first.name, one["id"], "active", "enforce", "full", "1", "0B", "-", str(first.path)],
        [two["name"], two["id"], "lockdown", "audit", "full", "0", "0B", "-",
         f"{second.path} and 1 more"]]
    assert {row.index("/sys") for row in rows} == {heading.index("TARGET")}


def test_status_shows_rules_hits_bytes_addresses_and_time(postern, workload):
    work = workload()
    work.attach(policy={"allow": ["allowed.test:7", "unused.test"], "max_sent": "1MiB"},
                deny=[DENIED.v4], options=["--timeout", "1h", "--label", "team=a=b"])
    postern.json("grant", work.name, CDN.v4, "--for", "10m")
    box = work.probe()
    box.resolve("allowed.test")
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", "EPERM"]
    assert work.wait_for_event(verdict="deny")["labels"] == {"team": "a=b"}
    work.wait_for_event(verdict="allow", proto="tcp")

    status = work.status()
    assert {(rule["effect"], rule["rule"], rule["hits"] > 0) for rule in status["rules"]} == {
        ("allow", "allowed.test:7", True), ("allow", "unused.test", False),
        ("deny", DENIED.v4, True), ("grant", CDN.v4, False)}
    assert set(pick(status["learned"], "name", "addr")) == {("allowed.test", a) for a in ALLOWED}
    assert 0 < status["sent"] < 2000 and 3000 < status["time_left"] < 3600
    assert (status["counts"]["deny"], status["problems"]) == (1, [])

    text = postern.cli("status", status["id"]).stdout
    assert text.startswith(f"{work.name}: active\n")
    for pattern in (f"target +{work.path}", "label +team=a=b", r"sent +\d+B of 1MiB",
                    r"timeout +(1h|59m\w*)", rf"grant +{CDN.v4} +0 +(10m|9m\w*) .*",
                    rf"allowed.test +{ALLOWED.v6} +1h\w*"):
        assert re.search(f"^  {pattern}$", text, re.M), text


def test_status_keeps_a_long_policy_short_and_its_grants_in_sight(postern, workload):
    work = workload()
    work.attach(allow=[f"198.51.100.{n}" for n in range(80)])
    postern.json("grant", work.name, CDN.v4, "--for", "10m")
    text = postern.cli("status", work.name).stdout
    assert CDN.v4 in text and "more, which --json lists" in text
    assert len(work.status()["rules"]) == 81


def test_explain_knows_a_sandboxs_grants_addresses_and_state(postern, workload, resolver,
                                                             fresh_name):
    work = workload()
    work.attach(allow=["*.cdn.test:7"])

    def explain(*words):
        result = postern.cli("explain", work.name, *words, "--json")
        answer = json.loads(result.stdout)
        return result.status, answer.get("reason") or answer["rule"]

    name = fresh_name()
    assert explain(f"{name}:7") == (0, "*.cdn.test:7")
    assert explain(f"{name}:22") == (1, "port-not-allowed")
    assert explain(f"{name}:7", "--resolves-to", "10.0.5.7") == (1, "private-address")
    assert explain(f"[{CDN.v6}]:7") == (1, "address-not-allowed")
    assert resolver.names() == set()
    work.probe().resolve(name)
    assert explain(f"[{CDN.v6}]:7") == (0, "*.cdn.test:7")

    postern.json("grant", work.name, DENIED.v4, "--for", "10m")
    assert explain(f"{DENIED.v4}:7/udp") == (0, DENIED.v4)
    assert postern.cli("explain", work.name, DENIED.v4).stdout.startswith(
        f"allow {DENIED.v4}:443/tcp\n")
    postern.json("lockdown", work.name)
    assert explain(DENIED.v4) == (1, "lockdown")


def test_hostile_labels_and_paths_stay_text(postern, workload):
    work = workload('odd "\x1b[2J $(id) %s')
    attached = postern.cli("attach", "--cgroup", work.path, "--name", work.name,
                           "--label", f"note={HOSTILE}")
    assert work.status()["labels"] == {"note": HOSTILE}
    assert work.wait_for_event(notice="attach")["labels"] == {"note": HOSTILE}
    for result in attached, postern.cli("ls"), postern.cli("status", work.name):
        assert result.status == 0 and r'odd "\x1b[2J $(id) %s' in result.stdout
        assert not re.search("[\x1b\u202e]", result.stdout + result.stderr)
    assert r"c\x0a\x1b[2J" in result.stdout
    assert metrics(postern)


def test_a_hostile_name_stays_text(postern, workload):
    work = workload()
    results = [postern.cli("attach", "--cgroup", work.path, "--name", HOSTILE), postern.cli("ls")]
    assert postern.json("status", HOSTILE)["name"] == HOSTILE
    escaped = r'a\"b\\c\n\\x1b[2J\\xe2\\x80\\xae $(id) %s/../?#{x=\"y\"} 1'
    assert escaped in [labels.get("sandbox") for _, labels, _ in metrics(postern)]
    for verb, *rest in (["status"], ["reload"], ["grant", "a.test", "--for", "1m"],
                        ["revoke", "a.test"], ["lockdown"], ["detach"], ["status"]):
        results.append(postern.cli(verb, HOSTILE, *rest))
    assert [result.status for result in results] == [0] * 8 + [1]
    for text in (result.stdout + result.stderr for result in results):
        assert r"c\x0a\x1b[2J" in text and not re.search("[\x1b\u202e]", text)


def test_metrics_count_verdicts_addresses_lookups_and_reloads(own_postern, workload, tmp_path):
    file = tmp_path / "policy"
    file.write_text("*.cdn.test:7")
    work = workload()
    work.attach(policy=file)
    box = work.probe()
    assert box.resolve("a.cdn.test") == sorted(CDN)
    assert [box.tcp(CDN.v4), box.tcp(CDN.v4, 7007)] == ["ok", "EPERM"]
    assert [box.tcp(DENIED.v4) for _ in range(5)] == ["EPERM"] * 5
    own_postern.json("reload", work.name)
    file.write_text("")
    assert own_postern.cli("reload", work.name).status == 2

    def value(metric, **labels):
        return measure(own_postern, f"postern_{metric}", **labels)

    wait_for(lambda: value("verdicts_total", verdict="deny") == 6, "the denials to be counted")
    assert value("verdicts_total", verdict="deny", reason="address-not-allowed") == 5
    assert value("verdicts_total", verdict="deny", reason="port-not-allowed") == 1
    assert [value("reloads_total", result=result) for result in ("ok", "failed")] == [1, 1]
    assert value("sandbox_learned_addresses", sandbox=work.name) == 2
    assert value("sandbox_sent_bytes_total", sandbox=work.name) > 0
    assert value("dns_latency_seconds_count") == value("dns_latency_seconds_bucket", le="+Inf") == 2
    assert value("sandboxes") == 1


def test_the_manual_lists_every_metric(postern):
    manual = (CHECKOUT / "docs/api.md").read_text().split("## Metrics")[1]
    assert {re.sub("^postern_|_(bucket|sum|count)$", "", name) for name, _, _ in metrics(postern)
            } == set(re.findall(r"^\| `(\w+)` \|", manual, re.M))


def test_the_manuals_requests_work(postern, workload):
    workload("job")
    script = re.search(r"```sh\n(.*?)```", (CHECKOUT / "docs/api.md").read_text(), re.S)[1]
    answers = [json.loads(line) for line in sh("sh", "-ec", script).splitlines()]
    assert pick(answers, "error") == [(None,)] * 5
    assert pick(answers, "verdict")[2] == ("allow",)
