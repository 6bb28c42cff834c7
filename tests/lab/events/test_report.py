"""`postern report`, in its four forms."""

import gzip
import json
import os
import pty
import random
import re
import subprocess
import termios
from datetime import datetime, timedelta
from html.parser import HTMLParser

import pytest
from harness import pick
from logs import HOSTILE, allowed, event, lines, lookup, notice

from lab.network import DENIED

START = datetime(2027, 1, 5, 10)


def at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat(timespec="milliseconds") + "Z"


def report(postern, events, *words):
    return postern.cli("report", "--log", "-", *words, input=lines(*events), env={"TZ": "UTC"})


def summed(postern, events, *words):
    return json.loads(report(postern, events, "--json", *words).stdout)


STORY = [
    notice("attach", time=at(0)), allowed("a.test", time=at(1)),
    event("a.test", 22, verdict="deny", reason="port-not-allowed", comm="ssh", time=at(2)),
    event("a.test", 22, verdict="deny", reason="port-not-allowed", comm="git", time=at(30),
          count=7),
    lookup("b.test", verdict="deny", time=at(31)), event("c.test", verdict="quiet", time=at(32)),
    allowed("a.test", sandbox="calm", sandbox_id="0000000b", time=at(40)),
]


def test_an_ended_sandbox(postern):
    box = postern.sandbox(allow=["allowed.test:7"], options=["--name", "reported"])
    assert box.tcp("allowed.test", 7) == "ok"
    assert [box.tcp(DENIED.v4, 7) for _ in range(3)] == ["EPERM"] * 3
    box.finish()
    [sandbox] = postern.json("report", "reported")["sandboxes"]
    assert pick(sandbox["denials"], "destination", "count", "processes") == [
        (f"{DENIED.v4}:7", 3, ["python3"])]
    assert pick(sandbox["allowed"], "destination", "rule") == [("allowed.test:7",) * 2]
    assert postern.cli("report", sandbox["id"], "--fail-on-deny").status == 3

    rules = [rule["entry"] for rule in sandbox["to_add"]["allow"]]
    mended = postern.sandbox(allow=rules, options=["--name", "mended"])
    assert mended.tcp(DENIED.v4, 7) == "ok"
    mended.finish()
    assert postern.cli("report", "mended", "--fail-on-deny").status == 0


def test_plain(postern):
    assert report(postern, STORY).stdout == """\
2 sandboxes, 9 denied

Sandbox job  0000000a  2027-01-05 10:00:00 to 10:00:32 UTC

  9 denied
    ··▂···························█▂·  1s a step
    COUNT  DESTINATION       REASON            PROCESS   FIRST     LAST
        8  a.test:22         port-not-allowed  ssh, git  10:00:02  10:00:30
        1  b.test (look-up)  name-not-allowed  curl      10:00:31  10:00:31

  Allowed
    DESTINATION  RULE    PROCESS  FIRST
    a.test:443   a.test  curl     10:00:01

  Rules to add, if you trust them
    allow:
      - a.test:22  # ssh, git

    # Left out (looked up, but never connected to):
    #   b.test  by curl

Sandbox calm  0000000b  2027-01-05 10:00:40 to 10:00:40 UTC

  Allowed
    DESTINATION  RULE    PROCESS  FIRST
    a.test:443   a.test  curl     10:00:40
"""


def test_markdown(postern):
    text = report(postern, STORY, "--markdown").stdout
    assert text.startswith("# Postern: 2 sandboxes, 9 denied\n\n## Sandbox `job`\n")
    assert ("|--:|---|---|---|---|---|\n| 8 | `a.test:22` | `port-not-allowed` | `ssh, git` | "
            "`10:00:02` | `10:00:30` |\n") in text
    assert "```yaml\nallow:\n  - a.test:22  # ssh, git\n" in text


def test_a_look_up_is_suggested_only_as_that_name_and_not_in_a_flood(postern):
    def suggested(*hints):
        events = [lookup(name, verdict="deny", hint=hint) for name, hint in hints]
        [sandbox] = summed(postern, [*events, event("used.test", 22)])["sandboxes"]
        return [rule["entry"] for rule in sandbox["to_add"]["allow"] if "caution" in rule]

    private = '{to: "db.test", private: true}'
    assert suggested(("db.test", f"allow {private}"), ("a.test", "allow *"), ("*", "allow *"),
                     ("b.test", "allow c.test"), ("10.0.0.1", "allow 10.0.0.1"), ("d.test", None),
                     ("used.test", "allow used.test")) == [private]
    assert len(suggested(*((f"n{i}.test", f"allow n{i}.test") for i in range(99)))) == 20


