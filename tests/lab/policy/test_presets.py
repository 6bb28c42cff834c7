"""The presets, the examples, and the schema for editors."""

import json
import re
import subprocess

import jsonschema
import pytest
import yaml

from lab.network import ALLOWED, DENIED
from lab.world import CHECKOUT

PRESETS = sorted((CHECKOUT / "policies").glob("*.yaml"))
EXAMPLES = sorted((CHECKOUT / "policies/examples").glob("*.yaml"))
SCHEMA = json.loads((CHECKOUT / "tools/packaging/policy.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)


@pytest.fixture
def cli(binary):
    return lambda *words, input="": subprocess.run(
        [binary, *words], input=input, capture_output=True, text=True, timeout=60)


def test_each_file_is_built_in_and_documented(cli):
    listed = json.loads(cli("presets", "--json").stdout)["presets"]
    names = [path.stem for path in PRESETS]
    assert {each["name"]: each["text"] for each in listed} == {
        path.stem: path.read_text() for path in PRESETS}
    assert [line.split()[0] for line in cli("presets").stdout.splitlines()] == ["NAME", *names]
    assert SCHEMA["definitions"]["used"]["anyOf"][0]["enum"] == names
    for each in listed:
        assert each["text"].startswith(f"# {each['summary']}\n")
        assert "not tried live" in each["text"]
        assert each["allow"] == yaml.safe_load(each["text"])["allow"]
        assert f"`{each['name']}`" in (CHECKOUT / "docs/policy.md").read_text()


def test_one_preset_is_printed(cli):
    assert cli("presets", "go").stdout == (CHECKOUT / "policies/go.yaml").read_text()
    assert json.loads(cli("presets", "--json", "go").stdout)["name"] == "go"


@pytest.mark.parametrize("words", [["presets", "gihtub"], ["explain", "--use=gihtub", "a.test"]])
def test_an_unknown_preset_points_to_the_list(cli, words):
    done = cli(*words)
    assert done.returncode == 2 and "'postern presets' lists them" in done.stderr


def test_presets_and_examples_are_valid_and_tight(cli):
    reports = cli("check", "--json", *PRESETS, *EXAMPLES).stdout.splitlines()
    for path, report in zip(PRESETS + EXAMPLES, map(json.loads, reports), strict=True):
        assert report["valid"], report
        assert bool(report["warnings"]) == (path.stem == "public-internet"), report
        VALIDATOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize("policy, allowed, denied", [
    ("github", "github.com:22", "gist.github.com"),
    ("go", "sum.golang.org", "storage.googleapis.com"),
    ("github", "github-cloud.githubusercontent.com", "gist.githubusercontent.com"),
    ("github", "github-cloud.s3.amazonaws.com", "other.s3.amazonaws.com"),
    ("github-actions", "results-receiver.actions.githubusercontent.com", "gist.github.com"),
    ("github-actions", "productionresultssa19.blob.core.windows.net",
     "productionresultssa19x.blob.core.windows.net"),
    ("github-actions", "hosted-compute-watchdog-prod-iad-01.githubapp.com", "a.githubapp.com"),
    ("docker-hub", "index.docker.io", "hub.docker.com"),
    ("docker-hub", "docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com",
     "docker-images-prod.other.r2.cloudflarestorage.com"),
    ("huggingface", "a.b.hf.co", "xhf.co"),
    ("huggingface", "hf.co", "a.hf.space"),
    ("public-internet", "203.0.113.7:22", "169.254.169.254:80"),
    ("coding-agent.yaml", "github.com", "github.com:22"),
    ("ci-job.yaml", "127.0.0.1:5432", "127.0.0.1:22"),
    ("database-fix.yaml", "db.internal:5432", "db.internal:22"),
])
def test_verdicts(cli, policy, allowed, denied):
    used = CHECKOUT / "policies/examples" / policy if "." in policy else policy
    assert cli("explain", "--use", used, allowed).returncode == 0
    assert cli("explain", "--use", used, denied).returncode == 1


# Each address, and a neighbour that is none. Only explain is asked: nothing is sent to them.
@pytest.mark.parametrize("address, neighbour", [
    ("169.254.169.254", "169.254.169.253"), ("169.254.169.252", "169.254.169.251"),
    ("169.254.170.2", "169.254.170.3"), ("169.254.170.23", "169.254.170.22"),
    ("169.254.0.23", "169.254.0.22"), ("169.254.42.42", "169.254.42.43"),
    ("168.63.129.16", "168.63.129.17"), ("100.100.100.200", "100.100.100.201"),
    ("100.96.0.96", "100.96.0.97"), ("192.0.0.192", "192.0.0.193"),
    ("[fd00:ec2::254]", "[fd00:ec3::254]"), ("[fd00:ec2::23]", "[fd00:ec1::23]"),
    ("[fd00:ec2:ffff::1]", "[fd01:ec2::1]"), ("[fd20:ce::254]", "[fd20:ce::253]"),
    ("[fd00:c1::a9fe:a9fe]", "[fd00:c1::1:a9fe:a9fe]"), ("[fd00:42::42]", "[fd00:42:1::42]"),
    ("[fd00:a9fe:a9fe::1]", "[fd00:a9fe::1]"), ("[fd00:100::100:200]", "[fd00:100::200]"),
    ("[fe80::a9fe:a9fe]", "[fe80::a9fe:a9ff]"), ("[64:ff9b::c000:c0]", "[64:ff9b::c000:c1]"),
])
def test_metadata_stays_closed_under_a_wide_allow(cli, address, neighbour):
    wide = ("use: public-internet\nallow: [fc00::/7, fe80::/10, 169.254.0.0/16, 100.64.0.0/10, "
            "192.0.0.0/24, {to: a.test, private: true}]")

    def status(*words):
        return cli("explain", "-p", "-", *words, input=wide).returncode

    assert (status(f"{address}:80"), status(f"{neighbour}:80")) == (1, 0)
    assert status("a.test:80", "--resolves-to", address.strip("[]")) == 1
    assert status("--allow", f"{address}:80", f"{address}:80") == 0


def test_a_prefix_that_starts_at_a_metadata_address_is_private(cli):
    done = cli("check", "-", input="allow: [{to: '192.0.0.192/26:80', private: true}]")
    assert done.returncode == 0 and "metadata address 192.0.0.192 closed" in done.stdout


def test_a_preset_guards_a_command(postern, wire):
    box = postern.sandbox(options=["--use", "public-internet"], deny=[DENIED.v4])
    assert box.tcp(ALLOWED.v4, 7) == "ok"
    assert box.tcp(DENIED.v4, 7) == box.tcp("10.0.5.7", 7) == "EPERM"
    assert wire.packets(DENIED.v4, "10.0.5.7") == []


VALID = [
    "version: 1", "version: '1'", "mode: audit", "inbound: deny", "allow: []", "dns: {}",
    "allow: a.test b.test", "allow: [{to: a.test, private: true, check: none}]",
    "deny: [{to: a.test, quiet: true}, '[::1]:80']", "use: go", "use: [go, rust]", "use: []",
    "max_sent: 4096", "max_sent: 1.5GiB", "max_sent: 1kb", "dns: {upstream: 192.0.2.53}",
    "dns: {upstream: ['[2001:db8::53]:5353']}",
    "allow: [{to: a.test, http: read}]", "deny: [{to: a.test, http: [git-push, 'GET,PUT /a/**']}]",
    "secrets: {K: {to: [a.test], file: /k, header: X-Key, exclusive: false}}", "proxy: none",
    "proxy: http://a.test:1", "proxy: {url: 'http://[::1]:1', auth_file: /a}",
]
INVALID = [
    "{}", "version: 2", "mode: loud", "inbound: true", "alow: []", "allow:", "allow: ['']",
    "allow: [[a.test]]", "allow: {to: a.test}", "allow: [{private: true}]", "allow: [a.test b]",
    "allow: [me@a.test]", "allow: [{to: a.test, quiet: true}]", "allow: [{to: a.test, check: x}]",
    "allow: [{to: a.test, private: 1}]", "deny: [{to: a.test, private: true}]",
    "deny: [{to: a.test, check: tls}]", "use: [nonesuch]", "max_sent: -1", "max_sent: 1.5",
    "max_sent: 10M", "dns: []", "dns: {upstream: []}", "dns: {upstream: [a.test]}",
    "dns: {servers: []}", f"dns: {{upstream: {['192.0.2.53'] * 17}}}",
    "allow: [{to: a.test, http: []}]", "allow: [{to: a.test, http: get}]", "secrets: {K: a.test}",
    "deny: [{to: a.test, http: 'GET /a?b'}]", "secrets: {1K: {to: a.test}}", "secrets: {K: {}}",
    "proxy: http://a.test", "proxy: http://me@a.test:1", "proxy: {auth_file: /a}",
]


def test_the_schema_agrees_with_the_parser(cli):
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    expected = {text: text in VALID for text in VALID + INVALID}
    assert {text: VALIDATOR.is_valid(yaml.safe_load(text)) for text in expected} == expected
    assert {text: cli("check", "-", input=text).returncode == 0 for text in expected} == expected


def test_a_comment_above_json_is_named_as_the_cause(cli):
    policy = ' exported\n{\n  "allow": ["a.test"]\n}\n'
    assert "start it with '#'" in cli("check", "-", input="//" + policy).stderr
    assert cli("check", "-", input="#" + policy).returncode == 0


def test_the_schema_has_every_word_that_the_parser_offers(cli):
    def offered(text):
        return set(re.split(", | or ", cli("check", "-", input=text).stderr.split("; write ")[1]
                            .strip()))

    keys = SCHEMA["properties"]
    allow, deny = (keys[key]["anyOf"][1]["items"]["anyOf"][1]["properties"]
                   for key in ("allow", "deny"))
    assert offered("zzzzzz: 1") == set(keys)
    assert offered("dns: {zzzzzz: x}") == set(keys["dns"]["properties"])
    assert offered("allow: [{zzzzzz: x}]") == {*allow, *deny}
    for key in "mode", "inbound":
        assert offered(f"{key}: zzzzzz") == set(keys[key]["enum"])
