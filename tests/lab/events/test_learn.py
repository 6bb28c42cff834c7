"""`postern learn`: from an audited job to the smallest policy that runs it."""

import io
import json
import tarfile
import zipfile

import pytest
import yaml
from harness import PYTHON
from logs import HOSTILE, allowed, event, lines, lookup, notice
from streams import Stream

from lab.network import ALLOWED, DENIED, PRIVATE
from lab.system import sh, wait_for

JOB = f"""
set -e
{PYTHON} -m pip install -q --retries=0 --no-cache-dir --disable-pip-version-check --target lib \
    --index-url=https://pip.cdn.test/files/job/simple/ salute
npm install --silent --no-audit --no-update-notifier --cache cache --prefix . \
    --registry=https://allowed.test:8443/files/job/npm/ salute
git clone -q https://internal.test/files/job/salute.git
getent hosts c2VjcmV0.cdn.test >/dev/null || true
cat lib/salute.txt node_modules/salute/salute.txt salute/salute.txt
"""


def publish_wheel(index):
    index.mkdir(parents=True)
    with zipfile.ZipFile(index / "salute-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("salute.txt", "pip\n")
        for name, text in [("METADATA", "Metadata-Version: 2.1\nName: salute\nVersion: 1.0\n"),
                           ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
                           ("RECORD", "")]:
            wheel.writestr(f"salute-1.0.dist-info/{name}", text)


def publish_tarball(registry):
    """The tarball is on another host, which only the registry's answer names."""
    registry.mkdir()
    package = {"name": "salute", "version": "1.0.0"}
    with tarfile.open(registry / "salute.tgz", "w:gz") as archive:
        for name, text in [("package.json", json.dumps(package)), ("salute.txt", "npm\n")]:
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    package["dist"] = {"tarball": "https://tarballs.cdn.test/files/job/npm/salute.tgz"}
    (registry / "salute").write_text(json.dumps(
        {"name": "salute", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}}))


def publish_repository(path, work):
    sh("git", "init", work)
    (work / "salute.txt").write_text("git\n")
    sh("git", "-C", work, "add", ".")
    sh("git", "-C", work, "-c", "user.name=Lab", "-c", "user.email=lab@lab.test", "commit", "-m1")
    sh("git", "clone", "--bare", work, path)
    sh("git", "-C", path, "update-server-info")


def learn(postern, events, *words):
    """The printed policy, which must load, and must say what --json says."""
    result = postern.cli("learn", "--log", "-", *words, input=lines(*events))
    assert result.status == 0, result.stderr
    checked = postern.cli("check", "/dev/stdin", input=result.stdout)
    assert checked.status == 0, checked.stderr
    lesson = postern.json("learn", "--log", "-", *words, input=lines(*events))
    entries = [rule["entry"] for rule in lesson["allow"]]
    assert yaml.safe_load(result.stdout) == {
        "allow": [yaml.safe_load(entry) if entry[0] == "{" else entry for entry in entries]}
    return result, entries, lesson


def left_out(lesson):
    return {note["destination"]: note["why"] for note in lesson["left_out"]}


def test_audit_learn_and_enforce_a_job_of_pip_npm_and_git(postern, web, wire, tmp_path):
    publish_wheel(web.files / "job/simple/salute")
    publish_tarball(web.files / "job/npm")
    publish_repository(web.files / "job/salute.git", tmp_path / "work")
    audited = postern.run("sh", "-c", JOB, options=["--audit", "--name", "learned-job"])
    assert audited.stdout == "pip\nnpm\ngit\n", audited.stderr

    policy = postern.cli("learn", "learned-job").stdout
    assert yaml.safe_load(policy) == {"allow": [
        "allowed.test:8443", {"to": "internal.test:443", "private": True}, "pip.cdn.test:443",
        "tarballs.cdn.test:443"]}
    assert "never connected to):\n#   c2VjcmV0.cdn.test  by getent\n".lower() in policy.lower()

    job = JOB.replace("getent", "# getent")
    enforced = postern.run("sh", "-c", job, policy=policy, options=["--fail-on-deny"])
    assert (enforced.status, enforced.stdout, enforced.denials) == (0, audited.stdout, [])
    assert learn(postern, enforced.events)[1] == learn(postern, audited.events)[1]

    wire.clear()
    box = postern.sandbox(policy=policy)
    assert [box.resolve("denied.test"), box.resolve("c2VjcmV0.cdn.test")] == ["EAI_NONAME"] * 2
    assert [box.tcp(DENIED.v4, 443), box.tcp("allowed.test", 443)] == ["EPERM"] * 2
    assert wire.packets(*DENIED, *ALLOWED) == []


