"""Changing a policy under a running workload: by command, by SIGHUP and by --watch."""

import json
import os
import signal

import pytest
from harness import pick
from streams import Stream

from lab.network import ALLOWED, CDN, DENIED
from lab.system import wait_for

cgroup_only = pytest.mark.parametrize("hook", ["cgroup"])  # where the hook plays no part


def allowing(*entries, **settings):
    return json.dumps({"allow": entries, **settings})


def rules(work):
    return pick(work.status()["rules"], "effect", "rule")


@pytest.fixture
def guarded(hooked, tmp_path):
    """`guarded(*entries)` gives an attached workload, a probe in it, and its policy file."""

    def make(*entries, options=(), **settings):
        work = hooked()
        file = tmp_path / f"{work.name}.yaml"
        file.write_text(allowing(*entries, **settings))
        work.attach(policy=file, options=options)
        return work, work.probe(), file

    return make


def test_only_the_stream_of_a_removed_rule_ends(postern, guarded, wire):
    work, box, file = guarded(ALLOWED.v4, DENIED.v4)
    kept, cut = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4)
    assert box.tcp(CDN.v4) == box.refused
    file.write_text(allowing(ALLOWED.v4, CDN.v4))
    result = postern.cli("reload", work.name)
    assert (result.status, result.stdout.splitlines()) == (0, [
        f"{work.name}: 1 added, 1 removed, 1 connection cut",
        f"  - allow {DENIED.v4}",
        f"  + allow {CDN.v4}"])
    assert cut.is_cut() and kept.works()
    wire.clear()
    assert [box.tcp(DENIED.v4), box.tcp(CDN.v4)] == [box.refused, "ok"]
    assert wire.packets(DENIED.v4) == []
    assert work.wait_for_event(notice="reload")["uid"] == 0


def test_two_names_on_one_address_are_removed_apart(postern, guarded):
    work, box, file = guarded("allowed.test:7", "neighbour.test:7007")
    assert box.resolve("allowed.test") == box.resolve("neighbour.test")
    cut, kept = Stream(box, ALLOWED.v4, 7), Stream(box, ALLOWED.v4, 7007)
    file.write_text(allowing("neighbour.test:7007"))
    assert postern.json("reload", work.name)["cut"] == 1
    assert cut.is_cut() and kept.works()
    assert [box.tcp(ALLOWED.v4, port) for port in (7, 7007)] == [box.refused, "ok"]
    assert box.resolve("allowed.test") == "EAI_NONAME"


def test_a_stream_that_another_rule_now_allows_lives(postern, guarded, fresh_name):
    name = fresh_name()
    work, box, file = guarded(f"{name}:7")
    box.resolve(name)
    stream = Stream(box, CDN.v4)
    for entry in "*.cdn.test:7", CDN.v4:
        file.write_text(allowing(entry))
        assert postern.json("reload", work.name)["cut"] == 0
        assert stream.works()


def test_a_new_deny_cuts_tcp_and_udp(postern, guarded, wire):
    work, box, file = guarded("203.0.113.0/24")
    kept, cut = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4)
    datagrams = Stream(box, DENIED.v4, kind="SOCK_DGRAM")
    file.write_text(allowing("203.0.113.0/24", deny=[DENIED.v4]))
    assert postern.json("reload", work.name)["added"] == [f"deny {DENIED.v4}"]
    assert cut.is_cut() and not datagrams.works() and kept.works()
    datagrams.send(b"after the reload")
    assert not wire.carried(b"after the reload")


@cgroup_only
def test_only_a_udp_client_of_a_removed_rule_is_aborted(postern, guarded):
    work, box, file = guarded(ALLOWED.v4, DENIED.v4, DENIED.v6)
    kept, *cut = (Stream(box, address, kind="SOCK_DGRAM")
                  for address in (ALLOWED.v4, DENIED.v4, DENIED.v6))
    box.eval(f"""
        route = connect({CDN.v4!r}, 7, socket.SOCK_DGRAM)
        resolver = connect({CDN.v4!r}, 53, socket.SOCK_DGRAM)
    """)
    file.write_text(allowing(ALLOWED.v4))
    assert postern.json("reload", work.name)["cut"] == 2
    assert all(stream.is_cut() for stream in cut) and kept.works()
    assert box.eval("[route.getpeername()[1], resolver.getpeername()[1]]") == [7, 53]
    wait_for(lambda: len(work.events(verdict="deny")) >= 2, "the events")
    assert pick(work.events(verdict="deny"), "proto", "port") == [("udp", 7)] * 2


@cgroup_only
def test_a_udp_socket_that_never_sent_is_not_aborted(postern, guarded):
    work, box, file = guarded(ALLOWED.v4, DENIED.v4)
    box.eval(f"route = connect({DENIED.v4!r}, 7, socket.SOCK_DGRAM)")
    file.write_text(allowing(ALLOWED.v4))
    assert postern.json("reload", work.name)["cut"] == 0
    assert box.eval("route.getpeername()[0]") == DENIED.v4


