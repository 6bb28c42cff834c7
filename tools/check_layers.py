"""Checks that the includes of bpf/ and user/ point one way, as docs/architecture.md describes."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder, and the folders besides its own that it may include.
BASE = {"shared", "util"}
SANDBOX = {*BASE, "policy", "events", "kernel", "dns", "gateway", "sandbox/sandbox.h"}
LAYERS = ["sandbox/tables", "sandbox/core", "sandbox/audit", "sandbox/targets", "sandbox/lookup",
          "sandbox/gateway", "sandbox"]
MAY_INCLUDE: dict[str, set[str]] = {
    "shared": set(),
    "inspect": {"shared", "."},
    ".": {"shared", "inspect"},
    "cgroup": {"shared", "inspect", "."},
    "link": {"shared", "inspect", ".", "cgroup"},
    "util": {"shared"},
    "policy": BASE,
    "kernel": BASE,
    "events": {*BASE, "policy"},
    "dns": {*BASE, "policy"},
    "gateway": {*BASE, "inspect", "policy"},
    "import": {*BASE, "policy"},
    "report": {*BASE, "policy", "events"},
    "client": {*BASE, "policy", "events"},
    "launch": {*BASE, "client"},
    "container": {*BASE, "policy", "dns", "client", "launch"},
    "console": {*BASE, "kernel", "client"},
    "job": {*BASE, "client", "container"},
    "sandbox/sandbox.h": {*BASE, "policy", "events"},
    **{layer: {*SANDBOX, *LAYERS[:rank]} for rank, layer in enumerate(LAYERS)},
    "daemon": {*SANDBOX, "container"},
    "cni": BASE,
    "export": {*BASE, "events", "cli", "cli/output"},
    "kubernetes": {*BASE, "policy", "events", "kernel", "client", "cni"},
    "cli/output": {*BASE, "policy", "events", "report"},
    "cli": {*BASE, "policy", "events", "kernel", "dns", "gateway", "import", "report", "client",
            "launch", "container", "job", "console", "daemon", "cli/output"},
}

# What only one folder may do, and what one folder may not.
ONLY_IN = {
    r"#include (<bpf/|.*skel)": ("user/kernel", "bpf"),
    r"\b(map_(put|replace|delete|take)|slot_store_word)\(": ("user/kernel", "user/sandbox"),
}
NEVER_IN_SANDBOX = {
    r"\b(clock_now|paths|kernel_(slot|notes|settings))\(": "use what the manager was given",
    r"^static (?!const\b)[^(\n]*[;=]": "keep state in the manager",
}


def folder_of(name: str) -> str:
    return name if name in MAY_INCLUDE else str(Path(name).parent)


def check_file(path: Path, name: str, includes: list[str]) -> Iterator[str]:
    folder, text = folder_of(name), path.read_text()
    if folder not in MAY_INCLUDE:
        yield f"{path}: add its folder to {sys.argv[0]}"
        return
    for included in includes:
        if folder_of(included) not in MAY_INCLUDE[folder] | {folder}:
            yield f"{path}: {folder} may not include {included}"
    for pattern, folders in ONLY_IN.items():
        if (found := re.search(pattern, text)) and not str(path).startswith(folders):
            yield f"{path}: {found[0]} belongs in {' or '.join(folders)}"
    for pattern, advice in NEVER_IN_SANDBOX.items():
        if name.startswith("sandbox/") and (found := re.search(pattern, text, re.MULTILINE)):
            yield f"{path}: {found[0]}: {advice}"


def module_of(name: str) -> str:
    return name.split(".")[0]


def problems() -> Iterator[str]:
    modules: dict[str, set[str]] = {}
    for top in Path("bpf"), Path("user"):
        for path in sorted(top.rglob("*.[ch]")):
            name = str(path.relative_to(top))
            includes = re.findall(r'^#include "(.*\.h)"', path.read_text(), re.MULTILINE)
            yield from check_file(path, name, includes)
            if name.startswith("sandbox/"):
                modules.setdefault(module_of(name), set()).update(
                    set(map(module_of, includes)) - {module_of(name)})
    try:
        graphlib.TopologicalSorter(modules).prepare()
    except graphlib.CycleError as error:
        yield f"these include each other: {', '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or 0)
