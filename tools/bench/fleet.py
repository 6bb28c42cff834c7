"""What 10,000 live sandboxes cost, beside 100 under a second daemon."""

import fcntl
import random
import statistics
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lab.load import API_POLICY, inside

from .control import MILLISECOND, mebibytes
from .load import watch
from .method import FEW_ROUNDS, Figure, Report, race, ratio, sized, timed
from .rig import ALL_CPUS, Daemon, many_rules, on_cpus, populated_cgroups

IDLE_SECONDS = 10
CALLS = 200  # in a round
STALL_MS = 100
TAPS = 10
TUNSETIFF, IFF_TAP = 0x400454CA, 0x0002


class Fleet:
    """A daemon with sandboxes that share a policy, and a sleeping process in each."""

    def __init__(self, stack: ExitStack, size: int) -> None:
        cgroups = populated_cgroups(stack, size)
        policy: dict[str, object] = {**API_POLICY, "files": [str(many_rules(20))]}
        self.daemon = Daemon(stack, apart=True)
        self.sandboxes = [self.daemon.attach({"cgroup": str(path)}, policy) for path in cgroups]
        self.title = f"{size:,} sandboxes"
        # The look-ups are made in the first sandbox, and the API is asked about the others.
        self.watched = inside(cgroups[0])
        self.failed_lookups = 0.0
        self._chance = random.Random(1)

    def lookups(self, figure: str, least: int, meanwhile: Callable[[], object]) -> float:
        with watch(self.watched, least) as watcher:
            meanwhile()
            counts = watcher.finish()
        self.failed_lookups += counts["failed"]
        return counts[figure]

    def p99_lookup(self) -> float:
        return self.lookups("p99_ms", 1000, lambda: None)

    def p99_status(self) -> float:
        return self._p99(lambda path: timed(lambda: self.daemon.call("GET", path)))

    def p99_lockdown(self) -> float:
        def lock_and_lift(path: str) -> float:
            taken = timed(lambda: self.daemon.call("POST", f"{path}/lockdown"))
            self.daemon.call("DELETE", f"{path}/lockdown")
            return taken

        return self._p99(lock_and_lift)

    def _p99(self, call: Callable[[str], float]) -> float:
        """The pauses spread the calls over a second, so that they meet periodic work."""
        times = []
        for sandbox in self._chance.choices(self.sandboxes[1:], k=CALLS):
            times.append(call(f"/sandboxes/{sandbox}") / MILLISECOND)
            time.sleep(1 / CALLS)
        return statistics.quantiles(times, n=100, method="inclusive")[-1]


class Fleets:
    """All the benchmarks here share these, which take a while to make."""

    def __init__(self, stack: ExitStack) -> None:
        stack.enter_context(on_cpus(ALL_CPUS))
        size = max(2, sized(10_000))
        self.small, self.large = Fleet(stack, min(100, max(2, size // 2))), Fleet(stack, size)

    def compare(self, report: Report, trial: Callable[[Fleet], float]) -> tuple[list[float], ...]:
        """Prints the milliseconds of each fleet, and returns them: the small one's first."""
        times = race({"small": partial(trial, self.small), "large": partial(trial, self.large)},
                     FEW_ROUNDS)
        report.row(self.small.title, Figure.of(times["small"]), "ms")
        return times["small"], times["large"]

    def report_failures(self, report: Report) -> None:
        failed = self.small.failed_lookups + self.large.failed_lookups
        self.small.failed_lookups = self.large.failed_lookups = 0
        report.row("failed look-ups", Figure.exactly(failed), "", at_most=0)


def fleet_idle(fleets: Fleets, report: Report) -> None:
    def percent_of_a_core() -> float:
        before, start = fleets.large.daemon.cpu_seconds(), time.monotonic()
        time.sleep(IDLE_SECONDS)
        return 100 * (fleets.large.daemon.cpu_seconds() - before) / (time.monotonic() - start)

    used = race({"idle": percent_of_a_core}, FEW_ROUNDS)["idle"]
    report.heading("Idle CPU of the daemon and its resolver process")
    report.row(fleets.large.title, Figure.of(used), "% of a core", at_most=1)


def fleet_latency(fleets: Fleets, report: Report) -> None:
    for title, trial in {"look-up": Fleet.p99_lookup, "status": Fleet.p99_status,
                         "lockdown": Fleet.p99_lockdown}.items():
        report.heading(f"p99 of {title}")
        small, large = fleets.compare(report, trial)
        report.row(fleets.large.title, Figure.of(large), "ms")
        report.row("many / few", ratio(large, small), at_most=2)
        if trial is Fleet.p99_lookup:
            fleets.report_failures(report)


def edit_hosts() -> None:
    """Adds a name that no policy allows, or takes it away again."""
    hosts, draft, line = Path("/etc/hosts"), Path("/etc/hosts.new"), "192.0.2.77 unrelated.test\n"
    text = hosts.read_text()
    draft.write_text(text.replace(line, "") if line in text else text + line)
    draft.rename(hosts)


def hold_taps() -> None:
    """They are open, so the daemon cannot tell at once that they are no sandbox's."""
    with ExitStack() as taps:
        for _ in range(TAPS):
            fcntl.ioctl(taps.enter_context(open("/dev/net/tun", "rb", buffering=0)), TUNSETIFF,
                        struct.pack("16sH22x", b"unrelated%d", IFF_TAP))
        time.sleep(1)


def fleet_changes(fleets: Fleets, report: Report) -> None:
    """A host with so many cgroups has stalls of its own, which the first row shows."""
    def slowest(change: Callable[[], None]) -> float:
        taken = fleets.large.lookups("slowest_ms", 1000, change)
        fleets.large.daemon.call("GET", "/status")  # it may still be busy with the change
        return taken

    changes = {"no change": lambda: None, "an edit of /etc/hosts": edit_hosts,
               f"{TAPS} unrelated taps": hold_taps}
    times = race({title: partial(slowest, change) for title, change in changes.items()}, FEW_ROUNDS)
    report.heading(f"The slowest look-up with {fleets.large.title}")
    for title, values in times.items():
        report.row(f"during {title}", Figure.of(values), "ms", at_most=STALL_MS)
    fleets.report_failures(report)


def fleet_memory(fleets: Fleets, report: Report) -> None:
    report.heading("Memory of the daemon, its resolver process, its maps and its programs")
    report.row(fleets.small.title, mebibytes(fleets.small.daemon), "MiB")
    report.row(fleets.large.title, mebibytes(fleets.large.daemon), "MiB", at_most=128)