def test_leaving_audit_mode_cuts_what_it_let_through(postern, guarded):
    work, box, file = guarded(ALLOWED.v4, mode="audit")
    kept, cut = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4)
    file.write_text(allowing(ALLOWED.v4))
    assert postern.json("reload", work.name)["cut"] == 1
    assert cut.is_cut() and kept.works()


def test_a_new_exact_name_is_resolved_in_the_background(postern, guarded):
    work, box, file = guarded()
    file.write_text(allowing("allowed.test:7"))
    postern.json("reload", work.name)
    wait_for(lambda: (ALLOWED.v4,) in pick(work.status()["learned"], "addr"), "the look-up")
    assert box.tcp(ALLOWED.v4) == "ok"


@pytest.mark.parametrize("text", ["", f'allow: ["{DENIED.v4}", "a.te', "alow: []", None],
                         ids=["empty", "half-written", "misspelt", "missing"])
@cgroup_only
def test_a_bad_file_changes_nothing(postern, guarded, wire, text):
    work, box, file = guarded(ALLOWED.v4)
    stream = Stream(box, ALLOWED.v4)
    if text is None:
        file.unlink()
    else:
        file.write_text(text)
    result = postern.cli("reload", work.name)
    assert (result.status, result.stdout) == (2, "") and str(file) in result.stderr
    assert stream.works()
    assert [box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)] == ["ok", box.refused]
    assert wire.packets(DENIED.v4) == []
    assert str(file) in work.wait_for_event(notice="reload-failed")["message"]


@cgroup_only
def test_one_bad_file_does_not_stop_the_others(own_postern, guarded):
    (bad, _, bad_file), (good, box, good_file) = guarded(ALLOWED.v4), guarded(ALLOWED.v4)
    bad_file.write_text("allow: [")
    good_file.write_text(allowing(CDN.v4))
    result = own_postern.cli("reload", "--json")
    failure, change = map(json.loads, result.stdout.splitlines())
    assert result.status == 2 and f"{bad.name}: " in result.stderr
    assert failure["name"] == bad.name and str(bad_file) in failure["error"]
    assert pick([change], "name", "added") == [(good.name, [f"allow {CDN.v4}"])]
    assert [box.tcp(CDN.v4), box.tcp(ALLOWED.v4)] == ["ok", box.refused]
    assert rules(bad) == [("allow", ALLOWED.v4)]


@cgroup_only
def test_sighup_reloads_every_sandbox(own_postern, guarded):
    bad, *good = (guarded(ALLOWED.v4) for _ in range(3))
    bad[2].write_text("")
    for _, _, file in good:
        file.write_text(allowing(CDN.v4))
    os.kill(own_postern.daemon_pid(), signal.SIGHUP)
    for work, box, _ in good:
        work.wait_for_event(notice="reload")
        assert [box.tcp(CDN.v4), box.tcp(ALLOWED.v4)] == ["ok", box.refused]
    bad[0].wait_for_event(notice="reload-failed")
    assert bad[1].tcp(ALLOWED.v4) == "ok"


@cgroup_only
def test_another_file_takes_the_place_of_the_first(postern, guarded, tmp_path):
    work, box, _ = guarded(DENIED.v4, options=["--allow", ALLOWED.v4])
    other = tmp_path / "other"
    other.write_text("allow: []")
    postern.json("reload", work.name, "-p", "other", cwd=tmp_path)
    assert rules(work) == [("allow", ALLOWED.v4)]
    other.write_text(CDN.v4)
    postern.json("reload", work.name)
    assert [box.tcp(host.v4) for host in (ALLOWED, CDN, DENIED)] == ["ok", "ok", box.refused]
    postern.json("reload", work.name, "-p", "-", input=DENIED.v4)
    assert [box.tcp(host.v4) for host in (ALLOWED, CDN, DENIED)] == ["ok", box.refused, "ok"]
    assert postern.cli("reload", "-p", other).status == 2


def test_a_command_under_run_can_be_reloaded(postern, tmp_path):
    file = tmp_path / "policy"
    file.write_text(ALLOWED.v4)
    box = postern.sandbox(policy=file, options=["--name", "reloaded"])
    file.write_text(CDN.v4)
    postern.json("reload", "reloaded")
    assert [box.tcp(CDN.v4), box.tcp(ALLOWED.v4)] == ["ok", "EPERM"]


