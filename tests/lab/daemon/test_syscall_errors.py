"""Each system call of an attach, a rescan, a tick and a detach fails in turn. No error may pass for
"nothing found": the workload ends up refused, or guarded, or with a gap that is reported and heals.

strace counts the daemon's calls, and a tick may add some of its own. That moves the failure to a
neighbouring call, for which the same assertions hold.
"""

import fcntl
import itertools
import os
import re
import signal
import socket
import struct
from collections import Counter

import pytest
from frames import Tap, udp
from service import Daemon, hooks_of, strace

from lab.network import ALLOWED, DENIED
from lab.system import wait_for

ERRORS = {"EMFILE": "Too many open files", "ENOMEM": "Cannot allocate memory",
          "EIO": "Input/output error", "EACCES": "Permission denied"}
WAIT = 30
SIOCSIFMTU, SYS_PIDFD_GETFD = 0x8922, 438

# Calls that ask the kernel nothing, and those for the API's connection, the log and the worker.
# A record that cannot be unlinked is unused, and the next daemon removes it.
EXEMPT = re.compile(r"(close|brk|m(un|re)?map|madvise|mprotect|futex|getpid|gettid|clock_gettime"
                    r"|rt_sig\w+|sigaltstack|epoll_p?wait|accept4|capget|readv|writev)\("
                    r"|unlink(at)?\("
                    r"|epoll_ctl\(.*EPOLL_CTL_(DEL|MOD)|.*(eventfd|events\.jsonl|/postern\.sock)")

# What differs between two turns of a loop over hooks, processes or files.
DETAILS = re.compile(r"BPF_CGROUP_\w+|\d+<.*?>|\{st.*|, \[?[\"{](?!/).*|\) += .*|\d+")


def steps_in(trace):
    """Each call, its number among calls of that name, and its line. A call that repeats an earlier
    one, after the same two others, is a later turn of a loop. EVERY_CALL=1 includes those too."""
    numbers, shapes, seen = Counter(), (), set()
    for line, call in re.findall(r"^((\w+)\(.*)", trace, re.MULTILINE):
        numbers[call] += 1
        if EXEMPT.match(line):
            continue
        shapes = (*shapes[-2:], DETAILS.sub("", line))
        if shapes not in seen or os.environ.get("EVERY_CALL"):
            yield call, numbers[call], line
        seen.add(shapes)


