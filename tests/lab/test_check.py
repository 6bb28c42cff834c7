"""postern check, and how files combine. Needs no root."""
import json
import os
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
])
def test_a_misleading_rule_is_valid_with_a_warning(check, policy, warning):
    done = check({"p": policy})
    assert done.returncode == 0
    assert "/p:1:" in done.stdout and warning in done.stdout
    assert done.stdout.endswith("p: valid, 1 rule, 1 warning\n")


def test_tight_rules_get_no_warning(check):
    done = check({"p": "allow: [me.github.io, '*.example.com', localhost:80, 10.0.0.0/8:22,\n"
                       "        203.0.113.0/24]\ndeny: [.com, 10.0.0.0/7]"})
    assert (done.returncode, done.stdout) == (0, "p: valid, 7 rules\n")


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
