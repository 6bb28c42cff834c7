"""A daemon that the test starts and kills itself, its API, and traffic to keep it company."""

import http.client
import json
import os
import select
import socket
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from harness import PATIENCE
from lab.system import sh

BPFTOOL = next(Path("/usr/lib/linux-tools").glob("*/bpftool"), "bpftool")
ANY_CDN = ["*.cdn.test:7", "*.cdn.test:7/udp"]  # the echo servers, by name
GONE = (ConnectionError, http.client.IncompleteRead)  # what a call raises if the daemon dies


def bpftool(*words):
    return json.loads(sh(BPFTOOL, "--json", *words).strip() or "[]")


def hooks_of(cgroup):
    """The ids of the programs that are attached to the cgroup itself."""
    return [program["id"] for program in bpftool("cgroup", "show", cgroup)]


@contextmanager
def strace(output, *options):
    with subprocess.Popen(["strace", "-y", "-o", output, *map(str, options)],
                          stderr=subprocess.PIPE, text=True) as tracer:
        try:
            said = tracer.stderr.readline()
            assert " attached" in said, said
            yield
        finally:
            tracer.terminate()


class Daemon:
    """`postern daemon` for an `own_postern`. As a context, it starts, and it ends cleanly."""

    def __init__(self, postern, *options):
        self.postern = postern
        self.options = options
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        try:
            if not self.is_running():
                self.start()
            self.postern.stop_commands()
            for name in self.names():
                self.request("DELETE", f"/v1/sandboxes/{name}")
        finally:
            self.stop()

    def spawn(self, binary=None, env=None):
        """Returns the pipe on which it will say whether it is ready."""
        self.postern.logs.mkdir(exist_ok=True)
        ours, theirs = os.pipe()
        with self.postern.daemon_log.path.open("a") as log:
            self.process = subprocess.Popen(
                [binary or self.postern.binary, "daemon", f"--ready-fd={theirs}", *self.options],
                env={**os.environ, **self.postern.env, **(env or {})}, pass_fds=[theirs],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        os.close(theirs)
        return open(ours)

    def start(self, **how):
        with self.spawn(**how) as news:
            assert select.select([news], [], [], PATIENCE)[0], "the daemon did not start"
            said = news.readline()
        assert said == "ready\n", said

    def is_running(self):
        return self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        status = self.process.wait(PATIENCE)
        assert status == 0, f"status {status}: {self.postern.daemon_log.text()}"

    def connect(self):
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(str(self.postern.socket))
        sock.settimeout(PATIENCE)
        return sock

    def request(self, method, path, body=None):
        """The status and the text of the reply. A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("postern")
        with self.connect() as connection.sock:
            connection.request(method, path,
                               body if isinstance(body, bytes | None) else json.dumps(body))
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def call(self, method, path, body=None):
        """A request below /v1 that must succeed."""
        status, text = self.request(method, f"/v1{path}", body)
        assert status in (200, 201), f"{status}: {text}"
        return json.loads(text)

    def attach(self, workload, policy_file):
        return self.call("POST", "/sandboxes", {
            "name": workload.name, "targets": [{"cgroup": str(workload.path)}],
            "policy": {"files": [str(policy_file)]}})

    def detach(self, name):
        return self.call("DELETE", f"/sandboxes/{name}")

    def change(self, name, verb, body=None):
        return self.call("POST", f"/sandboxes/{name}/{verb}", body)

    def status(self, name):
        return self.call("GET", f"/sandboxes/{name}")

    def names(self):
        return [sandbox["name"] for sandbox in self.call("GET", "/sandboxes")["sandboxes"]]

    def metrics(self):
        lines = self.request("GET", "/metrics")[1].splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def stored(self):
        """How many state files it has, of each kind."""
        return Counter(path.name.split("-")[0] + path.suffix
                       for path in self.postern.state.glob("*-*.json*"))

    def footprint(self):
        """How much it holds in files and in the kernel's tables."""
        return {**self.stored(),
                **{name: len(bpftool("map", "dump", "pinned", self.postern.pins / name))
                   for name in ("prefixes", "pages", "learned", "names")}}


class PolicyFile:
    def __init__(self, path):
        self.path = path

    def allowing(self, *entries, **settings):
        self.path.write_text(json.dumps({"allow": entries, **settings}))
        return self.path


class Traffic:
    """Runs clients/traffic.py in a probe. `finish` asserts that every verdict was right."""

    def __init__(self, box, allowed, denied):
        self._box = box
        box.eval(Path(__file__).with_name("clients").joinpath("traffic.py").read_text())
        problem = box.eval(f"traffic = Traffic(globals(), {list(allowed)}, {list(denied)})")
        assert problem is None

    def go_on(self, rounds=2):
        """Returns when that many more rounds have ended."""
        self._box.eval(f"traffic.wait({rounds})")

    def finish(self):
        rounds, wrong = self._box.eval("traffic.finish()")
        assert not wrong, f"in {rounds} rounds: {wrong}"
        return rounds
