"""The confinement of `run`, for an ordinary user and for uid 0.

Each probe also runs outside `run`, to show that it would have worked.
"""

import errno
import os
import shutil
import socket
import stat
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from harness import PROBE, Sandbox
from lab.network import ALLOWED, DENIED
from lab.system import sh
from lab.world import UID, USER

HELPERS = """
    import ctypes, fcntl, subprocess, termios
    libc = ctypes.CDLL(None, use_errno=True)
    libseccomp = ctypes.CDLL("libseccomp.so.2")

    def call(name, *arguments):
        number = libseccomp.seccomp_syscall_resolve_name(name.encode())
        if libc.syscall(number, *map(ctypes.c_long, [*arguments, 0, 0, 0])) < 0:
            raise OSError(ctypes.get_errno(), name)
        return "ok"

    def status(field):
        return dict(line.split(":") for line in open("/proc/self/status"))[field].strip()

    def reach(path):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(path)
        return "ok"

    def writable(path):
        os.close(os.open(path, os.O_WRONLY))
        return "ok"

    def movable(path):
        os.rename(path, path + ".moved")
        os.rename(path + ".moved", path)
        return "ok"

    def shell(script):
        done = subprocess.run(script, shell=True, capture_output=True, text=True)
        return done.stdout.strip() if done.returncode == 0 else "failed"
"""


@pytest.fixture(params=[0, UID], ids=["root", "user"])
def uid(request):
    return request.param


@pytest.fixture
def inside(postern, uid):
    def start(instance=postern, options=(), **how):
        box = instance.sandbox(options=[*(["--user", USER] if uid else []), *options], **how)
        box.eval(HELPERS)
        return box
    return start


@pytest.fixture
def outside(uid):
    with ExitStack() as stack:
        def start(user=uid, **how):
            box = Sandbox(PROBE, user=user, cwd="/", **how)
            stack.callback(box.stop)
            assert box.readline() == "ready"
            box.eval(HELPERS)
            return box
        yield start


@pytest.fixture
def work(tmp_path, uid):
    """A directory that the user owns, inside another."""
    (tmp_path / "work").mkdir()
    for path in tmp_path, tmp_path / "work":
        os.chown(path, uid, uid)
    return tmp_path / "work"


@contextmanager
def mounted(point, *source):
    point.mkdir(exist_ok=True)
    sh("mount", *source, point)
    try:
        yield point
    finally:
        sh("umount", point)


def hang_up_on_callers(server):
    """Until it is shut down. glibc would wait five seconds for each answer of a silent nscd."""
    with suppress(OSError):
        while True:
            server.accept()[0].close()


@contextmanager
def listening(path):
    """A socket that anyone can reach, and that hangs up. The directories made for it go with it."""
    made = [parent for parent in Path(path).parents if not parent.exists()]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        os.chmod(path, 0o777)
        server.listen()
        porter = threading.Thread(target=hang_up_on_callers, args=[server])
        porter.start()
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)
            porter.join()
            os.unlink(path)
            for directory in made:
                directory.rmdir()


def test_no_capabilities_and_no_way_to_gain_them(inside, outside, uid, tmp_path):
    setuid = shutil.copy("/usr/bin/id", tmp_path)
    os.chmod(setuid, 0o4755)
    box, control = inside(), outside()
    for field in "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb":
        assert int(box.status(field), 16) == 0
    assert box.status("NoNewPrivs") == "1"
    assert box.eval("libc.prctl(27)") & 0b11 == 0b11  # PR_GET_SECUREBITS: NOROOT, locked
    assert box.shell("grep -c 'CapEff:.0*$' /proc/self/status") == "1"
    assert (box.shell(f"{setuid} -u"), control.shell(f"{setuid} -u")) == (str(uid), "0")
    assert int(control.status("CapBnd"), 16) != 0


def test_other_processes_are_out_of_reach(inside, outside):
    box, control, neighbour = inside(), outside(), outside()
    signal = f"os.kill({neighbour.process.pid}, 0)"
    assert (box.eval(signal), control.eval(signal)) == ("ESRCH", None)
    assert box.eval("sorted(p for p in os.listdir('/proc') if p.isdigit())") == ["1", "2"]
    assert box.eval("open('/proc/1/mem')") == "EACCES"
    assert box.eval("os.listdir('/proc/1/root')") == "EACCES"
    assert box.eval("os.kill(1, 9)") is None
    assert box.eval("os.getppid()") == 1


