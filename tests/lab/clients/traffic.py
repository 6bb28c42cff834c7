"""Steady allowed and denied traffic, in a thread of a probe. It keeps what went wrong."""

import socket
import threading
import time
from collections import Counter

PAUSE = 0.003
DATAGRAMS = 4
LONGEST_RUN = 900


class Traffic:
    def __init__(self, probe, allowed, denied):
        """Holds connections to the allowed addresses, and keeps making new ones to all."""
        self.probe, self.allowed, self.denied = probe, allowed, denied
        self.held = {(address, kind.name): probe["connect"](address, 7, kind)
                     for address in allowed
                     for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)}
        self.rounds = 0
        self.wrong = Counter()
        self.deadline = time.monotonic() + LONGEST_RUN
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()

    def expect(self, wanted, what, function, argument):
        outcome = self.probe["attempt"](function, argument)
        if outcome != wanted:
            self.wrong[f"{what}: {outcome}"] += 1

    def round(self):
        for what, sock in self.held.items():
            self.expect("ok", f"held {what}", self.probe["echo"], sock)
        for wanted, addresses in ("ok", self.allowed), ("EPERM", self.denied):
            for address in addresses:
                for function in self.probe["tcp"], *[self.probe["udp"]] * DATAGRAMS:
                    self.expect(wanted, f"{function.__name__} {address}", function, address)

    def run(self):
        while time.monotonic() < self.deadline:
            self.round()
            self.rounds += 1
            time.sleep(PAUSE)

    def wait(self, rounds):
        goal = self.rounds + rounds
        while self.rounds < goal:
            assert self.thread.is_alive()
            time.sleep(PAUSE)

    def finish(self):
        self.wait(2)
        self.deadline = 0
        self.thread.join()
        return self.rounds, self.wrong
