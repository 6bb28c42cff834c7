"""Cgroups with processes in them, for `postern attach` to guard."""

import itertools
import os
from pathlib import Path

from lab.system import wait_for

CGROUPS = Path("/sys/fs/cgroup")
serial = itertools.count()


class Workload:
    """A new, empty cgroup. `name` is free for use as the name of its sandbox."""

    def __init__(self, postern, path=None):
        self.name = f"w{next(serial)}"
        self.path = CGROUPS / (path or self.name)
        self.path.mkdir()
        self._postern = postern
        self._probes = []

    def probe(self, **how):
        """Starts a probe there: as `tester` unless `user` says otherwise, and in `netns`."""
        self._probes.append(self._postern.probe_in(self.path, **{"user": "tester", **how}))
        return self._probes[-1]

    def attach(self, **how):
        """Guards it under `name`. Takes what Postern.attach takes."""
        return self._postern.attach("--cgroup", self.path, "--name", self.name, **how)

    def status(self):
        return self._postern.json("status", self.name)

    def events(self, **fields):
        return self._postern.logged(sandbox=self.name, **fields)

    def wait_for_event(self, **fields):
        return wait_for(lambda: self.events(**fields), f"an event with {fields}")[-1]

    def remove(self):
        """Ends its processes and removes the cgroup, as a service manager would."""
        if not self.path.exists():
            return
        (self.path / "cgroup.kill").write_text("1")
        for probe in self._probes:
            probe.process.wait()
        wait_for(lambda: "populated 0" in (self.path / "cgroup.events").read_text(),
                 "the cgroup to empty")
        for directory, _, _ in os.walk(self.path, topdown=False):
            os.rmdir(directory)