def test_the_cgroup_cannot_be_left(inside, outside, uid, tmp_path):
    with mounted(tmp_path / "second tree", "--bind", "/sys/fs/cgroup") as second:
        (other := second / "other").mkdir()
        os.chown(other / "cgroup.procs", uid, uid)
        try:
            box, control = inside(), outside()
            for path in f"{other}/cgroup.procs", "/sys/fs/cgroup/other/cgroup.procs":
                assert (box.writable(path), control.writable(path)) == ("ENOENT", "ok")
            assert box.eval("os.mkdir('/sys/fs/cgroup/child')") == "EROFS"
            assert box.shell("grep ^0: /proc/self/cgroup") == "0::/"
            assert box.shell("head -2 /sys/fs/cgroup/cgroup.procs").split() == ["1", "2"]
        finally:
            other.rmdir()


def test_system_calls_that_lead_out_are_refused(inside, outside):
    """The arguments are bad on purpose: where a call is let through, it does nothing."""
    box, control = inside(), outside(user=0)
    for call, refusal in [(("bpf", -1, 0, 0), "EPERM"),
                          (("setns", -1, 0), "EPERM"),
                          (("open_by_handle_at", -1, 0, 0), "EPERM"),
                          (("clone3", 0, 0), "ENOSYS"),
                          (("ioctl", -1, 0x5412, 0), "EPERM"),  # TIOCSTI
                          (("ioctl", -1, 0x5412 | 1 << 32, 0), "EPERM"),
                          (("ioctl", -1, 0x541C, 0), "EPERM")]:  # TIOCLINUX
        assert box.call(*call) == refusal, call
        assert control.call(*call) in ("EINVAL", "EBADF", "EFAULT"), call
    assert box.call("io_uring_setup", 0, 0) == box.call("request_key", 0, 0, 0, 0) == "ENOSYS"
    assert box.call("ioctl", -1, 0x5401, 0) == "EBADF"


def test_only_families_that_are_judged_or_local_can_be_opened(inside, outside):
    box = inside()
    for family in socket.AF_PACKET, socket.AF_VSOCK, socket.AF_PACKET | 1 << 32:
        assert box.call("socket", int(family), int(socket.SOCK_DGRAM), 0) == "EAFNOSUPPORT"
    for family in socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK:
        assert box.call("socket", int(family), int(socket.SOCK_DGRAM), 0) == "ok"
    assert outside(user=0).call("socket", int(socket.AF_PACKET), int(socket.SOCK_DGRAM), 0) == "ok"


def test_threads_and_user_namespaces_work_but_mounts_stay(inside, outside):
    box = inside()
    assert box.tcp("127.0.0.1", box.listen("127.0.0.1")) == "ok"
    assert box.shell("unshare --user --net --pid --fork echo ok") == "ok"
    assert box.shell("unshare --user --mount --propagation unchanged echo ok") == "failed"
    assert box.shell("umount --lazy /proc") == "failed"
    assert outside(user=0).shell("unshare --user --mount --propagation unchanged echo ok") == "ok"


def test_kernel_settings_are_read_only(inside, outside):
    box, control = inside(), outside()
    for path in "/proc/sys/kernel/core_pattern", "/proc/irq", "/sys/kernel", "/sys/class/net":
        read_only = f"bool(os.statvfs({path!r}).f_flag & os.ST_RDONLY)"
        assert (box.eval(read_only), control.eval(read_only)) == (True, False), path
    assert box.shell("cat /proc/sys/kernel/hostname") == "lab"
    assert box.writable("/proc/self/oom_score_adj") == "ok"


