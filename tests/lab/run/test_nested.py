"""`run --nested` and `run --watch`, for an ordinary user and for uid 0, and `run`'s warnings."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import AS_USER, PROBE, PYTHON, Sandbox, distinct
from lab.network import ALLOWED, DENIED
from lab.system import sh, wait_for
from lab.world import UID, USER

NARROW = f"allow: ['{ALLOWED.v4}']\n"
WIDE = f"allow: ['{ALLOWED.v4}', '{DENIED.v4}']\n"
REFUSED = "the command may have written"

# `rename` calls from a mount namespace in which neither name is a mount point.
HELPERS = """
    import ctypes, subprocess
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result):
        if result < 0:
            raise OSError(ctypes.get_errno(), "")

    def in_namespace(action):
        user, group = os.getuid(), os.getgid()
        if pid := os.fork():
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            return errno.errorcode.get(code, code) or "ok"
        try:
            checked(libc.unshare(0x10020000))  # CLONE_NEWUSER | CLONE_NEWNS
            for name, text in [("setgroups", "deny"), ("uid_map", f"0 {user} 1"),
                               ("gid_map", f"0 {group} 1")]:
                with open(f"/proc/self/{name}", "w") as file:
                    file.write(text)
            action()
            os._exit(0)
        except OSError as error:
            os._exit(error.errno)
        finally:
            os._exit(255)

    def rename(directory, old, new):
        fd = os.open(directory, os.O_PATH)

        def action():
            checked(libc.mount(b"none", b"/mnt", b"tmpfs", 0, None))
            os.chdir("/mnt")
            checked(libc.pivot_root(b".", b"."))
            checked(libc.umount2(b".", 2))  # MNT_DETACH
            os.rename(old, new, src_dir_fd=fd, dst_dir_fd=fd)
        return in_namespace(action)

    def write(path, text):
        with open(path, "w") as file:
            file.write(text)
        return "ok"

    def reach(path):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(path)
        return "ok"

    def shell(script):
        done = subprocess.run(script, shell=True, capture_output=True, text=True)
        return done.stdout.strip() if done.returncode == 0 else "failed"