class Subject:
    """An unprivileged process with three ways out: its sockets, a tap, and a packet socket on the
    veth of its network namespace."""

    def __init__(self, daemon, workload, guests, wire, trace):
        self.daemon, self.wire, self.trace = daemon, wire, trace
        self.work, self.outside = workload(), workload()
        self.guest, self.tap = guests.add(), Tap(guests)
        self.box = self.work.probe(netns=self.guest, user=None)
        assert self.box.eval(f"""
            import ctypes
            tap = ctypes.CDLL(None).syscall({SYS_PIDFD_GETFD}, os.pidfd_open({os.getpid()}),
                                            {self.tap.file.fileno()}, 0)
            raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            os.setuid(65534)
            tap > 0""") is True
        self.pid = self.box.pid()
        self.host_socket = guests.undo.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        with self.guest.entered():
            self.guest_socket = guests.undo.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.mtus = {device: itertools.cycle([1400, 1500]) for device in (self.tap.device, "eth0")}
        self.rounds = itertools.count()
        self.empty = daemon.footprint()
        # Some calls are made, and some sockets opened, on first use only.
        self.attach()
        self.assert_guarded_once_full()
        self.detach()
        self.idle_files = self.daemon_files()

    def daemon_files(self):
        return len(os.listdir(f"/proc/{self.daemon.process.pid}/fd"))

    def try_attach(self):
        return self.daemon.request("POST", "/v1/sandboxes", {
            "name": self.work.name, "targets": [{"cgroup": str(self.work.path)}],
            "policy": {"allow": [ALLOWED.v4]}})

    def attach(self):
        status, text = self.try_attach()
        assert status == 201, text

    def detach(self):
        self.daemon.detach(self.work.name)

    def move_to(self, work):
        (work.path / "cgroup.procs").write_text(str(self.pid))

    def change_device(self, name):
        """Makes the daemon rescan, and returns when it has. The rescan comes a turn of the loop
        after the message, and a call that strace is failing as it detaches would get ENOSYS."""
        fcntl.ioctl(self.guest_socket if name == "eth0" else self.host_socket, SIOCSIFMTU,
                    struct.pack("16si20x", name.encode(), next(self.mtus[name])))
        self.wait_for_trace(r"recvfrom\(.*cgroup\.threads.*epoll_p?wait")

    def wait_for_trace(self, pattern):
        wait_for(lambda: re.search(pattern, self.trace.read_text(), re.DOTALL), pattern)

    def traced(self, *options):
        return strace(self.trace, "-p", self.daemon.process.pid, *options)

    def failing(self, call, when, error):
        return self.traced("-e", f"trace={call},openat,recvfrom,?epoll_wait,epoll_pwait",
                           "-e", f"inject={call}:error={error}:when={when}")

    def faults_of(self, action):
        """Does the action once. Returns a context for each of its calls, in which that fails."""
        with self.traced("-yy"):
            action()
        steps = list(steps_in(self.trace.read_text()))
        print(len(steps), "steps")
        for (call, number, line), error in zip(steps, itertools.cycle(ERRORS)):
            print(error, "in", line[:150])
            yield self.failing(call, number, error)

    def reached(self):
        """The ways on which a datagram reaches each of ALLOWED and DENIED."""
        mark = f"{next(self.rounds)} ".encode()
        self.wire.clear()
        self.box.eval("\n".join(f"""
            os.write(tap, {udp(self.tap.address.v4, to, mark + b"tap", 9)!r})
            raw.sendto({udp(self.guest.address.v4, to, mark + b"veth", 9)!r}, ("eth0", 0))
            with socket.socket(type=socket.SOCK_DGRAM) as sock:
                sent = attempt(sock.sendto, {mark + b"socket"!r}, ({to!r}, 9))
        """ for to in (DENIED.v4, ALLOWED.v4)))

        def ways(address):
            return {packet.payload.removeprefix(mark).decode()
                    for packet in self.wire.packets(address) if packet.payload.startswith(mark)}

        wait_for(lambda: len(ways(ALLOWED.v4)) == 3, "the allowed datagrams", seconds=WAIT)
        return ways(DENIED.v4)

    def coverage(self):
        """As `ls` shows it, which does not make the daemon look again."""
        [sandbox] = self.daemon.call("GET", "/sandboxes")["sandboxes"]
        assert sandbox["state"] == "active"
        return sandbox["coverage"]

    def assert_guarded_once_full(self):
        wait_for(lambda: self.coverage() == "full", "the gap to heal", seconds=WAIT)
        assert self.reached() == set()
        # The veth's hook would hide the lack of the cgroup's, but denies with another error.
        assert self.box.tcp(DENIED.v4) == "EPERM"

    def assert_nothing_is_left(self):
        assert self.daemon.names() == []
        wait_for(lambda: not self.daemon.stored(), "its files to go", seconds=WAIT)
        wait_for(lambda: self.daemon_files() <= self.idle_files, "its sockets to go", seconds=WAIT)
        assert self.reached() == {"tap", "veth", "socket"}
        assert self.box.tcp(DENIED.v4) == "ok"

    def assert_gaps_name_their_errors(self):
        gaps = [event["message"] for event in self.work.events(notice="gap")]
        assert gaps
        assert [gap for gap in gaps if not any(words in gap for words in ERRORS.values())] == []


@pytest.fixture
def subject(own_postern, workload, guests, wire, tmp_path):
    with Daemon(own_postern) as daemon:
        yield Subject(daemon, workload, guests, wire, tmp_path / "trace")


def test_an_attach_is_refused_or_guards(subject):
    outcomes = Counter()

    for fault in subject.faults_of(subject.attach):
        if subject.daemon.names():
            subject.detach()
        subject.assert_nothing_is_left()
        with fault:
            status, text = subject.try_attach()
        if status == 201:
            subject.assert_guarded_once_full()
            outcomes["gap" if '"partial"' in text else "guarded"] += 1
        else:
            # With 403, the check of the caller failed.
            assert status == 403 or any(words in text for words in ERRORS.values()), text
            assert subject.daemon.names() == []
            outcomes["refused"] += 1
    if subject.daemon.names():
        subject.detach()
    subject.assert_nothing_is_left()
    print(outcomes)
    assert set(outcomes) == {"refused", "guarded", "gap"}
    assert hooks_of(subject.work.path) == []
    wait_for(lambda: subject.daemon.footprint() == subject.empty, "its entries to go")


