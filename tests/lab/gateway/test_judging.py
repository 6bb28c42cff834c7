"""What the gateway does with each request, judged by what the origin received."""

import base64
import os
import subprocess

import pytest

from gateways import READ_ONLY, WITH_SECRET, seen, status_of, web_probe
from harness import pick
from lab.api import TOKEN
from lab.network import API
from lab.system import wait_for


def basic(login):
    return "Authorization: Basic " + base64.b64encode(login.encode()).decode()


def raw(box, text, port=443):
    """Sends bytes, and gives the status lines of all that comes back before the end."""
    return box.eval(f"""
        sock = dial('api.test', {port}); sock.sendall({text.encode()!r})
        try: answers = b''.join(iter(lambda: sock.recv(9999), b''))
        except OSError: answers = b''
        [int(part[:3]) for part in answers.split(b'HTTP/1.1 ')[1:]]""")


def test_a_placeholder_is_swapped_in_each_header_that_takes_one(postern, workload, api):
    box = web_probe(postern, workload(), {
        **WITH_SECRET, "secrets": {"KEY": {"to": "api.test", "header": "Private-Token"}}})
    sent = [f"Authorization: Bearer {box.key}", f"authorization: token {box.key}",
            f"X-Api-Key: {box.key}", f"API-KEY: {box.key}", f"Private-Token: {box.key}",
            basic(f"me:{box.key}"), basic(f"{box.key}:"), basic(f"{box.key}:x-oauth-basic")]
    assert [status_of(box.fetch("GET", "api.test", "/", header)) for header in sent] == [200] * 8
    assert [request.basic or request.header(header.partition(":")[0])
            for request, header in zip(api.requests(), sent)] == [
        f"Bearer {TOKEN}", f"token {TOKEN}", TOKEN, TOKEN, TOKEN, f"me:{TOKEN}", f"{TOKEN}:",
        f"{TOKEN}:x-oauth-basic"]
    assert not api.received(box.key)


def test_a_foreign_credential_is_denied(postern, workload, api):
    target = workload()
    box = web_probe(postern, target, WITH_SECRET)
    stranger = "stranger-0123456789abcdef"
    for headers in ([f"Authorization: Bearer {stranger}"], [f"X_Api_Key: {stranger}"],
                    [f"Authorization: Bearer {box.key}", f"Api-Key: {stranger}"],
                    [f"X-Api-Key: {box.key}", f"X-Api-Key: {stranger}"],
                    [f"X-Api-Key: {stranger}, {box.key}"], [basic(f"{box.key}:{stranger}")],
                    [basic(f"{stranger}:{box.key}")]):
        for port in 443, 80:
            status, text = box.eval(f"fetch('POST', 'api.test', '/up', *{headers}, port={port})")
            assert status == 403 and "foreign-credential" in text and stranger not in text
    assert status_of(box.fetch("POST", "api.test", "/anonymous")) == 200
    assert seen(api) == ["POST /anonymous"]
    target.wait_for_event(reason="foreign-credential", path="/up")
    assert stranger not in str(target.events())


def test_a_secret_that_is_not_exclusive_lets_other_credentials_pass(postern, workload, api):
    box = web_probe(postern, workload(), {
        **WITH_SECRET, "secrets": {"KEY": {"to": "api.test", "exclusive": False}}})
    for key in "mine", box.key:
        assert status_of(box.fetch("GET", "api.test", "/", f"X-Api-Key: {key}")) == 200
    assert [request.header("X-Api-Key") for request in api.requests()] == ["mine", TOKEN]


@pytest.mark.parametrize("audit", [[], ["--audit"]], ids=["enforce", "audit"])
def test_a_secret_goes_only_to_its_host_over_verified_tls(postern, workload, api, audit):
    """Row 59, and a server that is not what its name says."""
    target = workload()
    box = web_probe(postern, target, {
        "allow": ["api.test", "other.test", {"to": "elsewhere.test", "http": ["*"]},
                  "untrusted.test", "misnamed.test"],
        "secrets": {"KEY": {"to": ["api.test", "untrusted.test", "misnamed.test"]}}}, options=audit)
    key = f"Authorization: Bearer {box.key}"
    box.resolve("api.test")
    for name in "other.test", "elsewhere.test":
        for port in 443, 80:
            box.eval(f"fetch('GET', {name!r}, '/', {key!r}, host='api.test', port={port})")
    assert box.eval(f"fetch('GET', 'api.test', '/', {key!r}, port=80)[0]") == 200
    assert box.eval(f"fetch('GET', 'api.test', '/', {key!r}, host='other.test')[0]") == (
        200 if audit else 421)
    box.fetch("GET", "api.test", "https://other.test/", key)
    for name in "untrusted.test", "misnamed.test":
        assert status_of(box.fetch("GET", name, "/", key)) == 502
        target.wait_for_event(reason="bad-certificate", name=name)
    assert not api.received(TOKEN)
    assert status_of(box.fetch("GET", "api.test", "/", key)) == 200
    assert api.received(TOKEN)


