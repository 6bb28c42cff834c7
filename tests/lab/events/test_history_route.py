"""GET /v1/history: the stored events, a page at a time."""

import gzip
import json
import os
import select
from urllib.parse import urlencode

import pytest

from harness import pick
from lab.network import ALLOWED, DENIED
from lab.system import wait_for
from logs import HOSTILE, allowed, event, notice
from service import Daemon


def stored(minute, seq, made, **fields):
    return {**made, "time": f"2020-01-05T10:{minute:02}:00.000Z", **fields, "seq": seq}


def text_of(events):
    return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in events)


def page(daemon, **query):
    return daemon.call("GET", "/history?" + urlencode(query, doseq=True))


def walk(daemon, **query):
    pages = [page(daemon, **query)]
    while "next" in pages[-1]:
        assert len(pages) < 1000
        pages.append(page(daemon, **query, cursor=pages[-1]["next"]))
    assert all(len(each["events"]) <= query.get("limit", 1000) for each in pages)
    return [each for one in pages for each in one["events"]]


@pytest.fixture
def log(own_postern):
    own_postern.logs.mkdir(exist_ok=True)
    return own_postern.logs / "events.jsonl"


def test_pages_hold_each_selected_event_once_and_in_order(own_postern, log):
    other = {"sandbox": 'say "é"', "sandbox_id": "0000000b", "labels": {"a": "1", "b": "2"}}
    events = [stored(0, 11, notice("attach")), stored(1, 12, allowed("a.test")),
              stored(2, 13, event(HOSTILE), **other), stored(3, 14, event("job", verdict="deny")),
              stored(4, 15, allowed("job"), **other), stored(1, 16, event("late.test")),
              stored(6, 17, notice("detach"))]
    raw = [json.dumps(each, separators=(",", ":"), ensure_ascii=False) + "\n" for each in events]
    log.with_suffix(".jsonl.1.gz").write_bytes(gzip.compress("".join(raw[:3]).encode()))
    log.write_text("".join([*raw[3:5], '{"time":"torn\n', 'torn,"seq":15}\n', *raw[5:]]))

    with Daemon(own_postern) as daemon:
        def seqs(**query):
            return [each["seq"] for each in walk(daemon, limit=1, **query)]

        assert walk(daemon) == walk(daemon, limit=2) == events
        assert seqs(sandbox="job") == seqs(sandbox="0000000a") == [11, 12, 14, 16, 17]
        assert seqs(sandbox=other["sandbox"]) == seqs(label=["a=1", "b=2"]) == [13, 15]
        assert seqs(label=["a=1", "b=3"]) == seqs(sandbox="nobody") == seqs(since="1h") == []
        assert seqs(verdict="deny,notice") == [11, 14, 17]
        assert seqs(since="2020-01-05T11:01:00+01:00", until="2020-01-05T10:03:00Z") == [12, 13, 16]
        assert seqs(until="1970-01-01T00:00:00Z") == []
        for query, said in [("limit=0", "above zero"), ("verdict=deny,", "no verdict"),
                            ("since=soon", '"since" must be'), ("until=", '"until" must be'),
                            ("cursor=x", "whole number")]:
            status, text = daemon.request("GET", f"/v1/history?{query}")
            assert status == 400 and said in json.loads(text)["error"]


def test_a_cursor_outlasts_the_sandbox_a_rotation_and_a_restart(own_postern):
    with Daemon(own_postern, "--log-size", "1KiB", "--log-keep", "100") as daemon:
        box = own_postern.sandbox(allow=[ALLOWED.v4], options=["--name", "job"])
        assert box.tcp(ALLOWED.v4, 7) == "ok"
        first = wait_for(lambda: "next" in (one := page(daemon, limit=1, since="1h")) and one,
                         "a second event")
        for port in range(1, 11):
            assert box.tcp(DENIED.v4, port) == "EPERM"
        box.finish()
        daemon.kill()
        daemon.start()
        assert pick(first["events"], "notice") == [("attach",)]
        assert list(own_postern.logs.glob("events.jsonl.*"))
        query = {"sandbox": "job", "verdict": "deny", "limit": 7}
        one = page(daemon, **query, cursor=first["next"])
        two = page(daemon, **query, cursor=one["next"])
        assert [each["port"] for each in one["events"] + two["events"]] == list(range(1, 11))


def test_a_slow_log_holds_up_no_other_request(own_postern, log):
    """A pipe stands for a disk that does not answer."""
    with Daemon(own_postern) as daemon, daemon.connect() as waiting:
        slow = log.with_suffix(".jsonl.1.gz")
        os.mkfifo(slow)
        with open(slow, "r+b", buffering=0) as disk:
            disk.write(text_of([stored(0, 11, event("a.test"))]).encode())
            waiting.sendall(b"GET /v1/history HTTP/1.0\r\n\r\n")
            wait_for(lambda: not select.select([disk], [], [], 0)[0], "the daemon to read")
            assert daemon.names() == []
            assert not select.select([waiting], [], [], 0)[0]
            slow.unlink()
        reply = waiting.makefile().read().split("\n\n")[1]
        assert pick(json.loads(reply)["events"], "name") == [("a.test",)]
