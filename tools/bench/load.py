"""What load does: many threads, hostile neighbours, a busy host, and chunked uploads."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from lab.load import ABUSES, API_POLICY, POLICY, Abuse, Load, Place, huge_requests, inside
from lab.system import LabError, sh

from .method import FEW_ROUNDS, Figure, Report, race, ratio, scaled, sized, timed
from .rig import (ALL_CPUS, FIRST_CPU, LAST_CPU, Daemon, many_rules, new_cgroup, new_file,
                  new_guest, on_cpus, populated_cgroups)

HOOKS = {"cgroup": "cgroup hooks", "link": "link hook"}
DESCRIPTORS = 4096  # that the daemon may have beside an abuse
LOOKUPS = 500  # the least that a neighbour makes in a round
CONNECTIONS = 1000  # that it opens afterwards
SETTLING_SECONDS = 0.5


def prepare(stack: ExitStack, descriptors: int = 0) -> Daemon:
    """From here on, the daemon and the clients may use every CPU."""
    stack.enter_context(on_cpus(ALL_CPUS))
    return Daemon(stack, descriptors=descriptors)


def new_sandbox(stack: ExitStack, daemon: Daemon, hook: str) -> Place:
    if hook == "run":
        return ["postern", "run", "-p", new_file(json.dumps(POLICY).encode()), "--"]
    cgroup, guest = new_cgroup(stack), new_guest(stack) if hook == "link" else None
    sandbox = daemon.attach({"link": guest.name} if guest else {"cgroup": str(cgroup)}, API_POLICY)
    stack.callback(daemon.call, "DELETE", f"/sandboxes/{sandbox}")
    return inside(cgroup, guest)


def watch(place: Place, least: int = LOOKUPS) -> Load:
    with on_cpus(LAST_CPU):
        return Load(place, "watch", least).ready()


def threads(stack: ExitStack, report: Report) -> None:
    daemon, count, each = prepare(stack), sized(1000), 5
    # The rounds follow each other so fast that TIME-WAIT would hold every source port of the lab.
    sh("sysctl", "-qw", "net.ipv4.tcp_max_tw_buckets=0")

    def failures(hook: str, names: int) -> float:
        with ExitStack() as own:
            counts = Load(new_sandbox(own, daemon, hook), "fetch", count, each, names).finish()
        return count * each - counts["fetched"] + counts["lookups_late"]

    trials = {f"{title}, {what}": partial(failures, hook, names) for hook, title in HOOKS.items()
              for what, names in (("one name", 1), ("a name for each thread", count))}
    report.heading(f"Failed fetches and retransmitted look-ups: {count:,} threads, 30 ms upstream")
    for name, values in race(trials, 3, warm_up=False).items():
        report.row(name, Figure.exactly(sum(values)), f"of {len(values) * count * each:,}",
                   at_most=0)


def compare_with_alone(report: Report, neighbour: Place,
                       set_up: Callable[[ExitStack], Callable[[], object]]) -> None:
    """`set_up` makes what one round of the abuse needs, and returns the abuse."""
    failures = []

    def p99(abused: bool) -> float:
        with ExitStack() as stack, on_cpus(FIRST_CPU):
            abuse = set_up(stack) if abused else lambda: None
            with watch(neighbour) as watcher:
                abuse()
                counts = watcher.finish()
            opened = Load(neighbour, "hold", CONNECTIONS).finish()["opened"]
            failures.append(counts["failed"] + CONNECTIONS - opened)
        time.sleep(SETTLING_SECONDS * abused)
        return counts["p99_ms"]

    times = race({"alone": partial(p99, False), "beside": partial(p99, True)}, FEW_ROUNDS)
    report.row("its p99 look-up alone", Figure.of(times["alone"]), "ms")
    report.row("beside the abuse", Figure.of(times["beside"]), "ms")
    report.row("beside / alone", ratio(times["beside"], times["alone"]), at_most=3)
    report.row("its failed look-ups and connections", Figure.exactly(sum(failures)), "", at_most=0)


def neighbour_of(abuse: Abuse, stack: ExitStack, report: Report) -> None:
    daemon, size = prepare(stack, DESCRIPTORS), sized(abuse.size)

    def commit(places: list[Place]) -> None:
        loads = [abuse.start(place, size) for place in places]
        for load in loads:
            load.ready()
        time.sleep(abuse.seconds)
        for load in loads:
            load.finish()

    def set_up(own: ExitStack) -> Callable[[], None]:
        return partial(commit, [new_sandbox(own, daemon, abuse.hook)
                                for _ in range(abuse.sandboxes)])

    report.heading(f"A neighbour of {abuse.sandboxes} x {size:,} {abuse.title}")
    compare_with_alone(
        report, new_sandbox(stack, daemon, "link" if abuse.hook == "link" else "cgroup"), set_up)


def neighbour_requests(stack: ExitStack, report: Report) -> None:
    daemon = prepare(stack, DESCRIPTORS)
    neighbour = new_sandbox(stack, daemon, "cgroup")

    def post(body: bytes) -> None:
        if daemon.accepts("/sandboxes", body):
            daemon.call("DELETE", "/sandboxes/huge")

    for title, body in huge_requests("huge", new_cgroup(stack), sized(100_000)).items():
        report.heading(f"A neighbour of an API request with {title}")
        compare_with_alone(report, neighbour, lambda _: partial(post, body))


def aborts(stack: ExitStack, report: Report) -> None:
    daemon, abuse, missing = prepare(stack), ABUSES["mismatches"], []
    place, count = new_sandbox(stack, daemon, "cgroup"), sized(abuse.size)

    def slowest() -> float:
        counts = abuse.start(place, count).finish()
        missing.append(count - counts["aborted"])
        return counts["slowest_ms"]

    times = race({"abort": slowest}, FEW_ROUNDS)
    report.heading(f"{count:,} {abuse.title}, cgroup hooks")
    report.row("until the last is aborted", Figure.of(times["abort"]), "ms", at_most=1000)
    report.row("not aborted", Figure.exactly(sum(missing)), "", at_most=0)


def busy_host(stack: ExitStack, report: Report) -> None:
    daemon, connections = prepare(stack), sized(10_000)
    files = [str(many_rules(20, variant)) for variant in (0, 1)]
    sandboxes = [daemon.attach({"cgroup": str(cgroup)}, {"files": files[:1]})
                 for cgroup in populated_cgroups(stack, sized(500))]

    def reload_all() -> None:
        files.reverse()
        for sandbox in sandboxes:
            daemon.call("POST", f"/sandboxes/{sandbox}/reload", {"files": files[:1]})

    def trial(busy: bool) -> float:
        with ExitStack() as own:
            if busy:
                own.enter_context(Load([], "hold", connections)).ready()
            taken = timed(reload_all)
        return taken

    times = race({"on a quiet host": partial(trial, False),
                  f"beside {connections:,} other connections": partial(trial, True)}, FEW_ROUNDS)
    report.heading(f"Reloading {len(sandboxes):,} sandboxes")
    for name, values in times.items():
        report.row(name, scaled(values, 1e6), "ms")
    quiet, busy = times.values()
    report.row("busy / quiet", ratio(busy, quiet), at_most=1.5)


def chunked_upload(stack: ExitStack, report: Report) -> None:
    """It is not held to one CPU, because a veth reorders segments only between two."""
    daemon = prepare(stack)
    places = {"no filter": inside(new_cgroup(stack), new_guest(stack)),
              "Postern": new_sandbox(stack, daemon, "link")}

    def rate(place: Place, chunk_size: int) -> float:
        counts = Load(place, "upload", sized((64 << 20) // chunk_size), chunk_size).finish()
        if counts["received"] != counts["sent"]:
            raise LabError(f"the upload did not arrive whole: {counts}")
        return counts["sent"] / (1 << 20) / counts["ms"] * 1000

    for kib in 4, 64:
        rates = race({name: partial(rate, place, kib << 10) for name, place in places.items()},
                     4 * FEW_ROUNDS)
        report.heading(f"Chunked HTTP upload on a link, in chunks of {kib} KiB")
        for name, values in rates.items():
            report.row(name, Figure.of(values), "MiB/s")
        report.row("Postern / no filter", ratio(rates["Postern"], rates["no filter"]), at_least=0.8)