def test_other_protocols_and_addresses_are_learned(postern):
    def job(**how):
        box = postern.sandbox(**how)
        assert [box.tcp("allowed.test", 7), box.tcp("allowed.test", 7007), box.ping(DENIED.v4),
                box.udp(DENIED.v6, 7), box.tcp(PRIVATE.v4, 7),
                box.tcp("127.0.0.1", box.listen("127.0.0.1"))] == ["ok"] * 6
        return box.finish()

    result, entries, _ = learn(postern, job(options=["--audit"]).events)
    assert entries == ["allowed.test:7,7007", f"{PRIVATE.v4}:7", f"{DENIED.v4}/icmp",
                       f"[{DENIED.v6}]:7/udp"]
    assert job(policy=result.stdout).denials == []


def test_a_web_port_that_speaks_something_else_needs_no_check(postern):
    def job(**how):
        box = postern.sandbox(**how)
        assert "400 Bad Request" in box.eval("""
            sock = connect("v4.test", 443)
            sock.send(b"SSH-2.0-lab\\r\\n")
            sock.recv(100).decode()""")
        return box.finish()

    for allow in [], ["v4.test"]:
        result, entries, _ = learn(postern, job(allow=allow, options=["--audit"]).events)
        assert entries == ['{to: "v4.test:443", check: none}']
    assert job(policy=result.stdout).denials == []


def test_http_on_the_port_of_tls_keeps_a_name_check(postern):
    job = "curl", "-sS", "http://v4.test:443/"
    result, entries, _ = learn(postern, postern.run(*job, options=["--audit"]).events)
    assert entries == ["v4.test:443", '{to: "v4.test:443", check: http}']
    enforced = postern.run(*job, policy=result.stdout)
    assert (enforced.status, enforced.denials) == (0, [])


@pytest.mark.parametrize("events, entries", [
    ([event("a.test", port) for port in (443, 80, 8001, 8000, 443)], ["a.test:80,443,8000-8001"]),
    ([event("a.test", addr="fd00::1"), event("a.test")], ['{to: "a.test:443", private: true}']),
    ([event("own.test", reason="private-address")], ['{to: "own.test:443", private: true}']),
    ([event("db", 5432, addr="10.0.0.1"), event("www")],
     ["db:5432", '{to: "www:443", private: false}']),
    ([event("a.test"), event("a.test", proto="udp"), event("b.test", proto="udp")],
     ["a.test:443", "b.test:443/udp"]),
    ([event("a.test"), event("a.test", presented="none"), event("a.test", 22)],
     ["a.test:22", '{to: "a.test:443", check: none}']),
    ([allowed("a.test", 8443, rule='{to: "*.test:8443", check: tls}')],
     ['{to: "a.test:8443", check: tls}']),
    ([event("a.test", verdict="quiet"), notice("attach"), lookup("b.test")], []),
    ([event("a.test", reason=reason) for reason in ("deny-rule", "lockdown", "budget-spent")], []),
    ([event(direction="inbound"), event(proto="gre"), event(port=0), event(addr="*")], []),
], ids=["ports", "private", "own", "dotless", "quic", "unchecked", "checked", "noise", "forbidden",
        "impossible"])
def test_rules(postern, events, entries):
    assert learn(postern, events)[1] == entries


def test_with_a_policy_only_what_it_lacks_is_printed(postern, tmp_path):
    (tmp_path / "p.yaml").write_text("{allow: ['*.a.test', 198.51.100.0/24], deny: [bad.test]}")
    _, entries, lesson = learn(postern, [
        event("x.a.test"), event("x.a.test", 22), event("db.a.test", addr="10.0.0.1"),
        event(addr="198.51.100.1"), event("bad.test"), allowed("b.test"), lookup("y.a.test"),
    ], "-p", tmp_path / "p.yaml")
    assert entries == ["b.test:443", '{to: "db.a.test:443", private: true}', "x.a.test:22"]
    assert left_out(lesson) == {"bad.test:443": "a deny rule covers it"}


