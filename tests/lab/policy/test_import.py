"""postern import, judged by what explain says of its output. It sends nothing and needs no root.

In a table, "+" is a destination that the source tool allows and "-" one that it denies. "!" is one
that it allows and the import deliberately does not. NAME@ADDRESS says what the name resolves to.
"""
import json
import os
import subprocess

import pytest

POSTERN = os.path.abspath(os.environ.get("POSTERN", "build/postern"))


def postern(*arguments, text):
    data = text if isinstance(text, bytes) else text.encode()
    done = subprocess.run([POSTERN, *arguments], input=data, capture_output=True, timeout=60)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def spell(source):
    return source if isinstance(source, (str, bytes)) else json.dumps(source)


def convert(source, *arguments):
    status, output, errors = postern("import", "-", "--json", *arguments, text=spell(source))
    assert status == 0, errors
    assert "SECRET" not in (output + errors).upper()
    result = json.loads(output)
    assert len(errors.splitlines()) == len(result["warnings"])
    assert result["policy"].count("\n# warning: ") == len(result["warnings"])
    return result


def cilium(name="web", selector="{matchLabels: {app: web}}", **spec):
    rules = "".join(f"  {key}: {value}\n" for key, value in spec.items())
    return (f"---\nkind: CiliumNetworkPolicy\nmetadata: {{name: {name}}}\n"
            f"spec:\n  endpointSelector: {selector}\n{rules}")


WORKFLOW = """\
on: push
jobs:
  build:
    steps:
      - uses: actions/checkout@v4
      - uses: step-security/harden-runner@v2
        with:
          token: SECRET
          allowed-endpoints: >
            a.test git.test:22
            *.b.test:443 ${{ vars.hosts }} ${{ x || 'c.test' }}:443
  release:
    steps:
      - with: {allowed-endpoints: "upload.test:443", egress-policy: audit}
"""
ROLES = """\
version: v1
services:
  - {name: web, action: enforce,
     allowed_domains: [a.test, "*.b.test", ok.bad.test, ok.x.all.test, 10.0.0.1, db]}
  - {name: crawler, action: report, allowed_domains: [mine.test]}
default: {action: enforce, allowed_domains: [default.test]}
global_allow_list: ["*.all.test", no.bad.test]
global_deny_list: ["*.bad.test", "*.x.all.test", mine.test]
"""
EGRESS = """\

    - toEndpoints: [{matchLabels: {k8s-app: kube-dns}}]
      toPorts: [{ports: [{port: "53"}], rules: {dns: [{matchPattern: "*"}]}}]
    - toFQDNs: [{matchName: a.test}, {matchPattern: "*.b.test"}]
      toPorts: [{ports: [{port: "443", protocol: TCP}, {port: "8000", endPort: 8010}]}]
    - toFQDNs: [{matchName: any.test}]
    - toFQDNs: [{matchName: api.test}]
      toPorts: [{ports: [{port: "80"}], rules: {http: [{method: GET}]}}]
    - toFQDNs: [{matchName: named.test}]
      toPorts: [{ports: [{port: https}]}]
    - {toFQDNs: [{matchName: mutual.test}], authentication: {mode: required}}
    - {toCIDR: [192.0.2.0/24], icmps: [{fields: [{type: 8}]}]}
    - toCIDRSet: [{cidr: 203.0.113.0/24, except: [203.0.113.64/26]}]
    - toCIDR: [203.0.113.65/32]"""
PODS = (cilium(egress="[toFQDNs: [matchName: web.test]]")
        + cilium("db", "{matchLabels: {app: db}}", egress="[toFQDNs: [matchName: db.test]]")
        + cilium("all", "{}", egress="[toCIDR: [192.0.2.0/24]]",
                 egressDeny="[toCIDR: [192.0.2.9/32]]")
        + "---\nkind: ConfigMap\ndata: {token: SECRET}\n")