def test_other_kernel_file_systems_are_hidden(inside, outside, tmp_path):
    with mounted(tmp_path / "bpf", "-t", "bpf", "bpf") as pins, \
            mounted(tmp_path / "proc", "-t", "proc", "proc") as processes:
        (pins / "pinned").mkdir()
        box, control = inside(), outside(user=0)
        for path in str(pins), str(processes), "/sys/fs/bpf":
            assert box.eval(f"os.listdir({path!r})") == []
            assert control.eval(f"os.listdir({path!r})") != []


@pytest.mark.parametrize("uid", [0])
def test_root_has_only_harmless_devices(inside, outside, tmp_path):
    os.mknod(node := str(tmp_path / "node"), stat.S_IFCHR | 0o600, os.stat("/dev/null").st_rdev)
    box = inside()
    assert (box.writable(node), outside().writable(node)) == ("EACCES", "ok")
    assert box.shell("find /dev -type b -o -name mem -o -name port -o -name tun") == ""
    assert box.shell("head -c 3 /dev/urandom | wc -c 2>/dev/null") == "3"
    assert box.eval("os.ttyname(os.openpty()[1])").startswith("/dev/pts/")


@pytest.mark.parametrize("moved", [False, True], ids=["default", "POSTERN_DIR"])
def test_posterns_own_things_are_hidden(inside, outside, postern, own_postern, moved):
    instance = own_postern if moved else postern
    box, control = inside(instance), outside(user=0)
    for path in str(instance.socket), str(postern.socket):
        assert (box.reach(path), control.reach(path)) == ("ENOENT", "ok")
    for path in instance.logs / "events.jsonl", instance.pins:
        exists = f"os.path.exists({str(path)!r})"
        assert (box.eval(exists), control.eval(exists)) == (False, True), path
    assert box.movable(str(instance.state)) in ("EBUSY", "EACCES")
    assert box.shell(f"touch {instance.state}/planted") == "failed"


def test_the_hosts_services_are_hidden(inside, outside, tmp_path):
    named = str(tmp_path / "engine.sock")
    unrelated = str(tmp_path / "agent.sock")
    hidden = [named, "/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve",
              "/run/dbus/system_bus_socket", f"/run/user/{UID}/bus", "/run/systemd/private",
              f"/run/user/{UID}/systemd/private", "/run/docker.sock", "/run/podman/podman.sock",
              "/run/containerd/containerd.sock", f"/run/user/{UID}/podman/podman.sock"]
    with ExitStack() as stack:
        for path in unrelated, *hidden:
            stack.enter_context(listening(path))
        box, control = inside(env={"DOCKER_HOST": f"unix://{named}"}), outside()
        for path in hidden:
            assert box.reach(path) in ("ENOENT", "ECONNREFUSED", "EROFS"), path
            assert control.reach(path) == "ok", path
        assert box.reach(unrelated) == "ok"


def test_an_abstract_session_bus_is_hidden_or_stops_the_run(postern, outside, uid):
    with socket.socket(socket.AF_UNIX) as bus:
        bus.bind("\0lab-bus")
        bus.listen()
        assert outside().reach("\0lab-bus") == "ok"
        result = postern.python(
            "import socket; print(socket.socket(socket.AF_UNIX).connect_ex('\\0lab-bus'))",
            options=["--user", uid], env={"DBUS_SESSION_BUS_ADDRESS": "unix:abstract=lab-bus"})
    if outside().eval("libc.syscall(444, None, 0, 1)") >= 6:  # the version of Landlock
        assert (result.status, result.stdout) == (0, f"{errno.EPERM}\n")
    else:
        assert (result.status, result.stdout) == (125, "") and "Landlock" in result.stderr


def test_resolv_conf_may_link_into_a_hidden_directory(inside, own_postern):
    link, target = Path("/etc/resolv.conf"), Path("/run/systemd/resolve/stub-resolv.conf")
    with listening(varlink := "/run/systemd/resolve/io.systemd.Resolve"):
        target.write_text(text := link.read_text())
        link.unlink()
        link.symlink_to(f"..{target}")
        try:
            box = inside(own_postern, allow=["allowed.test:7"])
            assert box.eval("open('/etc/resolv.conf').read()") == text
            assert box.tcp("allowed.test") == "ok"
            assert box.reach(varlink) == "ENOENT"
            assert box.writable(str(link)) in ("EROFS", "EACCES")
            assert box.movable(str(link)) in ("EBUSY", "EACCES")
        finally:
            link.unlink()
            link.write_text(text)
            target.unlink()


