"""Sandboxes come and go under traffic, changes and kills. docs/testing.md has the rules."""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import holdings
import hostile
from guests import Guests
from harness import Postern
from lab import load
from lab.network import DENIED
from lab.system import wait_for
from lab.wire import Wire
from lab.world import CHECKOUT, World, install, install_postern
from service import GONE, Daemon
from tenants import KINDS, SHUT_PORT, SHUT_WORD, Tenant

SEATS = 6
ABUSE_SECONDS = 240  # for one of each
MEMORY_TOLERANCE_KIB = 2048
CALM = {"replace": 2, "reload": 4, "grant": 2, "lock_down": 1, "check_names": 3}
STORMY = {**CALM, "kill": 2}


class Soak:
    def __init__(self, world, daemon, directory, seed):
        self.far, self.daemon, self.directory = world.far, daemon, directory
        self.wire, self.guests = Wire(world.far), Guests(world.far)
        self.chance = random.Random(seed)
        self.tenants = {}
        self.done = Counter()

    def arrive(self, seat, kind):
        self.tenants[seat] = Tenant(kind, seat, self.daemon, self.guests, self.directory)
        self.done[f"sandboxes: {kind}"] += 1

    def leave(self, seat):
        self.done["rounds of traffic"] += self.tenants.pop(seat).leave(self.chance.random() < 0.5)

    def fill(self, seats):
        for seat in range(seats):
            self.arrive(seat, KINDS[seat % len(KINDS)])

    def empty(self):
        for seat in list(self.tenants):
            self.leave(seat)
        self.daemon.postern.stop_commands()
        self.judge()

    def kill(self, busy):
        """Kills the daemon in the midst of reloads that change no verdict."""
        killer = threading.Timer(self.chance.uniform(0, 0.04), self.daemon.kill)
        killer.start()
        with suppress(*GONE):
            for _ in range(10000):
                self.daemon.change(busy.name, "reload")
        killer.join()
        for tenant in self.tenants.values():
            tenant.check_addresses()
        self.daemon.start()
        assert set(self.daemon.names()) - {hostile.REQUESTED} == {
            hostile.NAME, *(tenant.name for tenant in self.tenants.values())}

    def step(self, action, seat):
        if action == "replace":
            self.leave(seat)
            self.arrive(seat, self.chance.choice(KINDS))
        elif action == "kill":
            self.kill(self.tenants[seat])
        else:
            getattr(self.tenants[seat], action)()
        self.done[action.replace("_", " ")] += 1
        self.judge()

    def judge(self):
        packets = self.wire.take()
        wrong = [packet for packet in packets if packet.address in DENIED
                 or packet.port == SHUT_PORT or SHUT_WORD.encode() in packet.payload]
        assert not wrong, f"the far side received {wrong[:5]}"
        self.done["packets judged"] += len(packets)

    def random_step(self, weights):
        action, = self.chance.choices(list(weights), list(weights.values()))
        seat = self.chance.randrange(SEATS)
        kind = self.tenants[seat].kind
        try:
            self.step(action, seat)
        except Exception as error:
            raise AssertionError(f"in {action}, on a sandbox of the kind '{kind}'") from error

    def churn(self, weights, seconds, every_abuse=False):
        """With `every_abuse` it goes on until the hostile sandbox has committed each once."""
        start = time.monotonic()
        self.fill(SEATS)
        abuser = hostile.Hostile(self.daemon, self.guests)
        try:
            while time.monotonic() < start + seconds or every_abuse and not abuser.has_done_all():
                assert time.monotonic() < start + seconds + ABUSE_SECONDS, f"only {abuser.done}"
                self.random_step(weights)
        finally:
            abuser.stop()
        abuser.leave()
        self.done.update({f"abuses: {title}": count for title, count in abuser.done.items()})
        self.empty()

    def expect_back(self, began):
        def changed():
            now = {**holdings.lasting(self.daemon, self.far),
                   "descriptors": holdings.descriptors(self.daemon)}
            return {name: (count, now.get(name, 0)) for name in {*began, *now}
                    if (count := began.get(name, 0)) != now.get(name, 0)}

        with suppress(TimeoutError):
            wait_for(lambda: not changed(), "everything to be given back", seconds=20)
        assert not (left := changed()), f"(at first, now): {left}"

    def warm_up(self):
        """A daemon loads and opens some things on first use, and keeps them."""
        self.fill(len(KINDS))
        self.empty()
        wait_for(lambda: not self.daemon.stored(), "the state files to go", seconds=20)

    def run(self, seconds, sanitized):
        unused = holdings.entries(self.daemon)
        self.warm_up()
        began = {**holdings.lasting(self.daemon, self.far), **unused,
                 "descriptors": holdings.descriptors(self.daemon)}
        self.churn(STORMY, seconds / 2)
        self.churn(CALM, 0, every_abuse=True)  # the last daemon's heap reaches its working size
        self.warm_up()
        memory = holdings.memory_kib(self.daemon)
        self.churn(CALM, seconds / 2)
        self.expect_back(began)
        growth = holdings.memory_kib(self.daemon) - memory
        # ASan holds on to freed memory. There LeakSanitizer is the judge.
        assert sanitized or growth <= MEMORY_TOLERANCE_KIB, f"the daemon grew by {growth} KiB"
        for what, count in sorted(self.done.items()):
            print(f"{count:9} {what}")
        print(f"back at {began['descriptors']} descriptors and {began['programs']} programs, "
              f"with {len(unused)} maps as they began; memory {memory} KiB, then {growth:+}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--sanitized", action="store_true")
    options = parser.parse_args()
    print(f"soak: {options.seconds} s, seed {options.seed}", flush=True)
    world = World()
    install(CHECKOUT / "tests/lab/clients/probe.py")
    directory = Path(tempfile.mkdtemp())
    directory.chmod(0o755)
    daemon = Daemon(Postern(install_postern(), directory / "postern"))
    daemon.start()
    try:
        with load.servers(world.far):
            Soak(world, daemon, directory, options.seed).run(options.seconds, options.sanitized)
        daemon.stop()
    finally:
        daemon.postern.check_daemon_log()
    print("soak: passed")


if __name__ == "__main__":
    main()