def test_since_and_a_name_select(postern):
    assert summed(postern, STORY, "--since", at(31))["denied"] == 1
    assert pick(summed(postern, STORY, "calm")["sandboxes"], "name") == [("calm",)]


USAGE = [
    allowed("a.test", time=at(0)), allowed("b.test", time=at(1)),
    allowed("a.test", time=at(60), count=4, sent=1024),
    allowed("b.test", time=at(60), count=0, sent=3 << 20),
    allowed("a.test", time=at(120), count=0, sent=2048),
    allowed("c.test", time=at(120), count=0, sent=100, rule=None, audit=True),
    allowed(None, None, time=at(120), count=7, sent=924, addr=None, proto=None),
    allowed("new.test", time=at(121)),
]


def test_usage_is_listed_by_bytes(postern):
    assert report(postern, USAGE).stdout == """\
1 sandbox, nothing denied

Sandbox job  0000000a  2027-01-05 10:00:00 to 10:02:01 UTC

  Allowed: 3.0MiB sent, 14 connections
    ···············█··············▁  4s a step
    SENT  CONNECTIONS  DESTINATION   RULE               PROCESS  FIRST     LAST
    3MiB            1  b.test:443    b.test             curl     10:00:01  10:01:00
    3KiB            5  a.test:443    a.test             curl     10:00:00  10:02:00
    100B            -  c.test:443    none (audit mode)  curl     10:02:00  10:02:00
       -            -  new.test:443  new.test           curl     10:02:01  10:02:01
    and 924B in 7 connections to too many other destinations to list
"""
    assert "| 3KiB | 5 | `a.test:443` |" in report(postern, USAGE, "--markdown").stdout


def test_windows_that_meet_count_everything_once(postern):
    windows = (["--until", at(60)], ["--since", at(60), "--until", at(120)], ["--since", at(120)])
    assert [summed(postern, USAGE, *words).get("sent") for words in windows] == [
        None, 1024 + (3 << 20), 3072]
    assert [summed(postern, STORY, word, at(30))["denied"] for word in ("--until", "--since")] == [
        1, 8]
    assert summed(postern, [*STORY, "{"], "--until", at(30))["gaps"] == []
    assert summed(postern, [*STORY[:2], "{", *STORY[2:]], "--until", at(2))["gaps"] != []
    assert "in that time" in report(postern, STORY, "calm", "--until", at(40)).stderr
    assert report(postern, STORY, "--since", "1m", "--until", "2m").status == 2


def test_no_number_in_a_log_overflows_the_bytes(postern):
    sizes = [-5, "7", 2 ** 63 - 1, 2 ** 63 - 1]
    assert summed(postern, [allowed("a.test", sent=size) for size in sizes])["sent"] == 2 ** 63 - 1


def test_learn_takes_connections_from_usage_but_not_bytes_alone(postern):
    learned = postern.json("learn", "--log", "-", input=lines(*USAGE[2:7]))
    assert (pick(learned["allow"], "entry"), learned["left_out"]) == ([("a.test:443",)], [])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_html_stands_alone_and_hostile_text_stays_text(postern):
    result = report(postern, [*STORY, *USAGE, notice("lost")], "--html", "--fail-on-deny")
    page = Page(result.stdout)
    assert result.status == 3 and not re.search(r"url\(|@import|//", result.stdout)
    assert {"9 denied", "Incomplete:", "b.test:443", "3MiB", "port-not-allowed"} <= {*page.texts}
    assert any("- a.test:22" in text for text in page.texts)

    evil = "</code></pre><script x='\">&lt;"
    fields = dict.fromkeys(["comm", "sandbox", "sandbox_id", "rule", "message"], evil)
    text = report(postern, [event(evil, reason=evil, **fields), allowed(evil, sent=1, **fields),
                            event(HOSTILE), notice("gap", gap=evil, **fields)], "--html").stdout
    hostile = Page(text)
    assert hostile.tags - page.tags == {"ul", "li"} and "script" not in page.tags
    assert hostile.attributes <= page.attributes and not page.attributes & {"src", "href"}
    assert {evil, f"{evil}:443"} <= {*hostile.texts} and not re.search("[\033\u202e]", text)


