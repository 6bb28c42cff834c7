"""Load for the lab tests, the benchmarks and the soak: loadgen/, its servers, and the abuses."""

import functools
import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from . import load_dns
from .network import endpoint
from .system import LabError, Namespace, directory, sh

SINK_NAME, SINK_PORT = "sink.load.test", 8080
POLICY = {"allow": [{"to": f"**.load.test:{SINK_PORT}", "check": "http"},
                    f"{SINK_NAME}:{SINK_PORT}/udp"],
          "dns": {"upstream": [endpoint(*load_dns.ADDRESS)]}}
API_POLICY: dict[str, object] = {"documents": [{"name": "load.yaml", "text": json.dumps(POLICY)}]}

# The words that run a command in some sandbox.
Place = Sequence[object]


def inside(cgroup: Path, netns: Namespace | None = None) -> Place:
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup,
            *(["nsenter", f"--net={netns.path}"] if netns else [])]


@functools.cache
def loadgen() -> Path:
    """It is built with glibc, whose getaddrinfo is the one that most workloads use."""
    program = directory("bin") / "loadgen"
    sh("cc", "-O1", "-D_GNU_SOURCE", "-pthread", "-o", program,
       *Path(__file__).with_name("loadgen").glob("*.c"), "-lresolv")
    return program


class Load:
    """One running command of loadgen. Its sources describe each command and its counts."""

    def __init__(self, place: Place, *command: object) -> None:
        self._command = " ".join(map(str, command))
        self._ready = False
        self._process = subprocess.Popen([*map(str, place), loadgen(), *map(str, command)],
                                         stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> "Load":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.terminate()

    def ready(self) -> "Load":
        """Waits until the load is in place."""
        assert self._process.stdout
        if not self._ready and self._process.stdout.readline() != "ready\n":
            raise LabError(f"loadgen {self._command}: status {self._process.wait()}")
        self._ready = True
        return self

    def finish(self) -> dict[str, float]:
        """Takes the load away, and returns its counts."""
        self.ready()
        output, _ = self._process.communicate()
        if self._process.returncode:
            raise LabError(f"loadgen {self._command}: status {self._process.returncode}")
        return dict(json.loads(output))


@contextmanager
def servers(far: Namespace) -> Iterator[None]:
    """The sink and the upstream resolver that POLICY allows."""
    upstream = load_dns.start(far)
    try:
        with sink(far):
            yield
    finally:
        upstream.stop()


def sink(far: Namespace) -> Load:
    with far.entered():
        return Load([], "sink").ready()


class Abuse(NamedTuple):
    """What a hostile or careless workload does, at a size that strains one of Postern's bounds."""

    title: str
    hook: str  # "cgroup", "link", or "run" for the cgroup hooks under `postern run`
    sandboxes: int
    size: int
    command: str
    seconds: float = 0  # for which it stays in place

    def start(self, place: Place, size: int) -> Load:
        return Load(place, *self.command.format(size).split())


ABUSES = {
    "silent": Abuse("look-ups wait on silent servers", "cgroup", 4, 40, "silent {}", 4.5),
    "retries": Abuse("retries of a wrong Host", "link", 1, 17_000, "mismatch 1 {}"),
    "datagrams": Abuse("datagrams from one-shot sockets", "link", 4, 17_000, "datagrams {}"),
    "mismatches": Abuse("name mismatches at once", "cgroup", 1, 3000, "mismatch {} 1"),
    "namespaces": Abuse("network namespaces", "run", 1, 1000, "namespaces {}", 1),
}


def huge_requests(name: str, cgroup: Path, count: int = 100_000) -> dict[str, bytes]:
    """Bodies for POST /v1/sandboxes, by title. The daemon may accept or refuse each."""
    def body(**keys: object) -> bytes:
        return json.dumps({"name": name, **keys}, separators=(",", ":")).encode()

    target, empty = {"cgroup": str(cgroup)}, body(targets=[{}] * (108 * count))
    patterns = [f"*x{number}y*.a.test" for number in range(count)]
    return {f"{len(empty) / (1 << 20):.0f} MiB of empty objects": empty,
            f"{count:,} equal targets": body(targets=[target] * count),
            f"{count:,} patterns": body(targets=[target], policy={"allow": patterns})}
