"""What an orchestrator relies on: a create that it can repeat, selectors, pages and bounds."""

import http.client
import json
import select
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Running, pick, status_of
from lab.network import ALLOWED, DENIED
from lab.system import wait_for
from service import Daemon

JOB = "/v1/sandboxes/job"


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


def ask(daemon, method, path, body=None):
    status, text = daemon.request(method, path, body)
    return status, json.loads(text)


def request_for(*workloads, **more):
    return {"targets": [{"cgroup": str(work.path)} for work in workloads],
            "policy": {"allow": [ALLOWED.v4], "deny": ["a.test"]}, **more}


def assert_guarded(work):
    box = work.probe()
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")


def test_a_repeated_put_gives_the_same_sandbox(daemon, workload):
    work = workload()
    request = request_for(work, timeout="1h")
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: ask(daemon, "PUT", JOB, request), range(8)))
    assert sorted(status for status, _ in replies) == [200] * 7 + [201]
    [made] = {reply["id"] for _, reply in replies}
    assert_guarded(work)

    daemon.change("job", "reload", {"policy": {}})
    daemon.change("job", "lockdown")
    daemon.kill()
    daemon.start()
    respelled = {"name": "job", "watch": False, "labels": {}, **request, "timeout": 3600,
                 "policy": dict(reversed(request["policy"].items()))}
    status, reply = ask(daemon, "PUT", JOB, respelled)
    assert (status, reply["id"], reply["state"]) == (200, made, "lockdown")
    assert daemon.status("job")["rules"] == []
    assert len(daemon.postern.logged(notice="attach")) == 1


def test_a_differing_put_is_told_what_differs(daemon, workload):
    work, other = workload(), workload()
    request = request_for(work, labels={"a": "b"})
    assert ask(daemon, "PUT", JOB, request)[0] == 201
    other.attach()
    for path, body, wanted, words in [
        (JOB, {**request, "policy": {"allow": [DENIED.v4]}}, 409, 'differed in "policy"'),
        (JOB, {**request, "timeout": 1}, 409, 'differed in "timeout"'),
        (JOB, request_for(work), 409, 'differed in "labels"'),
        (JOB, request_for(other, labels={"a": "b"}), 409, 'differed in "targets"'),
        (f"/v1/sandboxes/{other.name}", request_for(other), 409, "no PUT made"),
        ("/v1/sandboxes/new", request, 409, "overlaps the sandbox job"),
        (JOB, {**request, "name": "other"}, 400, "in the path"),
        (JOB, {"run": True}, 400, "use POST"),
        ("/v1/sandboxes/%ff", request, 400, "UTF-8"),
    ]:
        status, reply = ask(daemon, "PUT", path, body)
        assert status == wanted and words in reply["error"], reply
    assert daemon.names() == ["job", other.name]
    assert_guarded(work)


def test_a_put_never_passes_an_unguarded_workload_for_guarded(daemon, workload):
    first, second = workload(), workload()
    request = request_for(first, second)
    _, old = ask(daemon, "PUT", JOB, request)

    first.path.rmdir()
    first.path.mkdir()
    status, reply = ask(daemon, "PUT", JOB, request)
    assert status == 409 and "lost one of its targets" in reply["error"]

    second.path.rmdir()
    second.path.mkdir()
    status, new = ask(daemon, "PUT", JOB, request)
    assert status == 201 and new["id"] != old["id"]
    assert_guarded(first)

    pid, path = workload().probe().process.pid, "/v1/sandboxes/by-pid"
    assert [ask(daemon, "PUT", path, {"targets": [{"pid": pid}]})[0] for _ in "12"] == [201, 200]
    (workload().path / "cgroup.procs").write_text(str(pid))
    status, reply = ask(daemon, "PUT", path, {"targets": [{"pid": pid}]})
    assert status == 409 and f"does not guard process {pid}" in reply["error"]