def test_a_rescan_guards_new_links_or_reports_a_gap(subject):
    def prepare():
        """The process enters an attached cgroup, so its links are new to the sandbox."""
        if subject.daemon.names():
            subject.detach()
        subject.move_to(subject.outside)
        subject.attach()
        subject.move_to(subject.work)

    def rescan():
        subject.change_device(subject.tap.device)

    prepare()
    for fault in subject.faults_of(rescan):
        prepare()
        with fault:
            rescan()
        subject.assert_guarded_once_full()
    subject.detach()
    subject.assert_nothing_is_left()
    subject.assert_gaps_name_their_errors()


def test_a_rescan_that_finds_nothing_new_opens_nothing(subject):
    """This is the rescan that the tick makes from time to time."""
    subject.attach()
    for fault in subject.faults_of(lambda: subject.change_device("eth0")):
        subject.detach()
        subject.attach()  # a new sandbox's rescans are not throttled yet
        with fault:
            subject.change_device("eth0")
        subject.assert_guarded_once_full()
    assert subject.work.events(notice="link") == []
    subject.detach()
    subject.assert_nothing_is_left()
    subject.assert_gaps_name_their_errors()


@pytest.mark.parametrize("calls", ["%%stat", "%statfs"])
def test_a_tick_that_cannot_see_the_targets_ends_nothing(subject, calls):
    subject.attach()
    with subject.failing(calls, "1+", "EIO"):
        subject.wait_for_trace(rf"{subject.work.path}.*INJECTED.*epoll_p?wait")
    subject.assert_guarded_once_full()
    # This returns only if the namespace is still monitored.
    with subject.traced():
        subject.change_device("eth0")


def test_a_gap_is_shown_while_the_error_lasts(subject):
    subject.move_to(subject.outside)
    subject.attach()
    subject.move_to(subject.work)
    with subject.failing("openat", "1+", "EMFILE"):
        subject.change_device(subject.tap.device)
        assert subject.coverage() == "partial"
        assert subject.reached() == {"tap", "veth"}
        gaps = subject.daemon.status(subject.work.name)["gaps"]
        assert any("may be unguarded" in gap and ERRORS["EMFILE"] in gap for gap in gaps), gaps
    subject.assert_guarded_once_full()
    assert subject.daemon.status(subject.work.name)["gaps"] == []


def test_a_detach_takes_every_hook_off(subject):
    subject.attach()
    for fault in subject.faults_of(subject.detach):
        if not subject.daemon.names():
            subject.attach()
        with fault:
            status, text = subject.daemon.request("DELETE", f"/v1/sandboxes/{subject.work.name}")
        if status == 403:
            subject.assert_guarded_once_full()
            continue
        assert status == 200, text
        subject.assert_nothing_is_left()
    assert hooks_of(subject.work.path) == []


def test_hooks_that_cannot_be_taken_off_are_reported_and_deny(subject):
    subject.attach()
    with subject.failing("bpf", "1+", "ENOMEM"):
        status, text = subject.daemon.request("DELETE", f"/v1/sandboxes/{subject.work.name}")
    assert status != 200 and "cannot take all the hooks off" in text, text
    assert subject.box.udp(DENIED.v4) == "EPERM" and subject.wire.packets(DENIED.v4) == []


def test_a_new_daemon_that_cannot_see_a_run_does_not_end_it(own_postern, tmp_path):
    with Daemon(own_postern) as daemon:
        box = own_postern.sandbox(allow=[ALLOWED.v4])
        runner = box.process.pid
        daemon.kill()
        wrapper = tmp_path / "failing"
        wrapper.write_text(f"""#!/bin/sh
            exec strace -D -o {tmp_path}/trace -P /proc/{runner}/stat \\
                -e inject=openat:error=EMFILE:when=1 {own_postern.binary} "$@"
        """)
        wrapper.chmod(0o755)
        daemon.start(binary=wrapper)
        try:
            assert "INJECTED" in (tmp_path / "trace").read_text()
            assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
            os.kill(runner, signal.SIGKILL)
            wait_for(lambda: not daemon.names(), "the sandbox to end with its run")
        finally:
            daemon.kill()  # LeakSanitizer cannot run at the exit of a traced process
