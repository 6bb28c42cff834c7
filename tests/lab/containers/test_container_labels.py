"""The label postern.policy, copied labels, and what stays with a container."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from engines import IMAGE, make_tree, write
from harness import AS_USER
from lab.api import TOKEN
from lab.network import ALLOWED, DENIED
from lab.system import ROOT, sh, wait_for
from service import Daemon

STREAM = int(socket.SOCK_STREAM)
NARROW, WIDE = ({"allow": [f"{address}:7" for address in addresses]}
                for addresses in ([ALLOWED.v4], [ALLOWED.v4, DENIED.v4]))


@pytest.fixture(autouse=True)
def policies():
    write("/etc/postern/policies/narrow.yaml", NARROW)
    write("/etc/postern/policies/wide.yaml", WIDE)


@pytest.fixture
def first(client):
    """A command that prints how its connections to ALLOWED and DENIED went."""
    return [client("first.c"), ALLOWED.v4, DENIED.v4]


def label(name):
    return f"--label=postern.policy={name}"


def refusal(engine, *options, command=("true",), **how):
    done = engine.attempt(*engine.run_words("--rm", *options, **how), *command)
    assert done.returncode >= 125 and done.stdout == ""
    return done.stderr


def test_the_label_picks_the_policy(engine, postern, first, wire):
    write(engine.policy, WIDE)
    assert engine(*engine.run_words("--rm", "--name=brief", label("narrow")), *first) == "ok EPERM"
    [attach] = postern.logged(sandbox="brief", notice="attach")
    assert attach["labels"]["policy"] == "narrow" and attach["labels"]["image"].startswith(IMAGE)
    assert "policies/missing.yaml" in refusal(engine, label("missing"), command=first)
    assert wire.packets(DENIED.v4) == []


def test_an_image_never_chooses(either, first, wire):
    write(either.policy, WIDE)
    # The engines read this as "config" and "Labels".
    image = either.load_image("odd",
                              '"CONFIG": {"label\\u017f": {"postern.\\u0070olicy": "narrow"}}')
    assert "may not choose its policy" in refusal(either, command=first, image=image)
    assert wire.packets(ALLOWED.v4) == []
    words = either.run_words("--rm", label("narrow.yaml"), image=image)
    assert either(*words, *first) == "ok EPERM"

    # And they merge these.
    image = either.load_image("twice", '"config": {"Labels": {"postern.policy": "wide"}}, '
                                       '"config": {"Labels": {"other": "label"}}')
    assert "cannot tell whether the label" in refusal(either, command=first, image=image)
    assert wire.packets(DENIED.v4) == []


def test_the_label_comes_before_the_annotation(podman, first):
    words = podman.run_words("--rm", "--annotation=postern.policy=wide", label("narrow"))
    assert podman(*words, *first) == "ok EPERM"


def test_a_container_without_a_network_of_its_own(either, first, wire, tmp_path):
    write(either.policy, WIDE)
    owner = either.probe(label("wide"))
    covered = [f"--volume={write(tmp_path / name, '')}:/etc/{name}"
               for name in ("hostname", "hosts", "resolv.conf")]
    for options in [f"--network=container:{owner.name}"], ["--network=host", *covered]:
        assert either(*either.run_words("--rm", label("narrow"), *options), *first) == "ok EPERM"
    assert wire.packets(DENIED.v4) == []
    assert owner.tcp(DENIED.v4) == "ok"


def test_secrets_follow_the_label_and_then_the_kept_policy(wrapped, postern, tmp_path):
    def hiding(name):
        return {"allow": ["api.test"], "secrets": {name: {"to": "api.test"}}}

    def hidden(box):
        seen = box.eval("import os; dict(os.environ)")
        return [name for name in ("ONE", "TWO") if seen[name].startswith("postern_")]

    write("/etc/postern/policies/keyed.yaml", hiding("ONE"))
    box = wrapped.probe(label("keyed"), f"--env=ONE={TOKEN}", "--env=TWO=another-value")
    assert hidden(box) == ["ONE"]
    postern.json("reload", box.name, "-p", write(tmp_path / "two.yaml", hiding("TWO")),
                 env={"TWO": "another-value"})
    box.finish()
    wrapped.settle()
    assert hidden(wrapped.follow("start", "--attach", "--interactive", box.name)) == ["TWO"]


def test_attach_takes_the_label_and_a_kept_lockdown(either, postern, wire):
    box = either.probe(label("narrow"), "--label=team=a", "--label=private=b", guarded=False)
    sandbox = postern.attach("--container", box.name, "--copy-label=team", "--copy-label=absent")
    assert sandbox["labels"].keys() == {"container", "image", "policy", "team"}
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    postern.json("lockdown", "--label=team=a")
    postern.json("detach", box.name)

    wire.clear()
    assert postern.attach("--container", box.name, allow=[DENIED.v4])["state"] == "lockdown"
    assert box.tcp(DENIED.v4) == "EPERM" and wire.packets(DENIED.v4) == []
    postern.json("kept", "--lift", box.name)
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("EPERM", "ok")
    postern.json("detach", box.name)

    image = either.load_image("plain", '"config": {"Labels": {"postern.policy": "wide"}}')
    for name, options, how in ("stranger", [], {"image": image}), ("other", [label("wide")], {}):
        either(*either.run_words("--detach", "--stop-signal=KILL", f"--name={name}", *options,
                                 guarded=False, **how), "sleep", "300")
    assert "may not choose" in postern.cli("attach", "--container=stranger").stderr
    assert "different policies" in postern.cli("attach", "--container=other",
                                               "--container", box.name).stderr
    assert not postern.json("ls", "--label=policy=wide")["sandboxes"]
    either("kill", "stranger", "other")


def test_a_container_that_exits_on_a_lockdown_stays_locked_down(either, postern, first, wire):
    write(either.policy, NARROW)
    once = " ".join(map(str, first))
    either(*either.run_words("--detach", "--name=phoenix", "--restart=on-failure:2"), "sh", "-c",
           f"for i in $(busybox seq 600); do {once} | busybox grep ^ok >/dev/null || exit 1; "
           "sleep 0.1; done")
    wait_for(lambda: wire.packets(ALLOWED.v4), "its first connection")
    postern.json("lockdown", "phoenix")
    wire.clear()
    wait_for(lambda: postern.logged(sandbox="phoenix", notice="detach")[2:], "three lives", 60)
    assert [packet for packet in wire.packets(ALLOWED.v4) if packet.is_syn] == []
    assert len(postern.logged(sandbox="phoenix", notice="lockdown")) == 3

    either.settle()
    [row] = postern.json("kept")["containers"]
    assert (row["name"], row["lockdown"], row["running"]) == ("phoenix", True, False)
    assert postern.json("kept", "--lift", "phoenix") == {"containers": []}
    either("start", "phoenix")
    wait_for(lambda: any(packet.is_syn for packet in wire.packets(ALLOWED.v4)), "a connection")
    either("kill", "phoenix")


def test_what_is_kept_goes_with_the_container(either, postern, first, tmp_path):
    box = either.probe(label("wide"), "--label=team=a")
    api, file = Daemon(postern), write(tmp_path / "narrow.yaml", NARROW)

    def restart():
        nonlocal box
        box.finish()
        either.settle()
        box = either.follow("start", "--attach", "--interactive", name)
        return box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)

    name = box.name
    api.change(name, "reload", {"policy": {"deny": [ALLOWED.v4]}})
    postern.json("reload", name, "-p", file)
    assert restart() == ("EPERM", "EPERM")
    assert postern.json("status", name)["kept"] == {"lockdown": False, "policy": [str(file)]}
    box.finish()
    either.settle()
    file.unlink()
    assert "postern kept --drop-policy" in either.attempt("start", name).stderr
    postern.json("kept", "--drop-policy", "--label=team=a")
    assert restart() == ("ok", "ok")

    box.finish()
    assert postern.cli("kept", "--lockdown", name).stdout.split()[4:] == [
        name, "stopped", "yes", "-"]
    assert restart() == ("EPERM", "EPERM")
    assert list((ROOT / either.command).rglob("postern-lockdown"))
    either.clear()
    assert not list((ROOT / either.command).rglob("postern-lockdown"))


def test_a_lockdown_that_cannot_be_kept_holds_and_warns(postern, workload, tmp_path):
    work, api, folder = workload(), Daemon(postern), tmp_path / "gone"
    request = {"targets": [{"cgroup": str(work.path)}], "policy": NARROW, "name": "job"}
    assert api.request("POST", "/v1/sandboxes", {**request, "keep": ["relative"]})[0] == 400
    api.call("POST", "/sandboxes", {**request, "keep": [str(folder)]})
    box = work.probe()
    assert box.tcp(ALLOWED.v4) == "ok"
    assert "will not outlast the container's restart" in postern.cli("lockdown", "job").stderr
    assert box.tcp(ALLOWED.v4) == "EPERM" and postern.logged(sandbox="job", notice="keep-failed")
    folder.mkdir()
    assert postern.cli("lockdown", "job").stderr == ""
    assert "keeps" in postern.cli("status", "job").stdout


def test_podmans_service_names_with_a_search_list(podman):
    server = podman.probe("--network=backend", "--network-alias=db", guarded=False)
    server.listen("0.0.0.0", STREAM, 5432)
    podman.allow("db:5432")
    box = podman.probe("--network=backend", "--dns-search=corp.test")
    assert (box.tcp("db", 5432), box.tcp("db", 5433)) == ("ok", "EPERM")


def test_a_system_wide_hook_lets_rootless_podman_be(podman, tmp_path):
    """The lab's containers.conf names the hook. With one id, no helper has to map any."""
    tree = shutil.copytree(make_tree(), tmp_path / "tree", symlinks=True)
    storage = write(tmp_path / "storage.conf", '[storage]\ndriver = "vfs"\n'
                    f'graphroot = "{tmp_path}/data"\nrunroot = "{tmp_path}/run"\n')
    sh("chown", "-R", f"{AS_USER['user']}:{AS_USER['group']}", tmp_path)
    env = {**os.environ, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path),
           "CONTAINERS_STORAGE_CONF": str(storage)}

    def rootless(*words):
        return subprocess.run(["podman", *words], env=env, cwd=tmp_path, capture_output=True,
                              stdin=subprocess.DEVNULL, text=True, timeout=60, **AS_USER)

    def run(*options):
        return rootless("run", "--annotation=guarded=yes", "--network=none", *options,
                        "--volume=/usr:/usr:ro", "--rootfs", tree, "sh", "-c", "echo hello")

    try:
        free, named = run(), run(label("narrow"))
        assert (free.returncode, free.stdout) == (0, "hello\n"), free.stderr
        assert named.stdout == "" and "rootless container cannot be guarded" in named.stderr
    finally:
        rootless("rm", "--all", "--force")
        os.kill(int(next(Path(tmp_path).rglob("pause.pid")).read_text()), 9)
