"""`job start` and `job finish`, called by the steps of the stand-in runner."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from engines import CGROUPS, IMAGE, remove_cgroup, write
from harness import PROBE, Sandbox, distinct
from lab.network import ALLOWED, DENIED, NEAR
from lab.system import sh
from runner import JOIN, SERVICE, start_docker, start_runner

RUNC = Path(shutil.which("runc")).resolve()


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def machine():
    return {"mounts": re.findall("runc|postern-job", Path("/proc/self/mounts").read_text()),
            "runc": RUNC.stat().st_ino, "state": Path("/run/postern-job").exists(),
            "hooks": sh("bpftool", "cgroup", "tree", CGROUPS).count("postern_")}


@pytest.fixture
def docker(binary):
    with start_docker(binary) as engine:
        yield engine


@pytest.fixture
def runner(postern, sudoers):
    """Whatever a test does, `job finish` must leave the machine as it was."""
    sudoers()
    before = machine()
    with start_runner() as running:
        yield running
        if Path("/run/postern-job").exists():
            postern.cli("job", "finish")
        assert machine() == before


@pytest.fixture
def process(runner):
    """`process()` is a probe in the runner's cgroup, as a step would leave it running."""
    made = []

    def start(join=(*JOIN, runner.cgroup)):
        made.append(Sandbox([*join, *PROBE]))
        assert made[-1].readline() == "ready"
        return made[-1]

    yield start
    for each in made:
        each.stop()


def denials(postern):
    """Ends the job, and gives its denials."""
    sandbox = postern.json("status", "job")["id"]
    assert postern.cli("job", "finish").status == 0
    return postern.logged(sandbox_id=sandbox, verdict="deny")


def test_only_the_runners_older_connection_lives_on(runner, process, postern, wire):
    leftover = process()
    leftover.eval(f"held = connect({DENIED.v4!r})")
    step = runner.run(f"postern job start --allow {ALLOWED.v4}")
    assert (step.status, step.stdout) == (0, "job: enforcing, until 'postern job finish'\n")
    assert "steps that keep sudo or Docker's socket" in step.stderr

    assert leftover.eval("attempt(echo, held)") in ("ECONNABORTED", "EPIPE")
    assert leftover.tcp(ALLOWED.v4) == "ok"
    assert runner.probe.tcp(SERVICE) == "EPERM"
    runner.must("sudo postern reload job")
    assert distinct(denials(postern), "addr") == {(SERVICE,)}
    assert leftover.tcp(DENIED.v4) == "ok"


def test_a_lockdown_cuts_the_runners_connection_too(runner, postern):
    runner.must("postern job start")
    assert postern.json("lockdown", "job")["cut"] == 1
    assert runner.probe.eval("attempt(echo, held)") == "ECONNABORTED"


def test_steps_and_containers_reach_each_other_and_nothing_else(docker, runner, process, postern,
                                                                wire):
    stranger, server = process(join=()), process()
    foreign, own = stranger.listen("0.0.0.0"), server.listen("0.0.0.0")
    foreign_udp, own_udp = stranger.listen_udp("0.0.0.0"), server.listen_udp("0.0.0.0")
    service = docker.probe("--network=backend", "--network-alias=db.internal", "-p", "7001:7",
                           "-p", "7002:8", guarded=False)
    for port in 7, 8:
        service.listen("0.0.0.0", 1, port)
    service.listen_udp("0.0.0.0", 7)
    server.eval("held = connect('127.0.0.1', 7002)")
    runner.must(f"postern job start --allow {ALLOWED.v4}:7")

    docker("network", "create", "later")
    late = docker.probe("--network=later", guarded=False)
    late.listen("0.0.0.0", 1, 7)
    client, plain = docker.probe("--network=backend", guarded=False), docker.probe(guarded=False)
    on_host = docker.probe("--network=host", guarded=False)
    address = docker.address(service.name, "backend")

    assert client.resolve("db.internal") == client.resolve(service.name) == [address]
    assert server.eval("echo(held)") == "ok"
    for caller in client, server, on_host:
        assert (caller.tcp(address), caller.udp(address)) == ("ok", "ok")
        assert caller.tcp(NEAR.v4, 7001) == "ok"
    assert server.tcp("127.0.0.1", 7001) == on_host.tcp("127.0.0.1", own) == "ok"
    assert server.tcp(docker.address(late.name, "later")) == "ok"
    assert plain.tcp(docker.gateway, own) == plain.tcp(NEAR.v4, own) == "ok"
    assert plain.connected_udp(docker.gateway, own_udp) == "ok"
    assert plain.tcp(docker.gateway, 1) == "ECONNREFUSED"

    assert plain.tcp(docker.gateway, foreign) == "ECONNREFUSED"
    assert plain.connected_udp(docker.gateway, foreign_udp) == "EHOSTUNREACH"
    assert server.tcp(docker.gateway, foreign) in ("EPERM", "ECONNABORTED")
    for box in service, late, plain, on_host:
        assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4, 7007)) == ("ok", "EPERM")
    assert client.resolve("denied.test") == "EAI_NONAME"
    assert wire.packets(DENIED.v4) == []

    def pid(box):
        return docker.inspect(box.name)["State"]["Pid"]

    assert "inside the job" in postern.cli("explain", "job", f"{address}:7").stdout
    gaps = postern.json("status", "job")["gaps"]
    assert [gap for gap in gaps if f"process {pid(on_host)} has CAP_NET_RAW" in gap]
    assert not [gap for gap in gaps if "privileged" in gap]
    found = denials(postern)
    assert distinct([each for each in found if "addr" in each], "addr", "port") == {
        (docker.gateway, foreign), (docker.gateway, foreign_udp), (DENIED.v4, 7007)}
    assert distinct([each for each in found if "addr" not in each], "name", "pid") == {
        ("denied.test", pid(client))}


