"""What `run` says at its end, and what `report` suggests, after real clients."""

import pytest

from harness import pick, total
from lab.network import DENIED, RESOLVER

CURL = "curl -so /dev/null http://denied.test/;"


@pytest.mark.parametrize("script, count", [(CURL, 1), (CURL * 3, 3)], ids=["once", "thrice"])
@pytest.mark.parametrize("options, heading, row, entry, events", [
    ([], "denied", "denied.test (look-up)", "denied.test", 2),
    (["--audit"], "would have denied", "denied.test:80", "denied.test:80", 3),
], ids=["enforce", "audit"])
def test_a_curl_is_one_attempt(postern, web, script, count, options, heading, row, entry, events):
    result = postern.run("sh", "-c", script, options=options)
    assert [" ".join(line.split()) for line in result.stderr.splitlines()] == [
        f"postern: {heading} {count} attempt{'s' * (count > 1)}:",
        f"{count} {row} name-not-allowed by curl",
        f"postern: to allow what you trust, add: --allow {entry}"]
    assert total(result.denials) == events * count
    assert len(web.requests()) == (count if options else 0)


@pytest.mark.parametrize("options", [[], ["--audit"]], ids=["enforce", "audit"])
def test_a_search_list_adds_no_attempt(own_postern, etc, options):
    etc("resolv.conf", f"nameserver {RESOLVER.v4}\nsearch a.test b.test\n")
    heading, row, _ = own_postern.run("sh", "-c", CURL, options=options).stderr.splitlines()
    assert heading.endswith("denied 1 attempt:") and row.split()[1].startswith("denied.test")


def test_a_granted_host_is_not_one_to_add(postern):
    box = postern.sandbox(options=["--name=granted", "--fail-on-deny"])
    assert (box.tcp("allowed.test"), box.tcp(DENIED.v4)) == ("EAI_NONAME", "EPERM")
    postern.json("grant", "granted", "allowed.test:7", "--for=1m")
    assert box.tcp("allowed.test") == "ok"
    result = box.finish()
    assert [" ".join(line.split()) for line in result.stderr.splitlines()] == [
        "postern: denied 2 attempts:",
        "1 allowed.test (look-up) name-not-allowed by python3",
        "granted later: allowed.test:7",
        f"1 {DENIED.v4}:7 address-not-allowed by python3",
        f"postern: to allow what you trust, add: --allow {DENIED.v4}:7"]
    assert result.status == 3


def test_a_report_suggests_a_denied_look_up(postern, web):
    postern.run("curl", "-s", "https://denied.test/", options=["--name=looked-up"])
    assert web.requests() == []
    assert postern.cli("report", "looked-up").stdout.endswith("""
    allow:
      # only looked up: check the port, and that the name is no leak of data
      - denied.test  # curl
""")
    to_add = postern.json("report", "looked-up")["sandboxes"][0]["to_add"]
    [(entry, caution)] = pick(to_add["allow"], "entry", "caution")
    assert caution.startswith("only looked up") and to_add["left_out"] == []
    mended = postern.run("curl", "-s", "https://denied.test/", allow=[entry])
    assert (mended.stdout, mended.stderr) == ("hello from denied.test\n", "")
