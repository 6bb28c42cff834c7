"""How the time of an import grows with its source."""

import json
import resource
import subprocess
from contextlib import ExitStack

from .method import FEW_ROUNDS, Report, Trial, race, ratio, scaled, sized


def smokescreen(pairs: int) -> object:
    return {"default": {"action": "report",
                        "allowed_domains": [f"*.a{number}.test" for number in range(pairs)]},
            "global_deny_list": [f"*.d{number}.test" for number in range(pairs)]}


def e2b(prefixes: int) -> object:
    """Each allowed prefix has to be cut out of a denied one."""
    return {"allowOut": [f"2001:db8:{number:x}::/49" for number in range(prefixes)],
            "denyOut": [f"2001:db8:{number:x}::/48" for number in range(prefixes)]}


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def importer(source: object) -> Trial:
    text = json.dumps(source).encode()

    def trial() -> float:
        start = children_cpu_seconds()
        subprocess.run(["postern", "import", "-"], input=text, capture_output=True, check=True)
        return children_cpu_seconds() - start

    return trial


def importing(stack: ExitStack, report: Report) -> None:
    for title, make, size in [("Smokescreen", smokescreen, sized(16_000)),
                              ("E2B", e2b, sized(40_000))]:
        small, large = race({"small": importer(make(max(1, size // 10))),
                             "large": importer(make(size))}, FEW_ROUNDS).values()
        report.heading(f"Importing from {title}")
        report.row(f"CPU time for {size:,} allowances and denials", scaled(large, 1e-3), "ms")
        report.row("that / a tenth of them", ratio(large, small), at_most=15)
