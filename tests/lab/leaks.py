"""What a test, or Postern, could leave behind in the lab."""

import os
from contextlib import suppress
from pathlib import Path

from lab.system import wait_for


def _processes(far):
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if not far.holds(int(path.name)):
                yield f"process {path.name}"


def inventory(far):
    """Every cgroup, pin and near-side process."""
    cgroups = [f"cgroup {path}" for path, _, _ in os.walk("/sys/fs/cgroup")]
    pins = [f"pin {path}/{name}" for path, folders, files in os.walk("/sys/fs/bpf")
            for name in folders + files]
    return {*cgroups, *pins, *_processes(far)}


def _describe(item):
    with suppress(OSError):
        command = Path("/proc", item.removeprefix("process "), "cmdline").read_text()
        return f"{item}: {command.replace(chr(0), ' ')}"
    return item


def assert_none_since(before, far):
    with suppress(TimeoutError):
        wait_for(lambda: inventory(far) <= before, "the lab to be clean", seconds=10)
    left = sorted(map(_describe, inventory(far) - before))
    assert not left, f"left behind: {left}"
