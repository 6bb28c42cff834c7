"""postern import, judged by what explain says of its output. It sends nothing and needs no root.

In a table, "+" is a destination that the source tool allows and "-" one that it denies. "!" is one
that it allows and the import deliberately does not. NAME@ADDRESS says what the name resolves to.
The source of each table stands above it. oracles.py asks the tools that a registry has.
"""
import json
import os
import resource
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


def allows(policy, target):
    destination, _, address = target.partition("@")
    status, _, errors = postern("explain", "-p", "-", destination,
                                *(["--resolves-to", address] if address else []), text=policy)
    assert status in (0, 1), errors
    return status == 0


def cilium(name="web", selector="{matchLabels: {app: web}}", **spec):
    rules = "".join(f"  {key}: {value}\n" for key, value in spec.items())
    return (f"---\nkind: CiliumNetworkPolicy\nmetadata: {{name: {name}}}\n"
            f"spec:\n  endpointSelector: {selector}\n{rules}")


def dns(*selectors):
    return ("{toEndpoints: [{}], toPorts: [{ports: [port: '53'], "
            f"rules: {{dns: [{', '.join(selectors)}]}}}}]}}")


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
    # e2b-dev/infra at 54693ff353d2, under packages/: orchestrator/pkg/tcpfirewall/handlers.go,
    # shared/pkg/sandbox-network/firewall.go and api/internal/orchestrator/create_instance.go.
    # What its API refuses is from validateEgressRules(), which test_refusals follows.
    "e2b-closed": (
        "e2b", {"network": {"allowOut": ["a.test", "*.b.test", "192.0.2.0/24"],
                            "denyOut": ["0.0.0.0/0"]}},
        "+a.test +a.test:80 -a.test:22 -x.a.test +x.y.b.test -b.test +192.0.2.77:53/udp "
        "-198.51.100.1", []),
    "e2b-offline": (
        "e2b", {"allow_internet_access": False, "network": {"allow_out": ["a.test"]}},
        "+a.test -b.test -[2001:db8::77]:443", []),
    # Stricter: the private guard.
    "e2b-open": (
        "e2b", {"allow_out": ["192.0.2.7"], "deny_out": ["192.0.2.0/24"]},
        "+b.test:22 +198.51.100.1:22 +192.0.2.7 -192.0.2.6 -b.test@192.0.2.8 !10.0.0.1",
        ["opens the public internet"]),
    "e2b-private": (
        "e2b", {"allowOut": ["10.0.0.0/8", "127.0.0.1", "localhost", "169.254.169.254", "db",
                             "100.100.100.200/29", "fd00::/8", "a.test"], "denyOut": ["0.0.0.0/0"]},
        "-10.0.0.1 -127.0.0.1 -169.254.169.254:80 -db@10.0.0.2 -100.100.100.201 -[fd00::1]:443 "
        "+a.test -a.test@10.0.0.2",
        ["refuses private"] * 4 + ["one label"] + ["refuses private"] * 2),
    "e2b-nested": (
        "e2b", {"allowOut": ["192.0.2.9", "2001:db8::/48", "192.0.2.8/29", "192.0.2.200",
                             "192.0.2.8/30", "198.51.100.0/24"],
                "denyOut": ["198.51.100.7", "192.0.2.128/25", "2001:db8::/32", "192.0.2.0/24"]},
        "-192.0.2.7 +192.0.2.8 +192.0.2.15 -192.0.2.16 -192.0.2.199 +192.0.2.200 -192.0.2.201 "
        "+198.51.100.7 +[2001:db8::77]:443 -[2001:db8:1::1]:443", ["public internet"]),
    "e2b-ipv6": (
        "e2b", {"denyOut": ["2001:db8::1", "3fff::1/128"]},
        "-[2001:db8:5::5]:443 -[3fff::1]:443 +[3fff::2]:443", ["whole /32", "public internet"]),
    # vercel/sandbox at 81d725b74f18, under packages/: vercel-sandbox/src/network-policy.ts and
    # sandbox/src/args/network-policy.ts. That is the client: the firewall's source is not public.
    "vercel-all": ("vercel", '"allow-all"', "+a.test:22 +192.0.2.77 !10.0.0.1",
                   ["public internet"]),
    "vercel-none": ("vercel", {"networkPolicy": "deny-all"}, "-a.test", ["allows nothing"]),
    "vercel-list": (
        "vercel", {"allow": ["a.test", "*.b.test", "www.*.test"],
                   "subnets": {"allow": ["10.1.0.0/16"], "deny": ["10.1.2.0/24", "192.0.2.0/24"]}},
        "+a.test -a.test:80 +x.y.b.test -b.test +www.c.test -www.c.d.test +10.1.1.1:5432 "
        "-10.1.2.1 -a.test@192.0.2.77", []),
    # A forwarded host is reached only through its proxy.
    "vercel-map": (
        "vercel", {"allow": {"a.test": [], "b.test": [{"transform": [{"headers": "SECRET"}]}],
                             "c.test": [{"forwardURL": "https://SECRET@proxy.test"}]}},
        "+a.test +b.test -c.test -proxy.test", ["adds no headers", "match or forward"]),
    "vercel-forward": (
        "vercel", {"allow": {
            "*.a.test": [], "api.a.test": [{"forwardURL": "https://proxy.test"}],
            "*.x.a.test": [{"match": {"method": ["POST"]}, "forwardURL": "https://proxy.test"}],
            "b.test": [{"match": {"method": ["POST"]}, "transform": [{"headers": "SECRET"}]}]}},
        "+www.a.test -api.a.test !p.q.x.a.test +x.a.test +b.test",
        ["api.a.test] is denied", "x.a.test] is denied", "adds no headers"]),
    "vercel-kinds": (
        "vercel", {"allow": ["10.0.0.1", "db", "a.test"], "subnets": {"allow": ["b.test"]}},
        "-10.0.0.1 -db@10.0.0.2 +a.test -b.test", ["only remote names", "one label", "addresses"]),
    # @anthropic-ai/sandbox-runtime 0.0.84, under dist/sandbox/: domain-pattern.js,
    # network-rules.js, resolved-address-guard.js, sandbox-config.js and sandbox-manager.js.
    "sandbox-runtime": (
        "sandbox-runtime", {"network": {
            "allowedDomains": ["a.test", "*.b.test", "c.test:8443", "[2001:db8::77]:22"],
            "deniedDomains": ["*.x.b.test", "a.test:25"], "allowLocalBinding": True}},
        "+a.test:22 -a.test:25 -a.test:53/udp +x.b.test -p.q.x.b.test -b.test +c.test:8443 -c.test "
        "+[2001:db8::77]:22", ["allowLocalBinding"]),
    "sandbox-runtime-addresses": (
        "sandbox-runtime", {"network": {
            "allowedDomains": ["a.test", "192.0.2.7:443", "192.0.2.7:22", "192.0.2.8",
                               "10.0.0.5:5432", "198.51.100.1:22"],
            "deniedDomains": ["203.0.113.9:80"], "deniedDomainReasons": {"203.0.113.9:80": "no"},
            "deniedResolvedAddresses": ["192.0.2.0/24", "10.0.0.0/8", "2001:db8:1::/48"]}},
        "+a.test@198.51.100.1 -a.test@192.0.2.6 +a.test@192.0.2.7 +a.test:22@192.0.2.7 "
        "-a.test:21@192.0.2.7 -a.test:23@192.0.2.7 -a.test:444@192.0.2.7 +a.test:9@192.0.2.8 "
        "+10.0.0.5:5432 -10.0.0.5:22 -a.test@2001:db8:1::1 +a.test@2001:db8:2::1 "
        "-a.test:80@203.0.113.9 +a.test@203.0.113.9 !a.test@172.16.0.1", []),
    "sandbox-runtime-mapped": (
        "sandbox-runtime", {"network": {"allowedDomains": ["a.test", "192.0.2.7"],
                                        "deniedResolvedAddresses": ["::/0"]}},
        "-a.test@2001:db8::1 -a.test@192.0.2.6 +a.test@192.0.2.7", []),
    # Stricter: a host with a rule on methods or paths is denied as a whole.
    "sandbox-runtime-requests": (
        "sandbox-runtime", {"network": {
            "allowedDomains": ["*.a.test"], "allowRead": ["read.a.test"],
            "allowWrite": ["path.a.test/v1", "whole.a.test"], "askRead": ["ask.a.test"],
            "denyRead": ["*.no.a.test", "port.a.test:22"],
            "denyWrite": [{"path": ["write.a.test/SECRET"], "reason": "no"}]}},
        "+x.a.test +whole.a.test -ask.a.test -p.q.no.a.test -port.a.test:22 +port.a.test "
        "!read.a.test !path.a.test !write.a.test",
        ["allowRead", "askRead", "denyRead", "denyRead", "denyWrite", "path.a.test is denied",
         "allowWrite[1] is left out"]),
    "sandbox-runtime-mitm": (
        "sandbox-runtime", {"network": {"allowedDomains": ["*.a.test"], "mitmProxy": {
            "socketPath": "/run/proxy", "domains": ["api.a.test"]}}},
        "+x.a.test !api.a.test", ["mitmProxy"]),
    # The tool's schema refuses each entry but the last.
    "sandbox-runtime-invalid": (
        "sandbox-runtime", {"network": {
            "allowedDomains": ["*.test", "db", "2001:db8::77", "b.test:0443", "c.test.",
                               "a.test"]}},
        "-x.test -db@10.0.0.2 -[2001:db8::77]:443 -b.test -c.test +a.test",
        ["top-level", "one label", "brackets", "starts with 0", "final dot"]),
    # Claude Code's source is not public. This takes the stricter reading of its permissions.
    "claude-code": (
        "sandbox-runtime", {"env": {"KEY": "SECRET"},
                            "permissions": {"deny": ["WebFetch(domain:no.a.test)", "Bash(rm:*)"]},
                            "sandbox": {"network": {"allowedDomains": ["*.a.test"]}}},
        "+x.a.test -no.a.test", []),
    "deny-star": (
        "sandbox-runtime", {"network": {"allowedDomains": ["a.test", "192.0.2.77"],
                                        "deniedDomains": ["*"]}}, "-a.test -192.0.2.77", []),
    # step-security/agent at 69230545600e: config.go, dnsproxy.go and agent.go.
    # step-security/harden-runner at b09bb98e06d4: action.yml and src/setup.ts.
    "harden-runner": (
        "harden-runner --for build", WORKFLOW,
        "+a.test -a.test:80 +git.test:22 -git.test +x.y.b.test -b.test -vars.hosts -upload.test",
        ["[3] is left out", "[4] is left out"]),
    # Stricter: a '*' inside a label also matches dots there.
    "harden-runner-wildcards": (
        "harden-runner", "allowed-endpoints: results*.blob.example.net:443 *.b.test:443 "
                         "*.b.test:80 git.b.test:22 *.s3.*.c.test db:5432",
        "+results1.blob.example.net +results.blob.example.net -x.blob.example.net "
        "!results.x.blob.example.net +x.b.test -x.b.test:80 +git.b.test:22 -git.b.test "
        "-x.s3.eu.c.test -db:5432@192.0.2.7",
        ["only the first port", "no such wildcard", "one label", "git.b.test:443 is denied"]),
    "harden-runner-internal": (
        "harden-runner", "allowed-endpoints: db.corp.internal:5432 *.corp.internal *:22",
        "-db.corp.internal:5432 -x.corp.internal -x.y.internal:22 +a.test:22",
        ["no name under .internal"] * 2),
    "harden-runner-lines": (
        "harden-runner", "allowed-endpoints: |\n  a.test:443 b.test:443\n  c.test:443 d.test:443\n",
        "+a.test -b.test -c.test +d.test", ["only at spaces"]),
    # Stricter: in audit mode harden-runner blocks nothing.
    "harden-runner-audit": (
        "harden-runner --for release", WORKFLOW, "+upload.test !a.test", ["--audit"]),
    # cilium/cilium at 2efb257c8533, as vendored in cilium/cilium-cli at e694be34c478, under pkg/:
    # fqdn/matchpattern/matchpattern.go and policy/api/{egress,fqdn,rule_validation}.go. Also
    # Documentation/security/policy/language.rst in cilium/cilium at 012a3bf2928a.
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
    "cilium-private": (
        "cilium", cilium(egress="[toCIDR: [10.1.0.0/16, 10.2.0.0/16]]"),
        "+10.1.0.1 +10.2.0.1 -10.3.0.1", ["the cluster's pods and nodes"]),
    "cilium-ipv6": (
        "cilium", cilium(egress="[toCIDRSet: [{cidr: '::/0', except: ['2001:db8:1::/48']}]]"),
        "+[2001:db8::77]:443 -[2001:db8:1::1]:443 -192.0.2.77", []),
    "cilium-ports-alone": (
        "cilium", cilium(egress="[toPorts: [ports: [{port: '443', protocol: TCP}]]]",
                         egressDeny="[toCIDRSet: [{cidr: 192.0.2.0/24, except: [192.0.2.77/32]}]]"),
        "+a.test -a.test:80 +192.0.2.77 -192.0.2.2", []),
    "cilium-selectors": (
        "cilium --for web", PODS, "+web.test -db.test +192.0.2.77 -192.0.2.9",
        ["ConfigMap", "what db allows", "no rules.dns"]),
    "cilium-one-name": (
        "cilium", cilium(egress=f"[{dns('matchName: a.test')}, toFQDNs: [matchPattern: '*']]"),
        "+a.test -b.test -x.a.test", ["toEndpoints", "narrowed"]),
    # The look-ups may be in another policy. Stricter: patterns that overlap only in part.
    "cilium-look-ups": (
        "cilium --for web",
        cilium(egress="[toFQDNs: [matchName: x.a.test, matchName: no.test, "
                      "matchPattern: '*.b.test', matchPattern: 'api*.c.test', "
                      "matchPattern: '*.*.a.test']]")
        + cilium("dns", "{}", egress="[" + dns("matchPattern: '*.a.test'", "matchName: y.b.test",
                                               "matchPattern: '*1.c.test'") + "]"),
        "+x.a.test -y.a.test -no.test +y.b.test -x.b.test -api2.c.test !api1.c.test -p.q.a.test",
        ["(no.test) is left out", "narrowed", "c.test) is left out", "a.test) is left out",
         "toEndpoints"]),
    "cilium-no-names": (
        "cilium", cilium(egress="[" + dns("matchPattern: '*'") + ", toCIDR: [192.0.2.0/24]]"),
        "+192.0.2.7 !a.test@192.0.2.7", ["toEndpoints", "no name resolves"]),
    "cilium-any-depth": (
        "cilium", cilium(egress="[" + dns("matchPattern: '**.a.test'")
                         + ", toFQDNs: [matchPattern: '**.x.a.test', matchName: a.test]]"),
        "+p.q.x.a.test -x.a.test -a.test", ["1.19", "toEndpoints", "1.19", "(a.test) is left out"]),
    "cilium-invalid": (
        "cilium", cilium(egress="[toFQDNs: [matchName: 10.0.0.1, matchName: db], toCIDR: [a.test], "
                                "{toCIDR: [192.0.2.0/25], toEndpoints: [{}]}, "
                                "{toCIDR: [192.0.2.128/25], toPorts: [ports: [port: '0443']]}, "
                                "toCIDR: [198.51.100.0/24]]"),
        "-10.0.0.1 -db@10.0.0.2 -a.test -192.0.2.7 -192.0.2.129 +198.51.100.1",
        ["only remote names", "one label", "only addresses", "two kinds", "not a number"]),
    "cilium-families": (
        "cilium", cilium(egress="[toCIDRSet: [{cidr: '::/0', except: ['::fffe:0:0/96']}]]"),
        "+[2001:db8::77]:443 -192.0.2.77", []),
    "cilium-merge": (
        "cilium", cilium(egress="[&tls {toCIDR: [192.0.2.77/32], toPorts: [ports: [port: 443]]}, "
                                "{<<: *tls, toCIDR: [192.0.2.2/32]}]"),
        "+192.0.2.2 -192.0.2.2:22", []),
    # stripe/smokescreen at a3294a6cc4e4, under pkg/smokescreen/: acl/v1/acl.go,
    # acl/v1/yaml_loader.go and smokescreen.go.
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
    "smokescreen-no-role": (
        "smokescreen", "services: []\nglobal_allow_list: [a.test]", "-a.test",
        ["no default role", "allows nothing"]),
    "smokescreen-ipv6": (
        "smokescreen",
        "default: {action: enforce, allowed_domains: ['2001:db8::77', 192.0.2.7, 192.0.0.192]}",
        "-[2001:db8::77]:443 +192.0.2.7 -192.0.0.192", ["IPv6", "refuses private"]),
    # squid-cache/squid at 7c20a8a787d1, src/anyp/Uri.h, for the leading dot. Docker's page "Policy
    # concepts" for the wildcards: the source of Docker Sandboxes could not be had.
    "list": ("list", "# mirrors\n.a.test\n*.b.test\ngit.test:22  # ssh\n",
             "+a.test +x.y.a.test +x.b.test -b.test +git.test:22 -c.test", []),
    # Debian/apt at 6b128124271e: apt-pkg/sourcelist.cc and apt-pkg/contrib/strutl.cc.
    "apt": (
        "apt", "deb [arch=amd64 signed-by=/k.gpg] http://a.test/debian stable main\n"
               "deb-src https://me:SECRET@b.test:8443/ stable main\n# deb http://off.test/ x y\n"
               "deb cdrom:[Disc 1]/ stable main\ndeb mirror+file:/etc/mirrors stable main\n",
        "+a.test:80 -a.test +b.test:8443 -b.test -off.test:80", ["line 5"]),
    "apt-deb822": (
        "apt", "Types: deb\nURIs: https://a.test/d\n http://b.test/d\nSuites: ./\n\n"
               "Types: deb\nuris: https://off.test/\nEnabled: no\n",
        "+a.test +b.test:80 -off.test", []),
    "apt-fields": (
        "apt", "Types: deb\nURIs: https://old.test/\nURIs: https://a.test/\nSuites: ./\n"
               "X-Note: was\n deb https://note.test/ ./\n\n"
               "Types: deb\nURIs: https://zero.test/\nSuites: ./\nEnabled: 00\n\n"
               "Types: deb\nURIs: https://fold.test/\nSuites: ./\nEnabled:\n no\n\n"
               "Types: deb\nURIs: https://blank.test/\nSuites: ./\n \nEnabled: no\n",
        "+a.test -old.test -note.test -zero.test -fold.test -blank.test", []),
    # npm 11.19.1: node_modules/ini/lib/ini.js.
    "npmrc": (
        "npm", "registry=https://old.test/\nregistry = \"https://a.test/SECRET/\"\n"
               "; registry=https://off.test\n@s:registry=http://b.test:4873/@s/\n"
               "//auth.test/:_authToken=SECRET\nproxy=http://me:SECRET@proxy.test\n",
        "+a.test +b.test:4873 -old.test -off.test -auth.test !proxy.test:80", ["proxy"]),
    "npmrc-comments": (
        "npm", "registry=https://old.test/\n\"registry\"=https://a.test;mirror\n"
               "@s:registry=https://b.test;@c.test/\n",
        "+a.test -old.test !b.test -c.test", ["cannot be read"]),
    "npmrc-offline": (
        "npm", "registry=https://a.test/\noffline\n", "-a.test", ["offline", "allows nothing"]),
    "npm-json": (
        "npm", {"@s:registry": "https://b.test/", "proxy": None, "_auth": "SECRET"},
        "+b.test -b.test:80", ["default registry"]),
    # conda/conda at 0f64223fb8da: conda/base/context.py and conda/models/channel.py.
    # mirrored_channels is not conda's, and no source was read for it.
    "conda": (
        "conda", "channels: [defaults, mine, other, 'https://a.test/t/SECRET/c']\n"
                 "custom_channels: {mine: 'http://b.test:8080'}\n",
        "+a.test +b.test:8080 -other", ["channel defaults", "channel other"]),
    # Stricter: a denied channel takes the others on its host along.
    "conda-denylist": (
        "conda", "channel_alias: https://alias.test\nchannels: ['https://a.test/c', good]\n"
                 "default_channels: ['https://d.test/pkgs/main']\n"
                 "custom_channels: {mine: 'http://b.test:8080'}\n"
                 "custom_multichannels: {both: ['https://m.test/one']}\n"
                 "denylist_channels: [defaults, mine, bad, one, 'https://no.test/c']\n",
        "+a.test -d.test -b.test:8080 -m.test -no.test !alias.test", ["denies every channel"]),
    "conda-allowlist": (
        "conda", "channels: ['https://a.test/c']\ncustom_channels: {mine: 'https://b.test'}\n"
                 "allowlist_channels: ['https://a.test/c']\n",
        "+a.test -b.test", ["no channel of allowlist_channels", "opens every channel"]),
    "conda-defaults": (
        "conda", "channels: [defaults]\ndefault_channels: ['https://old.test/c']\n"
                 "custom_multichannels: {defaults: ['https://a.test/c']}\n",
        "+a.test -old.test", []),
    "conda-offline": (
        "conda", "channels: ['https://a.test/c']\noffline: yes\n", "-a.test",
        ["offline", "allows nothing"]),
    # pip 23.0.1: _internal/cli/parser.py and _internal/configuration.py.
    "pip": (
        "pip", "[global]\nindex_url = https://me:SECRET@a.test/simple\ntrusted-host = t.test\n"
               "[install]\nextra-index-url:\n  http://b.test:3141/x\n  https://[2001:db8::77]/x\n",
        "+a.test +b.test:3141 +[2001:db8::77]:443 -[2001:db8::77]:80 -t.test", []),
    "pip-no-index": (
        "pip", "[global]\nno-index = true\nindex-url = https://a.test\n"
               "find-links = /wheels https://b.test/w\n", "-a.test +b.test", ["no-index"]),
    "pip-long-options": (
        "pip", "[global]\n--no-index = yes\n--index-url = https://a.test\n"
               "--find-links = https://b.test/w\n", "-a.test +b.test", ["no-index"]),
    "pip-sections": (
        "pip", "[global]\nindex-url = https://a.test/simple https://b.test/simple\n"
               "[old]\nindex-url = https://old.test\n[wheel]\nfind-links = https://c.test\n",
        "+a.test -b.test -old.test +c.test", ["[old] is left out"]),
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
        assert allows(result["policy"], row[1:]) == (row[0] == "+"), (row, result["policy"])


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