def test_the_timeline_holds_each_denial_in_any_order(postern):
    seeded = random.Random(1)
    moments = [seeded.randrange(2 ** (i // 15 + 1)) * seeded.choice((1, -1)) for i in range(300)]
    [sandbox] = summed(postern, [event("a.test", time=at(each)) for each in moments])["sandboxes"]
    timeline = sandbox["timeline"]
    start = (datetime.fromisoformat(timeline["start"][:-1]) - START).total_seconds()
    steps = [(each - start) // timeline["step"] for each in moments]
    assert timeline["counts"] == [steps.count(i) for i in range(int(max(steps)) + 1)]
    assert 24 <= len(timeline["counts"]) <= 48
    assert pick(sandbox["denials"], "first", "last") == [(at(min(moments)), at(max(moments)))]


@pytest.mark.parametrize("events, words, status", [
    ([allowed("a.test"), event("b.test", verdict="quiet")], [], 0),
    ([event("a.test")], [], 3),
    ([notice("lost")], [], 3),
    ([allowed("a.test"), "{"], ["job"], 3),
    (["{", allowed("b.test", sandbox="other"), allowed("a.test"), notice("detach"), "{"],
     ["job"], 0),
    ([allowed("a.test")], ["jbo"], 1),
    ([], ["--json", "--markdown"], 2),
], ids=["calm", "audited", "lost", "torn", "torn-elsewhere", "mistyped", "misused"])
def test_fail_on_deny(postern, events, words, status):
    assert report(postern, events, "--fail-on-deny", *words).status == status


def test_a_torn_line_is_skipped_with_a_warning(postern, tmp_path):
    log = tmp_path / "events.jsonl.1.gz"
    log.write_bytes(gzip.compress(lines(event("a.test"), '{"time":"20', event("b.test")).encode()))
    result = postern.cli("report", "--log", log)
    assert result.status == 0 and "line 2: skipped" in result.stderr
    assert result.stdout.startswith("1 sandbox, 2 would have been denied\nIncomplete: 1 line")


def test_hostile_text_stays_text(postern):
    fields = dict.fromkeys(["comm", "sandbox", "sandbox_id", "reason", "rule", "time"], HOSTILE)
    events = [event(HOSTILE, **fields), allowed(HOSTILE, **fields), event(HOSTILE, proto=HOSTILE),
              event(7, "x", count=2 ** 63 - 1, comm=[], sandbox={})]
    plain, markdown = report(postern, events).stdout, report(postern, events, "--markdown").stdout
    assert not re.search("[\033\u202e\u0085]|^- evil", plain + markdown, re.M)
    prose = re.sub("(?ms)^```yaml$.*?^```$|`[^`|\n]+`", "", markdown)
    assert "evil" in markdown and not re.search("evil|[`<]", prose)
    assert summed(postern, events)["sandboxes"][0]["name"] == HOSTILE


def test_floods_add_up_and_crowd_out_no_other_denial(postern):
    events = [*(lookup(f"n{i}.test", count=2) for i in range(3000)),
              *(allowed("a.test", sandbox=f"calm-{i}") for i in range(2500)),
              event("a.test", sandbox="late")]
    whole = summed(postern, events)
    flood, late = whole["sandboxes"][:2]
    assert (whole["would_deny"], whole["more_sandboxes"], late["name"]) == (6001, True, "late")
    assert (len(flood["denials"]), flood["unlisted"]["denials"]) == (500, 5000)
    assert len(report(postern, events).stdout.splitlines()) < 250


def on_terminal(postern, log, columns, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    with open(ours, "rb", 0) as screen, open(theirs, "wb", 0) as terminal:
        subprocess.run([postern.binary, "report", "--log", log], check=True, stdout=terminal,
                       stderr=terminal, timeout=60, env={**os.environ, "TERM": "xterm", **env})
        terminal.write(b"END")
        text = b""
        while not text.endswith(b"END"):
            text += screen.read(4096)
    return text.decode()


def test_a_terminal_gets_progress_colour_and_rows_that_fit(postern, tmp_path):
    log = tmp_path / "log"
    log.write_text(lines(*[event("telemetry.vendor.test")] * 2000))
    wide = on_terminal(postern, log, 120, NO_COLOR="")
    assert re.match(r"(\033\[Kreading: \d+% of \S+\r)+\033\[K1 sandbox", wide)
    assert "\033[m" in wide and "DESTINATION" in wide

    narrow = on_terminal(postern, log, 72, NO_COLOR="1")
    assert "\033[m" not in narrow and max(map(len, narrow.splitlines())) <= 72
    assert "2000  telemetry.vendor.test:443\r\n           name-not-allowed, by curl" in narrow