def test_runc_finds_itself_in_its_folder(runner, tmp_path):
    """From 1.2 on, runc runs itself again through an overlay of that folder, which shows no
    mounts."""
    original = digest(RUNC)
    runner.must("postern job start")
    moved = Path(RUNC.read_text().split()[-2])
    (empty := tmp_path / "empty").mkdir()
    sh("mount", "-t", "overlay", "-o", f"lowerdir={moved.parent}:{empty}", "overlay", empty)
    try:
        assert digest(empty / moved.name) == original
    finally:
        sh("umount", empty)


def test_an_ipv6_network_and_dockers_raw_sockets(docker, runner, postern, wire):
    """Docker 28 advertises a container's IPv6 address, and fails the start if it cannot."""
    docker("network", "create", "--ipv6", "--subnet=fd00:16::/64", "--subnet=10.0.9.0/24", "six")
    runner.must("postern job start; sudo iptables-legacy --list --numeric")
    box, peer = (docker.probe("--network=six", guarded=False) for _ in range(2))
    peer.listen("::", 1, 7)
    assert box.tcp("fd00:16::3") == "ok"
    box.eval("""
        def send_icmp6(kind, address):
            with socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as sock:
                for hops in socket.IPV6_MULTICAST_HOPS, socket.IPV6_UNICAST_HOPS:
                    sock.setsockopt(socket.IPPROTO_IPV6, hops, 255)
                sock.sendto(bytes([kind]) + bytes(23), (address, 0))
            return "ok"

        def send_raw(address):
            header = bytes([0x45, *bytes(7), 64, 253, *bytes(6)]) + socket.inet_aton(address)
            with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as sock:
                sock.sendto(header, (address, 0))
        """)
    assert box.eval("attempt(send_icmp6, 136, 'ff02::1')") == "ok"
    assert box.eval("attempt(send_icmp6, 134, 'ff02::1')") == "EPERM"
    assert box.eval(f"attempt(send_icmp6, 136, {DENIED.v6!r})") == "EPERM"
    assert box.eval(f"attempt(send_raw, {DENIED.v4!r})") == "EPERM"
    assert wire.packets(DENIED.v4) == wire.packets(DENIED.v6) == []
    assert distinct(denials(postern), "addr") == {("ff02::1",), (DENIED.v6,), (DENIED.v4,)}


def test_a_container_from_before_is_guarded_when_it_starts(docker, runner, postern, web):
    fetch = ["busybox", "wget", "-qO-"]
    for name, host in ("good", ALLOWED), ("bad", DENIED):
        docker("create", "--name", name, *docker.run_words()[3:], *fetch, f"http://{host.v4}/")
    runner.must(f"postern job start --allow {ALLOWED.v4}")
    assert docker.attempt("start", "--attach", "good").returncode == 0
    assert "not permitted" in docker.attempt("start", "--attach", "bad").stderr
    assert len(web.requests()) == 1
    assert len(postern.json("status", "job")["targets"]) == 2


def test_a_docker_that_restarts_is_guarded_again(docker, runner, postern, wire):
    runner.must("postern job start")
    docker.stop_daemon()
    remove_cgroup(service := CGROUPS / "docker.service")
    service.mkdir()
    docker.start_daemon([*JOIN, service])
    assert docker.attempt("pull", f"{DENIED.v4}:5000/tool").returncode
    assert wire.packets(DENIED.v4) == []
    assert distinct(denials(postern), "addr", "comm") == {(DENIED.v4, "dockerd")}


