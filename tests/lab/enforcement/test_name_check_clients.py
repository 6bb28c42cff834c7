"""Real clients pass the name check, and cannot reach another site on an allowed site's address."""

import socket
from pathlib import Path

import pytest
from harness import PYTHON, distinct

from lab.network import ALLOWED, GATEWAY
from lab.system import Server, directory, sh
from lab.web import TRUST_STORE
from lab.world import install

CLIENTS = Path(__file__).parents[1] / "clients"
PAGE = "hello from allowed.test\n"
NODE = "fetch(process.argv[1]).then(page => page.text()).then(text => process.stdout.write(text))"
URLLIB = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')"
# RFC 8446, section 4.1.3
RETRY_REQUEST = "cf21ad74e59a6111be1d8c021e65b891"

schemes = pytest.mark.parametrize("scheme", ["https", "http"])


@pytest.fixture
def pair(postern, etc, wire, web):
    """Runs a command against neighbour.test and allowed.test, and returns the second result.

    The hosts file gives clients the neighbour's address, which a look-up would not.
    """
    etc("hosts", f"127.0.0.1 localhost\n{ALLOWED.v4} allowed.test neighbour.test\n")

    def run(*command, allow=("allowed.test",)):
        def against(host):
            return postern.run(*(str(word).replace("HOST", host) for word in command), allow=allow)

        denied = against("neighbour.test")
        assert denied.status != 0
        assert distinct(denied.denials, "reason", "name") == {("name-mismatch", "neighbour.test")}
        assert not wire.carried(b"neighbour.test")
        assert "neighbour.test" not in [request.host for request in web.requests()]

        allowed = against("allowed.test")
        assert allowed.status == 0, allowed.stderr
        assert allowed.denials == []
        return allowed

    return run


@pytest.fixture(scope="module")
def java(world):
    home = directory("java")
    sh("javac", "-d", home, CLIENTS / "Fetch.java")
    sh("keytool", "-importcert", "-noprompt", "-file", TRUST_STORE, "-keystore", home / "trust",
       "-storepass", "lab-only")
    return ["java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", home,
            f"-Djavax.net.ssl.trustStore={home}/trust",
            "-Djavax.net.ssl.trustStorePassword=lab-only", "Fetch"]


@pytest.mark.parametrize("http, protocol", [("--http1.1", "HTTP/1.1"), ("--http2", "HTTP/2.0")])
@pytest.mark.parametrize("tls", ["1.2", "1.3"])
def test_curl_over_tls(pair, web, http, protocol, tls):
    result = pair("curl", "-sS", http, f"--tlsv{tls}", "--tls-max", tls, "https://HOST/")
    assert result.stdout == PAGE
    assert [request.protocol for request in web.requests()] == [protocol]


@pytest.mark.parametrize("options", [["--http1.0"], ["--http2"], ["--tcp-fastopen"], ["-d", "a=b"],
                                     ["-d", "a=b", "-H", "Transfer-Encoding: chunked"]], ids=str)
def test_curl_over_http(pair, options):
    assert pair("curl", "-sS", *options, "http://HOST/").stdout == PAGE


def test_curl_changes_the_host_on_a_kept_connection(postern, web):
    fetch = ["-sS", "-w", "%{num_connects}\n", "http://allowed.test/"]
    result = postern.run("curl", *fetch, "--next", *fetch, "--next", "-H", "Host: neighbour.test",
                         *fetch, allow=["allowed.test"])
    assert result.status != 0
    assert result.stdout.startswith(f"{PAGE}1\n{PAGE}0\n")
    assert [request.host for request in web.requests()] == ["allowed.test"] * 2
    assert distinct(result.denials, "reason", "name", "comm") == {
        ("name-mismatch", "neighbour.test", "curl")}


def test_a_hello_retry_request(pair):
    """The only key share is for a group that nginx does not offer."""
    script = ("printf 'GET / HTTP/1.0\\r\\nHost: HOST\\r\\n\\r\\n' | openssl s_client -quiet -msg "
              "-ignore_unexpected_eof -tls1_3 -groups ffdhe2048:P-256 -connect HOST:443")
    output = pair("sh", "-c", script).stdout
    assert RETRY_REQUEST in "".join(output.split())
    assert output.count("ClientHello") == 2 and PAGE in output


@schemes
def test_python(pair, scheme):
    assert pair(PYTHON, "-c", URLLIB, f"{scheme}://HOST/").stdout == PAGE


@schemes
def test_node(pair, scheme):
    assert pair("node", "-e", NODE, f"{scheme}://HOST/").stdout == PAGE


@schemes
def test_go(pair, client, scheme):
    assert pair(client("fetch.go"), f"{scheme}://HOST/").stdout == PAGE


@schemes
def test_java(pair, java, scheme):
    assert pair(*java, f"{scheme}://HOST/").stdout == PAGE


def test_a_websocket(pair, far):
    program = str(install(CLIENTS / "socket_echo.py"))
    server = Server(far, [PYTHON, program, "serve", "8081"],
                    lambda: socket.create_connection((GATEWAY.v4, 8081)).close())
    try:
        result = pair(PYTHON, program, "ws://HOST:8081/", allow=["http://allowed.test:8081"])
    finally:
        server.stop()
    assert result.stdout == "3 echoes\n"
