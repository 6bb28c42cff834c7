"""`proxy`, with a real Squid that wants a password, where no outside name resolves."""

import base64
import json

import pytest

from harness import distinct
from lab.api import TOKEN
from lab.network import ALLOWED, API, ELSEWHERE, PRIVATE, PROXY
from lab.squid import PASSWORD, PORT, USER, Squid
from lab.ssh import Ssh
from lab.system import wait_for
from service import Daemon

URL = f"http://proxy.corp.test:{PORT}"
CLIENT = """
    import ssl, urllib.error, urllib.request

    def fetch(url, key=None, body=None, authority=None):
        request = urllib.request.Request(url, body and body.encode(), {"X-Api-Key": key or ""})
        context = ssl.create_default_context(cadata=authority)
        try:
            return urllib.request.urlopen(request, context=context, timeout=20).status
        except urllib.error.HTTPError as error:
            return error.code

    def greeting(host, port):
        with connect(host, port) as sock:
            return sock.recv(8).decode()
"""
both_hooks = pytest.mark.parametrize("hook", ["cgroup", "link"])


@pytest.fixture(scope="module")
def squid(world):
    server = Squid(world.far)
    yield server
    server.stop()


@pytest.fixture
def api(api_server, squid, resolver):
    """The origin, whose names only Squid knows. Each test has its own daemon, and so no cache."""
    api_server.reset()
    resolver.add("proxy.corp.test", PROXY.v4)
    return api_server


@pytest.fixture
def proxy(api, tmp_path):
    (auth := tmp_path / "proxy-auth").write_text(f"{USER}:{PASSWORD}\n")
    return {"url": URL, "auth_file": str(auth)}


@pytest.fixture
def ssh(far):
    server = Ssh(far)
    yield server
    server.stop()


def served(api):
    return [(request.method, request.host, request.port, request.client)
            for request in api.requests()]


@both_hooks
def test_allowed_names_go_through_it_and_a_denied_one_does_not(own_postern, hooked, proxy, api,
                                                               squid, ssh, wire):
    work = hooked()
    sandbox = work.attach(env={"API_KEY": TOKEN}, policy={
        "proxy": proxy, "secrets": {"API_KEY": {"to": "api.test"}},
        "allow": ["other.test", "other.test:22", {"to": "api.test", "http": ["read"]}]})
    key, authority = sandbox["placeholders"]["API_KEY"], own_postern.cli("ca").stdout
    box = work.probe()
    box.eval(CLIENT)

    # This one trusts only the lab's CA, so it was not decrypted.
    assert box.fetch("https://other.test/") == 200
    assert box.fetch("http://other.test/") == 200
    assert box.greeting("other.test", 22) == "SSH-2.0-"
    assert box.fetch("https://api.test/", key, None, authority) == 200
    assert box.fetch("https://api.test/", key, "data", authority) == 403
    assert box.resolve("elsewhere.test") == "EAI_NONAME"
    assert box.tcp("other.test", 8443) == box.refused

    assert served(api) == [("GET", "other.test", 443, PROXY.v4),
                           ("GET", "other.test", 80, PROXY.v4), ("GET", "api.test", 443, PROXY.v4)]
    assert api.requests()[-1].header("X-Api-Key") == TOKEN
    assert squid.asked(wire) == {"other.test:443", "other.test:80", "other.test:22", "api.test:443"}
    assert wire.packets(*API, *ELSEWHERE) == []
    assert not wire.carried(b"elsewhere") and not wire.carried(TOKEN.encode())
    assert not api.received(PASSWORD) and not api.received("Proxy-Authorization")


@both_hooks
def test_a_denied_name_on_an_allowed_names_address_does_not_reach_it(own_postern, hooked, proxy,
                                                                     api, squid, wire):
    work = hooked()
    work.attach(policy={"proxy": proxy, "allow": ["other.test"]})
    box = work.probe()
    box.eval("""
        import ssl

        def hello(name):
            try:
                with ssl.create_default_context().wrap_socket(connect("other.test", 443),
                                                              server_hostname=name):
                    return "ok"
            except OSError:
                return "failed"
    """)
    assert (box.hello("api.test"), box.hello("other.test")) == ("failed", "ok")
    assert squid.asked(wire) == {"other.test:443"} and not wire.carried(b"api.test")
    work.wait_for_event(verdict="deny", reason="name-mismatch")