def test_a_reload_keeps_what_is_not_in_the_file(postern, guarded):
    work, box, file = guarded(max_sent="1MiB", options=["--allow", ALLOWED.v4, "--timeout", "1h"])
    postern.json("grant", work.name, CDN.v4, "--for", "10m")
    assert box.tcp(ALLOWED.v4) == "ok"
    postern.json("lockdown", work.name)
    before = work.status()
    file.write_text(allowing(DENIED.v4, max_sent="2MiB"))
    postern.json("reload", work.name)
    after = work.status()

    assert (after["state"], after["max_sent"]) == ("lockdown", 2 << 20)
    assert after["sent"] >= before["sent"] > 0
    assert 3000 < after["time_left"] < before["time_left"]
    old, new = (next(rule["time_left"] for rule in status["rules"] if rule["effect"] == "grant")
                for status in (before, after))
    assert 300 < new < old
    assert [box.tcp(host.v4) for host in (ALLOWED, CDN, DENIED)] == [box.refused] * 3
    postern.json("lockdown", work.name, "--lift")
    assert [box.tcp(host.v4) for host in (ALLOWED, CDN, DENIED)] == ["ok"] * 3


@cgroup_only
def test_a_long_list_of_changes_is_cut_short(postern, guarded):
    work, _, file = guarded()
    file.write_text(allowing(*(f"198.51.100.{n}" for n in range(130))))
    lines = postern.cli("reload", work.name).stdout.splitlines()
    assert lines[0] == f"{work.name}: 130 added, 0 removed, 0 connections cut"
    assert lines[101:] == ["  + and 30 more"]


def save_by_rename(file, text):
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").rename(file)


def save_in_place(file, text):
    file.write_text(text)


def wait_until_only(work, box, allowed, denied):
    wait_for(lambda: rules(work) == [("allow", allowed)], "the watched file to be read")
    assert [box.tcp(allowed), box.tcp(denied)] == ["ok", box.refused]


@pytest.mark.parametrize("save", [save_by_rename, save_in_place])
@cgroup_only
def test_watch_follows_a_file_through_a_bad_save(guarded, save):
    work, box, file = guarded(ALLOWED.v4, options=["--watch"])
    save(file, allowing(CDN.v4))
    wait_until_only(work, box, CDN.v4, ALLOWED.v4)
    stream = Stream(box, CDN.v4)

    save(file, "")
    work.wait_for_event(notice="reload-failed")
    assert stream.works()
    assert any(str(file) in problem for problem in work.status()["problems"])

    save(file, allowing(ALLOWED.v4))
    wait_until_only(work, box, ALLOWED.v4, CDN.v4)
    assert stream.is_cut()
    assert work.status()["problems"] == []


def test_watch_follows_a_configmap(workload, tmp_path):
    """The kubelet writes a new directory, and renames a link to it over `..data`."""

    def publish(version, entry):
        (tmp_path / version).mkdir()
        (tmp_path / version / "policy.yaml").write_text(allowing(entry))
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    publish("..1", ALLOWED.v4)
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    work = workload()
    work.attach(policy=tmp_path / "policy.yaml", options=["--watch"])
    box = work.probe()
    publish("..2", CDN.v4)
    wait_until_only(work, box, CDN.v4, ALLOWED.v4)
    publish("..3", ALLOWED.v4)
    wait_until_only(work, box, ALLOWED.v4, CDN.v4)


@cgroup_only
def test_watch_follows_included_files_and_only_when_asked(guarded, tmp_path):
    included = tmp_path / "included.txt"
    included.write_text(ALLOWED.v4)
    unwatched, _, _ = guarded(use=[str(included)])
    work, box, _ = guarded(use=[str(included)], options=["--watch"])
    included.write_text(CDN.v4)
    wait_until_only(work, box, CDN.v4, ALLOWED.v4)
    assert rules(unwatched) == [("allow", ALLOWED.v4)]


@pytest.mark.parametrize("writable", ["nothing", "file", "directory"])
def test_watch_warns_if_the_workload_could_write_the_file(postern, workload, tmp_path, writable):
    file = tmp_path / "policy.yaml"
    file.write_text(allowing())
    file.chmod(0o666 if writable == "file" else 0o644)
    tmp_path.chmod(0o777 if writable == "directory" else 0o755)
    work = workload()
    work.probe()
    result = postern.cli("attach", "--cgroup", work.path, "-p", file, "--watch")
    assert result.status == 0
    warned = any("warning" in line and str(tmp_path) in line for line in result.stderr.splitlines())
    assert warned == (writable != "nothing"), result.stderr


@pytest.mark.parametrize("group, warns", [(4301, True), (430, False)])
def test_watch_counts_the_workloads_other_groups(postern, workload, tmp_path, group, warns):
    file = tmp_path / "policy.yaml"
    file.write_text(allowing())
    file.chmod(0o664)
    os.chown(file, 0, group)
    work = workload()
    assert work.probe(user=None).eval("os.setgroups([4300, 4301]); os.setuid(4302)") is None
    warnings = work.attach(policy=file, options=["--watch"])["warnings"]
    assert any(str(file) in warning for warning in warnings) == warns
