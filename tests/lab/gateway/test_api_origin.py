"""The recording origin itself, without Postern: the gateway's tests rely on its records."""

import socket
import subprocess

import pytest

from lab.api import TOKEN
from lab.network import API, LONG_NAME, NEAR
from lab.system import sh


@pytest.mark.parametrize("option, protocol", [("--http1.1", "HTTP/1.1"), ("--http2", "HTTP/2.0")])
def test_a_request_is_recorded_as_it_was_sent(api, option, protocol):
    sh("curl", "-fsS6", option, "--path-as-is", "-u", "me:key", "-d", "four", "-X", "PATCH",
       "-H", "Host: other.test", f"https://{LONG_NAME}:8443//a/../%2e?q")
    [request] = api.requests()
    assert request._replace(headers={}) == (
        "PATCH", "//a/../%2e?q", protocol, "other.test", LONG_NAME, {}, 4, NEAR.v6, API.v6, 8443)
    assert api.received("me:key") and api.received("four") and not api.received("five")


def test_a_malformed_request_is_seen_too(api):
    with socket.create_connection((API.v4, 80)) as connection:
        connection.sendall(b"nonsense\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert api.requests() == [] and api.received("nonsense")
    assert api.connections() == [(NEAR.v4, API.v4, 80)]


@pytest.mark.parametrize("name, status", [("elsewhere", 0), ("untrusted", 60), ("misnamed", 60)])
def test_which_certificates_verify(api, name, status):
    assert subprocess.run(["curl", "-s", f"https://{name}.test/"]).returncode == status
    assert sh("curl", "-sk", f"https://{name}.test/") == f"hello from {name}.test\n"


def test_git_needs_the_token_and_takes_a_push(api, tmp_path):
    bare = api.repository("team/app", {"README": b"hello\n"})
    assert subprocess.run(["git", "ls-remote", "https://x:wrong@api.test/team/app.git"]).returncode
    sh("git", "clone", f"https://x:{TOKEN}@api.test/team/app.git", tmp_path)
    sh("git", "-C", tmp_path, "push", "origin", "main:new")
    assert sh("git", "-C", bare, "branch", "--list", "new").strip() == "new"
