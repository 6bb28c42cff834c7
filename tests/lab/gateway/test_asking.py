"""Ask mode: a call to an unlisted name waits in the relay until a person answers."""

import json
import os
import pty
import select
import signal
import subprocess

import pytest

from gateways import HAPROXY, RELAY, child, children, seen, web_probe
from harness import AS_USER, distinct, pick, total
from lab.network import ALLOWED, API, PRIVATE
from lab.system import wait_for
from lab.world import UID
from service import Daemon

ASK = {"mode": "ask", "allow": []}
both_hooks = pytest.mark.parametrize("hook", ["cgroup", "link"])
CALLER = r"""
    import concurrent.futures
    pool = concurrent.futures.ThreadPoolExecutor(8)

    def outcome(function, *arguments):
        try:
            return function(*arguments)
        except OSError:
            return "failed"

    def begin(function, *arguments):
        global call
        call = pool.submit(outcome, function, *arguments)

    def echo(name, port=7):
        global sock
        sock = socket.create_connection((name, port), 30)
        sock.sendall(b"ping\n")
        return sock.recv(5).decode().strip() or "failed"

    def knock(name, port=7):
        each = socket.create_connection((name, port), 30)
        each.sendall(b"ping\n")
        return each
"""


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


def caller_in(postern, work, policy=ASK):
    work.attach(policy=policy)
    box = work.probe()
    box.eval(CALLER)
    return box


def pending(postern, sandbox):
    return postern.json("pending", sandbox)["requests"]


def wait_for_request(postern, sandbox, entry):
    return wait_for(lambda: [request for request in pending(postern, sandbox)
                             if request["entry"] == entry], f"a request for {entry}")[0]


def test_the_same_curl_finishes_and_the_name_waits_on_the_host(own_postern, daemon, api, wire):
    run = own_postern.start("curl", "-sS", "https://api.test/", options=["--ask", "--name=job"])
    wait_for(lambda: "postern approve job api.test:443" in run.stderr(), "run to say what to type")
    request, = pending(own_postern, "job")
    assert pick([request], "entry", "name", "port", "count", "comm", "can_save") == [
        ("api.test:443", "api.test", 443, 1, "curl", False)]
    assert "api.test:443" in own_postern.cli("pending").stdout
    assert own_postern.json("status", "job")["mode"] == "ask"
    assert not wire.carried(b"\x03api\x04test") and not wire.packets(*API)
    assert not children(own_postern.daemon_pid(), HAPROXY)
    assert "no file to save in" in own_postern.cli("approve", "job", "api.test", "--save").stderr

    assert own_postern.json("approve", "job", "api.test:443")["added"]
    result = run.finish()
    assert (result.status, result.stdout, result.denials) == (0, "hello from api.test\n", [])
    assert wire.carried(b"\x03api\x04test")
    notices = [event for event in result.events if "entry" in event]
    assert pick(notices, "notice", "entry", "uid") == [
        ("ask", "api.test:443", None), ("approve", "api.test:443", 0)]
    assert distinct(result.with_verdict("allow"), "name", "port") == {("api.test", 443)}
    assert sum(event.get("sent", 0) for event in result.with_verdict("allow")) > 500


def test_the_command_to_type_quotes_the_sandboxs_name(postern, fresh_name):
    box, name = postern.sandbox(options=["--ask", "--name=my job; true"]), fresh_name()
    box.eval(f"sock = socket.create_connection(({name!r}, 7)); sock.send(b'x')")
    wait_for(lambda: f"postern approve 'my job; true' {name}:7" in box.stderr(), "the command")


def test_with_nobody_there_it_is_an_ordinary_denial(own_postern, api, wire):
    with Daemon(own_postern, "--ask-wait=1s"):
        result = own_postern.run("curl", "-sS", "https://api.test/", "https://allowed.test/",
                                 allow=["allowed.test"], options=["--ask"])
    assert "api.test" not in result.stdout and wire.packets(*ALLOWED)
    assert pick(result.denials, "reason", "name", "port", "comm", "hint") == [
        ("name-not-allowed", "api.test", 443, "curl", "allow api.test:443")]
    assert distinct(result.with_verdict("allow"), "name") == {("allowed.test",)}
    assert ("ask-expired", "api.test:443") in pick(result.events, "notice", "entry")
    assert "--allow api.test:443" in result.stderr
    assert not wire.carried(b"\x03api\x04test") and not wire.packets(*API)