def test_a_path_that_servers_read_in_two_ways_is_refused(postern, workload, api):
    """Row 60."""
    box = web_probe(postern, workload(), {
        "allow": [{"to": "api.test", "http": ["GET"]}],
        "deny": [{"to": "api.test", "http": ["* /admin/**"]}]})
    for path in ("/ok/../admin", "/ok/%2e%2e/admin", "//admin", "/admin;x", "/ok/%252e%252e/admin",
                 "/ADMIN", "/%61dmin", "/admin%2Fx", "/ok\\..\\admin", "https://api.test/admin"):
        assert status_of(box.fetch("GET", "api.test", path)) in (400, 403), path
    assert status_of(box.fetch("GET", "api.test", "/@scope%2Fpkg?a=/../admin")) == 200
    assert seen(api) == ["GET /@scope%2Fpkg?a=/../admin"]


def test_an_echo_shows_only_the_placeholder(postern, workload, api):
    """Row 61."""
    box = web_probe(postern, workload(), WITH_SECRET)
    key = f"Authorization: Bearer {box.key}"
    echoed = box.eval(f"""
        sock = dial('api.test')
        send(sock, 'POST', '/echo?k={box.key}', 'api.test', {key!r}, 'X-Note: {box.key}',
             'Content-Length: {len(box.key)}')
        sock.sendall(b'{box.key}')
        response = http.client.HTTPResponse(sock); response.begin()
        str(response.headers) + response.read().decode()""")
    assert echoed.count(box.key) == 3 and TOKEN not in echoed
    assert status_of(box.fetch("TRACE", "api.test", "/", key)) == 403
    assert status_of(box.fetch("POST", "api.test", "/", key, "X-HTTP-Method: TRACE")) == 403
    assert [(each.method, each.header("Authorization")) for each in api.requests()] == [
        ("POST", f"Bearer {TOKEN}")]


