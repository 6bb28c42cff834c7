"""`python3 -m bench PROGRAMS [NAME...]` runs the benchmarks, or the named ones, inside the lab.

PROGRAMS is the folder with burst and sleepers. A NAME such as "fleet" stands for all "fleet_...".
It exits 1 if a target was missed.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lab import load_dns
from lab.load import ABUSES, SINK_NAME, sink
from lab.network import ALLOWED, API, CDN
from lab.world import World, install, install_postern

from . import control, datapath, fleet, gateway, imports, load
from .method import Report
from .rig import DECRYPTED, FIRST_CPU, LAST_CPU, NAME, on_cpus, route_guests

BENCHMARKS: dict[str, Callable[[ExitStack, Report], None]] = {
    **{benchmark.__name__: benchmark for benchmark in (
        datapath.cgroup_hooks, datapath.link_hook, datapath.bulk_tls, datapath.name_check,
        datapath.lookups, control.starting, control.scale, control.reloading, load.chunked_upload,
        load.threads, load.aborts, load.busy_host, load.neighbour_requests, imports.importing,
        gateway.gateway)},
    **{f"neighbour_{name}": partial(load.neighbour_of, abuse) for name, abuse in ABUSES.items()}}
OF_FLEETS = {benchmark.__name__: benchmark for benchmark in (
    fleet.fleet_idle, fleet.fleet_latency, fleet.fleet_changes, fleet.fleet_memory)}


def named(word: str) -> list[str]:
    return [name for name in [*BENCHMARKS, *OF_FLEETS] if f"{name}_".startswith(f"{word}_")]


def run(names: set[str], report: Report) -> None:
    for name in filter(names.__contains__, BENCHMARKS):
        with ExitStack() as stack:
            BENCHMARKS[name](stack, report)
    if names & set(OF_FLEETS):
        with ExitStack() as stack:
            fleets = fleet.Fleets(stack)
            for name in filter(names.__contains__, OF_FLEETS):
                OF_FLEETS[name](fleets, report)


def main(programs: str, *words: str) -> int:
    if not all(map(named, words)):
        print("the benchmarks are:", *BENCHMARKS, *OF_FLEETS, file=sys.stderr)
        return 2
    world = World()
    route_guests(world.far)
    install_postern()
    for program in "burst", "sleepers":
        install(Path(programs, program))
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost\n{ALLOWED.v4} {NAME} neighbour.test\n"
                                  f"{API.v4} {DECRYPTED}\n")
    world.resolver.add(SINK_NAME, CDN.v4)  # for the clients that no sandbox holds
    os.sched_setaffinity(0, LAST_CPU)
    load_dns.start(world.far)  # it shares its CPU with whoever times look-ups
    with on_cpus(FIRST_CPU):  # where the abuses run
        server = sink(world.far)

    report, start = Report(), time.monotonic()
    print("Medians of paired rounds, each with the interval that its noise spans.")
    with server:
        run({name for word in words for name in named(word)} or {*BENCHMARKS, *OF_FLEETS}, report)
    print(f"\nThat took {time.monotonic() - start:.0f} s.")
    return report.conclude()


sys.exit(main(*sys.argv[1:]))