@both_hooks
def test_an_approval_ends_like_any_grant_and_then_it_asks_again(postern, hooked, fresh_name):
    work, name = hooked(), fresh_name()
    box = caller_in(postern, work)
    for ending in "revoke", "time":
        box.eval(f"begin(echo, {name!r})")
        wait_for_request(postern, work.name, f"{name}:7")
        postern.json("approve", work.name, "*.cdn.test:7", "--for=1h")
        assert box.eval("call.result()") == "ping"
        if ending == "revoke":
            postern.json("revoke", work.name, "*.cdn.test:7")
        else:
            postern.json("grant", work.name, "*.cdn.test:7", "--for=300ms")
        assert box.eval("sock.settimeout(20)\ntry: sock.recv(1); ended = 'eof'\n"
                        "except ConnectionError: ended = 'reset'\nended") == "reset"
    work.wait_for_event(notice="grant-expired")  # the relay's timer may be a tick early
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(postern, work.name, f"{name}:7")


@both_hooks
def test_a_refusal_fails_the_call_and_asks_no_more(postern, hooked, fresh_name, wire):
    work, name = hooked(), fresh_name()
    box = caller_in(postern, work)
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(postern, work.name, f"{name}:7")
    assert postern.json("refuse", work.name, f"{name}:7")["refused"] == 1
    assert box.eval("call.result()") == box.eval(f"outcome(echo, {name!r})") == "failed"
    assert len(work.events(notice="ask")) == 1 and not pending(postern, work.name)
    assert pick(work.events(notice="refuse"), "entry", "uid") == [(f"{name}:7", 0)]
    assert not wire.carried(name.split(".")[0].encode() + b"\x03cdn")
    postern.json("approve", work.name, f"{name}:7")
    assert box.echo(name) == "ping"
    for entry in name, f"{name}:7":
        late = postern.cli("refuse", work.name, entry)
        assert late.status == 1 and f"'grant {name}:7'" in late.stderr and "revoke" in late.stderr
    for entry in "*.cdn.test", f"{name}:8":
        assert postern.json("refuse", work.name, entry)["refused"] == 0


def test_each_connection_that_waited_counts_as_a_denial(postern, workload, fresh_name, wire):
    work, name = workload(), fresh_name()
    box = caller_in(postern, work)
    box.eval(f"held = [knock({name!r}) for _ in range(5)]; None")
    wait_for(lambda: pick(pending(postern, work.name), "count") == [(5,)], "all five to wait")
    postern.json("refuse", work.name, name)
    assert work.status()["counts"]["deny"] == 5
    postern.json("detach", work.name)
    assert total(work.events(verdict="deny", name=name)) == 5 and not wire.packets(port=7)


def test_what_never_asks(postern, workload, fresh_name):
    work, name = workload(), fresh_name()
    box = caller_in(postern, work, {**ASK, "deny": ["denied.test", f"{name}:22"]})
    for each in "denied.test", "printer.local", "db.internal", "wiki":
        assert box.resolve(each) == "EAI_NONAME"
    assert box.tcp(name, 22) == box.tcp(PRIVATE.v4) == box.tcp(ALLOWED.v4) == "EPERM"
    assert box.eval(f"outcome(socket.socket(type=2).sendto, b'x', ({name!r}, 7))") == "failed"
    assert box.eval(f"outcome(socket.getaddrinfo, {name!r}, 7, socket.AF_INET6)") == "failed"
    assert not work.events(notice="ask")
    work.wait_for_event(verdict="quiet", name=name, proto="dns")

    box.eval(f"begin(echo, {name!r})")
    wait_for_request(postern, work.name, f"{name}:7")
    postern.json("lockdown", work.name)
    assert box.eval("call.result()") == "failed" and not pending(postern, work.name)
    assert box.resolve(fresh_name()) == "EAI_NONAME"


def test_a_query_for_another_record_is_denied_aloud(postern, fresh_name, wire):
    name = fresh_name()
    result = postern.run("dig", "+short", "TXT", name, options=["--ask"])
    assert pick(result.denials, "proto", "name", "hint") == [("dns", name, f"allow {name}")]
    assert result.stdout == "" and not wire.carried(name.split(".")[0].encode() + b"\x03cdn")


def test_leaving_ask_mode_ends_what_waits(postern, workload, fresh_name, tmp_path):
    work, name = workload(), fresh_name()
    box = caller_in(postern, work)
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(postern, work.name, f"{name}:7")
    (tmp_path / "new.yaml").write_text("allow: []")
    change = postern.json("reload", work.name, "-p", tmp_path / "new.yaml")
    assert (change["removed"], change["added"]) == (["mode: ask"], ["mode: enforce"])
    assert box.eval("call.result()") == "failed" and not pending(postern, work.name)
    assert box.resolve(name) == "EAI_NONAME"


