"""Puts the lab's world together. `python3 -m lab.world COMMAND...` runs a command in it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import echo, network
from .resolver import Resolver
from .system import LabError, directory, is_sealed
from .web import Web

USER = "tester"
UID = 4242
CHECKOUT = Path(__file__).resolve().parents[2]


def _add_user() -> None:
    home = directory(USER)
    os.chown(home, UID, UID)
    lines = {"passwd": f"{USER}:x:{UID}:{UID}::{home}:/bin/sh",
             "group": f"{USER}:x:{UID}:",
             "shadow": f"{USER}:*:20000::::::"}
    for name, line in lines.items():
        path = Path("/etc", name)
        path.write_text(f"{line}\n{path.read_text()}")


def install(source: Path, name: str = "") -> Path:
    """Copies a file onto the PATH, where any user can reach it wherever the checkout lies."""
    target = directory("bin") / (name or source.name)
    shutil.copyfile(source, target)
    target.chmod(0o755)
    return target


def install_postern() -> Path:
    return install(CHECKOUT / os.environ.get("POSTERN", "build/postern"), "postern")


class World:
    """The far side with its servers, and an ordinary user. It ends with the lab."""

    def __init__(self) -> None:
        if not is_sealed():
            raise LabError("this must run in the lab: start it with tools/lab/enter")
        os.environ["PATH"] = f"{directory('bin')}:{os.environ['PATH']}"
        _add_user()
        self.far = network.build()
        self.resolver = Resolver(self.far)
        self.web = Web(self.far)
        self._echo = echo.start(self.far)
        Path("/etc/resolv.conf").write_text(f"nameserver {network.RESOLVER.v4}\n")


if __name__ == "__main__":
    world = World()
    install_postern()
    sys.exit(subprocess.call(sys.argv[1:] or ["bash"]))