# name: (format and flags, source, table, a part of each warning)
CASES = {
    "e2b-closed": (
        "e2b", {"network": {"allowOut": ["a.test", "*.b.test", "192.0.2.0/24"],
                            "denyOut": ["0.0.0.0/0"]}},
        "+a.test +a.test:80 -a.test:22 -x.a.test +x.y.b.test -b.test +192.0.2.77:53/udp "
        "-198.51.100.1", []),
    "e2b-offline": (
        "e2b", {"allow_internet_access": False, "network": {"allow_out": ["a.test"]}},
        "+a.test -b.test -[2001:db8::77]:443", []),
    # Stricter: the private guard, and a denied prefix beats an allowed name.
    "e2b-open": (
        "e2b", {"allow_out": ["192.0.2.7", "a.test"], "deny_out": ["192.0.2.0/24"]},
        "+b.test:22 +198.51.100.1:22 +192.0.2.7 -192.0.2.6 -b.test@192.0.2.8 !a.test@192.0.2.8 "
        "!10.0.0.1", ["opens the public internet", "an allowed name is denied"]),
    "vercel-all": ("vercel", '"allow-all"', "+a.test:22 +192.0.2.77 !10.0.0.1",
                   ["public internet"]),
    "vercel-none": ("vercel", {"networkPolicy": "deny-all"}, "-a.test", ["allows nothing"]),
    "vercel-list": (
        "vercel", {"allow": ["a.test", "*.b.test", "www.*.test"],
                   "subnets": {"allow": ["10.1.0.0/16"], "deny": ["10.1.2.0/24", "192.0.2.0/24"]}},
        "+a.test -a.test:80 +x.y.b.test -b.test +www.c.test -www.c.d.test +10.1.1.1:5432 "
        "-10.1.2.1 -a.test@192.0.2.77", []),
    # Stricter: requests that would go through a proxy.
    "vercel-map": (
        "vercel", {"allow": {"a.test": [], "b.test": [{"transform": [{"headers": "SECRET"}]}],
                             "c.test": [{"forwardURL": "https://SECRET@proxy.test"}]}},
        "+a.test +b.test !c.test -proxy.test", ["adds no headers", "match or forward"]),
    "sandbox-runtime": (
        "sandbox-runtime", {"network": {
            "allowedDomains": ["a.test", "*.b.test", "c.test:8443", "[2001:db8::77]:22"],
            "deniedDomains": ["*.x.b.test", "a.test:25"], "allowLocalBinding": True}},
        "+a.test:22 -a.test:25 -a.test:53/udp +x.b.test -p.q.x.b.test -b.test +c.test:8443 -c.test "
        "+[2001:db8::77]:22", ["allowLocalBinding"]),
    "claude-code": (
        "sandbox-runtime", {"env": {"KEY": "SECRET"},
                            "permissions": {"deny": ["WebFetch(domain:no.a.test)", "Bash(rm:*)"]},
                            "sandbox": {"network": {"allowedDomains": ["*.a.test"]}}},
        "+x.a.test -no.a.test", []),
    "deny-star": (
        "sandbox-runtime", {"network": {"allowedDomains": ["a.test", "192.0.2.77"],
                                        "deniedDomains": ["*"]}}, "-a.test -192.0.2.77", []),
    "harden-runner": (
        "harden-runner --for build", WORKFLOW,
        "+a.test -a.test:80 +git.test:22 -git.test +x.y.b.test -b.test -vars.hosts -upload.test",
        ["[3] is left out", "[4] is left out"]),
    # Stricter: in audit mode harden-runner blocks nothing.
    "harden-runner-audit": (
        "harden-runner --for release", WORKFLOW, "+upload.test !a.test", ["--audit"]),
    # Stricter: HTTP rules, named ports, authentication and ICMP types.
    "cilium": (
        "cilium", cilium(egress=EGRESS),
        "+a.test -a.test:80 +a.test:8010/udp -a.test:8011 +x.b.test -x.y.b.test -b.test "
        "+any.test:22 +any.test/icmp !api.test:80 !named.test !mutual.test -192.0.2.77 "
        "!192.0.2.77/icmp +203.0.113.1 -203.0.113.64 +203.0.113.65 +203.0.113.128",
        ["toEndpoints", "'rules'", "not a number", "authentication", "icmps"]),
    # Stricter: cutting a hole must not open the private or metadata addresses beside it.
    "cilium-except": (
        "cilium", cilium(egress="[toCIDRSet: [{cidr: 0.0.0.0/0, "
                                "except: [10.0.0.0/9, 169.254.169.255/32, 192.0.2.0/24]}]]"),
        "+198.51.100.1 -192.0.2.77 -10.0.0.1 !10.128.0.1 !169.254.169.254 -[2001:db8::77]:443", []),
    "cilium-ipv6": (
        "cilium", cilium(egress="[toCIDRSet: [{cidr: '::/0', except: ['2001:db8:1::/48']}]]"),
        "+[2001:db8::77]:443 -[2001:db8:1::1]:443 -192.0.2.77", []),
    "cilium-ports-alone": (
        "cilium", cilium(egress="[toPorts: [ports: [{port: '443', protocol: TCP}]]]",
                         egressDeny="[toCIDRSet: [{cidr: 192.0.2.0/24, except: [192.0.2.77/32]}]]"),
        "+a.test -a.test:80 +192.0.2.77 -192.0.2.2", []),
    "cilium-selectors": (
        "cilium --for web", PODS, "+web.test -db.test +192.0.2.77 -192.0.2.9",
        ["ConfigMap", "what db allows"]),
    "cilium-merge": (
        "cilium", cilium(egress="[&tls {toCIDR: [192.0.2.77/32], toPorts: [ports: [port: 443]]}, "
                                "{<<: *tls, toCIDR: [192.0.2.2/32]}]"),
        "+192.0.2.2 -192.0.2.2:22", []),
    # Stricter: a role's name under a denial that a wider allowance makes necessary.
    "smokescreen": (
        "smokescreen --for web", ROLES,
        "+a.test:22 +x.y.b.test -b.test +ok.bad.test -no.bad.test +y.all.test -y.x.all.test "
        "!ok.x.all.test -default.test -10.0.0.1 -db@10.0.0.2",
        ["refuses private", "denied as a whole"]),
    "smokescreen-report": (
        "smokescreen --for crawler", ROLES, "+other.test +mine.test -ok.bad.test", ["is report"]),
    "smokescreen-default": (
        "smokescreen --for default", ROLES, "+default.test +y.all.test -a.test -mine.test", []),
    "list": ("list", "# mirrors\n.a.test\n*.b.test\ngit.test:22  # ssh\n",
             "+a.test +x.y.a.test +x.b.test -b.test +git.test:22 -c.test", []),
    "apt": (
        "apt", "deb [arch=amd64 signed-by=/k.gpg] http://a.test/debian stable main\n"
               "deb-src https://me:SECRET@b.test:8443/ stable main\n# deb http://off.test/ x y\n"
               "deb cdrom:[Disc 1]/ stable main\ndeb mirror+file:/etc/mirrors stable main\n",
        "+a.test:80 -a.test +b.test:8443 -b.test -off.test:80", ["line 5"]),
    "apt-deb822": (
        "apt", "Types: deb\nURIs: https://a.test/d\n http://b.test/d\nSuites: stable\n\n"
               "Types: deb\nuris: https://off.test/\nEnabled: no\n",
        "+a.test +b.test:80 -off.test", []),
    "npmrc": (
        "npm", "registry=https://old.test/\nregistry = \"https://a.test/SECRET/\"\n"
               "; registry=https://off.test\n@s:registry=http://b.test:4873/@s/\n"
               "//auth.test/:_authToken=SECRET\nproxy=http://me:SECRET@proxy.test\n",
        "+a.test +b.test:4873 -old.test -off.test -auth.test !proxy.test:80", ["proxy"]),
    "npm-json": (
        "npm", {"@s:registry": "https://b.test/", "proxy": None, "_auth": "SECRET"},
        "+b.test -b.test:80", ["default registry"]),
    "conda": (
        "conda", "channels: [defaults, mine, other, 'https://a.test/t/SECRET/c']\n"
                 "custom_channels: {mine: 'http://b.test:8080'}\n",
        "+a.test +b.test:8080 -other", ["channel defaults", "channel other"]),
    "pip": (
        "pip", "[global]\nindex_url = https://me:SECRET@a.test/simple\ntrusted-host = t.test\n"
               "[install]\nextra-index-url:\n  http://b.test:3141/x\n  https://[2001:db8::77]/x\n",
        "+a.test +b.test:3141 +[2001:db8::77]:443 -[2001:db8::77]:80 -t.test", []),
    "pip-no-index": (
        "pip", "[global]\nno-index = true\nindex-url = https://a.test\n"
               "find-links = /wheels https://b.test/w\n", "-a.test +b.test", ["no-index"]),
}


