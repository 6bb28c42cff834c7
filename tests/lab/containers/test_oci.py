"""`oci-runtime` and `oci-hook` with runc alone, called as an engine would call them."""

import json
import os
import signal
import subprocess
import tempfile

import pytest

from engines import Bundle, write
from harness import CRASH, PROBE, Running, Sandbox, total
from lab.network import ALLOWED, DENIED
from lab.system import Namespace, sh

POLICIES = "/etc/postern/policies"


class Runc:
    """The wrapped runtime. Its containers keep its descriptors, so those are files, not pipes."""

    def __init__(self, postern, home):
        self.bare = ["runc", "--root", str(home / "runc")]
        self.policy = write(home / "policy.yaml", {"allow": [f"{ALLOWED.v4}:7"]})
        self.words = [postern.binary, "oci-runtime", "-p", self.policy, "--", *self.bare]
        self.output = home / "output"

    def __call__(self, *words, bare=False):
        with self.output.open("a") as output, tempfile.TemporaryFile("w+") as errors:
            status = subprocess.call([*(self.bare if bare else self.words), *words], timeout=60,
                                     stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
            errors.seek(0)
            self.stderr = errors.read()
        assert not CRASH.search(self.stderr), self.stderr
        return status

    def containers(self):
        return sh(*self.bare, "list", "--quiet").split()

    def lines(self):
        return self.output.read_text().splitlines()


@pytest.fixture
def runc(postern, tmp_path):
    runtime = Runc(postern, tmp_path)
    yield runtime
    for each in runtime.containers():
        runtime("delete", "--force", each)


@pytest.fixture
def first(client, tmp_path):
    """Makes bundles whose first acts are a denied and an allowed connection."""
    return lambda **how: Bundle(tmp_path, [client("first.c"), ALLOWED.v4, DENIED.v4], **how)


@pytest.fixture
def netns():
    space = Namespace("container")
    yield space
    subprocess.run(["ip", "link", "delete", "outer"], capture_output=True)
    space.remove()


def plug_in(space):
    sh("ip", "-batch", "-", stdin=f"""
        link add outer type veth peer name inner netns {space.name}
        address add 10.0.9.1/24 dev outer
        link set outer up""")
    space.sh("ip", "-batch", "-", stdin="""
        address add 10.0.9.2/24 dev inner
        link set inner up
        route add default via 10.0.9.1""")


def sandboxes(postern):
    return [each for each in postern.json("ls")["sandboxes"]
            if "container" in each.get("labels", {})]


def test_two_hundred_starts_are_never_unguarded_nor_wrongly_denied(runc, first, postern, wire):
    bundles = [first(), first()]
    for _ in range(100):
        lives = [Running([*runc.words, "run", "--bundle", each.path, each.id]) for each in bundles]
        for life in lives:
            assert (life.stop(), life.result.status, life.result.stdout) == ("", 0, "ok EPERM\n")
    assert wire.packets(DENIED.v4) == []
    assert total(postern.logged(verdict="deny")) == 200
    assert sandboxes(postern) == [] and runc.containers() == []


def test_a_veth_made_between_create_and_start_is_hooked(runc, postern, netns, tmp_path):
    bundle = Bundle(tmp_path, ["sleep", "60"], netns=netns)
    assert runc("create", f"--bundle={bundle.path}", bundle.id) == 0
    assert postern.json("status", bundle.id)["targets"] == [{"cgroup": str(bundle.cgroup)}]
    plug_in(netns)
    assert runc("start", bundle.id) == 0
    status = postern.json("status", bundle.id)
    assert [target.get("link") for target in status["targets"]] == [None, "outer"]
    assert status["coverage"] == "full"

    assert runc("delete", bundle.id) == 1, "runc does not delete what is running"
    assert len(sandboxes(postern)) == 1
    assert runc("delete", "--force", bundle.id) == 0
    assert sandboxes(postern) == []


@pytest.mark.parametrize("how", ["created-bare", "detached"])
def test_a_start_without_a_sandbox_is_refused(how, runc, first, postern, wire):
    bundle = first()
    assert runc("create", "-b", bundle.path, bundle.id, bare=how == "created-bare") == 0
    if how == "detached":
        postern.json("detach", bundle.id)
    assert runc("start", bundle.id) == 1
    assert "has no sandbox" in runc.stderr
    assert (runc.containers(), runc.lines(), wire.packets()) == ([], [], [])


@pytest.mark.parametrize("form", ["json", "text"])
def test_an_error_reaches_the_log_and_deletes_the_container(form, runc, first, tmp_path):
    bundle, log = first(), tmp_path / "log"
    runc.policy.unlink()
    assert runc("--log", log, f"--log-format={form}", "create", "-b", bundle.path, bundle.id) == 2
    [line] = log.read_text().splitlines()
    if form == "json":
        assert json.loads(line)["level"] == "error"
        assert json.loads(line)["msg"] == runc.stderr.strip()
    else:
        assert f"level=error msg={json.dumps(runc.stderr.strip())}" in line
    assert "policy.yaml" in runc.stderr
    assert runc.containers() == [] and not bundle.cgroup.exists()


def test_cruns_log_has_a_scheme(postern, first, tmp_path):
    bundle, logs = first(), tmp_path / "logs"
    logs.mkdir()
    for log in f"file:{logs}/log", "journald:crun", "syslog:crun":
        result = postern.cli("oci-runtime", "-p", "missing.yaml", "--", "crun", "--log", log,
                             "create", "-b", bundle.path, bundle.id, cwd=logs)
        assert result.status == 2 and "cannot write" not in result.stderr
    assert os.listdir(logs) == ["log"] and "missing.yaml" in (logs / "log").read_text()


def test_the_annotation_is_a_plain_name(runc, first):
    write(f"{POLICIES}/other.yaml", {"allow": [f"{DENIED.v4}:7"]})
    write("/etc/postern/outside.yaml", {"allow": [f"{DENIED.v4}:7"]})

    def run(name):
        bundle = first(annotations={"postern.policy": name})
        return runc("run", "-b", bundle.path, bundle.id)

    for name in "../outside", "../outside.yaml", f"{POLICIES}/other.yaml", "..", "":
        assert run(name) == 2 and "plain name" in runc.stderr
    assert run("missing") == 2 and "missing.yaml" in runc.stderr
    assert (runc.lines(), runc.containers()) == ([], [])
    assert (run("other"), run("other.yaml")) == (0, 0)
    assert runc.lines() == ["EPERM ok"] * 2


def test_run_passes_on_descriptors_signals_and_the_status(runc, tmp_path):
    script = 'trap "exit 7" TERM; echo "$LISTEN_FDS" >&3; echo b >&4; echo ready; sleep 60 & wait'
    bundle = Bundle(tmp_path, ["sh", "-c", script])
    prelude = f'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3>{tmp_path}/3 4>{tmp_path}/4'
    running = Running(["sh", "-c", prelude, "-", *runc.words, "run", "--preserve-fds", "1",
                       "-b", bundle.path, bundle.id])
    assert running.readline() == "ready"
    running.process.send_signal(signal.SIGTERM)
    assert (running.stop(), running.result.status) == ("", 7)
    assert [(tmp_path / name).read_text() for name in "34"] == ["1\n", "b\n"]
    assert runc.containers() == []


WITH_HELPER = """#!/bin/sh
case " $* " in
*" create "*) sleep 60 >/dev/null 2>&1 & echo $! >"$0.pid" ;;
*" delete "*)
    helper=$(cat "$0.pid") && kill "$helper"
    timeout 20 sh -c "while [ -e /proc/$helper ]; do sleep 0.01; done" || exit 1 ;;
esac
exec runc "$@"
"""


def test_run_reaps_the_helpers_that_the_runtime_waits_for(runc, first, postern, tmp_path):
    runtime, bundle = write(tmp_path / "runtime", WITH_HELPER), first()
    runtime.chmod(0o755)
    runc.words[runc.words.index("runc")] = runtime
    assert (runc("run", "-b", bundle.path, bundle.id), runc.stderr) == (0, "")
    assert (runc.lines(), runc.containers(), sandboxes(postern)) == (["ok EPERM"], [], [])


def test_a_detached_run_and_an_exec_are_guarded(runc, postern, tmp_path):
    bundle, pid_file = Bundle(tmp_path, ["sleep", "60"]), tmp_path / "pid"
    assert runc("run", "-d", bundle.id, "--pid-file", pid_file, "--bundle", bundle.path) == 0
    assert pid_file.read_text() == (bundle.cgroup / "cgroup.procs").read_text().strip()
    box = Sandbox([*runc.words, "exec", bundle.id, *PROBE])
    assert box.readline() == "ready"
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    box.stop()


def test_what_cannot_be_guarded_is_refused_and_the_rest_passes(runc, first, postern):
    bundle = first()
    assert runc("restore", "--bundle", bundle.path, bundle.id) == 1
    assert "before it is guarded" in runc.stderr
    assert runc("--debug", "do", "true") == 2 and "cannot guard" in runc.stderr
    assert runc("create", "--new-option", "value", bundle.id) == 2
    assert (runc("--version"), runc("create", "--help"), runc("list")) == (0, 0, 0)
    assert runc.lines()[0].startswith("runc version")
    missing = postern.cli("oci-runtime", "--", "no-such-runtime", "create", "x")
    assert missing.status == 1 and "cannot run no-such-runtime" in missing.stderr


def test_runscs_global_options_do_not_hide_the_verb(postern):
    """`echo` shows each call. Its answer to `state` is no state, so the container is deleted."""
    options = ["-platform", "ptrace", "--debug-command", "state", "--debug", "--root=start"]
    words = [*options, "run", "-detach", "-bundle", ".", "x"]
    result = postern.cli("oci-runtime", "--", "echo", *words)
    assert result.stdout.split() == [*options, "create", "-bundle", ".", "x"]
    assert result.status == 1 and "did not answer in JSON" in result.stderr


def test_the_hook_refuses_a_container_that_started_without_it(runc, postern, tmp_path):
    bundle = Bundle(tmp_path, ["sleep", "60"])
    assert runc("run", "--detach", "-b", bundle.path, bundle.id, bare=True) == 0
    late = postern.cli("oci-hook", input=sh(*runc.bare, "state", bundle.id))
    assert late.status == 1 and "createRuntime" in late.stderr
    assert postern.cli("oci-hook", input="{").status == 2
    assert sandboxes(postern) == []


def test_the_engines_own_cgroup_is_never_guarded(postern, first):
    bundle = first()
    state = {"id": bundle.id, "status": "creating", "pid": os.getpid(), "bundle": str(bundle.path)}
    result = postern.cli("oci-hook", input=json.dumps(state))
    assert result.status == 2 and "with its runtime" in result.stderr
    assert sandboxes(postern) == []
