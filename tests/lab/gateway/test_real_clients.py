"""Unmodified clients trust the gateway, get their secret swapped, and are held to request rules."""

import zipfile
from pathlib import Path

import pytest

from harness import PYTHON, distinct, pick
from lab.api import TOKEN
from lab.network import LONG_NAME
from lab.system import directory, sh
from lab.world import install

CLIENTS = Path(__file__).parents[1] / "clients"
CURL = """for body in '' data; do
    curl -sS "$1" -o /dev/null -w '%{http_code}\\n' -H "Authorization: Bearer $API_KEY" \\
        ${body:+-d $body} "$0"
done"""


@pytest.fixture
def guarded(postern, monkeypatch):
    """Runs a command that may only read from the host, and whose API_KEY is a secret for it."""
    for variable in "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT":
        monkeypatch.delenv(variable)  # the lab's own; a user has none

    def run(*command, host="api.test", http=("read",), **how):
        policy = {"allow": [{"to": host, "http": http}], "secrets": {"API_KEY": {"to": host}}}
        return postern.run(*command, policy=policy, env={"API_KEY": TOKEN}, **how)

    return run


@pytest.fixture
def check(guarded, api):
    """The command sends a GET and a POST to URL, and prints each status."""

    def run(*command, host="api.test"):
        words = [str(word).replace("URL", f"https://{host}/v1/items") for word in command]
        result = guarded(*words, host=host)
        assert (result.status, result.stdout.split()) == (0, ["200", "403"]), result.stderr
        assert [(request.method, request.target, request.server_name,
                 request.header("Authorization")) for request in api.requests()] == [
            ("GET", "/v1/items", host, f"Bearer {TOKEN}")]
        assert pick(result.denials, "reason", "name", "method", "path") == [
            ("request-not-allowed", host, "POST", "/v1/items")]

    return run


@pytest.fixture(scope="module")
def java(world):
    home = directory("java")
    sh("javac", "-J-XX:TieredStopAtLevel=1", "-d", home, CLIENTS / "Call.java")
    return ["java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", home, "Call"]


@pytest.mark.parametrize("option", ["--http1.1", "--http2", "-6"])
def test_curl(check, option):
    check("sh", "-c", CURL, "URL", option)


@pytest.mark.parametrize("checks, host", [
    ("default", "api.test"), ("strict", "api.test"), ("strict", LONG_NAME)])
def test_python(check, checks, host):
    check(PYTHON, install(CLIENTS / "call.py"), "URL", checks, host=host)


@pytest.mark.parametrize("library", ["fetch", "http2"])
def test_node(check, library):
    check("node", install(CLIENTS / "call.mjs"), "URL", library)


@pytest.mark.parametrize("protocol, host", [("HTTP/1.1", "api.test"), ("HTTP/2.0", LONG_NAME)])
def test_go(check, client, protocol, host):
    check(client("call.go"), "URL", protocol, host=host)


@pytest.mark.parametrize("protocol, host", [("HTTP_1_1", "api.test"), ("HTTP_2", LONG_NAME)])
def test_java(check, java, protocol, host):
    check(*java, "URL", protocol, host=host)


def test_the_403_names_the_rule_to_ask_for(guarded, api):
    result = guarded("curl", "-sS", "-d", "data", "https://api.test/v1/items")
    assert result.stdout.endswith('allow {to: "api.test", http: ["POST /v1/items"]}\n')


def test_pip(guarded, api, tmp_path):
    name = "greeting-1.0-py3-none-any.whl"
    with zipfile.ZipFile(api.files / name, "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello'\n")
        for part, text in [("METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"),
                           ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
                           ("RECORD", "")]:
            wheel.writestr(f"greeting-1.0.dist-info/{part}", text)
    result = guarded("sh", "-c", f"{PYTHON} -m pip install --no-cache-dir --no-index "
                     f"--target {tmp_path} https://__token__:$API_KEY@api.test/files/{name}")
    assert (result.status, result.denials) == (0, []), result.stderr
    assert (tmp_path / "greeting.py").read_text() == "TEXT = 'hello'\n"
    assert [request.basic for request in api.requests()] == [f"__token__:{TOKEN}"]


@pytest.mark.parametrize("protocol", ["HTTP/1.1", "HTTP/2"])
def test_git_clones_and_cannot_push(guarded, api, tmp_path, protocol):
    def git(script, http):
        return guarded("sh", "-ec", f"""git() {{ command git -c http.version={protocol} \\
            -c user.name=Agent -c user.email=agent@api.test "$@"; }}
            remote=https://agent:$API_KEY@api.test/team/app.git
            {script}""", http=http, cwd=tmp_path)

    def commits():
        return int(sh("git", "-C", bare, "rev-list", "--count", "main"))

    bare = api.repository("team/app", {"README": b"cloned\n"})
    cloned = git("git clone $remote .; env", ["read", "git-fetch"])
    assert (cloned.status, cloned.denials) == (0, []), cloned.stderr
    assert (tmp_path / "README").read_text() == "cloned\n"
    assert ("POST", f"agent:{TOKEN}") in {(each.method, each.basic) for each in api.requests()}
    assert TOKEN not in cloned.stdout + cloned.stderr + (tmp_path / ".git/config").read_text()

    refused = git("git commit --allow-empty -m Change; git push $remote", ["read", "git-fetch"])
    assert refused.status != 0 and "403" in refused.stderr and commits() == 1
    assert not [each for each in api.requests() if each.target.endswith("/git-receive-pack")]
    [(reason, hint)] = distinct(refused.denials, "reason", "hint")
    assert reason == "request-not-allowed" and "git-push" in hint

    pushed = git("git push $remote", ["git-push"])
    assert (pushed.status, pushed.denials, commits()) == (0, [], 2), pushed.stderr


def test_read_alone_does_not_clone_and_the_hint_says_what_does(guarded, api):
    api.repository("app", {"README": b"cloned\n"})
    result = guarded("sh", "-c", "git clone https://agent:$API_KEY@api.test/app.git")
    assert result.status != 0
    assert {request.method for request in api.requests()} <= {"GET"}
    [(hint,)] = distinct(result.denials, "hint")
    assert "git-fetch" in hint