@both_hooks
def test_what_goes_direct_and_the_proxy_itself_stays_closed(own_postern, hooked, proxy, squid, web,
                                                            wire):
    work = hooked()
    work.attach(policy={"proxy": proxy, "allow": [
        {"to": "internal.test", "private": True}, {"to": "proxy.corp.test:*", "private": True},
        ALLOWED.v4, "10.0.5.0/24"]})
    box = work.probe()
    box.eval(CLIENT)
    assert box.fetch("https://internal.test/") == box.fetch(f"https://{ALLOWED.v4}/") == 200
    assert [request.host for request in web.requests()] == ["internal.test", ALLOWED.v4]
    assert wire.packets(*PRIVATE) and wire.packets(*ALLOWED)

    assert box.tcp(PRIVATE.v4) == "ok"
    assert box.tcp(PROXY.v4, PORT) == box.refused
    assert box.tcp("proxy.corp.test", PORT) in (box.refused, "EAI_NONAME")
    assert wire.packets(port=PORT) == []


def test_run_removes_the_clients_own_settings_and_hides_the_password(own_postern, proxy, api):
    result = own_postern.run(
        "sh", "-c", f"env; cat {proxy['auth_file']}; curl -sS https://api.test/",
        policy={"proxy": proxy, "allow": ["api.test"]},
        env=dict.fromkeys(["https_proxy", "HTTPS_PROXY", "http_proxy", "ALL_PROXY"], URL))
    assert result.stdout.endswith("hello from api.test\n"), result.stderr
    assert served(api) == [("GET", "api.test", 443, PROXY.v4)]
    everything = result.stdout + result.stderr + json.dumps(result.events)
    assert URL not in result.stdout and PASSWORD not in everything


def test_a_host_with_no_resolver_at_all(own_postern, proxy, api, resolver):
    resolver.stop()
    result = own_postern.run("curl", "-sS", "-m", "20", "https://api.test/", policy={
        "proxy": {**proxy, "url": f"http://{PROXY.v4}:{PORT}"}, "allow": ["api.test"]})
    assert result.stdout == "hello from api.test\n", result.stderr


@pytest.mark.parametrize("decrypted", [False, True], ids=["tunnelled", "decrypted"])
@pytest.mark.parametrize("fault, cause", [("password", "407"), ("dead", "cannot connect")])
def test_a_proxy_that_fails_says_why_and_nothing_goes_direct(own_postern, proxy, api, resolver,
                                                             wire, tmp_path, fault, cause,
                                                             decrypted):
    api.publish(resolver)  # so that going direct would work
    if fault == "password":
        (tmp_path / "proxy-auth").write_text(f"{USER}:not-the-password\n")
    else:
        proxy["url"] = f"http://proxy.corp.test:{PORT + 1}"
    rule = {"to": "api.test", **({"http": ["read"]} if decrypted else {})}
    result = own_postern.run("curl", "-fsS", "-m", "20", "https://api.test/",
                             policy={"proxy": proxy, "allow": [rule]})
    assert result.status not in (0, 28), result.stderr  # 28 is curl's time-out
    assert ("502" in result.stderr) == decrypted
    assert api.connections() == [] and wire.packets(*API) == []
    notices = [event for event in result.events if event.get("notice") == "gateway-error"]
    assert cause in json.dumps(notices)
    for password in "not-the-password", base64.b64encode(b"builder:not-the-password").decode():
        assert password not in json.dumps(result.events) + result.stderr


def test_the_daemons_default(own_postern, proxy, api, squid, wire):
    with Daemon(own_postern, "--proxy", URL, "--proxy-auth-file", proxy["auth_file"]):
        result = own_postern.run("curl", "-s", "https://elsewhere.test/", "https://api.test/",
                                 allow=["api.test"])
    assert result.stdout == "hello from api.test\n"
    assert distinct(result.denials, "reason", "name") == {("name-not-allowed", "elsewhere.test")}
    assert served(api) == [("GET", "api.test", 443, PROXY.v4)]
    assert squid.asked(wire) == {"api.test:443"}


def test_an_approved_name_goes_through_it(own_postern, proxy, api, squid, wire):
    with Daemon(own_postern):
        run = own_postern.start("curl", "-sS", "https://api.test/", policy={"proxy": proxy},
                                options=["--ask", "--name=job"])
        wait_for(lambda: "postern approve" in run.stderr(), "the request")
        assert not wire.packets(*PROXY)
        own_postern.json("approve", "job", "api.test:443")
        assert run.finish().stdout == "hello from api.test\n"
        assert served(api) == [("GET", "api.test", 443, PROXY.v4)]
