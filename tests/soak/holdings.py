"""What a daemon holds, in counts that must return to where they began."""

import re
import time
from contextlib import suppress
from pathlib import Path

import leaks
from harness import status_of
from service import bpftool

# These have a fixed number of entries, or cannot be listed.
UNCOUNTED = "array", "percpu_array", "ringbuf", "sk_storage", "cgrp_storage"
TRIM_SECONDS = 10  # the daemon gives free memory back this often


def _map_ids(pid):
    ids = set()
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            ids.update(map(int, re.findall(r"^map_id:\s*(\d+)", path.read_text(), re.M)))
    return ids


def entries(daemon):
    maps = [bpftool("map", "show", "id", each) for each in _map_ids(daemon.process.pid)]
    return {f"entries of {each['name']}": len(bpftool("map", "dump", "id", each["id"]))
            for each in maps if each["type"] not in UNCOUNTED}


def lasting(daemon, far):
    """What outlives a daemon. A program is its own if it uses one of its maps."""
    maps = _map_ids(daemon.process.pid)
    return {**entries(daemon), **dict.fromkeys(
                (item for item in leaks.inventory(far) if not item.startswith("process")), 1),
            **{f"file {path}": 1 for path in daemon.postern.state.rglob("*")
               if not path.name.startswith("events.")},
            "network namespaces": len(list(Path("/run/netns").iterdir())),
            "programs": sum(not maps.isdisjoint(program.get("map_ids", ()))
                            for program in bpftool("prog", "show"))}


def descriptors(daemon):
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


def memory_kib(daemon):
    time.sleep(TRIM_SECONDS + 1)
    return int(status_of(daemon.process.pid, "RssAnon"))
