"""`python3 -m bench.kubernetes` measures one node of the lab's cluster, with 100 guarded pods."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.cluster.cluster import Cluster, Pod, container
from lab.cluster.control_plane import API_SERVICE, until
from lab.cluster.release import AGENT, Release
from lab.network import ALLOWED, DENIED
from lab.wire import Wire
from lab.world import World, install_postern

from .method import Figure, Report, sized

NAMESPACE = "default"
FLEET = {"app": "agent"}
ALLOW = ["allowed.test", "*.cdn.test", "db:5432"]
WINDOW_SECONDS = 60
SILENCE_SECONDS = 0.5
FLOODERS = 20
ROUNDS = 8

# The chart installs the plugin in another folder, and the runtime finds this in its place.
REAL_PLUGINS = "/opt/cni/real"
STOPWATCH = f"""#!/bin/bash
start=$EPOCHREALTIME
{REAL_PLUGINS}/postern-cni || exit
[[ $CNI_COMMAND != ADD ]] || echo "$start $EPOCHREALTIME" >>/run/added
"""

# On the second node, only the agent uses the API server's Service.
COUNTERS = f"""
table ip bench {{
    counter api {{}}
    chain in {{
        type filter hook input priority 0;
        ct original ip daddr {API_SERVICE} counter name api
    }}
    chain out {{
        type filter hook output priority 0;
        ct original ip daddr {API_SERVICE} counter name api
    }}
}}
"""
CALLER = f"for i in $(seq 99999); do wget -qO- {DENIED.v4} >/dev/null 2>&1; usleep 10000; done"
FLOOD = "for i in $(seq 99999); do wget -qO- http://n$i.denied.test./ 2>/dev/null; done"


def _kibibytes(pid: int, field: str) -> int:
    [value] = re.findall(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    return int(value)


def _bpf_bytes(pids: list[int]) -> int:
    objects = {}
    for descriptor in (each for pid in pids for each in Path(f"/proc/{pid}/fdinfo").iterdir()):
        with suppress(FileNotFoundError):
            fields = dict(re.findall(r"(\w+):\s+(\d+)", descriptor.read_text()))
            objects[fields.get("map_id"), fields.get("prog_id")] = int(fields.get("memlock", 0))
    return sum(objects.values())


class Bench:
    def __init__(self, world: World) -> None:
        self.report, self.wire = Report(), Wire(world.far)
        self.cluster = Cluster(world.far)
        self.node = self.cluster.nodes[1]
        self.node.sh("nft", "-f", "-", stdin=COUNTERS)
        for node in self.cluster.nodes:
            (node.home / "bin/postern-cni").write_text(STOPWATCH)
            (node.home / "bin/postern-cni").chmod(0o755)
            node.path("/run/added").touch()
        self.release = Release(self.cluster)
        self.release.install(f"cni.binDir={REAL_PLUGINS}")
        self.cluster.wait_for_dns()
        self.policy = self.release.policy(NAMESPACE, "fleet", podSelector={"matchLabels": FLEET},
                                          use=["python"], allow=ALLOW)
        self.pods: list[Pod] = []

    def _requests(self, stage: str) -> list[str]:
        return [entry["verb"] for entry in self.cluster.control_plane.audited()
                if entry["stage"] == stage
                and entry["user"]["username"].endswith(":postern-node")
                and [self.node.name] in entry["user"]["extra"].values()]

    def _api_bytes(self) -> int:
        listing = json.loads(self.node.sh("nft", "--json", "list", "counter", "ip bench api"))
        return int(listing["nftables"][-1]["counter"]["bytes"])

    @contextmanager
    def api_load(self, title: str, share: int = 1) -> Iterator[None]:
        requests, sent = len(self._requests("RequestReceived")), self._api_bytes()
        yield
        requests = len(self._requests("RequestReceived")) - requests
        self.report.heading(f"One node's load on the API server, {title}")
        self.report.row("requests", Figure.exactly(requests / share), "")
        self.report.row("both ways, with IP headers",
                        Figure.exactly((self._api_bytes() - sent) / share / 1024), "KiB")

    def _start(self, name: str, labels: dict[str, str]) -> float:
        """Returns the milliseconds of the plugin's ADD, once the pod's two processes run."""
        before = len(self.node.pids("busybox"))
        self.pods.append(self.cluster.pod(NAMESPACE, name, self.node, labels))
        until(lambda: len(self.node.pids("busybox")) >= before + 2, f"{name} to run")
        start, end = self.node.path("/run/added").read_text().split()[-2:]
        return (float(end) - float(start)) * 1000

    def starts(self) -> None:
        others = [self._start(f"other{number}", {}) for number in range(ROUNDS)]
        self.pods.clear()
        count = sized(100)
        with self.api_load("for each pod that starts", count):
            times = [self._start(f"pod{number}", FLEET) for number in range(count)]
            for pod in self.pods:
                pod.wait()
        assert len(self.release.sandboxes(self.node)) == count
        self.report.heading("The plugin's ADD, from before its exec to after its exit")
        self.report.row("a guarded pod", Figure.of(times), "ms", at_most=20)
        self.report.row("the first, which compiles the policy", Figure.exactly(times[0]), "ms")
        self.report.row("the slowest", Figure.exactly(max(times)), "ms")
        self.report.row("a pod that no policy selects", Figure.of(others), "ms")

    def memory(self) -> None:
        """The least of a few looks, since one may also catch a probe's process."""
        def look() -> tuple[float, float]:
            time.sleep(0.3)
            agents, daemons = self.node.pids(AGENT), self.node.pids("postern")
            agent, daemon = (sum(_kibibytes(pid, "Pss") for pid in pids) / 1024
                             for pids in (agents, daemons))
            return agent + daemon + _bpf_bytes(daemons) / (1 << 20), agent

        looks = []
        for _ in range(5):
            with suppress(OSError, ValueError):
                looks.append(look())
        whole, agent = min(looks)
        self.report.heading(f"Memory with {len(self.pods)} guarded pods")
        self.report.row("the agent and its supervisor", Figure.exactly(agent), "MiB")
        self.report.row("with the daemon, resolver, maps, programs", Figure.exactly(whole), "MiB",
                        at_most=64)

    def _time_to(self, reach: bool, callers: list[Pod], change: Callable[[], object]) -> float:
        """Milliseconds until the first packet of both callers, or their last."""
        sources = {pod.address for pod in callers}
        seen: dict[str, list[float]] = {}
        self.wire.clear()
        start = last = time.monotonic()
        change()
        while (seen.keys() != sources if reach else time.monotonic() < last + SILENCE_SECONDS):
            if time.monotonic() > start + 30:
                raise TimeoutError("a change did not reach both nodes")
            time.sleep(0.005)
            for packet in self.wire.take():
                if packet.source in sources and packet.address == DENIED.v4 and packet.is_syn:
                    seen.setdefault(packet.source, []).append(last := time.monotonic())
        return 1000 * ((max(times[0] for times in seen.values()) if reach else last) - start)

    def changes(self) -> None:
        callers = [self.cluster.pod(NAMESPACE, f"on-{node.name}", node, FLEET,
                                    containers=[container("main", CALLER)]).wait()
                   for node in self.cluster.nodes]
        self.release.policy(NAMESPACE, "claimed", podSelector={"matchLabels": {"claimed": "yes"}},
                            allow=[DENIED.v4])

        def edit(reach: bool) -> None:
            self.policy.patch(spec={"allow": [*ALLOW, DENIED.v4 if reach else ALLOWED.v4]})

        def label(reach: bool) -> None:
            for pod in callers:
                pod.patch(metadata={"labels": {"claimed": "yes" if reach else None}})

        def lock(reach: bool) -> None:
            for pod in callers:
                pod.patch(metadata={"annotations": {
                    "postern.internal/lockdown": None if reach else "true"}})

        def rounds(change: Callable[[bool], None], *order: bool) -> Figure:
            return Figure.of([self._time_to(reach, callers, lambda: change(reach))
                              for _ in range(ROUNDS) for reach in order])

        with self.api_load("for each edit of a policy", 2 * ROUNDS):
            figures = {"an edit of all the pods' policy": rounds(edit, True, False)}
        figures["a label"] = rounds(label, True, False)
        self._time_to(True, callers, lambda: label(True))
        figures["a lockdown, or its end"] = rounds(lock, False, True)
        self.report.heading("From the request to the effect on both nodes")
        for title, figure in figures.items():
            self.report.row(title, figure, "ms", at_most=2000)
        for pod in callers:
            pod.delete()

    def idle(self) -> None:
        with self.api_load(f"idle for {sized(WINDOW_SECONDS)} s"):
            time.sleep(sized(WINDOW_SECONDS))
        watches = (self._requests("ResponseStarted").count("watch")
                   - self._requests("ResponseComplete").count("watch"))
        self.report.row("open watches", Figure.exactly(watches), "")

    def flood(self) -> None:
        def denials() -> int:
            return sum(line.get("count", 0) for line in self.release.output(self.node))

        before, seconds = denials(), sized(WINDOW_SECONDS)
        with self.api_load(f"in {seconds} s of denials from {len(self.pods[:FLOODERS])} pods"):
            for flooder in [subprocess.Popen(pod.command("timeout", seconds, "sh", "-c", FLOOD))
                            for pod in self.pods[:FLOODERS]]:
                flooder.wait()
        self.report.row("denials on the agent's output", Figure.exactly(denials() - before), "")

    def restart(self) -> None:
        with self.api_load("as its agent starts"):
            watches = self._requests("ResponseStarted").count("watch")
            self.release.kill_agent(self.node)
            until(lambda: self._requests("ResponseStarted").count("watch") >= watches + 4,
                  "the new agent's watches")


def main() -> int:
    world = World()
    install_postern()
    bench = Bench(world)
    for step in bench.starts, bench.memory, bench.idle, bench.restart, bench.changes, bench.flood:
        step()
    bench.cluster.stop()
    return bench.report.conclude()


sys.exit(main())