def test_a_reload_takes_the_policy_of_a_create(daemon, workload):
    work, reload = workload(), f"{JOB}/reload"
    daemon.call("PUT", "/sandboxes/job", {**request_for(work), "policy": {
        "allow": [DENIED.v4], "audit": True}})
    daemon.change("job", "grant", {"entry": "g.test", "for": "1h"})

    def rules():
        return [rule["rule"] for rule in daemon.status("job")["rules"]]

    daemon.change("job", "reload", {"policy": request_for()["policy"]})
    assert_guarded(work)
    daemon.change("job", "reload", {"documents": [{"text": "d.test"}]})
    assert rules() == ["d.test", ALLOWED.v4, "a.test", "g.test"]
    assert ask(daemon, "POST", reload, {"policy": {}, "files": []})[0] == 400
    assert ask(daemon, "POST", reload, {"policy": {"allow": ["a.test:99999"]}})[0] == 400
    assert daemon.change("job", "reload")["removed"] == []


@pytest.fixture
def fleet(daemon, workload, tmp_path):
    """Four workloads, each with a policy file. The first two have both labels of BOTH."""
    made = []
    for team, tier in ("a", "x=1 &é"), ("a", "x=1 &é"), ("a", "y"), ("b", "x=1 &é"):
        made.append(work := workload())
        work.file = tmp_path / work.name
        work.file.write_text(ALLOWED.v4)
        work.attach(policy=work.file, options=[f"--label=team={team}", f"--label=tier={tier}"])
    return made


BOTH = ["--label=team=a", "--label=tier=x=1 &é"]
QUERY = "label=team%3Da&label=tier=x%3D1+%26%C3%A9"


def names(things):
    return [thing["name"] if isinstance(thing, dict) else thing.name for thing in things]