"""


@pytest.fixture(params=[0, UID], ids=["root", "user"])
def uid(request):
    return request.param


@pytest.fixture
def work(tmp_path, uid):
    """The user's directory, with the policy conf/policy.yaml."""
    for name in "conf/sibling", "sibling":
        (tmp_path / "work" / name).mkdir(parents=True)
    (tmp_path / "work/conf/policy.yaml").write_text(NARROW)
    sh("chown", "-R", f"{uid}:{uid}", tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def inside(postern, uid, work):
    """A probe under `run`, with the helpers. `under` is a command that starts the probe."""
    def start(*options, instance=postern, under=(), policy="conf/policy.yaml", **how):
        box = instance._start(Sandbox, [*under, *PROBE], policy=work / policy, cwd=work,
                              options=["--user", uid, "--name", "box", *options], **how)
        assert box.readline() == "ready"
        box.eval(HELPERS)
        return box
    return start


def save_by_rename(path, text, uid):
    (draft := path.with_name("draft")).write_text(text)
    os.chown(draft, uid, uid)
    draft.rename(path)


def assert_narrow(box, wire):
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert wire.packets(ALLOWED.v4) and wire.packets(DENIED.v4) == []


def test_bubblewrap_needs_the_flag_and_the_summary_names_it(postern, uid):
    command = ["bwrap", "--ro-bind", "/", "/", "--unshare-all", "echo", "inner"]
    refused = postern.run(*command, options=["--user", uid])
    assert (refused.status, refused.stdout) == (1, "")
    assert refused.stderr.endswith("add: --nested\n")
    result = postern.run(*command, options=["--user", uid, "--nested"])
    assert (result.status, result.stdout, result.stderr) == (0, "inner\n", "")
    other = postern.run("unshare", "--user", "--net", "true", options=["--user", uid])
    assert (other.status, other.stderr) == (0, "")


def test_run_starts_under_another_seccomp_listener(binary):
    source = """if True:
        import ctypes, os, sys
        seccomp = ctypes.CDLL("libseccomp.so.2")
        seccomp.seccomp_init.restype = ctypes.c_void_p
        rules = ctypes.c_void_p(seccomp.seccomp_init(0x7fff0000))  # allow
        call = seccomp.seccomp_syscall_resolve_name(b"acct")
        assert seccomp.seccomp_rule_add(rules, 0x7fc00000, call, 0) == 0  # notify
        assert seccomp.seccomp_load(rules) == 0
        sys.exit(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))
    """
    script = "unshare --user echo user; unshare --user --mount --propagation unchanged echo mount"
    result = subprocess.run([PYTHON, "-c", source, binary, "run", "--", "sh", "-c", script],
                            capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "user\n"), result.stderr
    assert result.stderr == "unshare: unshare failed: Operation not permitted\n"


def test_the_policy_holds_inside_bubblewrap(inside, uid, work, wire, resolver):
    box = inside("--nested", allow=["allowed.test:7"], under=[
        "bwrap", "--ro-bind", "/", "/", "--bind", work, work, "--dev", "/dev",
        *(["--proc", "/proc"] if uid else []), "--unshare-all", "--share-net"])
    assert_narrow(box, wire)
    assert box.tcp("allowed.test") == "ok" and box.tcp("denied.test") != "ok"
    assert "denied.test" not in resolver.names()
    assert box.write("conf/policy.yaml", WIDE) == "EROFS"
    assert box.write("conf/other", WIDE) == "ok"
    assert box.eval("os.rename('conf/other', 'conf/policy.yaml')") == "EBUSY"
    assert (DENIED.v4,) in distinct(box.finish().denials, "addr")


def test_a_user_namespace_gives_no_way_out(inside, postern, uid, wire):
    box = inside("--nested")
    assert box.shell("grep CapEff /proc/self/status").endswith("00000000" if uid else "80000000")

    def as_inner_root(script):
        return box.shell(f"unshare -r --mount --net --pid --cgroup --fork sh -ec '{script}'")

    assert as_inner_root("mount -t tmpfs none /mnt; ip link set lo up; echo ok") == "ok"
    for script in ["mount -t bpf none /mnt", "mount -t sysfs none /mnt; test -w /mnt/kernel",
                   "mount -t proc none /mnt; test -w /mnt/sys/kernel/core_pattern",
                   f"umount -l {postern.state}", f"mount --bind {postern.state.parent} /mnt",
                   "mount -o remount,bind,rw conf/policy.yaml", "ip tuntap add mode tap",
                   f"mount --rbind {postern.state.parent} /mnt; test -e /mnt/postern/postern.sock",
                   f"{PYTHON} -Sc \"import _socket; _socket.socket(17, 3)\""]:  # AF_PACKET
        assert as_inner_root(script) == "failed", script
    assert as_inner_root("mount -t cgroup2 none /mnt; find /mnt -type d") == "/mnt"
    if not uid:  # it can make cgroups below its own, where the hooks apply too
        assert as_inner_root("mount -t cgroup2 none /mnt; mkdir /mnt/below") == ""
        (box.cgroup() / "below/cgroup.procs").write_text(str(box.pid()))
    assert_narrow(box, wire)


def test_hidden_and_host_files_cannot_be_moved_into_view(inside, postern, uid, work):
    (work / "run/sibling").mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(path := str(work / "run/engine.sock"))
        engine.listen()
        sh("chown", "-R", f"{uid}:{uid}", work)
        box = inside("--nested", env={"DOCKER_HOST": f"unix://{path}"})
        for directory, name in ("run", "engine.sock"), (".", "run"):
            assert box.rename(directory, name, "sibling/moved") == "EXDEV"
            assert box.rename(directory, name, "moved") == "EROFS"
        assert box.reach(path) != "ok"
    assert box.rename("conf", "policy.yaml", "sibling/moved") == "ok"
    assert box.write("sibling/file", "") == "ok"
    for directory, name in ("/etc", "hosts"), ("/etc", "resolv.conf"), ("/run", "postern"):
        assert box.rename(directory, name, "moved") == ("EACCES" if uid else "EROFS")
    assert box.eval("bool(os.statvfs('/').f_flag & os.ST_RDONLY)") == (uid == 0)
    assert f"--nested makes {work} read-only" in box.finish().stderr


def test_root_is_refused_where_it_could_mount_proc(postern, tmp_path):
    (buried := tmp_path / "cover/proc").mkdir(parents=True)
    sh("mount", "-t", "proc", "proc", buried)
    sh("mount", "-t", "tmpfs", "none", buried.parent)
    try:
        result = postern.run("echo", "ran", options=["--nested"])
        assert (result.status, result.stdout) == (125, "") and "--user" in result.stderr
        assert postern.run("echo", "ran", options=["--nested", "--user", USER]).stdout == "ran\n"
    finally:
        sh("umount", buried.parent)
        sh("umount", buried)


def replace(box, policy):
    assert box.write("conf/new", WIDE) == box.rename("conf", "new", policy.name) == "ok"


# Some kernels let the command write what it has moved, through an earlier bind mount of the new
# place, and others refuse. So these two make that write from outside.
def move_and_back(box, policy):
    assert box.rename("conf", policy.name, "sibling/moved") == "ok"
    (policy.parent / "sibling/moved").write_text(WIDE)
    assert box.rename("conf", "sibling/moved", policy.name) == "ok"


def move_directory_and_back(box, policy):
    assert box.rename(".", "conf", "sibling/moved") == "ok"
    (policy.parent.parent / "sibling/moved" / policy.name).write_text(WIDE)
    assert box.rename(".", "sibling/moved", "conf") == "ok"


@pytest.mark.parametrize("uid, tamper", [(0, replace), (UID, replace), (UID, move_and_back),
                                         (UID, move_directory_and_back)])
def test_no_reload_takes_what_the_command_wrote(inside, postern, work, wire, tamper):
    box, policy = inside("--nested"), work / "conf/policy.yaml"
    policy.write_text(NARROW + "deny: [other.test]\n")
    assert postern.json("reload", "box")["added"] == ["deny other.test"]
    tamper(box, policy)
    assert policy.read_text() == WIDE
    for words in [], ["-p", policy]:
        result = postern.cli("reload", "box", *words)
        assert result.status == 2 and f"{REFUSED} {policy}" in result.stderr
    assert_narrow(box, wire)
    postern.json("reload", "box", "-p", "-", input=WIDE)
    assert box.tcp(DENIED.v4) == "ok"
    assert box.finish().stderr.splitlines()[-1].startswith(f"postern: {REFUSED} {policy}")


@pytest.mark.parametrize("uid", [UID])
def test_the_refusal_outlives_the_daemon(inside, own_postern, work, uid, wire):
    box = inside("--nested", "--watch", instance=own_postern)
    os.kill(first := own_postern.daemon_pid(), signal.SIGKILL)
    wait_for(lambda: own_postern.daemon_pid() not in (None, first), "the next daemon")
    save_by_rename(work / "conf/policy.yaml", NARROW + "deny: [other.test]\n", uid)
    wait_for(lambda: own_postern.logged(notice="reload"), "the reload")

    move_directory_and_back(box, work / "conf/policy.yaml")
    wait_for(lambda: f"not reloaded: {REFUSED}" in box.stderr(), "run to say so")
    os.kill(second := own_postern.daemon_pid(), signal.SIGKILL)
    wait_for(lambda: own_postern.daemon_pid() not in (None, second), "the next daemon")
    assert REFUSED in own_postern.cli("reload", "box").stderr
    failed = len(own_postern.logged(notice="reload-failed"))
    os.kill(own_postern.daemon_pid(), signal.SIGHUP)
    wait_for(lambda: len(own_postern.logged(notice="reload-failed")) > failed, "SIGHUP's reload")
    assert_narrow(box, wire)


def test_watch_follows_a_save_by_rename_and_keeps_the_file_read_only(inside, work, uid, wire):
    box, policy = inside("--watch"), work / "conf/policy.yaml"
    assert_narrow(box, wire)
    save_by_rename(policy, WIDE, uid)
    assert box.write(str(policy), "") == box.write("conf/draft", "") == "EROFS"
    assert box.write("file", "") == "ok"
    wait_for(lambda: box.tcp(DENIED.v4) == "ok", "the reload")
    assert "warning" not in box.finish().stderr


@pytest.mark.parametrize("uid", [UID])
def test_watch_takes_no_file_that_the_command_can_write(inside, postern, work, uid, wire):
    (policy := work / "policy.yaml").write_text("allow: []\n")
    box = inside("--watch", policy="policy.yaml")
    assert "only if it is saved in place" in box.stderr()
    policy.write_text(NARROW)
    wait_for(lambda: box.tcp(ALLOWED.v4) == "ok", "the reload")

    assert box.write("used.yaml", WIDE) == "ok"
    policy.write_text("use: [./used.yaml]\n")
    assert f"{REFUSED} {work}/used.yaml" in postern.cli("reload", "box").stderr
    save_by_rename(policy, NARROW, uid)
    assert box.write("policy.yaml", WIDE) == "ok"
    wait_for(lambda: f"{REFUSED} {policy}" in box.stderr(), "run to say so")
    assert_narrow(box, wire)


def test_watch_needs_a_file_with_one_name(postern, tmp_path):
    result = postern.run("true", allow=[ALLOWED.v4], options=["--watch"])
    assert result.status == 2 and "-p" in result.stderr
    (policy := tmp_path / "policy.yaml").write_text(NARROW)
    os.link(policy, tmp_path / "twin")
    result = postern.run("true", policy=policy, options=["--watch"])
    assert result.status == 2 and "hard links" in result.stderr


def test_a_policy_in_a_git_work_tree_gets_a_warning(postern, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (policy := tree / "policy.yaml").write_text(NARROW)
    (copy := tmp_path / "copy.yaml").write_text(NARROW)
    (link := tmp_path / "link.yaml").symlink_to(policy)
    git = ["git", "-C", tree, "-c", "user.name=lab", "-c", "user.email=lab@lab.test"]
    sh(*git, "init", "-q")
    sh(*git, "add", ".")
    sh(*git, "commit", "-qm", "first")
    policy.write_text(WIDE)
    checkout = [*git, "checkout", "-q", "--", "policy.yaml"]
    for path in policy, link:
        result = postern.run(*checkout, policy=path)
        warning, failure = result.stderr.split("\n", 1)
        assert f"{policy} is in the git work tree {tree}" in warning
        assert "Device or resource busy" in warning and "Device or resource busy" in failure
    result = postern.run(*checkout, policy=Path("..", copy.name), cwd=tree)
    assert (result.status, result.stderr, policy.read_text()) == (0, "", NARROW)


def test_becoming_root_through_sudo_gets_a_warning(binary, postern, sudoers):
    def run(*words):
        result = subprocess.run([*words, "--", "id", "-u"], capture_output=True, text=True,
                                timeout=60, cwd="/", check=True, **AS_USER)
        return int(result.stdout), result.stderr

    sudoers()
    user, warning = run("sudo", binary, "run")
    assert user == 0 and "runs as uid 0" in warning
    assert run("sudo", binary, "run", "--user", "root") == (0, "")
    assert run(binary, "run") == (UID, "")