def test_inherited_sockets_and_directories_are_closed(inside, outside, wire, tmp_path):
    with socket.create_connection((DENIED.v4, 7)) as network, ExitStack() as stack:
        local = [stack.enter_context(end).fileno() for end in socket.socketpair()]
        pipe, directory = os.pipe(), os.open(tmp_path, os.O_RDONLY)
        for fd in *pipe, directory:
            stack.callback(os.close, fd)
        fds = [network.fileno(), directory, *local, *pipe]
        box = inside(pass_fds=fds, allow=[ALLOWED.v4])
        assert box.eval(f"os.write({fds[0]}, b'smuggled')") == "EBADF"
        assert box.eval(f"os.fstat({directory})") == "EBADF"
        assert box.eval(f"[fd for fd in range(3, 99) if attempt(os.fstat, fd) != 'EBADF']"
                        f" == {sorted(fds[2:])}")
        assert box.tcp(ALLOWED.v4) == "ok"
        assert outside(pass_fds=fds).eval(f"os.write({fds[0]}, b'control')") == 7
        assert network.recv(100).endswith(b"control")
        assert not wire.carried(b"smuggled")


def test_policy_files_cannot_be_changed_or_swapped(inside, outside, work, uid):
    (work / "real").mkdir()
    (work / "real/policy.yaml").write_text(f"use: [{work}/base.yaml]\n")
    (work / "base.yaml").write_text("allow: [allowed.test]\n")
    (work / "link").symlink_to("real")
    sh("chown", "-R", uid, work)
    with mounted(work.parent / "alias", "--bind", work) as alias:
        box, control = inside(policy=work / "link/policy.yaml", cwd=work), outside()
        files = [str(top / name) for top in (work, alias)
                 for name in ("real/policy.yaml", "base.yaml")]
        for path in files:
            assert (box.writable(path), control.writable(path)) == ("EROFS", "ok"), path
        for path in *files, f"{work}/link", f"{work}/real", f"{alias}/real", str(work):
            assert box.movable(path) == "EBUSY", path
        assert box.eval("os.link('base.yaml', 'twin')") in ("EXDEV", "EPERM")
        assert box.shell("ln -sfn /tmp link") == box.shell("rm base.yaml") == "failed"
        assert box.eval("""
            open("draft", "w").close()
            os.rename("draft", "real/draft")
            os.rename("real/draft", "../draft")
            open("link/policy.yaml").read(4)
        """) == "use:"
        for path in *files, f"{work}/link", f"{work}/real", str(work):
            assert control.movable(path) == "ok", path


def test_the_log_cannot_be_tampered_with(inside, outside, work, uid):
    (log := work / "log.jsonl").touch()
    os.chown(log, uid, uid)
    box = inside(options=["--log", log])
    assert (box.writable(str(log)), outside().writable(str(log))) == ("EROFS", "ok")
    assert box.movable(str(log)) == box.movable(str(work)) == "EBUSY"


@pytest.mark.parametrize("uid", [0])
def test_root_cannot_change_what_the_daemon_reads_or_runs(inside, outside, binary):
    box, control = inside(), outside()
    for path in "/etc/hosts", "/etc/resolv.conf":
        assert (box.writable(path), control.writable(path)) == ("EROFS", "ok")
    for path in "/etc/hosts", "/etc/resolv.conf", str(binary), str(binary.parent):
        assert box.movable(path) == "EBUSY", path
    chmod = f"os.chmod({str(binary)!r}, 0o755)"
    assert (box.eval(chmod), control.eval(chmod)) == ("EROFS", None)
    assert box.writable("/etc/passwd") == "ok"


@pytest.mark.parametrize("uid", [0])
def test_root_cannot_create_a_missing_hosts_file(inside):
    os.rename("/etc/hosts", "/etc/hosts.away")
    try:
        assert inside().eval("open('/etc/hosts', 'w')") == "EROFS"
    finally:
        os.rename("/etc/hosts.away", "/etc/hosts")
