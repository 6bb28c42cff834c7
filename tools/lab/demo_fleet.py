"""The sandboxes of `make demo-ui`: agents, services and CI jobs, with real traffic."""

import itertools
import json
import os
import random
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from .network import DENIED, NAMES
from .system import Server, directory, sh
from .world import USER, World, install, install_postern

HOSTS = ["api.model.test", "git.forge.test", "registry.npm.test", "files.pypi.test",
         "cache.build.test", "logs.metrics.test", "api.payments.test", "backup.storage.test",
         "docs.python.test", "crates.rust.test", "paste.share.test", "telemetry.vendor.test"]
CGROUPS = Path("/sys/fs/cgroup")
PROGRAM = "workload"
JOB_SECONDS = 40
JOBS_AT_ONCE = 3


class Call(NamedTuple):
    url: str
    pause: float  # in seconds, on average
    kibibytes: int = 0


class Tenant(NamedTuple):
    name: str
    options: str
    allow: list[str]
    calls: list[Call]


MODEL = Call("https://api.model.test/", 3, 90)
FORGE = Call("https://git.forge.test/", 9, 40)
NPM = Call("https://registry.npm.test/", 5)
PYPI = Call("https://files.pypi.test/", 8)
CACHE = Call("https://cache.build.test/", 10, 300)
LOGS = Call("https://logs.metrics.test/", 7, 12)
PAYMENTS = Call("https://api.payments.test/", 4, 2)
TELEMETRY = Call("https://telemetry.vendor.test/", 20)
AGENT = ["api.model.test", "git.forge.test", "registry.npm.test", "*.cdn.test"]
CI = ["git.forge.test", "registry.npm.test", "cache.build.test"]

TENANTS = [
    Tenant("agent-checkout", "--ask --label team=shop --label kind=agent", AGENT,
           [MODEL, FORGE, NPM, Call("https://assets.cdn.test/", 12),
            Call("https://docs.python.test/", 20), Call("https://git.forge.test:8443/", 25),
            Call("https://paste.share.test/", 15), Call(f"https://{DENIED.v4}/", 40)]),
    Tenant("agent-search", "--ask --label team=data --label kind=agent", AGENT,
           [MODEL, FORGE, Call("https://crates.rust.test/", 120)]),
    Tenant("agent-review", "--label team=shop --label kind=agent", AGENT,
           [MODEL, FORGE, TELEMETRY]),
    Tenant("payments", "--label team=shop --label kind=service",
           ["api.payments.test", "logs.metrics.test"], [PAYMENTS, LOGS]),
    Tenant("reports", "--label team=data --label kind=service",
           ["internal.test", "logs.metrics.test"], [LOGS, Call("https://internal.test/", 15)]),
    Tenant("notebook", "--audit --label team=data", ["files.pypi.test"],
           [PYPI, TELEMETRY, Call("https://docs.python.test/", 30)]),
    Tenant("nightly-backup", "--label team=infra", ["backup.storage.test"],
           [Call("https://backup.storage.test/", 12, 2000)]),
    Tenant("scraper", "--label team=data", ["*.cdn.test"],
           [Call("https://news.cdn.test/", 6), Call("https://paste.share.test/", 12, 50)]),
]
# This one runs as root, so its coverage is partial.
LEGACY = Tenant("legacy-sync", "--label team=infra", ["logs.metrics.test"], [LOGS])


def ci_job(number: int) -> Tenant:
    team = random.choice(["shop", "data", "infra"])
    return Tenant(f"ci-{number}", f"--label team={team} --label kind=ci", CI,
                  [FORGE, NPM, CACHE, random.choice([PYPI, TELEMETRY, NPM])])


def call_daemon() -> None:
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("/run/postern/postern.sock")


class Fleet:
    """Its processes end with the lab."""

    def __init__(self, deadline: float) -> None:
        # The lab's resolver and its web server's certificate both take their names from there.
        NAMES.update({name: (f"198.51.100.{10 + index}",) for index, name in enumerate(HOSTS)})
        self._world = World()
        self._deadline = deadline
        self._home = directory("demo")
        install_postern()
        install(Path(__file__).with_name("demo_workload.py"), PROGRAM)

        # Bytes are logged more often than usual, so that the page fills at once.
        self._daemon = Server(None, ["postern", "daemon", "--usage-interval", "5s"], call_daemon)
        self._lasting = [self._start(tenant, deadline) for tenant in TENANTS]
        self._lasting.append(self._start(LEGACY, deadline, user="root"))
        sh("postern", "lockdown", "scraper")
        sh("postern", "grant", "agent-checkout", "files.pypi.test", "--for", "1h",
           "--reason", "trying the new parser")

    def _start(self, tenant: Tenant, deadline: float, user: str = USER) -> subprocess.Popen[bytes]:
        """The workload waits for the end of its input, so it sends nothing before the attach."""
        policy = self._home / f"{tenant.name}.yaml"
        rules = "".join(f"  - {json.dumps(entry)}\n" for entry in tenant.allow)
        policy.write_text(f"allow:\n{rules}deny:\n  - paste.share.test\n")
        plan = json.dumps({"calls": tenant.calls, "deadline": deadline})
        process = subprocess.Popen([PROGRAM], user=user, stdin=subprocess.PIPE, cwd="/",
                                   env={**os.environ, "PLAN": plan}, start_new_session=True)
        cgroup = CGROUPS / tenant.name
        cgroup.mkdir()
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        sh("postern", "attach", "--cgroup", cgroup, "--name", tenant.name, "-p", policy,
           *tenant.options.split())
        if process.stdin:
            process.stdin.close()
        return process

    def run(self) -> None:
        """Keeps CI jobs coming and going until the deadline."""
        numbers = itertools.count(4101)
        jobs: dict[str, subprocess.Popen[bytes]] = {}
        while (now := time.monotonic()) < self._deadline:
            for name, process in list(jobs.items()):
                if process.poll() is not None and not (CGROUPS / name / "cgroup.procs").read_text():
                    (CGROUPS / name).rmdir()
                    del jobs[name]
            if len(jobs) < JOBS_AT_ONCE:
                job = ci_job(next(numbers))
                jobs[job.name] = self._start(job, now + JOB_SECONDS * random.uniform(1, 4))
            time.sleep(1)
