"""Builds the lab's small programs, once for each version of their source."""

import fcntl
import hashlib
from pathlib import Path

from .system import sh
from .world import CHECKOUT, install

CACHE = CHECKOUT / "build/lab"


def _compile(files: list[Path], target: Path) -> None:
    if files[0].suffix == ".go":
        sh("env", "CGO_ENABLED=0", f"GOCACHE={CACHE}/go", "go", "build", "-o", target, *files)
    else:
        sh("musl-gcc", "-static", "-O2", "-D_GNU_SOURCE", "-o", target, *files)


def build(source: Path) -> Path:
    """Makes a static program of a C or Go file, or a folder of them, and puts it on the PATH."""
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    built = CACHE / f"{source.name}-{digest[:16]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            _compile(files, CACHE / "draft")
            (CACHE / "draft").rename(built)
    return install(built, source.name.replace(".", "-"))
