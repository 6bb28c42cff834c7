"""`postern export`: what arrives, and that no outage loses an event."""

import json
import os
import shutil
import signal
import ssl
import time
from contextlib import closing

import pytest

from collector import HOLD, Collector, append, attributes, export, following, records
from harness import Postern, Running, status_of
from lab.network import DENIED
from lab.system import sh, wait_for
from lab.world import UID
from logs import HOSTILE, allowed, event, lookup, notice

OTLP = "OTEL_EXPORTER_OTLP_"
PAIRS = {"OTEL_BLRP_MAX_EXPORT_BATCH_SIZE": "2"}


def test_outages_of_the_collector_the_exporter_and_the_daemon_lose_nothing(
        own_postern, collector, workload):
    def knock(ports):
        assert {box.tcp(DENIED.v4, port) for port in ports} == {"EPERM"}

    def logged_ports():
        return {each.get("port") for each in stored()}

    def stored():
        return [json.loads(line) for line in own_postern.cli(
            "tail", "--all", "--no-follow", "--json").stdout.splitlines()]

    def start_daemon():
        running = own_postern._spawn(Running, ["daemon", "--log-size=4KiB", "--log-keep=100"])
        wait_for(own_postern.daemon_pid, "the daemon")
        return running.process

    daemon, work = start_daemon(), workload()
    work.attach()
    box = work.probe()
    with following(own_postern, collector) as exporter:
        knock(range(1000, 1040))
        wait_for(lambda: 1039 in collector.values("server.port"), "the first events")
        collector.close()
        knock(range(1040, 1080))
        wait_for(lambda: "events wait in the log" in exporter.stderr(), "the exporter to notice")
        collector.start()
        wait_for(lambda: 1079 in collector.values("server.port"), "the events of the outage")
        wait_for(lambda: "takes events again" in exporter.stderr(), "the exporter to say so")
        collector.answer = lambda body: HOLD
        asked = len(collector.requests)
        knock(range(1080, 1120))
        wait_for(lambda: len(collector.requests) > asked, "a request in flight")
    assert exporter.result.status == -signal.SIGKILL

    collector.answer = lambda body: (200, {}, {})
    with following(own_postern, collector) as exporter:
        daemon.terminate()
        daemon.wait()
        knock(range(1120, 1160))
        daemon = start_daemon()
        wait_for(lambda: logged_ports() >= set(range(1000, 1160)), "the next daemon's events")
        own_postern.json("detach", own_postern.json("ls")["sandboxes"][0]["id"])
        seqs = [each["seq"] for each in stored()]
        collector.wait_for(seqs[-1])
        assert exporter.stderr() == ""
    daemon.terminate()
    daemon.wait()
    assert list(dict.fromkeys(collector.values()))[:len(seqs)] == seqs
    assert len(list(own_postern.logs.glob("events.jsonl.*"))) > 5


