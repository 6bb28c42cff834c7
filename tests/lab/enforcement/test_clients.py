"""Real clients work unmodified, and fail at once where they are not allowed."""

import zipfile

import pytest
from harness import PYTHON, distinct

from lab.network import ALLOWED, DENIED
from lab.ssh import Ssh
from lab.system import sh
from lab.world import USER

NODE = "require('https').get(process.argv[1], response => response.pipe(process.stdout))"


@pytest.fixture
def pair(postern, wire, resolver):
    """Runs a command against denied.test and allowed.test, and returns the second result."""

    def run(*command, allow=("allowed.test",), **how):
        def against(host):
            words = [str(word).replace("HOST", host) for word in command]
            return postern.run(*words, allow=allow, **how)

        denied = against("denied.test")
        assert denied.status != 0
        assert distinct(denied.denials, "reason", "name") == {("name-not-allowed", "denied.test")}
        assert (wire.packets(), resolver.queries()) == ([], [])

        allowed = against("allowed.test")
        assert allowed.status == 0, allowed.stderr
        assert allowed.denials == []
        assert wire.packets(*ALLOWED)
        return allowed

    return run


@pytest.fixture(scope="module")
def repository(world):
    path, work = world.web.files / "project.git", world.web.files / "work"
    sh("git", "init", work)
    (work / "README").write_text("cloned\n")
    sh("git", "-C", work, "add", "README")
    sh("git", "-C", work, "-c", "user.name=Lab", "-c", "user.email=lab@lab.test", "commit", "-m1")
    sh("git", "clone", "--bare", work, path)
    sh("git", "-C", path, "update-server-info")
    sh("chown", "-R", USER, path)
    return path


@pytest.fixture(scope="module")
def ssh(world):
    server = Ssh(world.far)
    yield server
    server.stop()


@pytest.mark.parametrize("options, scheme, protocol", [
    ("-4", "https", "HTTP/2.0"), ("-6", "https", "HTTP/2.0"), ("--http1.1", "https", "HTTP/1.1"),
    ("--tcp-fastopen", "http", "HTTP/1.1"),
])
def test_curl(pair, web, options, scheme, protocol):
    assert pair("curl", "-sS", options, f"{scheme}://HOST/").stdout == "hello from allowed.test\n"
    assert [(request.host, request.protocol) for request in web.requests()] == [
        ("allowed.test", protocol)]


def test_node(pair):
    assert pair("node", "-e", NODE, "https://HOST/").stdout == "hello from allowed.test\n"


def test_a_static_musl_program(pair, client):
    assert pair(client("fetch.c"), "HOST").stdout.endswith("hello from allowed.test\n")


def test_a_static_go_program(pair, client):
    assert pair(client("fetch.go"), "https://HOST/").stdout == "hello from allowed.test\n"


def test_pip(pair, web, tmp_path):
    index = web.files / "simple/greeting"
    index.mkdir(parents=True)
    with zipfile.ZipFile(index / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello'\n")
        for name, text in [("METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"),
                           ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
                           ("RECORD", "")]:
            wheel.writestr(f"greeting-1.0.dist-info/{name}", text)
    pair(PYTHON, "-m", "pip", "install", "--retries=0", "--no-cache-dir", "--target", tmp_path,
         "--index-url=https://HOST/files/simple/", "greeting")
    assert (tmp_path / "greeting.py").read_text() == "TEXT = 'hello'\n"


def test_git_over_https(pair, repository, tmp_path):
    pair("git", "clone", f"https://HOST/files/{repository.name}", tmp_path / "clone")
    assert (tmp_path / "clone/README").read_text() == "cloned\n"


def test_git_over_ssh_needs_the_port_that_the_hint_names(postern, pair, wire, ssh, repository,
                                                         tmp_path):
    env = {"GIT_SSH_COMMAND": ssh.command}
    pair("git", "clone", f"{USER}@HOST:{repository}", tmp_path / "clone",
         allow=["allowed.test:22"], env=env)
    assert (tmp_path / "clone/README").read_text() == "cloned\n"

    wire.clear()
    bare = postern.run("git", "clone", f"{USER}@allowed.test:{repository}",
                       allow=["allowed.test"], env=env)
    assert bare.status == 128
    assert distinct(bare.denials, "comm", "hint") == {("ssh", "allow allowed.test:22")}
    assert "allowed.test:22" in bare.stderr
    assert wire.packets(*ALLOWED) == []


def test_two_names_on_one_address_keep_their_own_ports(postern, wire, ssh):
    script = (f"curl -sS https://allowed.test/ && {ssh.command} {USER}@neighbour.test echo in && "
              "curl -sS https://allowed.test/")
    both = postern.run("sh", "-c", script, allow=["allowed.test:443", "neighbour.test:22"])
    assert both.stdout == "hello from allowed.test\nin\nhello from allowed.test\n"
    assert both.denials == []

    wire.clear()
    box = postern.sandbox(allow=["allowed.test:443", "neighbour.test:22"])
    assert box.resolve("allowed.test") == sorted(ALLOWED)
    assert box.tcp(ALLOWED.v4, 22) == "EPERM"
    assert wire.packets(*ALLOWED) == []


def test_curl_is_prompt_when_only_ipv4_has_a_route(postern, resolver, fresh_name):
    name = fresh_name("test")
    resolver.add(name, ALLOWED.v4, "2001:db8:ffff::1")
    result = postern.run("curl", "-sS", "-w", "%{time_total}", f"http://{name}/", allow=[name])
    page, seconds = result.stdout.splitlines()
    assert page == f"hello from {name}"
    assert float(seconds) < 1
    assert result.denials == []


def test_pinning_a_listed_name_to_another_address_fails(postern, wire):
    result = postern.run("curl", "-sS", "--resolve", f"allowed.test:443:{DENIED.v4}",
                         "https://allowed.test/", allow=["allowed.test"])
    assert result.status == 7
    assert distinct(result.denials, "reason", "addr") == {("address-not-allowed", DENIED.v4)}
    assert wire.packets(*DENIED) == []


def test_a_wildcard_opens_one_label(postern, web, resolver):
    urls = [f"http://{name}/" for name in ("cdn.test", "a.cdn.test", "a.b.cdn.test")]
    result = postern.run("curl", "-s", *urls, allow=["*.cdn.test"])
    assert result.stdout == "hello from a.cdn.test\n"
    assert distinct(result.denials, "name") == {("cdn.test",), ("a.b.cdn.test",)}
    assert resolver.names() <= {"a.cdn.test"}
