"""Runs commands and Python under `postern run`, and hands back what happened."""

import json
import os
import re
import select
import socket
import struct
import subprocess
import tempfile
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab.system import ROOT, Log, wait_for
from lab.world import UID

PYTHON = "/usr/bin/python3"
PROBE = [PYTHON, "-S", str(ROOT / "bin/probe.py")]
PATIENCE = 60
AS_USER = {"user": UID, "group": UID, "extra_groups": [4300, 4301]}
CRASH = re.compile(r"Sanitizer|runtime error:|Assertion .* failed")


def pick(events, *fields):
    """The events as tuples of those fields, with None for a field that is left out."""
    return [tuple(event.get(field) for field in fields) for event in events]


def distinct(events, *fields):
    return set(pick(events, *fields))


def total(events):
    return sum(event["count"] for event in events)


def status_of(pid, field):
    """The first word of a field of /proc/PID/status."""
    return Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]


def cgroup_of(pid):
    path = Path(f"/proc/{pid}/cgroup").read_text().split("0::/")[-1]
    return Path("/sys/fs/cgroup", path.strip())


def policy_words(allow=(), deny=(), policy=None):
    words = [word for entry in allow for word in ("--allow", entry)]
    words += [word for entry in deny for word in ("--deny", entry)]
    if isinstance(policy, (dict, str)):
        text = json.dumps(policy) if isinstance(policy, dict) else textwrap.dedent(policy)
        scratch = Path(tempfile.mkdtemp())
        scratch.chmod(0o777)
        policy = scratch / "policy.yaml"
        policy.write_text(text)
    return words + (["-p", policy] if policy else [])


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    events: list
    seconds: float

    def with_verdict(self, *verdicts):
        return [event for event in self.events if event["verdict"] in verdicts]

    @property
    def denials(self):
        """The visible ones: not `quiet`."""
        return self.with_verdict("deny", "would-deny")


class Running:
    """A postern command that has started. Its standard input and output are pipes."""

    def __init__(self, argv, log=None, **popen):
        self._log = log
        self._stderr = tempfile.TemporaryFile()
        self._started = time.monotonic()
        self.result = None
        self.process = subprocess.Popen(
            [str(word) for word in argv], bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=self._stderr, **popen)

    def stderr(self):
        return os.pread(self._stderr.fileno(), 1 << 24, 0).decode(errors="replace")

    def send(self, line):
        self.process.stdin.write(line.encode() + b"\n")

    def readline(self, timeout=PATIENCE):
        ready, _, _ = select.select([self.process.stdout], [], [], timeout)
        line = self.process.stdout.readline() if ready else b""
        assert line, f"no output; status {self.process.poll()}, stderr:\n{self.stderr()}"
        return line.decode().rstrip("\n")

    def finish(self, input="", timeout=PATIENCE):
        """Closes its input and waits for its end."""
        if not self.result:
            stdout, _ = self.process.communicate(input.encode(), timeout)
            seconds = time.monotonic() - self._started
            lines = self._log.read_bytes().splitlines() if self._log and self._log.exists() else []
            self.result = Result(self.process.returncode, stdout.decode(errors="replace"),
                                 self.stderr(), [json.loads(line.decode()) for line in lines],
                                 seconds)
        return self.result

    def stop(self):
        """Ends it, gently if it can, and returns its standard error."""
        try:
            stderr = self.finish(timeout=10).stderr
        finally:
            self.process.kill()
            self.process.wait()
            self._stderr.close()
        return stderr


class Sandbox(Running):
    """A live sandbox that runs clients/probe.py.

    `box.tcp(address, port)` calls the probe's function of that name, and so on. An OSError comes
    back as its name, such as "EPERM".
    """

    # The errors of a TCP connection that is denied, and of one that is cut. A link has others.
    refused, aborted = "EPERM", "ECONNABORTED"

    def eval(self, source, timeout=PATIENCE):
        """Runs Python there, and returns the value of the last line. Variables persist."""
        self.send(json.dumps(textwrap.dedent(source)))
        reply = json.loads(self.readline(timeout))
        assert "error" not in reply, reply["error"]
        return reply["value"]

    def try_denied(self, method, address, *rest):
        """Makes a call that must be denied.

        Linux hides the error of a dropped IPv6 echo request from its sender, so there the caller
        has only the wire and the events to judge by.
        """
        if method == "ping" and ":" in address:
            assert self.ping(address, False) in ("sent", "EPERM")
        else:
            assert getattr(self, method)(address, *rest) == "EPERM"

    def pid(self):
        """The probe's, as the lab sees it."""
        output = os.fstat(self.process.stdout.fileno())
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if ((process / "cmdline").read_text().split("\0")[:-1] == PROBE
                        and os.path.samestat((process / "fd/1").stat(), output)):
                    return int(process.name)
        raise AssertionError("the probe has ended")

    def cgroup(self):
        return cgroup_of(self.pid())

    def __getattr__(self, function):
        if function.startswith("_"):
            raise AttributeError(function)
        return lambda *arguments: self.eval(f"{function}(*{arguments!r})")