def test_fields_get_their_standard_names_and_unknown_ones_pass(own_postern, collector):
    append(own_postern,
           event("a.test", 22, host="ci", verdict="deny", pid=7, uid=1000, comm=HOSTILE,
                 labels={"team": "a"}, method="PURGE", path="/x", seq=1),
           lookup("b.test", host="ci", verdict="quiet", seq=2),
           event(None, host="renamed", addr="2001:db8::7", direction="inbound", seq=3),
           notice("novel", uid=0, more=[1.5, True, None, {"a": 1 << 62}], seq=4))
    result = export(own_postern, collector, env={
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=x, site = a%2Cb+c", "OTEL_SERVICE_NAME": "gate"})
    assert (result.status, result.stderr) == (0, "")
    denial, asked, inbound, novel = map(attributes, collector.accepted)
    assert denial == {
        "postern.sandbox": "job", "postern.sandbox_id": "0000000a", "postern.verdict": "deny",
        "postern.reason": "name-not-allowed", "postern.proto": "tcp", "postern.count": 1,
        "postern.label.team": "a", "postern.seq": 1, "log.record.uid": "ci-1",
        "server.address": "a.test", "server.port": 22, "network.peer.address": "203.0.113.7",
        "network.transport": "tcp", "network.type": "ipv4", "process.pid": 7,
        "process.user.id": 1000, "process.title": HOSTILE, "url.path": "/x",
        "http.request.method": "_OTHER", "http.request.method_original": "PURGE"}
    assert asked["dns.question.name"] == "b.test" and "server.address" not in asked
    assert inbound["client.address"] == "2001:db8::7" and "server.address" not in inbound
    assert (novel["postern.more"], novel["postern.uid"]) == ([1.5, True, None, {"a": 1 << 62}], 0)
    assert [(each["eventName"], each["severityText"]) for each in collector.accepted] == [
        ("postern.deny", "WARN"), ("postern.quiet", "DEBUG"), ("postern.would-deny", "WARN"),
        ("postern.notice", "INFO")]
    first = collector.accepted[0]
    assert first["timeUnixNano"] == "1799143200000000000"
    assert first["body"]["stringValue"].startswith("job deny tcp a.test:22 name-not-allowed")
    assert "\x1b" not in first["body"]["stringValue"]
    [request] = collector.requests
    resources = [attributes(each["resource"]) for each in request.body["resourceLogs"]]
    assert [each.get("host.name") for each in resources] == ["ci", "renamed", None]
    assert resources[0].items() >= {"service.name": "gate", "site": "a,b+c"}.items()


def test_each_selection_has_a_cursor_of_its_own(own_postern, collector):
    append(own_postern, event("secret.example.test", seq=1), allowed("b.test", seq=2),
           event("c.test", sandbox="other", reason="expired", labels={"team": "a"}, seq=3))
    for words, expected in [("job --redact", [1, 2]), ("--verdict=allow", [2]),
                            ("--label=team=a", [3]), ("--reason=expired", [3]), ("job", [])]:
        collector.accepted.clear()
        assert export(own_postern, collector, *words.split()).status == 0
        assert collector.values() == expected
    assert len(collector.requests) == 4
    assert "secret" not in json.dumps(collector.requests[0].body)


def test_since_counts_only_for_a_new_cursor(own_postern, collector):
    append(own_postern, event("a.test", time="2020-01-01T00:00:00Z", seq=1))
    assert export(own_postern, collector, "--since=2020-02-01").status == 0
    append(own_postern, event("a.test", time="2020-03-01T00:00:00Z", seq=2))
    assert export(own_postern, collector, "--since=0s").status == 0
    assert collector.values() == [2]


def test_the_standard_variables(own_postern, collector):
    append(own_postern, 1, 2, 3)
    for variables, words, path in [
        ({"ENDPOINT": f"{collector.url}/base/"}, [], "/base/v1/logs"),
        ({"ENDPOINT": "unused", "LOGS_ENDPOINT": f"{collector.url}/own"}, [], "/own"),
        ({"LOGS_ENDPOINT": "unused"}, ["--otlp", f"{collector.url}/v1/logs?a=1"], "/v1/logs?a=1"),
    ]:
        collector.requests.clear()
        variables |= {"HEADERS": "unused=1", "COMPRESSION": "gzip",
                      "LOGS_HEADERS": "Authorization=Basic%20YQ+b==, X-Tenant = a,X-Empty="}
        result = own_postern.cli("export", "--no-follow", *words, env={
            **PAIRS, **{OTLP + name: value for name, value in variables.items()}})
        assert (result.status, result.stderr) == (0, "")
        assert [(each.path, len(records(each.body))) for each in collector.requests] == [
            (path, 2), (path, 1)]
    headers = collector.requests[0].headers
    assert [headers[name] for name in (
        "Authorization", "X-Tenant", "X-Empty", "unused", "Content-Type", "Content-Encoding")] == [
        "Basic YQ+b==", "a", "", None, "application/json", "gzip"]


def test_a_bad_setting_is_named_and_no_secret_is_shown(own_postern, collector):
    append(own_postern, 1)
    for name, value in [("ENDPOINT", ""), ("ENDPOINT", "ftp://me:hunter2@127.0.0.1"),
                        ("HEADERS", "a=1,hunter2"), ("HEADERS", "a=hunter2%0d%0aB: 1"),
                        ("HEADERS", "Bearer hunter2=="), ("TIMEOUT", "10s"), ("PROTOCOL", "grpc"),
                        ("COMPRESSION", "zstd"), ("CERTIFICATE", "/missing")]:
        result = own_postern.cli("export", "--no-follow",
                                 env={f"{OTLP}ENDPOINT": collector.url, OTLP + name: value})
        assert result.status == 2 and OTLP + name in result.stderr
        assert "hunter2" not in result.stderr
    assert collector.requests == []


def test_transient_failures_are_retried_with_the_same_request(own_postern, collector):
    append(own_postern, 1, 2, 3, 4, 5)
    for failure in (429, {}, {}), (502, "", {}), (503, {}, {}), (504, "", {}):
        collector.answers += [failure, (200, {}, {})]
    collector.answers += [HOLD, (204, "", {})]
    result = export(own_postern, collector, env={
        "OTEL_BLRP_MAX_EXPORT_BATCH_SIZE": "1", f"{OTLP}TIMEOUT": "700"})
    assert result.status == 0 and "timed out" in result.stderr
    assert list(dict.fromkeys(collector.values())) == [1, 2, 3, 4, 5]
    assert collector.requests[0].body == collector.requests[1].body


def test_no_retry_comes_before_retry_after(own_postern, collector):
    append(own_postern, 1)
    times = []

    def answer(body):
        times.append(time.monotonic())
        return (429, {}, {"Retry-After": "1"}) if len(times) == 1 else (200, {}, {})

    collector.answer = answer
    assert export(own_postern, collector).status == 0
    assert times[1] - times[0] >= 1


def test_a_refusal_is_not_retried_and_drops_nothing(own_postern, collector):
    append(own_postern, 1)
    quoting = {"message": "bad key hunter2\x1b[2J"}
    for answer, words in [
        ((401, quoting, {}), "HTTP 401: bad key *******\\x1b"), ((500, "oops", {}), "500: oops"),
        ((400, quoting, {}), "--skip-rejected"), ((413, "", {}), "--skip-rejected"),
        ((307, "", {"Location": f"{collector.url}/moved"}), "HTTP 307"),
        ((202, "<p>Log in", {"Content-Type": "text/html"}), "web page"),
        ((503, "", {"Retry-After": "3600"}), "gave up"),
    ]:
        collector.answers, collector.requests = [answer], []
        result = own_postern.cli(
            "export", "--no-follow", "--otlp", f"http://me:hunter3@127.0.0.1:{collector.port}",
            env={f"{OTLP}HEADERS": "Authorization=Bearer%20hunter2,X-Tenant=1"})
        assert (result.status, len(collector.requests)) == (1, 1)
        assert words in result.stderr and "hunter" not in result.stderr
    assert export(own_postern, collector).status == 0
    assert collector.values() == [1]


def test_rejected_events_are_named_and_not_sent_again(own_postern, collector):
    append(own_postern, *range(1, 9))
    collector.answers = [
        (200, {"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too old"}}, {}),
        (400, {"message": "no good"}, {}),
        (200, {"partialSuccess": {"errorMessage": "nearly full"}}, {})]
    result = export(own_postern, collector, "--skip-rejected", env=PAIRS)
    assert result.status == 1
    for words in ("rejected 1 of the events from seq 1 to 2: too old", "says: nearly full",
                  "rejected 2 of the events from seq 3 to 4: HTTP 400: no good", "--after 2'"):
        assert words in result.stderr
    assert export(own_postern, collector).status == 0
    assert (collector.values(), len(collector.requests)) == ([1, 2, 5, 6, 7, 8], 4)


def test_a_request_that_is_too_large_is_split(own_postern, collector):
    append(own_postern, *range(1, 12))
    collector.answer = lambda body: (413 if len(records(body)) > 3 else 200, {}, {})
    assert export(own_postern, collector).status == 0
    assert collector.values() == list(range(1, 12))


@pytest.mark.parametrize("ever_sent", [True, False])
def test_events_that_were_rotated_away_unsent_are_reported(own_postern, collector, ever_sent):
    append(own_postern, 1, 2)
    collector.answers = [] if ever_sent else [(401, "", {})]
    export(own_postern, collector, "job")
    collector.accepted.clear()
    (own_postern.logs / "events.jsonl").unlink()
    append(own_postern, 5, 6, file="events.jsonl.3.gz")
    append(own_postern, 9, file="events.jsonl.4")
    append(own_postern, 10)
    result = export(own_postern, collector, "job")
    assert result.status == 1 and "and 5 may be missing" in result.stderr
    assert collector.values() == [5, 6, 9, 10]
    assert collector.values("postern.notice") == ["export-gap"]
    assert collector.values("postern.after") == [2 if ever_sent else 0]
    assert export(own_postern, collector, "job").status == 0


def test_a_file_that_was_deleted_between_two_others_is_reported_once(own_postern, collector):
    append(own_postern, 10, 11, file="events.jsonl.1.gz")
    append(own_postern, 30, 31, 32, file="events.jsonl.3.gz")
    append(own_postern, 40)
    assert export(own_postern, collector).status == 1
    assert collector.values() == [10, 11, 30, 31, 32, 40]
    assert collector.values("postern.notice") == ["export-gap"]


def test_rotation_that_overtakes_a_slow_export_is_reported(own_postern, collector):
    for number in 1, 2, 3:
        append(own_postern, 10 * number, 10 * number + 1, file=f"events.jsonl.{number}.gz")

    def rotate(body):
        for number in 1, 2:
            (own_postern.logs / f"events.jsonl.{number}.gz").unlink(missing_ok=True)
        return 200, {}, {}

    collector.answer = rotate
    result = export(own_postern, collector, env=PAIRS)
    assert result.status == 1 and "between seq 11 and 30 may be missing" in result.stderr
    assert (collector.values(), collector.values("postern.before")) == ([10, 11, 30, 31], [30])


def test_a_truncated_log_is_followed(own_postern, collector):
    append(own_postern, 1, 2, 3)
    with following(own_postern, collector):
        collector.wait_for(3)
        os.truncate(own_postern.logs / "events.jsonl", 0)
        append(own_postern, 4)
        collector.wait_for(4)
    assert collector.values() == [1, 2, 3, 4]


def test_a_cursor_that_is_busy_foreign_or_from_the_future(own_postern, collector, tmp_path):
    append(own_postern, 1)
    cursor = tmp_path / "cursor"
    with following(own_postern, collector, "--cursor", cursor) as exporter:
        collector.wait_for(1)
        assert int(status_of(exporter.process.pid, "CapPrm"), 16) == 0
        result = export(own_postern, collector, "--cursor", cursor)
        assert result.status == 1 and "another exporter" in result.stderr
    cursor.write_text("my notes")
    result = export(own_postern, collector, "--cursor", cursor)
    assert (result.status, cursor.read_text()) == (1, "my notes")
    cursor.write_text(json.dumps({"seq": 1 << 62, "first": 1, "since": 0}))
    assert "ahead of" in export(own_postern, collector, "--cursor", cursor).stderr
    assert collector.values() == [1, 1]


def test_the_group_of_the_log_is_enough(own_postern, collector, tmp_path):
    """The systemd unit has no more than that."""
    own_postern.run("true")
    (tmp_path / "state").mkdir()
    os.chown(tmp_path / "state", UID, UID)
    own_postern.logs.chmod(0o750)  # as /var/log/postern is; this one is the state folder too
    words = ["--cursor", tmp_path / "state/cursor"]
    result = export(own_postern, collector, *words, user=UID, group=UID, extra_groups=[])
    assert result.status == 1 and "Permission denied" in result.stderr
    assert export(own_postern, collector, *words, user=UID, group=UID, extra_groups=[0]).status == 0
    assert "attach" in collector.values("postern.notice")


def test_tls_checks_both_sides(own_postern, collector, tmp_path):
    for name in "server", "client":
        sh("openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
           "ec_paramgen_curve:P-256", "-subj", f"/CN={name}", "-addext",
           "subjectAltName=IP:127.0.0.1", "-keyout", tmp_path / f"{name}.key", "-out",
           tmp_path / name)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server", tmp_path / "server.key")
    tls.load_verify_locations(tmp_path / "client")
    tls.verify_mode = ssl.CERT_REQUIRED
    trust = {f"{OTLP}CERTIFICATE": f"{tmp_path}/server"}
    identity = {f"{OTLP}CLIENT_CERTIFICATE": f"{tmp_path}/client",
                f"{OTLP}CLIENT_KEY": f"{tmp_path}/client.key"}
    append(own_postern, 1)
    with closing(Collector(tls)) as secure:
        for env in trust, identity:
            result = export(own_postern, secure, "--retry-for=1ms", env=env)
            assert result.status == 1 and "gave up" in result.stderr
        assert secure.requests == []
        assert export(own_postern, secure, env={**trust, **identity}).status == 0
        assert secure.values() == [1]


def test_postern_itself_does_not_load_libcurl(binary, tmp_path):
    assert "libcurl" not in sh("objdump", "-p", binary)
    result = Postern(shutil.copy(binary, tmp_path)).cli("export")
    assert result.status == 1 and f"cannot run {tmp_path}/postern-export" in result.stderr
