"""`make demo`: real curl and git calls, allowed and denied, and their events."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from .api import TOKEN, Api
from .network import DENIED, endpoint
from .system import directory, sh
from .wire import Wire
from .world import World, install_postern

POLICY = """\
allow:
  - allowed.test
  - "*.cdn.test"
  - internal.test
"""

AGENT_POLICY = """\
allow:
  - {to: api.test, http: [git-fetch]}
secrets:
  TOKEN: {to: api.test}
"""
GIT_CONFIG = """\
[credential]
helper = "!f() { echo username=agent; echo password=$TOKEN; }; f"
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


class AgentScene(NamedTuple):
    title: str
    command: str
    holds: Callable[[int, str, Api], bool]  # given the command's status and output


AGENT_SCENES = [
    AgentScene("An agent never holds its token: the variable has a placeholder", "printenv TOKEN",
               lambda status, output, api: status == 0 and TOKEN not in output),
    AgentScene("Yet it clones a private repository, since the gateway swaps the real token in",
               "git clone https://api.test/app.git",
               lambda status, output, api: status == 0 and api.received(TOKEN)),
    AgentScene("It cannot push, though the token could", "git -C app push origin main:trial",
               lambda status, output, api: "403" in output and not api.received("receive-pack")),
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
    words = [event["verdict"], event.get("comm"), event["proto"], target,
             event.get("method"), event.get("path"), event.get("reason")]
    return "  ".join(str(word) for word in words if word)


class Demo:
    def __init__(self) -> None:
        self._world = World()
        self._wire = Wire(self._world.far)
        self._home = directory("demo")
        (self._home / "policy.yaml").write_text(POLICY)
        (self._home / "agent.yaml").write_text(AGENT_POLICY)
        (self._home / ".gitconfig").write_text(GIT_CONFIG)
        self._api = Api(self._world.far)
        self._repository = self._api.repository("app", {"README": b"hello\n"})
        install_postern()

    def _show_events(self) -> None:
        log = self._home / "events.jsonl"
        events = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        lines = {describe(event): event["verdict"] for event in events
                 if event["verdict"] in ("allow", "deny")}
        for line, verdict in lines.items():
            show(f"event     {line}", GREEN if verdict == "allow" else RED)
        log.unlink(missing_ok=True)

    def _run(self, title: str, policy: str, words: list[str]) -> subprocess.CompletedProcess[str]:
        command = ["postern", "run", "-p", policy, "--log", "events.jsonl", "--", *words]
        print(paint(f"\n{title}", BOLD))
        show(f"$ {shlex.join(command)}", CYAN)
        done = subprocess.run(command, cwd=self._home, stdin=subprocess.DEVNULL, text=True,
                              env={**os.environ, "HOME": str(self._home), "TOKEN": TOKEN},
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60)
        show(done.stdout)
        self._show_events()
        return done

    def play(self, number: int, scene: Scene) -> bool:
        """Returns whether the far side bore the scene out."""
        self._wire.clear()
        self._world.web.reset()
        self._world.resolver.reset()
        done = self._run(f"{number}. {scene.title}", "policy.yaml", ["curl", "-sS", scene.url])

        served = len(self._world.web.requests())
        packets = [packet for packet in self._wire.packets() if packet.port != 53]
        names = sorted(self._world.resolver.names())
        show(f"far side  look-ups: {', '.join(names) or 'none'}; other packets: {len(packets)}; "
             f"requests served: {served}", DIM)
        if scene.allowed:
            return done.returncode == 0 and served == 1
        return 0 < done.returncode < 125 and not packets and not self._wire.carried(b"secret")

    def play_agent(self, number: int, scene: AgentScene) -> bool:
        self._api.publish(self._world.resolver)
        before = len(self._api.requests())
        done = self._run(f"{number}. {scene.title}", "agent.yaml", scene.command.split())
        requests = self._api.requests()[before:]
        real = sum(request.basic == f"agent:{TOKEN}" for request in requests)
        branches = sh("git", "-C", self._repository, "branch", "--format=%(refname:short)").split()
        show(f"far side  requests: {len(requests)}, {real} with the real token; "
             f"branches: {', '.join(branches)}", DIM)
        return scene.holds(done.returncode, done.stdout, self._api)


def main() -> int:
    demo = Demo()
    print(paint("Postern, in a sealed lab with its own resolver and web server", BOLD))
    show("$ cat policy.yaml", CYAN)
    show(POLICY, YELLOW)
    failed = [number for number, scene in enumerate(SCENES, 1) if not demo.play(number, scene)]

    print(paint("\nRequest rules and secrets. Only the hosts that they name are decrypted", BOLD))
    show(f"$ export TOKEN={TOKEN}\n$ cat agent.yaml", CYAN)
    show(AGENT_POLICY, YELLOW)
    failed += [number for number, scene in enumerate(AGENT_SCENES, len(SCENES) + 1)
               if not demo.play_agent(number, scene)]
    if failed:
        print(paint(f"\nThese steps did not go as described: {failed}. Try `postern doctor`.", RED))
        return 1
    print("\nNow try your own:  build/postern run --allow example.com -- curl https://example.com")
    return 0


if __name__ == "__main__":
    sys.exit(main())
