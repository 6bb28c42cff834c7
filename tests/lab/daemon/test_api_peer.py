"""A process that gets the pid of an API caller does not stand in for that caller."""

import ctypes
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import PATIENCE
from lab.system import sh, wait_for
from service import Daemon, strace

SYS_CLONE3 = 435
NO_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
STATUS = b"GET /v1/status HTTP/1.0\r\n\r\n"
KERNELS = ["this", "no-peerpidfd", "no-peerpidfd-or-unix-diag"]


@pytest.fixture(scope="module")
def old_kernel_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "no_peerpidfd.so"
    sh("cc", "-shared", "-fPIC", "-o", library,
       Path(__file__).parents[1] / "clients/no_peerpidfd.c")
    return library


@pytest.fixture
def daemon(own_postern, old_kernel_library, kernel):
    if kernel != "this":
        own_postern.env |= {
            "LD_PRELOAD": str(old_kernel_library),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
    if kernel == "no-peerpidfd-or-unix-diag":
        own_postern.env |= {"NO_UNIX_DIAG": "1"}
    with Daemon(own_postern) as running:
        yield running


@contextmanager
def connection_by_child(daemon, *wrapper):
    """A socket that a child connects. The child exits when `communicate` closes its input."""
    script = ("import socket, sys; sock = socket.socket(fileno=int(sys.argv[1]));"
              "sock.connect(sys.argv[2]); print(flush=True); sys.stdin.read()")
    with socket.socket(socket.AF_UNIX) as sock, subprocess.Popen(
            [*wrapper, sys.executable, "-c", script, str(sock.fileno()), daemon.postern.socket],
            pass_fds=[sock.fileno()], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"\n"
        sock.settimeout(PATIENCE)
        yield sock, child


@contextmanager
def pid_reused(child):
    """Ends the child, and gives its pid to a new process that has all capabilities."""
    child.communicate(timeout=PATIENCE)
    wanted = ctypes.c_int(child.pid)
    # struct clone_args, with exit_signal, set_tid and set_tid_size.
    arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0,
                                       ctypes.addressof(wanted), 1)
    pid = ctypes.PyDLL(None).syscall(ctypes.c_long(SYS_CLONE3), arguments,
                                     ctypes.c_size_t(ctypes.sizeof(arguments)))
    if pid == 0:
        try:
            os.execv("/bin/sleep", ["sleep", "60"])
        finally:
            os._exit(1)
    assert pid == child.pid
    try:
        # The exec closes its copy of the socket before it changes the name.
        wait_for(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n", "the exec")
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def status_of(sock):
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    return reply.status


def assert_a_live_caller_is_served(daemon):
    with connection_by_child(daemon) as (sock, _):
        sock.sendall(STATUS)
        assert status_of(sock) == 200
    assert sh("unshare", "--net", "curl", "-so/dev/null", "-w%{http_code}", "--unix-socket",
              daemon.postern.socket, "http://postern/v1/status") == "200"


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_pid_reused_after_the_accept_is_refused(daemon):
    with connection_by_child(daemon, *NO_CAPABILITIES) as (sock, child):
        daemon.call("GET", "/status")  # connections are accepted in order
        time.sleep(0.03)  # start times are only as fine as a clock tick
        with pid_reused(child):
            sock.sendall(STATUS)
            assert status_of(sock) == 403
    assert_a_live_caller_is_served(daemon)


@pytest.mark.parametrize("kernel", KERNELS[:2])
def test_a_pid_reused_before_the_accept_is_refused(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        with connection_by_child(daemon, *NO_CAPABILITIES) as (sock, child), pid_reused(child):
            sock.sendall(STATUS)
            daemon.process.send_signal(signal.SIGCONT)
            assert status_of(sock) == 403
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert_a_live_caller_is_served(daemon)


@pytest.mark.parametrize("kernel", KERNELS[:2])
def test_a_run_does_not_follow_a_pid_reused_while_its_policy_loads(daemon, tmp_path):
    policy, trace = tmp_path / "policy.yaml", tmp_path / "trace"
    policy.write_text("allow: []\n")
    body = json.dumps({"run": True, "policy": {"files": [str(policy)]}})
    request = f"POST /v1/sandboxes HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    try:
        with connection_by_child(daemon) as (sock, child):
            with strace(trace, "-f", "-p", daemon.process.pid, "-P", policy,
                        "-e", "inject=openat:signal=SIGSTOP:when=1"):
                sock.sendall(request)
                wait_for(lambda: "stopped by SIGSTOP" in trace.read_text(), "the daemon to stop")
            with pid_reused(child):
                daemon.process.send_signal(signal.SIGCONT)
                assert status_of(sock) == 404
                assert daemon.names() == []
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    with connection_by_child(daemon) as (sock, _):
        sock.sendall(request)
        assert status_of(sock) == 201
        assert len(daemon.names()) == 1
