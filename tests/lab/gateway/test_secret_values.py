"""Where the values of secrets come from, how long they last, and where they never are."""

import json
import os
import secrets
import signal

import pytest

from lab.system import wait_for
from lab.world import UID
from service import Daemon, bpftool

GROUP = 4300
AS_TESTER = {"uid": UID, "gid": UID}
ALL = "/v1/sandboxes"


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


@pytest.fixture
def value():
    return "sk-" + secrets.token_hex(12)


def policy(**each):
    """Secrets for allowed.test, each with its other keys."""
    return {"allow": ["allowed.test"],
            "secrets": {name: {"to": "allowed.test", **keys} for name, keys in each.items()}}


def source(document):
    return {"documents": [{"name": "p", "text": json.dumps(document)}]}


def request_for(work, document, **more):
    return {"name": work.name, "targets": [{"cgroup": str(work.path)}], "policy": source(document),
            **more}


def held(daemon):
    """The values in the kernel's map."""
    entries = bpftool("map", "dump", "pinned", daemon.postern.pins / "secrets")
    return sorted(bytes(int(byte, 16) for byte in entry["value"][64:]).rstrip(b"\0").decode()
                  for entry in entries)


def files_with(daemon, text):
    files = [path for folder in (daemon.postern.state, daemon.postern.logs)
             for path in folder.rglob("*")
             if path.is_file() and daemon.postern.pins not in path.parents]
    assert any(path.name.startswith("sandbox-") for path in files)
    return [path for path in files if text.encode() in path.read_bytes()]


def key_file(path, text, mode=0o600, owner=(0, 0)):
    path.write_text(text + "\n")
    os.chown(path, *owner)
    path.chmod(mode)
    return str(path)


def test_a_value_outlives_the_daemon_and_is_in_no_file_or_answer(daemon, workload, tmp_path, value):
    work, one = workload(), "/sandboxes/job"
    file = key_file(tmp_path / "key", f"{value}-file")
    body = request_for(work, policy(A={}, B={"file": file}), name="job", secrets={"A": value})
    made = daemon.call("PUT", one, body)
    assert (made["decrypts"], made["hidden"], [*made["placeholders"]]) == (True, [file], ["A", "B"])

    repeat = daemon.call("PUT", one, {**body, "secrets": {"A": f"{value}-unused"}})
    assert (repeat["id"], repeat["placeholders"]) == (made["id"], made["placeholders"])
    assert held(daemon) == [value, f"{value}-file"]
    change = daemon.change("job", "reload", {**body["policy"], "secrets": {"A": f"{value}-2"}})
    key_file(tmp_path / "key", f"{value}-rotated")
    wait_for(lambda: daemon.status("job") and daemon.postern.logged(notice="secret-rotated"),
             "the file to be read again")
    os.unlink(file)
    daemon.kill()
    daemon.start()

    status, text = daemon.status("job"), daemon.postern.cli("status", "job").stdout
    assert status["placeholders"] == made["placeholders"]
    assert held(daemon) == [f"{value}-2", f"{value}-rotated"]
    assert "the secret B stays as it was" in status["problems"][0]
    for line in ("decrypts allowed.test",
                 "secret   A, from the caller's variable, for allowed.test",
                 f"secret   B, from {file}, for allowed.test"):
        assert line in text
    answers = [made, repeat, change, status, text, daemon.call("GET", "/sandboxes"),
               daemon.metrics()]
    assert value not in json.dumps(answers) and not files_with(daemon, value)
    daemon.detach("job")
    assert not held(daemon)


def test_a_refusal_quotes_no_value_and_changes_nothing(daemon, workload, value):
    work, other = workload(), workload()
    daemon.call("POST", "/sandboxes", request_for(work, policy(A={}), secrets={"A": "kept"}))
    for rest, said in [
        (f'"secrets": {{"A": "{value}\\n"}}', "line break"),
        (f'"secrets": {{"A": "{value}\\u0000"}}', "NUL"),
        (f'"secrets": {{"A": "{value}\\q"}}', "is not JSON"),
        (f'"secrets": {{"A": {value}}}', "is not JSON"),
        (f'"secrets": {{"A": "{value}", "A": "{value}"}}', "duplicate"),
        (f'"secrets": {{"A": ["{value}"]}}', "must be a string"),
        (f'"secrets": {{"A": "{value}", "B": "{value}"}}', "no secret 'B'"),
        (f'"secrets": "{value}"', "must be an object"),
        (f'"secrets": {{"A": "{value}"}}, "read_as": {{"uid": -1, "gid": 0}}', "read_as"),
        (f'"secrets": {{"A": "{value}"}}, "default_proxy": {{}}', 'no key "default_proxy"'),
    ]:
        for path, body in [(ALL, request_for(other, policy(A={}))),
                           (f"{ALL}/{work.name}/reload", {"policy": source(policy(A={}))})]:
            status, text = daemon.request("POST", path,
                                          f"{json.dumps(body)[:-1]}, {rest}}}".encode())
            assert status == 400 and said in json.loads(text)["error"] and value not in text, rest
    status, text = daemon.request("POST", f"{ALL}/{work.name}/reload",
                                  {"policy": {"default_proxy": {"url": "http://proxy.test:1"}}})
    assert status == 400 and "default_proxy" in text
    assert (daemon.names(), held(daemon)) == ([work.name], ["kept"])
    assert not files_with(daemon, value)


