"""`run` passes on signals and the terminal, and stops and continues with its command."""

import os
import pty
import select
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness import AS_USER, PATIENCE, PYTHON, cgroup_of, status_of
from lab.system import sh, wait_for
from workload import CGROUPS

# Prints the name of each signal. They are taken one at a time, so a repeat would show.
ECHO_SIGNALS = [PYTHON, "-Sc", """
import signal
heard = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
while True:
    number = signal.sigwait(heard)
    print(number.name, flush=True)
    if number == signal.SIGTERM:
        raise SystemExit(7)
"""]


class Terminal:
    """An interactive shell on a pseudo-terminal."""

    def __init__(self, **how):
        self._master, slave = pty.openpty()
        os.fchown(slave, how.get("user", 0), -1)
        self._unread = ""
        # LeakSanitizer hangs for good if a SIGCONT comes while it stops the process at exit.
        env = {**os.environ, "PS1": "prompt>", "ASAN_OPTIONS": "detect_leaks=0"}
        self._shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "+o", "history", "-i"], cwd="/",
            stdin=slave, stdout=slave, stderr=slave, env=env, **how)
        self.leader = self._shell.pid
        os.close(slave)
        self.expect("prompt>")

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, text):
        """Returns what came before the text."""
        while text not in self._unread:
            assert select.select([self._master], [], [], 20)[0], f"no {text!r}: {self._unread!r}"
            self._unread += os.read(self._master, 4096).decode()
        before, _, self._unread = self._unread.partition(text)
        return before

    def status(self):
        self.expect("prompt>")
        self.type("echo $?\n")
        return int(self.expect("prompt>").split()[-1])

    def close(self):
        os.close(self._master)
        self._shell.wait(PATIENCE)


@pytest.fixture(params=["root", "sudo", "sudo with use_pty"])
def terminal(request, postern, sudoers):
    sudoers("use_pty" if "use_pty" in request.param else "!use_pty", "env_keep += ASAN_OPTIONS")
    terminal = Terminal(**({} if request.param == "root" else AS_USER))
    terminal.run = lambda *argv: terminal.type(
        shlex.join([str(postern.binary), "run", "--", *argv]) + "\n")
    yield terminal
    terminal.close()


def lineage(pid):
    """A process, its only child, and so on: `run` and sudo, then init, then the command."""
    child = subprocess.getoutput(f"exec pgrep -P {pid}")
    return [pid, *lineage(int(child))] if child else [pid]


def is_stopped(pid):
    return status_of(pid, "State") == "T"


def wait_until_stopped(pid):
    wait_for(lambda: is_stopped(pid), f"{pid} to stop")


def wait_until_running(pid):
    wait_for(lambda: not is_stopped(pid), f"{pid} to continue")


def wait_until_pending(pid, number):
    wait_for(lambda: int(status_of(pid, "ShdPnd"), 16) & (1 << (number - 1)), number.name)


def wait_until_written_to(pid):
    wait_for(lambda: any(f"pid={pid}," in line and line.split()[1] != "0" for line in
                         sh("ss", "-Hp", "-A", "unix_seqpacket").splitlines()), "a message")


@contextmanager
def late(pid):
    """Keeps a process off the CPU. Unlike SIGSTOP, that hides from its parent and from SIGCONT."""
    home = cgroup_of(pid)
    (freezer := CGROUPS / f"late-{pid}").mkdir()
    try:
        (freezer / "cgroup.procs").write_text(str(pid))
        (freezer / "cgroup.freeze").write_text("1")
        wait_for(lambda: "frozen 1" in (freezer / "cgroup.events").read_text(), f"{pid} to freeze")
        yield
    finally:
        (home / "cgroup.procs").write_text(str(pid))
        freezer.rmdir()


def start_echo(terminal):
    terminal.run(*ECHO_SIGNALS)
    terminal.expect("ready\r")
    return lineage(terminal.leader)[1:]


def assert_echo_runs_to_its_end(terminal, pid):
    """These follow whatever else is on its way to the command."""
    for number in signal.SIGWINCH, signal.SIGTERM:
        os.kill(pid, number)
        terminal.expect(f"{number.name}\r")
    assert terminal.status() == 7


def test_signals_reach_the_command(postern, caller):
    running = postern.start(*ECHO_SIGNALS, **caller)
    assert running.readline() == "ready"
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM:
        running.process.send_signal(number)
        assert running.readline() == number.name
    assert running.finish().status == 7


def test_a_signal_to_the_process_group_arrives_once(postern):
    running = postern.start(*ECHO_SIGNALS, start_new_session=True)
    assert running.readline() == "ready"
    for _ in range(20):
        os.killpg(running.process.pid, signal.SIGUSR1)
        assert running.readline() == "SIGUSR1"
        running.process.send_signal(signal.SIGWINCH)
        assert running.readline() == "SIGWINCH"
    running.process.terminate()
    assert running.finish().stdout == "SIGTERM\n"


def test_an_ignored_signal_stays_ignored(postern):
    show = ["grep", "^Sig[IB]", "/proc/self/status"]
    direct, through = (
        subprocess.check_output(["env", "--ignore-signal=HUP", *prefix, *show], input=b"")
        for prefix in ([], [postern.binary, "run", "--"]))
    assert through == direct


