"""Commands, servers and network namespaces: what the rest of the lab is made of."""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

ROOT = Path("/run/lab")
CLONE_NEWNET = 0x40000000

T = TypeVar("T")


class LabError(Exception):
    """The lab itself is at fault."""


def is_sealed() -> bool:
    return (ROOT / "sealed").exists()


def directory(name: str) -> Path:
    """A directory that every user can read, and that ends with the lab."""
    path = ROOT / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def sh(*argv: object, stdin: str = "") -> str:
    """Runs a command that must succeed, and returns its output."""
    words = [str(word) for word in argv]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise LabError(f"{' '.join(words)}: status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_for(condition: Callable[[], T], what: str, seconds: float = 90) -> T:
    """Returns the first true value of the condition. The default allows for an emulated CPU."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.005)
    return value


def _setns(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


class Namespace:
    """A named network namespace."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = Path("/run/netns", name)
        sh("ip", "netns", "add", name)
        self.sh("ip", "link", "set", "lo", "up")

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong to the namespace."""
        with open("/proc/thread-self/ns/net") as home, open(self.path) as target:
            _setns(target.fileno())
            try:
                yield
            finally:
                _setns(home.fileno())

    def sh(self, *argv: object, stdin: str = "") -> str:
        with self.entered():
            return sh(*argv, stdin=stdin)

    def holds(self, pid: int) -> bool:
        return os.path.samefile(f"/proc/{pid}/ns/net", self.path)

    def remove(self) -> None:
        sh("ip", "netns", "delete", self.name)


class Server:
    """A program that is running, and that has passed its readiness probe."""

    def __init__(self, where: Namespace | None, argv: list[str],
                 probe: Callable[[], object]) -> None:
        """The probe runs in the namespace, and raises OSError until the server is ready."""
        self._log = directory("logs") / Path(argv[0]).name
        with where.entered() if where else nullcontext(), self._log.open("a") as log:
            self._process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
            wait_for(lambda: self._is_ready(probe), f"{argv[0]} to start")

    def _is_ready(self, probe: Callable[[], object]) -> bool:
        if self._process.poll() is not None:
            raise LabError(f"{self._log.name} ended:\n{self._log.read_text()}")
        try:
            probe()
        except OSError:
            return False
        return True

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait(20)


class Log:
    """The lines that a file has gained since it was last cleared."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._start = 0

    def clear(self) -> None:
        self._start = self.path.stat().st_size if self.path.exists() else 0

    def text(self) -> str:
        if not self.path.exists():
            return ""
        with self.path.open("rb") as file:
            file.seek(self._start)
            return file.read().decode(errors="replace")
