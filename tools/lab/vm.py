"""An emulated machine with another kernel, which sees this machine's programs and the checkout.

In the lab, `python3 -m lab.vm COMMAND...` runs a command in one, and ends with its status.
GUEST_LINUX chooses the kernel's series.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from .system import LabError, is_sealed, wait_for
from .world import CHECKOUT

SERIES = os.environ.get("GUEST_LINUX", "6.1")
KERNEL = CHECKOUT / "build/vm" / SERIES
CPU = "max,la57=off,erms=off,fsrm=off"  # without what is slow to emulate
MEMORY = "2G"
PATIENCE = 600

# The first line spares the emulator work. With the second, a fault in the kernel fails the run.
BOOT_OPTIONS = ("mitigations=off init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable "
                "console=ttyS0 quiet panic=-1 oops=panic")


class Guest:
    """The files of one boot. The caller starts `qemu()`, whose pipes lead to the script's."""

    def __init__(self, script: str) -> None:
        if not is_sealed():
            raise LabError("this must run in the lab: start it with tools/lab/enter")
        if not (KERNEL / "initrd").exists():
            raise LabError(f"the guest's kernel is missing: run `make build/vm/{SERIES}/initrd`")
        self._home = Path(tempfile.mkdtemp())
        self._console = self._home / "console"
        self._console.touch()
        (self._home / "files").mkdir()
        (self._home / "files/command").write_text(script)
        self._share_log = self._home / "share.log"
        with self._share_log.open("w") as log:
            self._share = subprocess.Popen(
                ["unshare", "--mount", CHECKOUT / "tools/vm/share", self._home, KERNEL],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_for(self._is_shared, "virtiofsd to listen")

    def _is_shared(self) -> bool:
        if self._share.poll() is not None:
            raise LabError(f"virtiofsd did not start:\n{self._share_log.read_text()}")
        # A trial connection would use the server up. 00010000 is the flag of a listener.
        listener = rf" 00010000 .* {re.escape(str(self._home))}/socket$"
        return bool(re.search(listener, Path("/proc/net/unix").read_text(), re.MULTILINE))

    def qemu(self, netdev: str = "") -> list[str]:
        """The command line. `netdev` is as for QEMU's option of that name, without an id."""
        options = [
            ("-accel", "tcg"), ("-cpu", CPU), ("-m", MEMORY),
            ("-object", f"memory-backend-memfd,id=memory,size={MEMORY},share=on"),
            ("-machine", "pc,memory-backend=memory"), ("-display", "none"),
            ("-kernel", f"{KERNEL}/vmlinuz"), ("-initrd", f"{KERNEL}/initrd"),
            ("-append", BOOT_OPTIONS),
            ("-chardev", f"socket,id=share,path={self._home}/socket"),
            ("-device", "vhost-user-fs-pci,chardev=share,tag=host"),
            ("-serial", f"file:{self._console}"), ("-serial", "stdio"),
        ]
        if netdev:
            options += [("-netdev", f"{netdev},id=net"),
                        ("-device", "virtio-net-pci,netdev=net,romfile=")]
        return ["qemu-system-x86_64", "-nodefaults", "-no-reboot",
                *(word for option in options for word in option)]

    def status(self) -> int:
        """The script's, once QEMU has ended."""
        console = self._console.read_text(errors="replace")
        if found := re.search(r"guest: status (\d+)", console):
            return int(found[1])
        raise LabError(f"the guest ended before its script did:\n{console}")

    def close(self) -> None:
        self._share.terminate()
        self._share.wait()


def main(command: list[str]) -> int:
    guest = Guest(f'echo "guest: Linux $(uname -r)"; exec {shlex.join(command)} </dev/null')
    # Through a pipe, because QEMU would leave our own output non-blocking.
    with subprocess.Popen(["timeout", str(PATIENCE), *guest.qemu()], stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE) as qemu:
        subprocess.run(["cat"], stdin=qemu.stdout, check=True)
    guest.close()
    return guest.status()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
