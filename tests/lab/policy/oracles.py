"""postern import against the tools themselves. `make test-imports` runs this file.

Each tool only parses its settings and says where it would connect. Nothing is sent.
"""
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from test_import import CASES, allows, convert, postern

PUBLIC = "198.51.100.200"


def run(*command, text="", **options):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, timeout=120,
                          check=True, **options).stdout


def cases(name):
    return [case for case in CASES if CASES[case][0] == name]


def split(target):
    """A row of a table as (host, port, address)."""
    destination, _, address = target.partition("@")
    url = urlsplit(f"//{destination}")
    return url.hostname, url.port or 443, address or PUBLIC


def ask_sandbox_runtime(*questions):
    request = [{"network": network, "targets": [split(each) for each in targets]}
               for network, targets in questions]
    return json.loads(run("node", Path(__file__).with_name("oracle.mjs"),
                          os.environ["SANDBOX_RUNTIME"], text=json.dumps(request)))


@pytest.mark.parametrize("case", sorted(
    set(cases("sandbox-runtime")) - {"claude-code", "sandbox-runtime-invalid"}))
def test_sandbox_runtime_gives_the_verdicts_of_the_table(case):
    rows = [row for row in CASES[case][2].split() if not row.endswith("/udp")]
    [verdicts] = ask_sandbox_runtime((CASES[case][1]["network"], [row[1:] for row in rows]))
    assert dict(zip(rows, verdicts)) == {row: row[0] != "-" for row in rows}


def test_only_entries_that_sandbox_runtime_accepts_are_imported():
    entries = [*CASES["sandbox-runtime-invalid"][1]["network"]["allowedDomains"], "*", "*:22",
               "*.a.test:22", "localhost:80", "[::1]", "[::1]:80", "[2001:db8::0]", "A.Test",
               ".a.test", "**.a.test", "a.*.test", "a.test:0", "a.test:65536", "192.0.2.0/24",
               "*.test:443", "a.test.:443", "https://a.test"]
    networks = [{"allowedDomains": [entry]} for entry in entries]
    accepted = [answer is not None
                for answer in ask_sandbox_runtime(*((network, []) for network in networks))]
    imported = ["  - " in postern("import", "-", text=json.dumps({"network": network}))[1]
                for network in networks]
    assert dict(zip(entries, imported)) == dict(zip(entries, accepted))


def by_address(target):
    if "@" not in target:
        return target
    _, port, address = split(target)
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


@pytest.mark.parametrize("seed", range(4))
def test_random_settings_mean_the_same_as_in_sandbox_runtime(seed):
    """A client that may dial an address reaches it, whatever name it knows that address by."""
    draw = random.Random(seed)
    names = ["a.test", "x.a.test", "y.x.a.test", "b.test"]
    addresses = ["192.0.2.7", "192.0.2.200", "[2001:db8::7]"]
    hosts = [*names, *addresses, "*.a.test", "*.x.a.test"]
    ranges = ["192.0.2.0/25", "192.0.2.200", "2001:db8::/32", "0.0.0.0/0", "::/0"]

    def entries(pool, count):
        return [draw.choice(pool) + draw.choice(["", "", ":22", ":443"]) for _ in range(count)]

    def target():
        host = draw.choice(names + addresses)
        address = "@" + draw.choice(addresses).strip("[]") if host in names else ""
        return f"{host}:{draw.choice([22, 80, 443])}{address}"

    questions = [({"allowedDomains": entries(hosts, 7),
                   "deniedDomains": entries([*hosts, "*"], draw.randrange(3)),
                   "deniedResolvedAddresses": draw.sample(ranges, draw.randrange(3))},
                  [target() for _ in range(10)]) for _ in range(10)]
    answers = ask_sandbox_runtime(*questions)
    literals = ask_sandbox_runtime(*((network, map(by_address, targets))
                                     for network, targets in questions))
    assert {verdict for verdicts in answers for verdict in verdicts} == {True, False}
    for (network, targets), verdicts, dialled in zip(questions, answers, literals, strict=True):
        policy = convert({"network": network})["policy"]
        for each, named, direct in zip(targets, verdicts, dialled, strict=True):
            assert named <= allows(policy, each) <= (named or direct), (each, network, policy)


def check_table(case, urls):
    """The tool uses these URLs. The table must agree, and the import must open no other."""
    used = {(url.hostname, url.port or {"http": 80, "https": 443}[url.scheme])
            for url in map(urlsplit, urls) if url.scheme in ("http", "https")}
    rows = CASES[case][2].split()
    assert {row: split(row[1:])[:2] in used for row in rows} == {row: row[0] != "-" for row in rows}
    for rule in convert(CASES[case][1])["allow"]:
        assert split(re.search(r"[\w.\[\]:-]+:\d+", rule)[0])[:2] in used, rule


@pytest.mark.parametrize("case", cases("apt"))
def test_apt(case, tmp_path):
    source = CASES[case][1].replace("mirror+file:", "file:")
    path = tmp_path / ("test.sources" if "URIs:" in source else "test.list")
    path.write_text(source)
    urls = run("apt-get", "-o", f"Dir::Etc::SourceParts={tmp_path}", "-o",
               "Dir::Etc::SourceList=/dev/null", "-o", f"Dir::State::Lists={tmp_path}",
               "indextargets", "--no-release-info", "--format", "$(URI)")
    check_table(case, urls.split())


@pytest.mark.parametrize("case", sorted(set(cases("npm")) - {"npm-json"}))
def test_npm(case, tmp_path):
    # npm does not list a URL that has a password.
    (tmp_path / "npmrc").write_text(CASES[case][1].replace("me:SECRET@", ""))
    settings = json.loads(run("npm", "config", "list", "--json", "--no-update-notifier",
                              "--userconfig", tmp_path / "npmrc",
                              cwd=tmp_path, env={key: os.environ[key] for key in ("PATH", "HOME")}))
    urls = [value for key, value in settings.items()
            if value and re.fullmatch("(@.*:)?registry|proxy", key)]
    check_table(case, [] if settings["offline"] else urls)


PIP = """
from pip._internal.commands import create_command
for name in "install", "download", "wheel":
    options, _ = create_command(name).parse_args([])
    indexes = [] if options.no_index else [options.index_url, *options.extra_index_urls]
    print(*indexes, *options.find_links, sep="\\n")
"""


@pytest.mark.parametrize("case", cases("pip"))
def test_pip(case, tmp_path):
    (tmp_path / "pip.conf").write_text(CASES[case][1])
    urls = run(sys.executable, "-c", PIP, env={"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})
    check_table(case, urls.splitlines())
