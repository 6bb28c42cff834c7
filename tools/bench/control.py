"""What control costs: attaching, starting, reloading, and memory."""

import json
import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from lab.system import directory, sh

from .datapath import lookup_client
from .method import Figure, Report, race, ratio, scaled, timed
from .rig import ALL_CPUS, Daemon, many_rules, new_cgroup

MILLISECOND = 1e6
SANDBOXES = 1000
COMPARED = 30  # attaches at each end


def runc_bundle() -> Path:
    bundle = directory("bundle")
    shutil.copy("/bin/busybox", directory("bundle/rootfs") / "true")
    sh("runc", "spec", "--bundle", bundle)
    config = json.loads((bundle / "config.json").read_text())
    config["process"].update(args=["/true"], terminal=False, rlimits=[])
    (bundle / "config.json").write_text(json.dumps(config))
    return bundle


def starting(stack: ExitStack, report: Report) -> None:
    daemon, bundle, policy = Daemon(stack), runc_bundle(), many_rules(20)

    def attach() -> float:
        target = {"cgroup": str(new_cgroup(stack))}
        return timed(lambda: daemon.attach(target, {"files": [str(policy)]}))

    def command(*argv: str | Path) -> Callable[[], float]:
        return lambda: timed(lambda: subprocess.run(argv, check=True))

    times = race({"runc run of true": command("runc", "run", "--bundle", bundle, "bench"),
                  "attach through the API": attach,
                  "postern run -- true": command("postern", "run", "-p", policy, "--", "true")}, 60)
    report.heading("Starting a sandbox")
    for name, values in times.items():
        report.row(name, scaled(values, MILLISECOND), "ms")
    runc, attached, run = times.values()
    report.row("attach / runc", ratio(attached, runc), at_most=0.1)
    report.row("postern run / runc", ratio(run, runc), at_most=1)


def resident(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    total = sum(int(size) << 10 for size in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))
    for mapping in re.split(r"^(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text(), flags=re.M):
        if re.match(r".* /", mapping):
            total += int(re.findall(r"^Rss:\s+(\d+)", mapping, re.M)[0]) << 10
    return total


def mebibytes(daemon: Daemon) -> Figure:
    """Resident memory, and all that its maps and programs take. Mapped ones count once, and so do
    the files that the resolver process maps too."""
    pid, resolver = daemon.process.pid, daemon.resolver_pid()
    [private] = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{resolver}/status").read_text())
    total = resident(pid) + (int(private) << 10)
    objects = {}
    for descriptor in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):  # the connection of the last request
            fields = dict(re.findall(r"(\w+):\s+(\d+)", descriptor.read_text()))
            objects[fields.get("map_id"), fields.get("prog_id")] = int(fields.get("memlock", 0))
    return Figure.exactly((total + sum(objects.values())) / (1 << 20))


def scale(stack: ExitStack, report: Report) -> None:
    daemon, policy = Daemon(stack), {"files": [str(many_rules(1000))]}
    times, memory = [], []
    for number in range(SANDBOXES):
        target = {"cgroup": str(new_cgroup(stack))}
        times.append(timed(lambda: daemon.attach(target, policy)))
        if number in (0, SANDBOXES - 1):
            memory.append(mebibytes(daemon))
    report.heading(f"{SANDBOXES:,} sandboxes that share a policy of 1,000 rules")
    report.row("the last attaches / the first", ratio(times[-COMPARED:], times[1:COMPARED + 1]),
               at_most=2)
    report.row("memory with one", memory[0], "MiB", at_most=32)
    report.row("memory with all", memory[1], "MiB", at_most=128)


def reloading(stack: ExitStack, report: Report) -> None:
    daemon, neighbour = Daemon(stack), new_cgroup(stack)
    daemon.attach({"cgroup": str(neighbour)}, {"allow": ["*.cdn.test"]})

    def reloader(rules: int) -> Callable[[], float]:
        files = [str(many_rules(rules, variant)) for variant in (0, 1)]
        sandbox = daemon.attach({"cgroup": str(new_cgroup(stack))}, {"files": files[:1]})

        def reload() -> float:
            files.reverse()
            taken = timed(lambda: daemon.call("POST", f"/sandboxes/{sandbox}/reload",
                                              {"files": files[:1]}))
            # A large policy waits for the thread that is removing the old rules.
            daemon.attach({"cgroup": str(new_cgroup(stack))},
                          {"documents": [{"text": "# padding\n" * 7000 + "allow: []"}]})
            return taken

        return reload

    trials = {"10,000 rules": reloader(10_000), "100,000 rules": reloader(100_000)}
    times = race(trials, 9)
    report.heading("Reload, with every rule changed")
    for name, values in times.items():
        report.row(name, scaled(values, MILLISECOND), "ms")
    report.row("100,000 / 10,000", ratio(times["100,000 rules"], times["10,000 rules"]), at_most=12)

    look_up, worst = lookup_client(stack, neighbour, 1), []
    look_up()
    for thread in Path(f"/proc/{daemon.process.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), ALL_CPUS)
    with ThreadPoolExecutor() as pool:
        for _ in range(5):
            reload, waits = pool.submit(trials["100,000 rules"]), []
            while not reload.done():
                waits.append(look_up())
                time.sleep(0.001)
            reload.result()
            worst.append(max(waits))
    report.row("a neighbour's slowest look-up meanwhile", scaled(worst, MILLISECOND), "ms",
               at_most=round(statistics.median(times["100,000 rules"]) / MILLISECOND / 20))