def test_leaving_ask_mode_ends_a_connection_that_waited(postern, workload, fresh_name, tmp_path):
    work, name = workload(), fresh_name()
    box = caller_in(postern, work)
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(postern, work.name, f"{name}:7")
    postern.json("approve", work.name, f"{name}:7")
    assert box.eval("call.result()") == "ping"
    (tmp_path / "new.yaml").write_text("allow: []")
    postern.json("reload", work.name, "-p", tmp_path / "new.yaml")
    assert box.eval("sock.settimeout(20); sock.recv(1)") in ("ECONNRESET", "ECONNABORTED")


def test_the_mode_is_set_only_once(own_postern, tmp_path):
    (used := tmp_path / "used.yaml").write_text("mode: ask")
    assert "cannot switch to ask" in own_postern.cli("explain", "--use", used, "a.test").stderr
    assert "give only one" in own_postern.cli("explain", "--ask", "--audit", "a.test").stderr
    assert own_postern.json("explain", "-p", used, "--allow=a.test", "a.test")["verdict"] == "allow"


@pytest.mark.parametrize("name, deny, reason", [("internal.test", [], "private-address"),
                                                ("allowed.test", list(ALLOWED), "deny-rule")])
def test_the_real_address_is_still_judged(postern, workload, wire, name, deny, reason):
    work = workload()
    box = caller_in(postern, work, {**ASK, "deny": deny})
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(postern, work.name, f"{name}:7")
    postern.json("approve", work.name, f"{name}:7")
    assert box.eval("call.result()") == "failed"
    work.wait_for_event(verdict="deny", reason=reason)
    assert not wire.packets(*PRIVATE, *ALLOWED)


def test_the_name_check_and_request_rules_still_hold(postern, workload, api):
    work = workload()
    box = web_probe(postern, work, {**ASK, "deny": [{"to": "api.test", "http": ["POST"]}]})
    box.eval(CALLER)
    assert box.eval("ask(dial('other.test', 80), 'GET', '/', 'api.test')") == "closed"
    work.wait_for_event(reason="name-mismatch")
    assert not work.events(notice="ask")

    box.eval("begin(lambda: [ask(sock, method, '/', 'api.test')[0] "
             "for sock in [dial('api.test')] for method in ('GET', 'POST')])")
    wait_for_request(postern, work.name, "api.test:443")
    postern.json("approve", work.name, "api.test:443")
    assert box.eval("call.result()") == [200, 403]
    assert seen(api) == ["GET /"]


def test_what_a_client_gave_up_on_is_never_sent(postern, workload, api):
    work = workload()
    box = web_probe(postern, work, ASK)
    box.eval("sock = dial('api.test', 80); "
             "sock.sendall(b'GET /late HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n')")
    wait_for_request(postern, work.name, "api.test:80")
    box.eval("sock.close()")
    wait_for(lambda: pending(postern, work.name)[0]["count"] == 0, "the relay to notice")
    postern.json("approve", work.name, "api.test:80")
    assert box.eval("fetch('GET', 'api.test', '/again', port=80)[0]") == 200
    assert seen(api) == ["GET /again"]


def test_a_flood_of_names_buries_no_request(postern, workload, fresh_name):
    work, first, later = workload(), fresh_name(), fresh_name()
    box, flood = caller_in(postern, work), work.probe()
    flood.eval(CALLER)
    box.eval(f"begin(echo, {first!r})")
    wait_for_request(postern, work.name, f"{first}:7")
    flood.eval("held = [outcome(knock, f'n{i}.flood.test') for i in range(40)] + "
               "[outcome(knock, f'www.flood{i}.test') for i in range(40)]; None")
    work.wait_for_event(notice="table-full")
    box.eval(f"other = knock({later!r}); None")
    wait_for_request(postern, work.name, f"{later}:7")
    names = [request["name"] for request in pending(postern, work.name)]
    assert names[0] == first and len(names) == 2 + 16
    assert sum(name.endswith(".flood.test") for name in names) == 8
    postern.json("approve", work.name, f"{first}:7")
    assert box.eval("call.result()") == "ping"


def test_a_sandbox_cannot_answer_itself_even_as_root(postern, workload, fresh_name):
    work, name = workload(), fresh_name()
    box = caller_in(postern, work)
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(postern, work.name, f"{name}:7")
    for verb in "approve", "refuse":
        inside = subprocess.run(["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', work.path,
                                 postern.binary, verb, work.name, f"{name}:7"],
                                capture_output=True, text=True, check=False)
        assert inside.returncode == 1 and "cannot answer its own" in inside.stderr
    assert len(pending(postern, work.name)) == 1


