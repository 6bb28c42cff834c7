"""`http`, `secrets` and `proxy` in check, explain and grant."""
import json
import os
import subprocess

import pytest

POSTERN = os.path.abspath(os.environ.get("POSTERN", "build/postern"))
POLICY = """\
allow:
  - git.test
  - plain.test
  - api.test
  - {to: docs.test, http: [read, "POST /issues/*/comments"]}
deny:
  - {to: git.test, http: [git-push]}
secrets:
  KEY: {to: api.test}
proxy: http://proxy.test:3128
"""


def cli(*words, policy=""):
    return subprocess.run([POSTERN, *words], input=policy, capture_output=True, text=True,
                          timeout=60)


def test_check_lists_what_is_decrypted():
    assert cli("check", "-", policy=POLICY).stdout == (
        "-: valid, 6 rules\n  decrypts docs.test\n  decrypts git.test\n  decrypts api.test\n"
        "  proxy    http://proxy.test:3128\n")
    assert set(json.loads(cli("check", "--json", "-", policy="a.test").stdout)) == {
        "file", "valid", "rules", "warnings"}


@pytest.mark.parametrize("policy, where, cause", [
    ("allow: [{to: a.test, http: [read, PSOT /a]}]", "1:35", "is no method"),
    ("allow:\n- to: a.test\n  http:\n  - GET a", "4:5", "starts with '/'"),
    ("allow: [{to: a.test, http: [GET,PUT /a]}]", "1:29", "GET would have every path"),
    ("allow: [{to: a.test, http: []}]", "1:28", "no items"),
    ("allow: [{to: a.test, http: [{GET: /a}]}]", "1:29", "METHODS [PATH]"),
    ("allow: [{to: 192.0.2.1, http: read}]", "1:9", "needs a name"),
    ("deny: [{to: 'a.test:443/udp', http: read}]", "1:8", "TCP only"),
    ("allow: [{to: a.test, check: none, http: read}]", "1:9", "remove 'check: none'"),
    ("allow: [https://a.test/api]", "1:9", "http: ["),
    pytest.param("".join(f"{{to: h{n}.test, http: GET /{'a' * 1000}}}\n" for n in range(70)),
                 "66:1", "64 KiB", id="too many items"),
    ("secrets: {KEY: hunter2}", "1:16", "never from the policy"),
    ("secrets: {KEY: {to: a.test, value: hunter2}}", "1:29", "unknown key"),
    ("secrets: [KEY]", "1:10", "a key for each variable"),
    ("secrets: {MY-KEY: {to: a.test}}", "1:11", "as a variable is"),
    ("secrets: {KEY: {to: [a.test, '*.github.io']}}", "1:30", "public suffix"),
    ("secrets: {KEY: {to: '*'}}", "1:21", "public suffix"),
    ("secrets: {KEY: {to: 192.0.2.1}}", "1:21", "an address"),
    ("secrets: {KEY: {to: 'http://a.test'}}", "1:21", "plain HTTP"),
    ("secrets: {KEY: {to: a.test, header: HOST}}", "1:37", "cannot hold a secret"),
    ("secrets: {KEY: {to: a.test, header: 'X: hunter2'}}", "1:37", "name of a header"),
    ("secrets: {KEY: {to: a.test, file: key}}", "1:35", "absolute path"),
    ("secrets: {KEY: {to: a.test, file: ~/key}}", "1:35", "expanded"),
    pytest.param("secrets:\n" + "".join(f" K{n}: {{to: a.test}}\n" for n in range(33)),
                 "34:2", "32 secrets", id="too many secrets"),
    ("proxy: http://me:hunter2@proxy.test:1", "1:8", "auth_file"),
    ("proxy: http://me:hunter2", "1:8", "one port"),
    ("proxy: http://proxy.test", "1:8", "one port"),
    ("proxy: socks5://proxy.test:1", "1:8", "http://HOST:PORT"),
    ("proxy: {auth_file: /a}", "1:8", "http://HOST:PORT"),
])
def test_an_error_has_its_position_and_quotes_no_secret(policy, where, cause):
    done = cli("check", "-", policy=policy)
    assert done.returncode == 2
    assert f"<stdin>:{where}: " in done.stderr and cause in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize("own, valid", [
    ("secrets: {KEY: {to: [B.test, a.test], file: sub/key}}\nproxy: http://P.test:1/", True),
    ("secrets: {KEY: {to: [a.test, b.test], file: key}}", False),
    ("proxy: http://p.test:2", False),
    ("proxy: none", False),
])
def test_two_files_must_agree(tmp_path, own, valid):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/base.yaml").write_text(
        "secrets: {KEY: {to: [a.test, b.test], file: key}}\nproxy: http://p.test:1")
    (tmp_path / "p").write_text(f"use: sub/base.yaml\n{own}")
    done = cli("check", tmp_path / "p")
    assert (done.returncode == 0) == valid
    assert valid or f"contradicts {tmp_path}/sub/base.yaml:" in done.stderr


