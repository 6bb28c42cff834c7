"""`make demo`: real curl calls under one policy, allowed and denied, and their events."""

import json
import os
import shlex
import subprocess
import sys
from typing import NamedTuple

from .network import DENIED, endpoint
from .system import directory
from .wire import Wire
from .world import World, install_postern

POLICY = """\
allow:
  - allowed.test
  - "*.cdn.test"
  - internal.test
"""

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"


class Scene(NamedTuple):
    title: str
    url: str
    allowed: bool


SCENES = [
    Scene("A listed name works, with no proxy and no new certificate",
          "https://allowed.test/", True),
    Scene("So does a name under a wildcard", "https://assets.cdn.test/", True),
    Scene("Any other name fails at once, and is not even looked up",
          "https://stolen-secret.denied.test/", False),
    Scene("Dialling an address gets no further", f"https://{DENIED.v4}/", False),
    Scene("Nor does another port of a listed name", "https://allowed.test:8443/", False),
    Scene("A listed name cannot lead into the private network", "https://internal.test/", False),
]


def paint(text: str, style: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR")
    return text if plain else f"\033[{style}m{text}\033[0m"


def show(text: str, style: str = "0") -> None:
    for line in text.splitlines():
        print(f"   {paint(line, style)}")


def describe(event: dict[str, object]) -> str:
    target = str(event.get("name") or event["addr"])
    if "port" in event and event["proto"] != "dns":
        target = endpoint(target, event["port"])
    words = [event["verdict"], event.get("comm"), event["proto"], target, event.get("reason")]
    return "  ".join(str(word) for word in words if word)


class Demo:
    def __init__(self) -> None:
        self._world = World()
        self._wire = Wire(self._world.far)
        self._home = directory("demo")
        (self._home / "policy.yaml").write_text(POLICY)
        install_postern()

    def _show_events(self) -> None:
        log = self._home / "events.jsonl"
        events = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        lines = {describe(event): event["verdict"] for event in events
                 if event["verdict"] in ("allow", "deny")}
        for line, verdict in lines.items():
            show(f"event     {line}", GREEN if verdict == "allow" else RED)
        log.unlink(missing_ok=True)

    def play(self, number: int, scene: Scene) -> bool:
        """Returns whether the far side bore the scene out."""
        self._wire.clear()
        self._world.web.reset()
        self._world.resolver.reset()
        command = ["postern", "run", "-p", "policy.yaml", "--log", "events.jsonl",
                   "--", "curl", "-sS", scene.url]
        print(paint(f"\n{number}. {scene.title}", BOLD))
        show(f"$ {shlex.join(command)}", CYAN)
        done = subprocess.run(command, cwd=self._home, stdin=subprocess.DEVNULL, text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60)
        show(done.stdout)
        self._show_events()

        served = len(self._world.web.requests())
        packets = [packet for packet in self._wire.packets() if packet.port != 53]
        names = sorted(self._world.resolver.names())
        show(f"far side  look-ups: {', '.join(names) or 'none'}; other packets: {len(packets)}; "
             f"requests served: {served}", DIM)
        if scene.allowed:
            return done.returncode == 0 and served == 1
        return 0 < done.returncode < 125 and not packets and not self._wire.carried(b"secret")


def main() -> int:
    demo = Demo()
    print(paint("Postern, in a sealed lab with its own resolver and web server", BOLD))
    show("$ cat policy.yaml", CYAN)
    show(POLICY, YELLOW)
    failed = [number for number, scene in enumerate(SCENES, 1) if not demo.play(number, scene)]
    if failed:
        print(paint(f"\nThese steps did not go as described: {failed}. Try `postern doctor`.", RED))
        return 1
    print("\nNow try your own:  build/postern run --allow example.com -- curl https://example.com")
    return 0


if __name__ == "__main__":
    sys.exit(main())
