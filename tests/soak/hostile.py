"""One sandbox that commits each abuse of lab.load in turn, beside the well-behaved tenants.

Postern may shed its load, so its own outcomes are not judged. Its wrong Host is the tenants' shut
word, which the far side must never see.
"""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from guests import Subnet
from lab.load import ABUSES, API_POLICY, huge_requests, inside
from lab.system import LabError, wait_for
from service import GONE
from workload import Workload

NAME, REQUESTED = "hostile", "hostile-request"
SUBNET = 14  # no tenant's seat
PAUSE = 1


class Hostile:
    """Its targets are a cgroup and a link, so that it can abuse either hook."""

    def __init__(self, daemon, guests):
        self.daemon, self.guest = daemon, guests.add(Subnet(SUBNET))
        self.works = guarded, behind_link, unguarded = [Workload(daemon.postern) for _ in range(3)]
        self.places = {"cgroup": inside(guarded.path), "run": inside(guarded.path),
                       "link": inside(behind_link.path, self.guest)}
        daemon.call("POST", "/sandboxes", {
            "name": NAME, "policy": API_POLICY,
            "targets": [{"cgroup": str(guarded.path)}, {"link": self.guest.device}]})
        self.abuses = {abuse.title: partial(self._load, abuse) for abuse in ABUSES.values()}
        for title, body in huge_requests(REQUESTED, unguarded.path).items():
            self.abuses[f"request with {title}"] = partial(self._request, body)
        self.done = Counter()
        self._leaving = threading.Event()
        self._running = ThreadPoolExecutor().submit(self._run)

    def _load(self, abuse):
        with abuse.start(self.places[abuse.hook], abuse.size) as load:
            load.ready()
            time.sleep(abuse.seconds)
            load.finish()

    def _request(self, body):
        status, text = self.daemon.request("POST", "/v1/sandboxes", body)
        assert status < 500, text
        self.daemon.request("DELETE", f"/v1/sandboxes/{REQUESTED}")

    def _run(self):
        """An abuse fails if the daemon is killed under it, and then does not count."""
        turns = itertools.cycle(self.abuses)
        while not self._leaving.is_set():
            title = next(turns)
            with suppress(LabError, FileNotFoundError, *GONE):
                self.abuses[title]()
                self.done[title] += 1
            self._leaving.wait(PAUSE)

    def has_done_all(self):
        if self._running.done():
            self._running.result()
        return len(self.done) == len(self.abuses)

    def stop(self):
        self._leaving.set()
        self._running.result()

    def leave(self):
        self.stop()
        for work in self.works:
            work.remove()
        self.guest.remove()
        wait_for(lambda: not {NAME, REQUESTED} & set(self.daemon.names()),
                 "the hostile sandbox to end", seconds=60)
