"""Streams and large bodies pass the gateway whole, and each piece as it is sent."""

import hashlib
import os
from pathlib import Path

import pytest

from harness import PYTHON, distinct
from lab.api import TOKEN
from lab.network import ELSEWHERE
from lab.system import wait_for
from lab.world import install

CLIENTS = Path(__file__).parents[1] / "clients"
MIB = 1 << 20
protocols = pytest.mark.parametrize("protocol", ["--http1.1", "--http2"])


def allowing(*http):
    """Arguments for `postern.run`: api.test is decrypted, and API_KEY is its secret."""
    return {"env": {"API_KEY": TOKEN}, "policy": {
        "allow": [{"to": "api.test", "http": http}], "secrets": {"API_KEY": {"to": "api.test"}}}}


def test_grpc_streams_both_ways_and_ends_with_trailers(postern, api):
    command = ["node", install(CLIENTS / "grpc.mjs"), "https://api.test/lab.Echo/Chat"]
    denied = postern.run(*command, input="one\n", **allowing("POST /lab.Echo/Other"))
    assert (denied.stdout, api.requests()) == ("HTTP 403\n", [])

    call = postern.start(*command, **allowing("POST /lab.Echo/Chat"))
    for message in "one", "two" * 10_000, "three":
        call.send(message)
        assert call.readline() == message
    assert call.finish().stdout == "0 echoed 3\n"
    [request] = api.requests()
    assert (request.protocol, request.header("Authorization")) == ("HTTP/2.0", f"Bearer {TOKEN}")


@protocols
def test_each_event_arrives_before_the_next_is_sent(postern, api, protocol):
    stream = postern.start("curl", "-sSN", protocol, "-d", "prompt", "https://api.test/events",
                           **allowing("POST /events"))
    for number in range(3):
        api.release(f"token {number}")
        assert (stream.readline(), stream.readline()) == (f"data: token {number}", "")
    api.release("")
    result = stream.finish()
    assert (result.status, result.stdout, result.denials) == (0, "", []), result.stderr


@protocols
def test_a_request_body_reaches_the_server_before_its_end(postern, api, protocol):
    upload = postern.start("curl", "-sS", protocol, "-T.", "https://api.test/upload",
                           **allowing("PUT /upload"))
    upload.send("first")
    wait_for(lambda: [request.body_size for request in api.requests()] == [6], "the first line", 30)
    assert upload.finish("second\n").stdout.startswith("13 ")


@pytest.mark.parametrize("scheme", ["wss", "ws"])
def test_a_websocket(postern, api, scheme):
    command = [PYTHON, install(CLIENTS / "socket_echo.py"), f"{scheme}://api.test/websocket"]
    denied = postern.run(*command, **allowing("GET /other"))
    assert "403" in denied.stderr and api.requests() == []

    result = postern.run(*command, **allowing("GET /websocket"))
    assert (result.stdout, result.denials) == ("3 echoes\n", []), result.stderr


@protocols
def test_a_large_upload_that_waits_for_100_continue(postern, api, tmp_path, protocol):
    body = tmp_path / "body"
    body.write_bytes(content := os.urandom(MIB) * 100)
    # With no "100 Continue", curl would wait out the test.
    command = ["curl", "-sS", protocol, "-T", body, "-H", "Expect: 100-continue",
               "--expect100-timeout", "600", "https://api.test/upload"]
    denied = postern.run(*command, "-f", **allowing("read"))
    assert "403" in denied.stderr and api.requests() == []

    result = postern.run(*command, **allowing("PUT /upload"))
    body.unlink()
    assert result.stdout == f"{100 * MIB} {hashlib.sha256(content).hexdigest()}\n", result.stderr


@protocols
def test_a_large_download(postern, api, protocol):
    result = postern.run("curl", "-fsS", protocol, "-o", "/dev/null", "-w", "%{size_download}",
                         f"https://api.test/download?size={100 * MIB}", **allowing("read"))
    assert (result.status, result.stdout) == (0, str(100 * MIB)), result.stderr


def test_a_large_clone(postern, api, tmp_path):
    files = {f"part{number}": os.urandom(MIB) for number in range(16)}
    api.repository("large", files)
    result = postern.run("sh", "-c", "git clone https://agent:$API_KEY@api.test/large.git .",
                         cwd=tmp_path, **allowing("git-fetch"))
    assert (result.status, result.denials) == (0, []), result.stderr
    assert all((tmp_path / name).read_bytes() == content for name, content in files.items())


def test_a_redirect_is_passed_on_and_the_clients_next_request_is_judged(postern, api, wire):
    def follow(target):
        return postern.run("curl", "-sSL", "-w", "%{http_code} %{num_redirects}", "-o", "/dev/null",
                           f"https://api.test/redirect?to={target}",
                           **allowing("GET /redirect", "GET /open"))

    assert follow("/open").stdout == "200 1"
    assert follow("/closed").stdout == "403 1"
    away = follow("https://elsewhere.test/")
    assert away.stdout == "302 1"
    assert distinct(away.denials, "reason", "name") == {("name-not-allowed", "elsewhere.test")}
    assert [request.target.partition("?")[0] for request in api.requests()] == [
        "/redirect", "/open", "/redirect", "/redirect"]
    assert wire.packets(*ELSEWHERE) == []