def test_ctrl_z_fg_and_ctrl_c(terminal):
    terminal.run("sh", "-c", "echo up$((1 + 1)) >/dev/stderr; exec sed -u s/ping/pong/")
    terminal.expect("up2")
    terminal.type("\x1a")
    assert terminal.status() == 128 + signal.SIGTSTP
    terminal.type("fg\n")
    terminal.expect("sed -u")
    terminal.type("ping-again\n")
    terminal.expect("pong-again")
    terminal.type("\x03")
    assert terminal.status() == 128 + signal.SIGINT


def test_a_program_that_stops_itself_stops_the_job(terminal):
    terminal.run("sh", "-c", "kill -TSTP $$; exit 5")
    assert terminal.status() == 128 + signal.SIGTSTP
    terminal.type("fg\n")
    assert terminal.status() == 5


def test_an_interactive_shell_has_job_control(terminal):
    terminal.run("env", "PS1=inner$((1 + 1))>", "bash", "--norc", "+o", "history")
    terminal.expect("inner2>")
    terminal.type("sh -c 'echo up$((1 + 1)); exec cat'\n")
    terminal.expect("up2")
    terminal.type("\x03")
    terminal.expect("inner2>")
    terminal.type("exit 6\n")
    assert terminal.status() == 6


@pytest.mark.parametrize("terminal", ["root"], indirect=True)
def test_a_relay_of_ctrl_z_that_fg_overtook_is_dropped(terminal):
    run, init, _ = start_echo(terminal)
    with ExitStack() as held:
        with late(run):
            terminal.type("\x1a")
            wait_until_written_to(run)
            held.enter_context(late(init))
        assert terminal.status() == 128 + signal.SIGTSTP
        terminal.type("fg\n")
        wait_until_running(run)
    assert_echo_runs_to_its_end(terminal, run)


@pytest.mark.parametrize("terminal", ["sudo"], indirect=True)
def test_a_stop_that_waited_behind_sudo_does_not_outlast_fg(terminal):
    caller, sudo, run, _, command = start_echo(terminal)
    with late(sudo):
        os.kill(command, signal.SIGTSTP)
        wait_until_stopped(run)
        os.kill(caller, signal.SIGTSTP)
        wait_until_written_to(run)
    assert terminal.status() == 128 + signal.SIGTSTP
    terminal.type("fg\n")
    wait_until_running(caller)
    assert_echo_runs_to_its_end(terminal, caller)


@pytest.mark.parametrize("terminal", ["sudo"], indirect=True)
def test_sudos_copy_of_a_stop_is_dropped(terminal):
    caller, sudo, run, _, _ = start_echo(terminal)
    with late(run):
        os.kill(sudo, signal.SIGTSTP)
        wait_until_pending(run, signal.SIGTSTP)
    assert_echo_runs_to_its_end(terminal, caller)


@pytest.mark.parametrize("terminal", ["root"], indirect=True)
def test_a_stop_that_is_over_does_not_stop_the_job(terminal):
    run, _, _ = start_echo(terminal)
    with late(run):
        terminal.type("\x1a")
        wait_until_written_to(run)
        os.killpg(run, signal.SIGCONT)
        os.kill(run, signal.SIGUSR1)
    terminal.expect("SIGUSR1\r")
    assert_echo_runs_to_its_end(terminal, run)


@pytest.mark.parametrize("terminal", ["root"], indirect=True)
def test_a_stop_right_after_fg_is_not_undone(terminal):
    run, _, command = start_echo(terminal)
    terminal.type("\x1a")
    assert terminal.status() == 128 + signal.SIGTSTP
    with late(run):
        terminal.type("fg\n")
        wait_until_running(command)
        terminal.type("\x1a")
        wait_until_stopped(command)
    assert terminal.status() == 128 + signal.SIGTSTP
    wait_until_stopped(command)
    terminal.type("fg\n")
    wait_until_running(run)
    assert_echo_runs_to_its_end(terminal, run)


def test_sigcont_to_run_alone_continues_the_command(terminal):
    caller, *_, command = start_echo(terminal)
    terminal.type("\x1a")
    assert terminal.status() == 128 + signal.SIGTSTP
    os.kill(caller, signal.SIGCONT)
    wait_until_running(command)
    os.kill(caller, signal.SIGTERM)
    terminal.expect("SIGTERM\r")
    wait_for(lambda: not Path(f"/proc/{caller}").exists(), "the job to end")


@pytest.mark.parametrize("terminal", ["root"], indirect=True)
def test_a_run_that_no_shell_could_continue_leaves_its_command_stopped(terminal):
    terminal.type("exec ")
    terminal.run(*ECHO_SIGNALS[:-1], "import os; os.setpgrp()" + ECHO_SIGNALS[-1])
    terminal.expect("ready\r")
    run, _, command = lineage(terminal.leader)
    with late(run):
        os.kill(command, signal.SIGTSTP)
        wait_until_written_to(run)
    for number in signal.SIGUSR1, signal.SIGWINCH:
        os.kill(run, number)
        wait_until_pending(command, number)
    assert is_stopped(command) and not is_stopped(run)
    for number in signal.SIGCONT, signal.SIGTERM:
        os.kill(run, number)
    terminal.expect("SIGTERM\r")


def test_a_late_stop_does_not_outlast_the_groups_sigcont(postern):
    running = postern.start(*ECHO_SIGNALS, preexec_fn=os.setpgrp)
    assert running.readline() == "ready"
    run, init, _ = lineage(running.process.pid)
    with late(init):
        os.killpg(run, signal.SIGTSTP)
        wait_until_written_to(init)
        os.killpg(run, signal.SIGCONT)
    running.process.send_signal(signal.SIGWINCH)
    assert running.readline() == "SIGWINCH"
    running.process.terminate()
    assert running.finish().status == 7