@pytest.mark.parametrize("policy, warning", [
    ("allow: [.a.test, {to: x.a.test, http: read}]", "is idle: .a.test"),
    ("allow: [{to: '*.b.test', check: none}, {to: a.test, http: read}]", "its 'check: none'"),
    ("allow: [203.0.113.0/24, {to: a.test, http: read}]", "undecrypted"),
    ("use: github\ndeny: [{to: github.com, http: git-push}]", "deny github.com:22"),
    ("allow: [a.test:8080, {to: a.test, http: read}]", "opens port 8080"),
    ("deny: [{to: a.test, http: POST}]", "no rule allows its host"),
    ("allow: [{to: a.test, http: PUT}]\ndeny: [{to: a.test, http: [PUT, POST]}]", "is dead"),
    ("allow: [a.test]\nsecrets: {KEY: {to: b.test}}", "secret KEY is never sent to b.test"),
    ("allow: [a.amazonaws.com]\nsecrets: {K: {to: .amazonaws.com}}", "shared hosting"),
    ("use: github\ndeny: [{to: github.com, http: git-push}, 'github.com:22']", None),
    ("allow: [{to: a.test, http: read}, {to: a.test, http: PUT}, a.test/icmp]", None),
    ("allow: [x.a.test, {to: .a.test, http: read}]\ndeny: [{to: '*', http: DELETE}]", None),
    ("allow: [203.0.113.0/24]\nproxy: http://proxy.test:1", None),
])
def test_check_warns_of_a_rule_that_does_less_than_it_seems(policy, warning):
    report = json.loads(cli("check", "--json", "-", policy=policy).stdout)
    said = [f"{each['rule']} {each['message']}" for each in report["warnings"]]
    assert [warning in each for each in said] == [True] if warning else said == []


@pytest.mark.parametrize("asked, expected", [
    ("https://docs.test/a?b#c", dict(verdict="allow", method="GET", path="/a", decrypted=True,
                                     proxied=True, origin="<stdin>:5:5")),
    ("docs.test", dict(verdict="allow", method=None, decrypted=True)),
    ("POST http://docs.test/issues/7/comments", dict(verdict="allow", port=80)),
    ("PUT https://docs.test", dict(reason="request-not-allowed", path="/", rule=None,
                                   hint='allow {to: "docs.test", http: ["PUT /"]}')),
    ("https://docs.test/a/../b", dict(reason="request-not-allowed", hint=None,
                                      detail="the path has a '.' or '..' segment")),
    ("POST https://git.test/r/git-upload-pack", dict(verdict="allow", rule="git.test")),
    ("https://git.test/r/info/refs?service=git-receive-pack",
     dict(reason="request-not-allowed", origin="<stdin>:7:5", hint=None)),
    ("git.test:22", dict(reason="port-not-allowed", hint=None)),
    ("git.test:443/udp", dict(reason="deny-rule", quiet=True)),
    ("https://api.test//a;b", dict(verdict="allow", decrypted=True)),
    ("TRACE https://api.test/", dict(reason="request-not-allowed", hint=None)),
    ("DELETE https://plain.test/a", dict(verdict="allow", decrypted=False, proxied=True)),
    ("https://plain.test/a", dict(verdict="allow", method=None)),
    ("POST https://other.test/a", dict(reason="name-not-allowed")),
    ("proxy.test:3128", dict(reason="deny-rule", origin="<stdin>:10:8")),
])
def test_explain_judges_a_request(asked, expected):
    done = cli("explain", "--json", "-p", "-", asked, policy=POLICY)
    said = json.loads(done.stdout)
    assert {key: said.get(key) for key in expected} == expected
    assert done.returncode == (said["verdict"] != "allow")
    if "hint" in said:
        entry = said["hint"].removeprefix("allow ")
        assert cli("explain", "-p", "-", "--allow", entry, asked, policy=POLICY).returncode == 0


@pytest.mark.parametrize("asked", ["post https://a.test/", "POST a.test/x", "P(T https://a.test"])
def test_explain_says_how_to_write_a_request(asked):
    done = cli("explain", "--allow", "a.test", asked)
    assert done.returncode == 2 and "POST https://example.com/path" in done.stderr


def test_explain_sees_a_sandboxs_grants_of_requests(postern):
    def verdicts():
        answers = [postern.cli("explain", "--json", "box", f"{method} https://allowed.test/a")
                   for method in ("GET", "PUT", "POST")]
        return [json.loads(answer.stdout)["verdict"] for answer in answers]

    postern.sandbox(options=["--name", "box"], allow=["{to: allowed.test, http: read}"])
    for method in "PUT", "POST":
        postern.json("grant", "box", f"{{to: allowed.test, http: {method} /a}}", "--for", "1h")
    assert verdicts() == ["allow", "allow", "allow"]
    postern.json("revoke", "box", "{to: allowed.test, http: PUT /a}")
    assert verdicts() == ["allow", "deny", "allow"]