@pytest.mark.parametrize("victim", ["daemon", "relay"])
def test_a_death_fails_the_call(own_postern, daemon, workload, fresh_name, wire, victim):
    work, name = workload(), fresh_name()
    box = caller_in(own_postern, work)
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(own_postern, work.name, f"{name}:7")
    if victim == "daemon":
        daemon.kill()
    else:
        os.kill(child(own_postern, RELAY), signal.SIGKILL)
    assert box.eval("call.result()") == "failed" and not wire.packets(port=7)
    if victim == "relay":
        work.wait_for_event(notice="ask-expired")
        return
    daemon.start()
    box.eval(f"begin(echo, {name!r})")
    wait_for_request(own_postern, work.name, f"{name}:7")
    own_postern.json("approve", work.name, f"{name}:7")
    assert box.eval("call.result()") == "ping"


POLICY = "# ours\nmode: ask\nallow:\n  - allowed.test  # why\n\n# never\ndeny: [denied.test]\n"


@pytest.fixture
def users_policy(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (path := folder / "policy.yaml").write_text(POLICY)
    path.chmod(0o640)
    for each in folder, path:
        os.chown(each, UID, UID)
    return path


def test_saving_keeps_the_file_as_it_was_and_reloads(postern, workload, fresh_name, users_policy):
    work, name = workload(), fresh_name()
    box = caller_in(postern, work, users_policy)
    box.eval(f"begin(echo, {name!r})")
    assert wait_for_request(postern, work.name, f"{name}:7")["can_save"]
    with users_policy.open() as reader:
        change = postern.json("approve", work.name, f"{name}:7", "--save")
        assert reader.read() == POLICY
    assert (change["file"], change["added"]) == (str(users_policy), [f"allow {name}:7"])
    assert box.eval("call.result()") == "ping"
    saved = users_policy.read_text().replace('"', "")
    assert saved == POLICY.replace("why\n", f"why\n  - {name}:7\n")
    info = users_policy.stat()
    assert (info.st_uid, info.st_gid, info.st_mode & 0o7777) == (UID, UID, 0o640)
    assert os.listdir(users_policy.parent) == ["policy.yaml"]
    assert pick(work.events(notice="approve"), "entry", "file", "uid") == [
        (f"{name}:7", str(users_policy), 0)]


def test_saving_under_run_leaves_the_file_read_only(postern, sudoers, users_policy):
    sudoers()
    box = postern.sandbox(policy=users_policy, options=["--name=saver"], **AS_USER)
    postern.json("approve", "saver", "api.test:443", "--save")
    assert "api.test:443" in box.eval(f"open({str(users_policy)!r}).read()")
    assert box.open(str(users_policy), "a") == "EROFS"


def test_saving_refuses(postern, workload, users_policy, tmp_path):
    def refusal(entry="api.test"):
        result = postern.cli("approve", work.name, entry, "--save")
        assert result.status
        return result.stderr

    work = workload()
    work.attach(policy=users_policy)
    assert "'deny denied.test'" in refusal("denied.test")
    users_policy.chmod(0o440)
    assert "Permission denied" in refusal()
    assert users_policy.read_text() == POLICY
    users_policy.write_text(POLICY.replace("allowed.test", "smuggled.test"))
    assert "have changed since they were loaded" in refusal()

    (roots := tmp_path / "roots.yaml").write_text(POLICY)
    users_policy.unlink()
    users_policy.symlink_to(roots)
    assert "belongs to another user" in refusal()
    assert roots.read_text() == POLICY
    assert {rule["rule"] for rule in work.status()["rules"]} == {"allowed.test", "denied.test"}


def test_one_key_answers_each_request(postern, workload, fresh_name):
    work, ours, theirs = workload(), *pty.openpty()
    box = caller_in(postern, work)
    prompt = subprocess.Popen([postern.binary, "approve", "--for=5m"], stdin=theirs,
                              stdout=theirs)
    shown = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return text.encode() in shown

    try:
        for key, notice, outcome in (b"y", "approve", "ping"), (b"n", "refuse", "failed"):
            name = fresh_name()
            prompt.send_signal(signal.SIGSTOP)
            os.write(ours, b"y" * 2000 if key == b"n" else b"")  # typed ahead, so not an answer
            box.eval(f"begin(echo, {name!r})")
            wait_for_request(postern, work.name, f"{name}:7")
            prompt.send_signal(signal.SIGCONT)
            wait_for(lambda: shows(f"{work.name} asks for {name}:7"), "the prompt")
            # A key that comes at once is ignored.
            wait_for(lambda: work.events(notice=notice) or not os.write(ours, key), "an answer")
            assert box.eval("call.result()") == outcome
        os.write(ours, b"q")
        assert prompt.wait(30) == 0
    finally:
        prompt.kill()
        os.close(ours)
        os.close(theirs)
    assert "granted for 5m" in json.dumps(work.events(notice="grant"))
    assert "without a terminal" in postern.cli("approve").stderr