def test_metadata_is_only_a_comment(postern):
    result, entries, lesson = learn(postern, [
        event(None, 80, addr="169.254.169.254"), event("meta.test", 80, addr="fd00:ec2::254"),
        event(None, 80, addr="64:ff9b::a9fe:a9fe"), event(None, 80, addr="169.254.1.1")])
    assert (entries, len(lesson["left_out"])) == (["169.254.1.1:80"], 3)
    assert "cloud metadata" in result.stdout


def test_hostile_text_never_becomes_a_rule(postern):
    names = ["*", "*.a.test", ".a.test", "10.0.0.1", "0.0.0.0/0", "::", "localhost", "a.test:22",
             "_https._tcp.a.test", "{to: a.test}", "a.test,b.test", "", "a" * 9999, HOSTILE]
    result, entries, lesson = learn(postern, [
        *map(event, names), lookup(HOSTILE), event("good.test", comm=HOSTILE)])
    assert (entries, len(lesson["left_out"])) == (["good.test:443"], len(names))
    assert result.stdout.replace("\n", "").isprintable()


def test_presets_and_wildcards_are_only_suggested(postern):
    names = [f"{label}.{parent}" for label in "abc"
             for parent in ("cdn.test", "test", "co.uk", "github.io")] + ["github.com"]
    result, entries, lesson = learn(postern, [event(name) for name in names])
    assert sorted(entries) == sorted(f"{name}:443" for name in names)
    assert [each["allow"] for each in lesson["suggestions"] if "allow" in each] == [
        "*.cdn.test:443"]
    assert {"use": "github", "covers": ["github.com:443"]} in lesson["suggestions"]
    assert "public-internet" not in result.stdout
    assert "#   use: [github]" in result.stdout and '#   - "*.cdn.test:443"' in result.stdout


@pytest.mark.parametrize("gap", [notice("lost", count=7), '{"time":"20'], ids=["lost", "torn"])
def test_a_gap_is_told(postern, gap):
    result, entries, lesson = learn(postern, [event("a.test"), gap])
    assert (entries, len(lesson["gaps"])) == (["a.test:443"], 1)
    assert "# INCOMPLETE" in result.stdout and "incomplete" in result.stderr


def test_floods_crowd_out_no_connection(postern):
    result, entries, lesson = learn(postern, [
        *(lookup(f"n{i}.test") for i in range(20001)), event("a.test"),
        *(event("b.test", port) for port in range(10000, 12000, 2))])
    assert (entries[0], len(entries), len(lesson["left_out"])) == ("a.test:443", 3, 20000)
    assert "too many destinations" in result.stdout and len(result.stdout.splitlines()) < 50


@pytest.mark.parametrize("words, status, message", [
    ([], 2, "name one sandbox"), (["never-ran"], 1, "no events of a sandbox 'never-ran'"),
    (["--log", "/missing"], 1, "cannot read /missing"), (["--log", "/etc/passwd"], 1, "no events"),
    (["--log", "/dev/null", "-p", "/missing"], 2, "/missing"),
])
def test_a_mistake_prints_no_policy(postern, words, status, message):
    result = postern.cli("learn", *words)
    assert (result.status, result.stdout) == (status, "")
    assert message in result.stderr


def test_a_connection_from_before_the_attach_is_marked_as_going_stale(postern, workload):
    work = workload()
    box = work.probe()
    older = Stream(box, ALLOWED.v4)
    work.attach(options=["--audit"])
    assert box.tcp(DENIED.v4, 7) == "ok"
    wait_for(lambda: older.works() and work.events(addr=ALLOWED.v4), "its event")
    work.wait_for_event(addr=DENIED.v4)
    dialled, stale = postern.json("learn", work.name)["allow"]
    assert (dialled["entry"], dialled.get("caution")) == (f"{DENIED.v4}:7", None)
    assert stale["entry"] == f"{ALLOWED.v4}:7" and "go stale" in stale["caution"]
    for command in "learn", "report":
        assert f"# {stale['caution']}\n" in postern.cli(command, work.name).stdout