def test_specs_of_one_name_are_numbered():
    source = "".join(cilium(name, f"{{matchLabels: {{app: {app}}}}}",
                            egress=f"[toCIDR: [192.0.2.{app}/32]]")
                     for app, name in enumerate(["web", "web#3", "web", "web"], 1))
    assert [convert(source, "--for", name)["allow"] for name in ("web", "web#2", "web#3", "web#4")
            ] == [["192.0.2.1"], ["192.0.2.3"], ["192.0.2.2"], ["192.0.2.4"]]


# name: (a source of that many entries, the exit status)
LARGE = {
    "smokescreen": (lambda count: {
        "default": {"action": "report", "allowed_domains": [f"*.a{i}.test" for i in range(count)]},
        "global_deny_list": [f"*.d{i}.test" for i in range(count)]}, 0),
    "e2b": (lambda count: {"allowOut": [f"2001:db8:{i:x}::/49" for i in range(count)],
                           "denyOut": [f"2001:db8:{i:x}::/48" for i in range(count)]}, 0),
    "cilium": (lambda count: {"kind": "CiliumNetworkPolicy", "specs": [
        {"endpointSelector": {"matchLabels": {"last": str(i == count - 1)}}, "egress": []}
        for i in range(count)]}, 2),
}


@pytest.mark.parametrize("case", LARGE)
def test_time_grows_in_step_with_the_source(case):
    """In CPU time, which a busy machine changes little. Quadratic growth would be 256-fold."""
    make, status = LARGE[case]

    def cost(count):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert postern("import", "-", text=spell(make(count)))[0] == status
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    assert cost(16_000) < 64 * cost(1_000)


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
    ({"allowOut": [], "AllowInternetAccess": False}, "", "write allow_internet_access"),
    ({"network": {"allowOut": []}, "allow_internet": False}, "", "write allow_internet_access"),
    ({"allowOut": [], "Network": {"denyOut": ["0.0.0.0/0"]}}, "", "write network"),
    ({"allowOut": [], "network": "none"}, "", "must be an object"),
    ({"allowOut": ["a.test"]}, "", "add 0.0.0.0/0 to denyOut"),
    ({"allowOut": ["db"], "denyOut": ["192.0.2.0/24"]}, "", "add 0.0.0.0/0 to denyOut"),
    ({"denyOut": ["ALL_TRAFFIC"]}, "", "write 0.0.0.0/0"),
    ({"allowOut": ["*.a.test"], "denyOut": ["0.0.0.0/0", "no.a.test"]}, "", "E2B refuses it"),
    ({"denyOut": ["192.0.2.77/24"]}, "", "would allow more"),
    ({"subnets": {"allow": ["0.0.0.0/0"], "denied": ["192.0.2.0/24"]}}, "", "anything else"),
    (cilium(egressDeny="[toCIDRSet: [cidrGroupRef: bad]]"), "", "would allow more"),
    (cilium(egress="[toCIDRSet: [{cidr: 0.0.0.0/0, except: [10.1/16]}]]"), "", "would allow more"),
    ({"network": {"allowedDomains": ["*"]}}, "", "bare '*'"),
    ({"network": {"allowedDomains": ["*:443"]}}, "", "bare '*'"),
    ("default: {action: enforce, allowed_domains: ['*']}", "", "bare '*'"),
    ("global_allow_list: ['*.']", "", "bare '*'"),
    ("global_deny_list: ['*']", "", "bare '*'"),
    ({"network": {"allowedDomains": [], "deniedResolvedAddresses": ["a.test"]}}, "", "only addr"),
    ({"network": {"allowedDomains": [], "denyRead": ["api*.a.test"]}}, "", "spans labels"),
    ({"network": {"allowedDomains": [], "blockedPorts": [22]}}, "", "looks like a denial"),
    ({"network": {"allowOut": []}, "denyDomains": ["a.test"]}, "", "looks like a denial"),
    ("allowed-endpoints: a.test\ndenied-endpoints: b.test", "", "looks like a denial"),
    ("global_allow_list: [a.test]\ndeny_ranges: [192.0.2.0/24]", "", "looks like a denial"),
    ("channels: []\nblacklist_channels: [x]", "", "looks like a denial"),
    (cilium(egress="[]", egressdeny="[toCIDR: [192.0.2.0/24]]"), "", "looks like a denial"),
    (cilium(egress="[]") + "egressDeny: [toCIDR: [192.0.2.0/24]]\n", "", "outside 'spec'"),
    ("kind: CiliumNetworkPolicy\nspec: [egressDeny: [toCIDR: [192.0.2.0/24]]]", "", "no mapping"),
    ("channels: ['https://a.test/c']\ndenylist_channels: [bad]", "", "set channel_alias"),
    ("- allowed-endpoints: a.test\n- allowed-endpoints: b.test", "", "several steps"),
    (PODS, "", "--for with one of: web, db, all"),
    (WORKFLOW, "", "--for with one of: build, release"),
    (ROLES, "", "--for with one of: web, crawler, default"),
    (ROLES, "--for nobody", "no role 'nobody'"),
], ids=lambda value: str(value)[:20])
def test_refusals(source, flags, message):
    status, output, errors = postern("import", *flags.split(), text=spell(source))
    assert (status, output) == (2, "")
    assert message in errors and "SECRET" not in errors
