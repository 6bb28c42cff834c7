"""postern explain. It sends nothing and needs no root."""
import json
import os
import subprocess

import pytest

POSTERN = os.path.abspath(os.environ.get("POSTERN", "build/postern"))
POLICY = """\
allow:
  - .a.test
  - git.test:22
  - 10.0.5.7:6432
  - 203.0.113.0/24
  - {to: "db.test:5432", private: true}
deny:
  - bad.a.test
  - 203.0.113.9
"""


def explain(*arguments, policy=None):
    return subprocess.run([POSTERN, "explain", *(["-p", "-"] if policy else []), *arguments],
                          input=policy or "", capture_output=True, text=True, timeout=60)


def answer(*arguments, policy=None):
    done = explain("--json", *arguments, policy=policy)
    said = json.loads(done.stdout)
    assert done.returncode == (said["verdict"] != "allow")
    return said


@pytest.mark.parametrize("arguments, expected", [
    ("A.test.", dict(verdict="allow", port=443, rule=".a.test", origin="<stdin>:2:5",
                     held_by="name", checks=["tls"])),
    ("http://me:pw@x.a.test/path?q", dict(name="x.a.test", port=80, checks=["http"])),
    ("git.test:22", dict(verdict="allow", held_by="address")),
    ("git.test", dict(reason="port-not-allowed", hint="allow git.test:443")),
    ("a.test:443/udp", dict(reason="port-not-allowed", quiet=True)),
    ("bad.a.test", dict(reason="deny-rule", origin="<stdin>:8:5", hint=None)),
    ("other.test:22", dict(reason="name-not-allowed", hint="allow other.test:22")),
    ("other.test --resolves-to 203.0.113.1", dict(reason="name-not-allowed")),
    ("db.test:5432 --resolves-to 10.1.1.1", dict(verdict="allow")),
    ("db.test:5432 --resolves-to 169.254.169.254", dict(reason="private-address")),
    ("a.test --resolves-to 10.1.1.1", dict(reason="private-address")),
    ("203.0.113.1/icmp", dict(verdict="allow", proto="icmp", port=None)),
    ("[::ffff:203.0.113.9]:1", dict(reason="deny-rule", addr="203.0.113.9")),
    ("[2002:a00:507::1]:6432", dict(verdict="allow", addr="10.0.5.7")),
    ("2001:db8:1::99", dict(reason="address-not-allowed", hint="allow [2001:db8:1::99]:443")),
])
def test_verdicts(arguments, expected):
    said = answer(*arguments.split(), policy=POLICY)
    assert {key: said.get(key) for key in expected} == expected


@pytest.mark.parametrize("arguments", [
    "x.test:123/udp", "x.test/icmp", "[fd00::1]:22", "localhost:80",
    "x.test:5432 --resolves-to 10.0.0.1",
])
def test_following_the_hint_allows_it(arguments):
    entry = answer(*arguments.split())["hint"].removeprefix("allow ")
    assert answer("--allow", entry, *arguments.split())["verdict"] == "allow"


def test_text_output():
    assert explain("bad.a.test", policy=POLICY).stdout == (
        "deny bad.a.test:443/tcp\n"
        "  reason   deny-rule\n"
        "  rule     bad.a.test\n"
        "  from     <stdin>:8:5\n")


def test_audit_and_loopback_are_noted():
    said = answer("--audit", "localhost:8080")
    assert said["verdict"] == "would-deny"
    assert "audit mode" in said["notes"][0] and "own listeners" in said["notes"][1]


def test_files_must_agree_on_the_mode(tmp_path):
    (tmp_path / "audit").write_text("mode: audit")
    done = explain("-p", tmp_path / "audit", "a.test", policy="mode: enforce")
    assert done.returncode == 2 and "contradicts" in done.stderr


@pytest.mark.parametrize("arguments, error", [
    ("", "one destination"),
    ("*.a.test", "many hosts"),
    ("10.0.0.0/8", "many hosts"),
    ("a.test:80,443", "many ports"),
    ("--allow 10.0.5 a.test", "--allow: '10.0.5'"),
    ("10.0.0.1 --resolves-to 10.0.0.2", "with a name"),
])
def test_bad_usage(arguments, error):
    done = explain(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert error in done.stderr


@pytest.mark.parametrize("encoding, status", [("utf-8", 0), ("latin-1", 2)])
def test_a_piped_policy_must_be_utf8(encoding, status):
    done = subprocess.run([POSTERN, "explain", "-p", "-", "café.test"], capture_output=True,
                          input='allow: ["café.test"]'.encode(encoding), timeout=60)
    assert (done.returncode, b"not UTF-8" in done.stderr) == (status, bool(status))