@pytest.mark.parametrize("change, fault", [
    ("postern detach job", "was detached"),
    (f"postern grant job {DENIED.v4} --for 1s", "was widened"),
    ("postern reload job -p wide.yaml", "was widened"),
    ("postern reload job -p audit.yaml", "was widened"),
    ("postern reload job -p undenied.yaml", "was widened"),
    (f"umount {RUNC}", "was taken off runc"),
    ("postern reload job -p narrow.yaml", None),
])
def test_finish_fails_if_the_guard_was_weakened(runner, change, fault):
    first = {"allow": ["allowed.test", "v4.test"], "deny": ["*:25"]}
    for name, policy in {"first": first, "wide": {**first, "allow": ["denied.test"]},
                         "audit": {**first, "mode": "audit"}, "undenied": {**first, "deny": []},
                         "narrow": {"allow": ["v4.test"], "deny": ["*:25", "*:22"],
                                    "max_sent": "1MiB"}}.items():
        write(runner.workspace / f"{name}.yaml", policy)
    runner.must(f"postern job start -p first.yaml; sudo {change}")
    step = runner.run("sudo postern job finish")
    assert step.status == (1 if fault else 0)
    assert not fault or (fault in step.stderr and fault in step.summary)


def test_no_container_starts_once_the_guard_is_detached(docker, runner):
    runner.must("postern job start; sudo postern detach job")
    assert "run 'postern job finish'" in docker.attempt("run", IMAGE, "true").stderr
    assert runner.run("postern job finish").status == 1
    docker(*docker.run_words(guarded=False), "true")


def test_the_report_and_the_policy_to_keep(runner):
    runner.must("postern job start --audit --use python; curl -sS http://allowed.test/")
    step = runner.run("postern job finish --fail-on-deny --policy-out kept.yaml --html-out a.html")
    kept = runner.workspace / "kept.yaml"
    assert step.status == 3
    assert yaml.safe_load(kept.read_text()) == {"use": ["python"], "allow": ["allowed.test:80"]}
    assert "<code>allowed.test:80</code>" in (runner.workspace / "a.html").read_text()
    assert kept.stat().st_uid == runner.workspace.stat().st_uid
    for text in step.stdout, step.summary:
        assert "The policy to keep" in text and "      - allowed.test" in text
        assert "steps that keep sudo or Docker's socket" in text

    runner.must("postern job start -p kept.yaml; curl -sS http://allowed.test/")
    step = runner.run("postern job finish --fail-on-deny")
    assert step.status == 0 and "The policy to keep" not in step.stdout


def test_the_job_outlasts_its_daemon(docker, runner, own_postern, sudoers):
    sudoers("env_keep += POSTERN_DIR")
    runner.env["POSTERN_DIR"] = own_postern.env["POSTERN_DIR"]
    service = docker.probe(guarded=False)
    service.listen("0.0.0.0", 1, 7)
    runner.must(f"postern job start --timeout 1h; sudo postern grant job {ALLOWED.v4} --for 1h")
    os.kill(own_postern.daemon_pid(), 9)
    box = docker.probe(guarded=False)
    assert (box.tcp(docker.address(service.name, "bridge")), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    step = runner.run("postern job finish")
    assert step.status == 1 and "was widened" in step.stderr and DENIED.v4 in step.stdout


def test_finish_clears_up_after_a_start_that_was_killed(runner, postern):
    runner.must("postern job start")
    record = Path("/run/postern-job/job.json")
    write(record, {key: value for key, value in json.loads(record.read_text()).items()
                   if key != "id"})
    runner.must("postern job finish")
    assert "job" not in [each["name"] for each in postern.json("ls")["sandboxes"]]


def test_bad_use_changes_nothing(runner, postern, workload):
    for command, status, message in [
            ("job", 2, "say start or finish"), ("job finish", 1, "no job is guarded"),
            ("job start --allow 10.0.5.7/8", 2, "10.0.0.0/8"),
            ("job start now", 2, "not expected")]:
        step = runner.run(f"postern {command}")
        assert (step.status, message in step.stderr) == (status, True), step.stderr

    inner = workload(runner.cgroup / "inner")
    inner.attach()
    step = runner.run("postern job start")
    assert step.status == 1 and "overlaps the sandbox" in step.stderr
    assert not Path("/run/postern-job").exists()
    postern.json("detach", inner.name)

    runner.must("postern job start")
    step = runner.run("postern job start --audit")
    assert step.status == 1 and "already" in step.stderr
    assert postern.json("status", "job")["mode"] == "enforce"


def test_attached_containers_reach_each_other_by_rule(docker, postern):
    db = docker.probe("--network=backend", "--network-alias=db", guarded=False)
    app = docker.probe("--network=backend", guarded=False)
    for port in 7, 8:
        db.listen("0.0.0.0", 1, port)
    postern.json("attach", "--container", app.name, "--container", db.name, "--allow", "db:7")
    [address] = app.resolve("db")
    assert (app.tcp(address, 7), app.tcp(address, 8)) == ("ok", "EPERM")
    assert db.tcp(docker.address(app.name, "backend"), 9) == "EPERM"
    postern.json("detach", app.name)
    assert distinct(postern.logged(sandbox=app.name, verdict="deny"), "port") == {(8,), (9,)}
