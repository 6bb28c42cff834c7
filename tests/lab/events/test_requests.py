"""Made-up events of the gateway, in `tail`, `report` and `learn`."""

import json

import pytest
import yaml
from logs import HOSTILE, allowed, event, lines

READ = '{to: "a.test", http: ["read", "git-fetch"]}'


def denied(method, path, item=None, **fields):
    hint = f'allow {{to: "a.test:443", http: ["{item or f"{method} {path}"}"]}}'
    return event("a.test", **{"reason": "request-not-allowed", "method": method, "path": path,
                              "hint": hint, **fields})


def passed(method, path, rule=READ):
    return allowed("a.test", method=method, path=path, rule=rule)


def learn(postern, *events, policy=()):
    """The rules of the printed policy, which must load; and what --json says."""
    words = ["learn", "--log", "-", *policy]
    printed = postern.cli(*words, input=lines(*events)).stdout
    assert postern.cli("check", "/dev/stdin", input=printed).status == 0
    return yaml.safe_load(printed)["allow"], postern.json(*words, input=lines(*events))


def http(*items):
    return [{"to": "a.test:443", "http": list(items)}]


def test_requests_merge_into_one_rule(postern):
    rules, lesson = learn(
        postern, allowed("a.test", rule=READ), passed("GET", "/docs"),
        passed("GET", "/o/r.git/info/refs"), passed("POST", "/o/r.git/git-upload-pack"),
        denied("GET", "/o/w.git/info/refs", "git-push /o/w.git"), denied("PUT", "/a"),
        denied("DELETE", "/b", hint=None, rule='{to: "a.test", http: ["DELETE"]}'))
    assert rules == http("GET /docs", "PUT /a", "git-fetch /o/r.git", "git-push /o/w.git")
    assert "caution" not in lesson["allow"][0]
    assert [note["why"] for note in lesson["left_out"]] == ["a deny rule covers it"]


@pytest.mark.parametrize("path, count, items", [
    ("/i/{0}/notes", 2, ["GET /i/0/notes", "GET /i/1/notes"]),
    ("/i/{0}/notes", 1000, ["GET /i/*/notes"]),
    ("/npm/p{0}/-/p{0}.tgz", 1000, ["GET /npm/**"]),
])
def test_many_paths_fold_under_a_caution(postern, path, count, items):
    rules, lesson = learn(postern, *(passed("GET", path.format(i)) for i in range(count)))
    assert rules == http(*items)
    assert ("caution" in lesson["allow"][0]) == (count > 2)


def test_a_path_that_may_be_cut_short_allows_its_folder(postern):
    assert learn(postern, passed("GET", f"/blobs/{'%41' * 200}"[:511]))[0] == http("GET /blobs/**")


def test_a_host_with_request_rules_never_becomes_a_plain_rule(postern):
    enforced = [allowed("a.test", rule=READ), denied("PUT", "/a", verdict="deny")]
    assert learn(postern, *enforced)[0] == http("PUT /a", "git-fetch", "read")
    assert learn(postern, event("a.test"), denied("PUT", "/a"))[0] == http("PUT /a")
    pushed = denied("POST", "/r/git-receive-pack", verdict="deny", hint=None,
                    rule='{to: "a.test", http: ["git-push"]}')
    assert learn(postern, allowed("a.test"), pushed)[0] == []


def test_another_port_keeps_the_items_or_gets_a_caution(postern):
    plain_http = event("a.test", 80, hint='allow {to: "a.test:80", http: ["read"]}')
    rules, lesson = learn(postern, passed("GET", "/x"), plain_http, event("a.test", 22))
    assert rules == [{"to": "a.test:80", "http": ["read"]}, *http("GET /x"), "a.test:22"]
    assert ["caution" in rule for rule in lesson["allow"]] == [False, False, True]


def test_a_baseline_leaves_only_the_requests_that_it_lacks(postern, tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(f"allow: [{READ}]\ndeny: [{{to: a.test, http: [DELETE]}}]\n")
    seen = [allowed("a.test", rule=READ), passed("GET", "/x"), passed("GET", "/r/info/refs")]
    assert learn(postern, *seen, policy=["-p", file])[0] == []
    seen += [denied("PUT", "/a"), denied("DELETE", "/a")]
    assert learn(postern, *seen, policy=["-p", file])[0] == http("PUT /a")


@pytest.mark.parametrize("fields, words", [
    ({"reason": "foreign-credential", "detail": "authorization"}, "exclusive: false"),
    ({"reason": "bad-certificate", "method": None, "path": None}, "trust store"),
    ({"reason": "gateway-required", "method": None, "path": None}, "only the gateway"),
    ({"reason": "name-mismatch"}, "send a Host"),
    ({"detail": "the path has a dot segment"}, "no rule can allow"),
])
def test_what_no_rule_removes_gets_a_sentence_and_no_rule(postern, fields, words):
    log = lines({**denied("GET", "/x", hint=None), **fields})
    report = postern.cli("report", "--log", "-", "--fail-on-deny", input=log)
    assert report.status == 3 and words in report.stdout and "allow: []" in report.stdout


def test_a_report_has_a_row_for_each_method(postern):
    log = lines(*(denied("POST", f"/i/{i}") for i in range(1000)),
                denied(HOSTILE, f"/{HOSTILE}", hint=None))
    [section] = postern.json("report", "--log", "-", input=log)["sandboxes"]
    assert [(row["path"], row["other_paths"]) for row in section["denials"]] == [
        ("/i/0", 999), (f"/{HOSTILE}", 0)]
    assert [yaml.safe_load(rule["entry"]) for rule in section["to_add"]["allow"]] == http(
        "POST /i/*")
    for style in [], ["--markdown"]:
        text = postern.cli("report", "--log", "-", *style, input=log).stdout
        assert "a.test:443 POST /i/0 and others" in text and "\033" not in text


def test_tail_shows_requests_and_masks_their_paths(own_postern):
    own_postern.logs.mkdir(exist_ok=True)
    (own_postern.logs / "events.jsonl").write_text(
        lines(denied("PUT", "/c2VjcmV0"), denied("GET", "/\033[2J")))
    text = own_postern.cli("tail", "--no-follow", "--reason", "request-not-allowed").stdout
    assert "request-not-allowed curl PUT /c2VjcmV0 hint: allow" in text and "\033" not in text
    masked = own_postern.cli("tail", "--no-follow", "--redact", "--json").stdout
    assert "c2VjcmV0" not in masked and json.loads(masked.splitlines()[0])["method"] == "PUT"