@pytest.mark.parametrize("case", CASES)
def test_verdicts(case):
    words, source, table, warnings = CASES[case]
    name, *flags = words.split()
    result = convert(source, *flags)
    assert result["format"] == name
    assert len(result["warnings"]) == len(warnings), result["warnings"]
    assert all(part in warning for part, warning in zip(warnings, result["warnings"]))
    for row in table.split():
        destination, _, address = row[1:].partition("@")
        status, output, errors = postern(
            "explain", "-p", "-", destination, *(["--resolves-to", address] if address else []),
            text=result["policy"])
        assert status == (0 if row[0] == "+" else 1), (row, output, errors, result["policy"])


def test_an_entry_gains_no_meaning_from_our_grammar():
    odd = [".a.test", "**.a.test", "x*.a.test", "a.test:1-65535", "192.0.2.0/24", "https://a.test",
           "_ldap._tcp.a.test", "{to: a.test, private: true}", "a.test\nallow: ['*']", "", 7,
           "me:SECRET@a.test", "a.test/SECRET", "me:SECRET"]
    result = convert({"network": {"allowedDomains": [*odd, "ok.test"]}})
    assert result["allow"] == ["ok.test:*"]
    assert len(result["warnings"]) == len(odd)


@pytest.mark.parametrize("url", [
    "https://SECRET:12/34@a.test/", "https://SECRET#x@a.test/", "https://SECRET/@a.test/",
    "https://me:SECRET", "https://${SECRET}/", "SECRET@a.test", "https://*.a.test/"])