def printed(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_labels_select_what_is_listed_and_locked_down(daemon, own_postern, fleet):
    def states():
        return [sandbox["state"] for sandbox in own_postern.json("ls")["sandboxes"]]

    assert names(own_postern.json("ls", *BOTH)["sandboxes"]) == names(fleet[:2])
    assert names(daemon.call("GET", "/sandboxes?label=team=a")["sandboxes"]) == names(fleet[:3])
    assert own_postern.json("ls", "--label=team=") == {"sandboxes": []}

    result = own_postern.cli("lockdown", *BOTH)
    assert result.stdout.splitlines() == [
        f"{name}: locked down, 0 connections cut" for name in names(fleet[:2])]
    assert [work.probe().tcp(ALLOWED.v4) for work in fleet[1:3]] == ["EPERM", "ok"]
    reply = daemon.call("DELETE", f"/lockdown?{QUERY}")
    assert (names(reply["sandboxes"]), reply["failed"]) == (names(fleet[:2]), 0)
    daemon.call("POST", "/lockdown?label=team=b")
    assert states() == ["active"] * 3 + ["lockdown"]
    assert names(printed(own_postern.cli("lockdown", "--lift", "--label=team=b", "--json"))) == [
        fleet[3].name]

    for verb in "lockdown", "reload":
        result = own_postern.cli(verb, "--label=team=c")
        assert result.status == 1 and "no sandbox has those labels" in result.stderr
        assert own_postern.cli(verb, "--label=team=a", fleet[0].name).status == 2
    for verb in "ls", "tail", "report", "reload", "lockdown":
        assert own_postern.cli(verb, "--label=team").status == 2
        assert own_postern.cli(verb, "--label=team=a", "--label=team=b").status == 2
    for query in "", "?label=team", "?label==a", "?label=team=a&label=team=b", "?label=a=%ff":
        assert ask(daemon, "POST", f"/v1/lockdown{query}")[0] == 400
    assert states() == ["active"] * 4


def test_a_bulk_reload_reports_each_sandbox_and_goes_on(daemon, own_postern, fleet):
    for work in fleet:
        work.file.write_text("allow: [" if work is fleet[0] else DENIED.v4)
    reply = daemon.call("POST", f"/reload?{QUERY}")
    failure, change = reply["sandboxes"]
    assert (names(reply["sandboxes"]), reply["failed"]) == (names(fleet[:2]), 1)
    assert str(fleet[0].file) in failure["error"] and change["added"] == [f"allow {DENIED.v4}"]

    result = own_postern.cli("reload", "--label=team=a", "--json")
    assert (result.status, pick(printed(result), "added_count")) == (2, [(None,), (0,), (1,)])
    assert own_postern.cli("reload", *BOTH, "-p", "-", input="p.test").status == 0
    assert ask(daemon, "POST", "/v1/reload", {"policy": {}})[0] == 400
    assert [work.status()["rules"][0]["rule"] for work in fleet] == [
        "p.test", "p.test", DENIED.v4, ALLOWED.v4]
    assert len(daemon.call("POST", "/reload")["sandboxes"]) == 4


def test_labels_select_events(daemon, own_postern, fleet):
    tail = own_postern._spawn(Running, ["tail", "--json", "--since=1h", "--verdict=deny", *BOTH])
    with daemon.connect() as sock:
        sock.sendall(f"GET /v1/events?{QUERY} HTTP/1.1\r\n\r\n".encode())
        stream = http.client.HTTPResponse(sock)
        stream.begin()
        for work in reversed(fleet):
            assert work.probe().tcp(DENIED.v4) == "EPERM"
            work.wait_for_event(verdict="deny")
        for read in stream.readline, tail.readline:
            assert [json.loads(read())["sandbox"] for _ in "12"] == names(fleet[1::-1])
    tail.process.terminate()

    assert set(names(own_postern.json("report", *BOTH)["sandboxes"])) == set(names(fleet[:2]))
    assert own_postern.cli("report", "--label=team=c", "--fail-on-deny").status == 1
    assert ask(daemon, "GET", f"/v1/events?sandbox={fleet[3].name}&{QUERY}")[0] == 404


def test_pages_are_stable_while_sandboxes_come_and_go(daemon, workload):
    def add():
        work = workload()
        return daemon.call("PUT", f"/sandboxes/{work.name}", request_for(work))["name"]

    def page(query):
        reply = daemon.call("GET", f"/sandboxes?{query}")
        return names(reply["sandboxes"]), reply.get("next")

    made = [add() for _ in range(6)]
    assert daemon.call("GET", "/sandboxes").keys() == {"sandboxes"}
    assert page("limit=6") == (made, None)
    listed, cursor = page("limit=2")
    assert listed == made[:2]
    for name in made[:3]:
        daemon.detach(name)
    made.append(add())
    listed, cursor = page(f"limit=2&cursor={cursor}")
    assert listed == made[3:5]
    daemon.kill()
    daemon.start()
    assert page(f"limit=2&cursor={cursor}") == (made[5:], None)
    for query in "limit=0", "limit=-1", "cursor=first":
        assert ask(daemon, "GET", f"/v1/sandboxes?{query}")[0] == 400


def test_ls_reads_every_page(daemon, own_postern, workload):
    top, made = workload(), [f"s{number}" for number in range(501)]
    for name in made:
        (top.path / name).mkdir()
        daemon.call("POST", "/sandboxes", {"name": name, "fresh": True, "labels": {"a": "b"},
                                           "targets": [{"cgroup": str(top.path / name)}]})
    assert names(own_postern.json("ls", "--label=a=b")["sandboxes"]) == daemon.names() == made
    assert sum("denials_total" in sample for sample in daemon.metrics()) == 2 * len(made)

    # The daemon may stop in the middle of a sweep.
    with daemon.connect() as sock:
        sock.sendall(b"POST /v1/reload HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
        wait_for(lambda: own_postern.logged(notice="reload"), "the first reload")
        top.remove()
        daemon.stop()


def test_a_grants_reason_is_logged_shown_and_kept(daemon, own_postern, workload):
    work, reason = workload(), "ticket 7: \x1b[2Jé"
    work.attach()
    own_postern.json("grant", work.name, "a.test", "--for=1h", "--reason", reason)
    daemon.change(work.name, "grant", {"entry": "b.test", "for": "1h", "reason": "lockdown"})
    daemon.change(work.name, "grant", {"entry": "c.test", "for": "1h"})
    daemon.change(work.name, "reload")
    daemon.kill()
    daemon.start()
    reasons = [("a.test", reason), ("b.test", "lockdown"), ("c.test", None)]
    assert pick(work.events(notice="grant"), "rule", "reason") == reasons
    assert pick(work.status()["rules"], "rule", "reason") == reasons
    for words in ["status", work.name], ["tail", "--no-follow"]:
        assert ": ticket 7: \\x1b[2Jé" in own_postern.cli(*words).stdout
    assert own_postern.cli("tail", "--no-follow", "--reason=lockdown").stdout == ""
    assert own_postern.cli("grant", work.name, "d.test", "--for=1h", "--reason", "x" * 513
                           ).status == 2


def test_the_metrics_count_each_sandboxs_denials(daemon, workload):
    strict, audited = workload(), workload()
    ids = [strict.attach(allow=[ALLOWED.v4])["id"], audited.attach(options=["--audit"])["id"]]
    box = strict.probe()
    assert [box.tcp(to) for to in (ALLOWED.v4, DENIED.v4, DENIED.v4)] == ["ok", "EPERM", "EPERM"]
    assert audited.probe().tcp(DENIED.v4) == "ok"

    def denials():
        metrics = daemon.metrics()
        return [metrics[f'postern_sandbox_denials_total{{sandbox="{work.name}",sandbox_id="{id}",'
                        f'verdict="{verdict}"}}']
                for work, id in zip((strict, audited), ids) for verdict in ("deny", "would-deny")]

    wait_for(lambda: denials() == [2, 0, 0, 1], "the denials to be counted")
    daemon.kill()
    daemon.start()
    assert denials() == [2, 0, 0, 1]


def test_a_huge_body_is_refused_before_it_is_built(daemon, workload):
    work = workload()
    target = {"cgroup": str(work.path)}
    for body, words in [
        (b'{"targets":[' + b"{}," * ((31 << 20) // 3) + b"{}]}", "more than 250000 values"),
        ({"targets": [target] * 100_000}, '"targets" may have 256 items, but has 100000'),
        ({"targets": [target], "engine": {"search": ["a.test"] * 100_000}}, "larger than 256 KiB"),
    ]:
        status, reply = ask(daemon, "POST", "/v1/sandboxes", body)
        assert status == 400 and words in reply["error"]
    assert int(status_of(daemon.process.pid, "VmHWM")) < 600 << 10  # in KiB, and under ASan

    # Brackets and commas in a string are not values.
    text = '# \\"' + "{[," * 100_000 + f"\n{ALLOWED.v4}"
    made = daemon.call("PUT", "/sandboxes/job", {"targets": [target] * 256,
                                                 "policy": {"documents": [{"text": text}]}})
    assert made["targets"] == [target]
    assert_guarded(work)


def test_a_container_engine_that_hangs_holds_up_nothing(own_postern, workload, tmp_path):
    """This `docker` notes its pid, and answers when the test lets it."""
    (tmp_path / "docker").write_text(f"""#!/bin/sh
        echo $$ >>{tmp_path}/asked
        for _ in $(seq 600); do [ -e {tmp_path}/go ] && break; sleep 0.1; done
        echo 'no such container' >&2; exit 1""")
    (tmp_path / "docker").chmod(0o755)
    (asked := tmp_path / "asked").touch()
    daemon, body = Daemon(own_postern), b'{"targets": [{"container": "docker:c"}]}'

    def begin():
        sock = daemon.connect()
        sock.sendall(b"PUT %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (
            JOB.encode(), len(body), body))
        return sock

    daemon.start(env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    try:
        waiting = [begin() for _ in range(10)]
        wait_for(lambda: len(asked.read_text().split()) == 8, "eight inspections to run")
        work = workload()
        work.attach(allow=[ALLOWED.v4])
        assert_guarded(work)
        daemon.detach(work.name)
        assert select.select(waiting, [], [], 0)[0] == [] and len(asked.read_text().split()) == 8

        (tmp_path / "go").touch()
        for sock in waiting:
            with sock, sock.makefile() as reply:
                text = reply.read()
            assert text.startswith("HTTP/1.0 404") and "no such container" in text

        (tmp_path / "go").unlink()
        with begin():
            wait_for(lambda: len(asked.read_text().split()) == 11, "one more to run")
    finally:
        daemon.stop()
    wait_for(lambda: not Path("/proc", asked.read_text().split()[-1]).exists(), "docker to end")


@pytest.mark.parametrize("how", ["deleted", "moved", "replaced"])
def test_the_socket_comes_back(daemon, own_postern, workload, tmp_path, how):
    work, path = workload(), own_postern.socket
    work.attach(allow=[ALLOWED.v4])
    box = work.probe()
    for words, verdict in (["lockdown"], "EPERM"), (["lockdown", "--lift"], "ok"):
        if how == "deleted":
            path.unlink()
        elif how == "moved":
            path.rename(tmp_path / "old")
        else:
            shutil.copy("/etc/hosts", tmp_path / "file").rename(path)
        own_postern.json(*words, work.name)
        assert box.tcp(ALLOWED.v4) == verdict
        assert (own_postern.daemon_pid(), path.stat().st_mode & 0o777) == (
            daemon.process.pid, 0o600)
