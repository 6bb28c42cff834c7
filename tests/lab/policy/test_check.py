"""postern check, and how files combine. Needs no root."""
import json
import os
import re
import subprocess

import pytest

POSTERN = os.path.abspath(os.environ.get("POSTERN", "build/postern"))


@pytest.fixture
def check(tmp_path):
    def run(files, *arguments, **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return subprocess.run([POSTERN, "check", *(arguments or list(files)[:1])], cwd=tmp_path,
                              capture_output=True, text=True, timeout=60, **options)
    return run


@pytest.mark.parametrize("policy, warning", [
    ("allow: [172.0.0.0/8]", "only its public part; a private range in it, such as 172.16.0.0/12"),
    ("allow: [169.254.0.0/16:80]", "metadata address 169.254.169.254 closed"),
    ("allow: [.github.io]", "github.io is a public suffix"),
    ("allow: ['*.com']", "com is a public suffix"),
    ("allow: ['*']", "every name"),
    ("allow: [localhost]", "every local service"),
    ("allow: [10.0.5.7]", "every TCP and UDP port of a private address"),
    ("deny: ['*.example.com']", ".example.com denies them all"),
    ("allow: [.amazonaws.com]", "shared hosting, such as anyone.s3.amazonaws.com"),
    ("allow: ['*.blob.core.windows.net']", "stranger"),
    ("allow: [storage.googleapis.com]", "shared hosting"),
    ("allow: [dns.google]", "public resolver dns.google"),
    ("allow: [.quad9.net:853]", "public resolver dns.quad9.net"),
    ("allow: [1.1.1.0/24:443]", "public resolver 1.1.1.1"),
])
def test_a_misleading_rule_is_valid_with_a_warning(check, policy, warning):
    done = check({"p": policy})
    assert done.returncode == 0
    assert "/p:1:" in done.stdout and warning in done.stdout
    assert done.stdout.endswith("p: valid, 1 rule, 1 warning\n")


@pytest.mark.parametrize("policy", [
    "allow: [me.github.io, '*.example.com', localhost:80, 10.0.0.0/8:22, 203.0.113.0/24]",
    "deny: [.com, 10.0.0.0/7, '::/0']",
    "allow: [mine.s3.amazonaws.com, dns.google:80, 8.8.8.8:123/udp]",
    "allow: [.quad9.net]\ndeny: [dns.quad9.net]",
    "allow: ['*.a.test', a.test, b.c.a.test, b.a.test:22]",
    "allow: ['**.a.test', a.test]",
    "allow: [.a.test, {to: b.a.test, private: true}, {to: c.a.test, check: none}]",
    "allow: [a.test, .b.test]\ndeny: [a.test:80, c.b.test, 'x*.b.test']",
    "allow: [localhost:80]\ndeny: [127.0.0.1]",
    "deny: [{to: .a.test, quiet: true}, b.a.test]",
    "allow: [10.0.5.7:443, 203.0.113.7:22, a.test:22]\ndeny: [b.test:443]",
    "use: [github]\nallow: [.github.com]\ndeny: [github.com:22]",
])
def test_tight_rules_get_no_warning(check, policy):
    assert json.loads(check({"p": policy}, "--json", "p").stdout)["warnings"] == []


@pytest.mark.parametrize("policy, rule, warning", [
    ("allow: [a.test]\ndeny: [.test]", "a.test", "is dead: .test ("),
    ("allow: ['x*.a.test:22']\ndeny: ['**.a.test:1-99']", "x*.a.test:22", "is dead"),
    ("allow: [10.1.0.0/16:22]\ndeny: [10.0.0.0/7]", "10.1.0.0/16:22", "is dead: 10.0.0.0/7"),
    ("allow: [b.a.test, '*.a.test']", "b.a.test", "is shadowed: *.a.test ("),
    ("allow: ['*.a.test', '**.a.test']", "*.a.test", "is shadowed: **.a.test"),
    ("allow: ['**.a.test', .a.test]", "**.a.test", "is shadowed: .a.test"),
    ("allow: ['**.a.test', '.*.a.test']", ".*.a.test", "is shadowed: **.a.test"),
    ("allow: ['a*b.a.test', 'a*.a.test']", "a*b.a.test", "is shadowed: a*.a.test"),
    ("allow: [a.test:443, 'a.test:*']", "a.test:443", "is shadowed: a.test:*"),
    ("allow: [a.test, {to: a.test, check: none}]", "a.test", "is shadowed"),
    ("allow: [10.0.5.7:22, 10.0.0.0/8:22]", "10.0.5.7:22", "is shadowed: 10.0.0.0/8:22"),
    ("allow: [127.0.0.1:22, localhost:22]", "127.0.0.1:22", "is shadowed: localhost:22"),
    ("allow: [203.0.113.7, 203.0.113.0/24]", "203.0.113.7", "the host's own address"),
    ("deny: [.a.test, b.a.test]", "b.a.test", "already denies"),
    ("use: [python]\nallow: [pypi.org:443]", "pypi.org:443", "pypi.org (<preset python>:"),
    ("allow: [203.0.113.0/24]\ndeny: [a.test]", "a.test", "got around: 203.0.113.0/24"),
    ("allow: [{to: b.test, check: none}]\ndeny: [a.test]", "a.test", "its 'check: none'"),
    ("allow: [a.test]\ndeny: [0.0.0.0/0]", "0.0.0.0/0", "IPv4 addresses of allowed names"),
])
def test_a_rule_that_another_undoes_gets_a_warning(check, policy, rule, warning):
    [found] = json.loads(check({"p": policy}, "--json", "p").stdout)["warnings"]
    assert found["rule"] == rule and warning in found["message"]


def test_the_whole_internet_does_not_shadow_a_private_address(check):
    assert "shadowed" not in check({"p": "allow: [0.0.0.0/0, 10.0.5.7:22]"}).stdout


def test_many_rules_for_one_host_are_checked(check):
    rules = ["a.test:*", *(f"a.test:{port}" for port in range(1, 20_000))]
    assert check({"p": "\n".join(rules)}).stdout.endswith("20000 rules, 19999 warnings\n")


def test_every_file_is_reported(check, tmp_path):
    done = check({"bad": "alow: []", "good": "localhost"}, "--json", "bad", "missing", "good")
    bad, missing, good = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 2
    assert bad["error"] == f"{tmp_path}/bad:1:1: unknown key 'alow'; did you mean 'allow'?"
    assert not missing["valid"] and "No such file" in missing["error"]
    assert good["valid"] and good["warnings"][0]["origin"] == f"{tmp_path}/good:1:1"


def test_standard_input(check):
    assert check({}, "-", input="a.test\n").stdout == "-: valid, 1 rule\n"
    assert "<stdin>:2:1:" in check({}, "-", input="a.test\n10.0.5\n").stderr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_named(check, encoding):
    assert "UTF-16" in check({"p": "allow: []".encode(encoding)}).stderr


SAVED = """\
mode: enforce
use: [openai]
allow:
  - https://a.test
  - to: b.test:123/udp
    private: true
  - .cdn.test
deny:
  - old.cdn.test
"""
VERDICTS = {"a.test": 0, "a.test:80": 1, "b.test:123/udp": 0, "b.test": 1, "x.cdn.test": 0,
            "old.cdn.test": 1, "api.openai.com": 0}


@pytest.mark.parametrize("text", [
    SAVED,
    "\ufeff" + SAVED,
    SAVED.replace("\n", "\r\n"),
    SAVED.replace("\n", "\n\n \n"),
    SAVED.rstrip(),
    SAVED.replace("\n", "\t\n").replace(": ", ":\t"),
    re.sub(r"\b\w+\b(?!:\s)", lambda word: word[0].upper(), SAVED),
], ids=["plain", "bom", "crlf", "blank-lines", "no-last-newline", "tabs", "upper-case"])
def test_how_a_file_was_saved_changes_no_verdict(tmp_path, text):
    (tmp_path / "p").write_bytes(text.encode())
    assert VERDICTS == {
        destination: subprocess.run([POSTERN, "explain", "-p", tmp_path / "p", destination],
                                    timeout=60).returncode
        for destination in VERDICTS}


@pytest.mark.parametrize("text, cause", [
    (SAVED.replace("  ", "\t"), "tabs"),
    (SAVED.replace("allow", "ALLOW"), "did you mean 'allow'"),
])
def test_what_yaml_cannot_read_is_named(check, text, cause):
    done = check({"p": text})
    assert done.returncode == 2 and cause in done.stderr


def test_use_starts_from_the_using_file(check):
    done = check({"top": "use: [sub/a.yaml]", "sub/a.yaml": "use: b.txt", "sub/b.txt": "b.test",
                  "b.txt": "not this one"})
    assert done.stdout == "top: valid, 1 rule\n"


@pytest.mark.parametrize("files, error", [
    ({"a": "use: [./b]", "b": "use: [./a]"}, "/b:1:7: 'use' makes a cycle"),
    ({"a": "use: [./b]"}, "/a:1:7: cannot read"),
    ({"a": "use: [./b]", "b": ""}, "/b:1:1: the policy is empty"),
    ({"a": "use: [./b]", "b": "mode: audit"}, "/b:1:7: a used file cannot switch to audit"),
    ({"a": "use: [./b]\ndns: {upstream: 192.0.2.1}", "b": "dns: {upstream: 192.0.2.2}"},
     "'upstream' contradicts"),
    ({"a": "use: [/dev/zero]"}, "not a regular file"),
    ({"a": "use: [./]"}, "a directory"),
    ({"a": "use: [./b]\n" + "#" * (9 << 20), "b": "#" * (9 << 20)}, "larger than 16 MiB"),
    ({f"f{n}": f"use: [./f{n + 1}]" for n in range(18)}, "/f16:1:7: 'use' is nested more than 16"),
])
def test_a_bad_use_is_refused(check, files, error):
    done = check(files)
    assert (done.returncode, done.stdout) == (2, "")
    assert error in done.stderr


def test_a_used_fifo_does_not_block(check, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert "not a regular file" in check({"a": "use: [./fifo]"}).stderr


def test_a_file_is_read_once_however_often_it_is_used(check):
    files = {f"f{n}": "use:\n" + f"- ./f{n + 1}\n" * 20 for n in range(16)}
    assert check({**files, "f16": "a.test"}).stdout == "f0: valid, 1 rule\n"