def test_attach_and_reload_take_values_from_their_variables(daemon, workload, tmp_path, value):
    work, cli, file = workload(), daemon.postern.cli, tmp_path / "policy.yaml"
    work.probe()
    file.write_text("allow: [allowed.test]\nsecrets:\n  A: {to: allowed.test}\n")
    words = ["attach", "--cgroup", work.path, "--name=job", "-p", file, "--secret=F=allowed.test"]
    result = cli(*words, env={"F": "flag"})
    assert result.status == 2 and f"{file}:3:" in result.stderr
    assert "sudo --preserve-env=A" in result.stderr and not daemon.names()
    result = cli(*words, env={"A": f"{value}\udcff", "F": "flag"})
    assert result.status == 2 and value not in result.stderr
    result = cli(*words, env={"A": value, "F": "flag"})
    assert result.status == 0 and "postern env" in result.stderr

    file.write_text(file.read_text() + "  B: {to: allowed.test}\n")
    result = cli("reload", "job", "-p", file, env={"A": "not taken"})
    assert result.status == 2 and f"{file}:4:" in result.stderr
    assert held(daemon) == ["flag", value]
    result = cli("reload", "job", "-p", file, env={"B": "new"})
    assert result.status == 0 and "without the placeholder of the secret B" in result.stderr
    assert held(daemon) == ["flag", "new", value] and not files_with(daemon, value)


def test_a_file_is_read_with_the_rights_of_the_caller(daemon, workload, tmp_path):
    work = workload()
    (closed := tmp_path / "closed").mkdir(mode=0o700)
    roots = key_file(tmp_path / "roots", "roots", 0o640)
    groups = key_file(tmp_path / "groups", "me:groups", 0o640, (0, GROUP))
    (link := tmp_path / "link").symlink_to(roots)
    secret = [policy(A={"file": path})
              for path in (roots, str(link), groups, key_file(closed / "open", "open", 0o644))]
    for document in *secret, {"proxy": {"url": "http://192.0.2.1:3128", "auth_file": groups}}:
        status, text = daemon.request("POST", ALL, request_for(work, document, read_as=AS_TESTER))
        assert status == 400 and f"by uid {UID}: Permission denied" in text, document
    status, text = daemon.request("POST", ALL, request_for(
        work, policy(A={"file": "/proc/self/comm"}), read_as=AS_TESTER))
    assert status == 400 and "is not a regular file" in text
    assert not daemon.names()

    daemon.call("POST", "/sandboxes", request_for(work, policy(A={"file": groups}),
                                                  read_as={**AS_TESTER, "groups": [GROUP]}))
    daemon.kill()
    daemon.start()
    status, text = daemon.request("POST", f"{ALL}/{work.name}/reload", source(secret[0]))
    assert status == 400 and "Permission denied" in text
    os.unlink(groups)
    os.symlink(roots, groups)
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(work.events(notice="reload-failed")) == 2, "the reload to fail")
    wait_for(lambda: len(daemon.status(work.name)["problems"]) == 2, "the file to be read again")
    assert held(daemon) == ["me:groups"]

    daemon.change(work.name, "reload", {"read_as": {"uid": 0, "gid": 0}})
    assert held(daemon) == ["roots"]


def test_status_shows_the_proxy_without_its_password(daemon, workload, tmp_path, value):
    work, url = workload(), "http://192.0.2.1:3128"
    file = key_file(tmp_path / "auth", f"me:{value}")
    assert work.attach(policy={"proxy": {"url": url, "auth_file": file}})["hidden"] == [file]
    status, text = work.status(), daemon.postern.cli("status", work.name).stdout
    assert f"proxy    {url}, with the password in {file}" in text
    assert not {"placeholders", "decrypts", "decrypted", "secrets"} & status.keys()
    assert value not in json.dumps(status) and not files_with(daemon, value)


def test_an_attach_warns_of_a_file_that_the_workload_could_read(daemon, workload, tmp_path):
    def warnings(work, mode):
        file = key_file(tmp_path / "key", "key", mode)
        made = work.attach(policy=policy(A={"file": file}))
        daemon.detach(work.name)
        return [warning for warning in made["warnings"] if file in warning]

    work = workload()
    assert "cannot be hidden from a cgroup" in warnings(work, 0o600)[0]
    work.probe()
    assert not warnings(work, 0o600)
    assert "could read" in warnings(work, 0o644)[0]
    work.probe(user=None)
    assert "could read" in warnings(work, 0o600)[0]