def test_a_doubtful_url_is_neither_allowed_nor_shown(url):
    assert convert(f"registry={url}\n")["allow"] == []


def test_text_stays_in_its_comment(tmp_path):
    path = tmp_path / "x\nmode: audit\u2028\uffff"
    path.write_text(cilium('"a\\nuse: [x]\\e[2J\\x85"', egress="[toServices: [], toCIDR: ['::1']]"))
    status, policy, errors = postern("import", path, text="")
    assert status == 0 and "\x1b" not in policy + errors
    assert [line for line in policy.splitlines() if line[0] != "#"] == ["allow:", '  - "::1"']
    assert postern("check", "-", text=policy)[0] == 0


@pytest.mark.parametrize("case", ["cilium", "apt-deb822", "pip", "npmrc", "list", "e2b-closed"])
def test_saved_on_windows(case):
    text = spell(CASES[case][1])
    assert convert("\ufeff" + text.rstrip().replace("\n", "\r\n")) == convert(text)


BOMB = "a: &a [x, x]\n" + "".join(f"{b}: &{b} [{f'*{a}, ' * 9}]\n"
                                  for a, b in zip("abcdefghijk", "bcdefghijkl"))


@pytest.mark.parametrize("source, flags, message", [
    ("just some words", "", "--from"),
    ("allow:\n  - a.test\n", "", "needs no import"),
    ({"allowOut": [], "registry": "https://a.test"}, "", "--from with one of: e2b, npm"),
    ({"name": "x"}, "--from e2b", "needs allowOut"),
    ("a.test", "--from squid3", "is no format"),
    ("a.test\nme:SECRET@b.test\n", "--from list", "line 2"),
    ("a.test", "--for web", "remove --for"),
    ("\n", "", "is empty"),
    ("a.test".encode("utf-16"), "", "UTF-16"),
    ('{"allowOut": [], "key": SECRET}', "", "line 1"),
    ('{"allowOut": [], /* x */ "denyOut": ["0.0.0.0/0"]}', "", "not valid JSON"),
    ("denyOut: [0.0.0.0/0]\ndenyOut: []\n", "", "repeated"),
    ("channels:\n\t- *SECRET\n", "--from conda", "tabs"),
    ('```json\n{"allowOut": []}\n```\n', "", "Markdown fence"),
    (BOMB, "", "too large"),
    ("[" * 500, "", "too deeply"),
    ({"denyOut": "0.0.0.0/0"}, "", "must be a list"),
    ({"allow_internet_access": "false"}, "", "true or false"),
    ({"denyOut": ["192.0.2.77/24"]}, "", "would allow more"),
    ({"subnets": {"allow": ["0.0.0.0/0"], "denied": ["192.0.2.0/24"]}}, "", "anything else"),
    (cilium(egressDeny="[toCIDRSet: [cidrGroupRef: bad]]"), "", "would allow more"),
    (cilium(egress="[toCIDRSet: [{cidr: 0.0.0.0/0, except: [10.1/16]}]]"), "", "would allow more"),
    (PODS, "", "--for with one of: web, db, all"),
    (WORKFLOW, "", "--for with one of: build, release"),
    (ROLES, "", "--for with one of: web, crawler, default"),
    (ROLES, "--for nobody", "no role 'nobody'"),
], ids=lambda value: str(value)[:20])
def test_refusals(source, flags, message):
    status, output, errors = postern("import", *flags.split(), text=spell(source))
    assert (status, output) == (2, "")
    assert message in errors and "SECRET" not in errors