@pytest.mark.parametrize("port", [80, 443])
def test_no_request_hides_inside_another(postern, workload, api, port):
    """Row 62."""
    box = web_probe(postern, workload(), READ_ONLY)
    hidden = "POST /hidden HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n"
    start = "GET /outer HTTP/1.1\r\nHost: api.test\r\n"
    for head in ("Content-Length: 0\r\nContent-Length: 62\r\n\r\n",
                 "Content-Length: 67\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
                 "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: \r\n\r\n",
                 "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "\r\n"):
        assert 200 not in raw(box, start + head + hidden, port)[1:]
    assert status_of(box.fetch("CONNECT", "api.test", "api.test:443")) == 403
    assert status_of(box.fetch("GET", "api.test", "/outer", "X-HTTP-Method-Override: PUT")) == 403
    assert set(seen(api)) == {"GET /outer"}
    assert not api.received("/hidden") and not api.received("h2c")


@pytest.mark.parametrize("hook", ["cgroup", "link"])
def test_changes_reach_a_connection_that_is_kept_alive(postern, hooked, api, tmp_path):
    """Row 63."""
    target = hooked()
    box = web_probe(postern, target, {"allow": [{"to": "api.test", "http": ["read", "POST"]}]})
    box.eval("sock = dial('api.test')")

    def post(path):
        return box.eval(f"ask(sock, 'POST', {path!r}, 'api.test')[0]")

    def reload(rule):
        (tmp_path / "new.yaml").write_text(f"allow: [{rule}]")
        assert postern.json("reload", target.name, "-p", tmp_path / "new.yaml")["cut"] == 0

    assert post("/before") == 200
    reload("{to: api.test, http: [read]}")
    assert post("/removed") == 403
    target.wait_for_event(path="/removed")
    hint = target.events(path="/removed")[0]["hint"].removeprefix("allow ")
    postern.json("grant", target.name, hint, "--for", "1h")
    assert [post("/removed"), post("/other")] == [200, 403]
    postern.json("revoke", target.name, hint)
    assert post("/removed") == 403
    reload("api.test")
    assert post("/plain") == 200
    assert seen(api) == ["POST /before", "POST /removed", "POST /plain"]


def test_audit_mode_logs_a_request_and_lets_it_pass(postern, workload, api):
    target = workload()
    box = web_probe(postern, target, {"secrets": WITH_SECRET["secrets"], **READ_ONLY},
                    options=["--audit"])
    for method in "GET", "POST":
        assert status_of(box.fetch(method, "api.test", "/a?b", f"X-Api-Key: {box.key}")) == 200
    assert [request.header("X-Api-Key") for request in api.requests()] == [TOKEN, TOKEN]
    target.wait_for_event(verdict="would-deny")
    assert pick(target.events(path="/a"), "verdict", "method", "reason") == [
        ("allow", "GET", None), ("would-deny", "POST", "request-not-allowed")]


def test_a_deny_rule_is_named_and_counted(postern, workload, api):
    rule = '{to: "api.test", http: ["DELETE"]}'
    result = postern.run("curl", "-s", "-X", "DELETE", "https://api.test/[1-50]?x",
                         allow=["api.test"], deny=[rule], options=["--fail-on-deny"])
    assert (result.status, result.stdout.count(f"deny {rule}")) == (3, 50)
    assert sorted(pick(result.denials, "path", "rule", "comm", "hint")) == sorted(
        (f"/{number}", rule, "curl", None) for number in range(1, 51))
    assert not api.requests()


def test_a_secrets_file_is_followed_on_an_open_connection(postern, workload, api, tmp_path):
    (tmp_path / "key").write_text("first\n")
    box = web_probe(postern, workload(), {
        "allow": ["api.test"], "secrets": {"KEY": {"to": "api.test", "file": f"{tmp_path}/key"}}})
    box.eval("sock = dial('api.test')")

    def sent():
        box.eval(f"ask(sock, 'GET', '/', 'api.test', 'X-Api-Key: {box.key}')")
        return api.requests()[-1].header("X-Api-Key")

    assert sent() == "first"
    (tmp_path / "draft").write_text("second\n")
    (tmp_path / "draft").rename(tmp_path / "key")
    wait_for(lambda: sent() == "second", "the new value to be used")


def test_failures_are_prompt_and_logged(postern, workload, api):
    target = workload()
    box = web_probe(postern, target, {"allow": [{"to": "api.test:443,444", "http": ["read"]}]})
    assert box.eval("fetch('GET', 'api.test', port=444)[0]") == 502
    target.wait_for_event(notice="gateway-error")
    assert raw(box, "GET / HTTP/1.1\r\nHost: api.test\r\nBad header\r\n\r\n") == [400]
    target.wait_for_event(reason="request-not-allowed", detail="it is malformed")
    assert box.eval(f"""
        try: ssl.create_default_context().wrap_socket(socket.create_connection(({API.v4!r}, 443)),
                                                      server_hostname='api.test')
        except ssl.SSLCertVerificationError: result = 'untrusted'
        result""") == "untrusted"
    target.wait_for_event(notice="gateway-untrusted")
    assert not api.requests()


def test_a_large_head_passes(postern, workload, api):
    box = web_probe(postern, workload(), WITH_SECRET)
    headers = [f"X-{number}: {'v' * 100}" for number in range(300)]
    assert status_of(box.fetch("GET", "api.test", "/" + "p" * 4000, *headers)) == 200
    assert len(api.requests()[0].headers) == 300


def test_a_rule_may_have_a_thousand_items(postern, workload, api):
    items = [f"GET /repos/organisation/project-{number}/**" for number in range(1000)]
    box = web_probe(postern, workload(), {
        "allow": [{"to": "api.test", "http": items}],
        "deny": [{"to": "api.test", "http": [f"* /**/secret-{n}" for n in range(500)]}]})
    assert [status_of(box.fetch("GET", "api.test", f"/repos/organisation/{path}"))
            for path in ("project-999/a", "project-1000/a", "project-1/secret-499")] == [
        200, 403, 403]
    assert seen(api) == ["GET /repos/organisation/project-999/a"]


def test_a_client_may_close_its_side_before_the_answer(postern, workload, api):
    box = web_probe(postern, workload(), READ_ONLY)
    assert box.eval("sock = dial('api.test', 80); send(sock, 'GET', '/', 'api.test')\n"
                    "sock.shutdown(socket.SHUT_WR); answer(sock)[0]") == 200


def test_without_haproxy_nothing_starts_or_changes(own_postern, workload, api, tmp_path):
    without = ["unshare", "--mount", "sh", "-c",
               'mount --bind /dev/null /usr/sbin/haproxy && exec "$@"', "-"]
    (tmp_path / "new.yaml").write_text("allow: [{to: api.test, http: [read]}]")
    daemon = subprocess.Popen([*without, own_postern.binary, "daemon"],
                              env={**os.environ, **own_postern.env})
    try:
        wait_for(own_postern.daemon_pid, "the daemon")
        result = own_postern.run("echo", "started", policy=READ_ONLY)
        assert (result.status, result.stdout) == (2, "") and "install haproxy" in result.stderr
        target = workload()
        target.attach(allow=["api.test"])
        result = own_postern.cli("reload", target.name, "-p", tmp_path / "new.yaml")
        assert result.status and "install haproxy" in result.stderr
        assert [rule["rule"] for rule in target.status()["rules"]] == ["api.test"]
        own_postern.json("detach", target.name)
    finally:
        daemon.terminate()
        daemon.wait()