class Postern:
    """One instance of Postern: the default one, or the one in `directory`.

    `run`, `python`, `start` and `sandbox` take:
      allow, deny  lists of entries
      policy       a dict, the text of a policy file, or its Path
      options      more words for `postern run`, such as ["--audit"]
      env          variables to add
    and pass the rest, such as cwd or user, to subprocess.Popen.
    """

    def __init__(self, binary, directory=None):
        self.binary = binary
        self.env = {"POSTERN_DIR": str(directory)} if directory else {}
        self.state = directory or Path("/run/postern")
        self.logs = directory or Path("/var/log/postern")
        self.pins = directory / "bpf" if directory else Path("/sys/fs/bpf/postern")
        self.socket = self.state / "postern.sock"
        self.daemon_log = Log(self.logs / "daemon.log")
        self._log = Log(self.logs / "events.jsonl")
        self._log.clear()
        self._started = []

    def _spawn(self, kind, words, log=None, env=None, **popen):
        env = {**os.environ, **self.env, **(env or {})}
        self._started.append(kind([self.binary, *words], log, env=env, **popen))
        return self._started[-1]

    def _start(self, kind, command, allow=(), deny=(), policy=None, options=(), **popen):
        scratch = Path(tempfile.mkdtemp())
        scratch.chmod(0o777)
        log = scratch / "events.jsonl"
        words = ["run", "--log", log, *options, *policy_words(allow, deny, policy)]
        return self._spawn(kind, [*words, "--", *command], log, **{"cwd": scratch, **popen})

    def cli(self, *words, input="", **popen):
        """Runs `postern WORDS...` to its end."""
        return self._spawn(Running, words, **popen).finish(input)

    def start(self, *command, **how):
        return self._start(Running, command, **how)

    def run(self, *command, input="", timeout=PATIENCE, **how):
        return self.start(*command, **how).finish(input, timeout)

    def python(self, source, **how):
        return self.run(PYTHON, "-c", textwrap.dedent(source), **how)

    def sandbox(self, **how):
        box = self._start(Sandbox, PROBE, **how)
        assert box.readline() == "ready"
        return box

    def json(self, *words, **how):
        """What `postern WORDS... --json` prints. It must succeed."""
        result = self.cli(*words, "--json", **how)
        assert result.status == 0, result.stderr
        return json.loads(result.stdout)

    def attach(self, *words, allow=(), deny=(), policy=None, options=(), **how):
        """Runs `postern attach WORDS...`, which must succeed, and returns its JSON."""
        return self.json("attach", *words, *options, *policy_words(allow, deny, policy), **how)

    def probe_in(self, cgroup, user=None, netns=None):
        """A probe that joins the cgroup, unconfined by `run`. With no user it has root's powers."""
        join = 'echo $$ >"$0/cgroup.procs" && exec "$@"'
        enter = ["nsenter", f"--net={netns.path}"] if netns else []
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups",
                  "--no-new-privs", "--bounding-set=-all"] if user else []
        self._started.append(box := Sandbox(["sh", "-c", join, cgroup, *enter, *become, *PROBE]))
        assert box.readline() == "ready"
        return box

    def logged(self, **fields):
        """The events with these values that the daemon's own log has gained so far."""
        events = map(json.loads, self._log.text().split("\n")[:-1])
        return [event for event in events if fields.items() <= event.items()]

    def daemon_pid(self):
        """None if no daemon listens."""
        with socket.socket(socket.AF_UNIX) as client:
            if client.connect_ex(str(self.socket)):
                return None
            return struct.unpack("3i", client.getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    def wait_for_daemon_exit(self):
        if pid := self.daemon_pid():
            wait_for(lambda: not Path(f"/proc/{pid}").exists(), "the idle daemon to exit")

    def stop_commands(self):
        started, self._started = self._started, []
        for stderr in [running.stop() for running in reversed(started)]:
            assert not CRASH.search(stderr), stderr

    def check_daemon_log(self):
        text = self.daemon_log.text()
        self.daemon_log.clear()
        print(text, end="")
        assert not CRASH.search(text), text
