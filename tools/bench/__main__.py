"""`python3 -m bench BURST [NAME...]` runs the benchmarks, or the named ones, inside the lab.

It exits 1 if a target was missed.
"""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from lab.network import ALLOWED
from lab.world import World, install, install_postern

from . import control, datapath
from .method import Report
from .rig import NAME

BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (
    datapath.cgroup_hooks, datapath.link_hook, datapath.bulk_tls, datapath.name_check,
    datapath.lookups, control.starting, control.scale, control.reloading)}


def main(burst: str, *names: str) -> int:
    if not set(names) <= set(BENCHMARKS):
        print(f"the benchmarks are: {' '.join(BENCHMARKS)}", file=sys.stderr)
        return 2
    World()
    install_postern()
    install(Path(burst))
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost\n{ALLOWED.v4} {NAME} neighbour.test\n")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    report = Report()
    print("Medians of paired rounds on one CPU, with their quartiles.")
    for name in names or BENCHMARKS:
        with ExitStack() as stack:
            BENCHMARKS[name](stack, report)
    print("\n" + "\n".join([f"Missed: {miss}" for miss in report.missed] or ["All targets met."]))
    return bool(report.missed)


sys.exit(main(*sys.argv[1:]))
