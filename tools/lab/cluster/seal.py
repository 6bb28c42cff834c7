"""Keeps Kubernetes from the machine's sysctls, which no namespace separates.

A privileged pod mounts a /proc of its own, which this does not cover. No pod in the lab may write a
sysctl outside `net`; `snapshot` is there to notice one that does.
"""

from collections.abc import Callable
from pathlib import Path

from ..system import LabError

# The kubelet insists on setting these, so it gets copies.
KUBELET_SETS = ["vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
                "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"]
OTHERS = ["vm/swappiness", "kernel/pid_max", "fs/file-max", "fs/inotify/max_user_instances"]

COVER = """
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mount --bind -o ro /sys/module /sys/module
for name; do
    copy=$(mktemp)
    cat "/proc/sys/$name" >"$copy"
    mount --bind "$copy" "/proc/sys/$name"
done
"""


def apply(sh: Callable[..., str]) -> None:
    """Seals the mount namespace in which `sh` runs commands."""
    sh("sh", "-ec", COVER, "seal", *KUBELET_SETS)
    check(sh)


def check(sh: Callable[..., str]) -> None:
    kinds = sh("stat", "-f", "-c", "%T", *(f"/proc/sys/{name}" for name in KUBELET_SETS)).split()
    writable = sh("find", *(f"/proc/sys/{name}" for name in OTHERS), "/sys/module",
                  "-maxdepth", "0", "-writable")
    if set(kinds) != {"tmpfs"} or writable:
        raise LabError(f"the machine's sysctls are not sealed off: {kinds} {writable}")


def snapshot() -> dict[str, str]:
    return {name: Path("/proc/sys", name).read_text() for name in KUBELET_SETS + OTHERS}
