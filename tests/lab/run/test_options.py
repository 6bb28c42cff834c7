"""No command drops an option that is repeated. The options are taken from the commands' help."""

import json
import re

import pytest

from harness import pick
from logs import allowed, event, lines, lookup

# Two good values for each option that takes one.
SINGLE = {
    "--otlp": ("http://a.test", "http://b.test"), "--cursor": ("a", "b"),
    "--retry-for": ("1m", "2m"), "--after": ("1", "2"),
    "--format": ("policy", "kubernetes"),
    "--timeout": ("1m", "2m"), "--for": ("1m", "2m"), "--since": ("1m", "2m"),
    "--min-ttl": ("1m", "2m"), "--name": ("a", "b"), "--like": ("a", "b"),
    "--user": ("root", "tester"), "--log": ("a", "b"), "--from": ("e2b", "cilium"),
    "--resolves-to": ("203.0.113.1", "203.0.113.2"), "--log-size": ("1MiB", "2MiB"),
    "--log-keep": ("1", "2"), "--metrics": ("127.0.0.1:1", "127.0.0.1:2"), "--ready-fd": ("8", "9"),
    "--ca": ("a", "b"), "--proxy": ("http://a.test:1", "http://b.test:1"),
    "--proxy-auth-file": ("a", "b"), "--trust": ("a", "b"), "--write": ("a", "b"),
    "--policy-out": ("a", "b"),
    "--port": ("1", "2"),
    "--ask-wait": ("1m", "2m"),
    "--html-out": ("a", "b"), "--until": ("1m", "2m"), "--usage-interval": ("1m", "2m"),
}
REPEATABLE = {
    "--policy": ("a.yaml", "b.yaml"), "--allow": ("a.test", "b.test"),
    "--deny": ("a.test", "b.test"), "--use": ("github", "python"), "--label": ("a=1", "b=2"),
    "--cgroup": ("a", "b"), "--pid": ("1", "2"), "--link": ("a", "b"),
    "--secret": ("A=a.test", "B=b.test"), "--copy-label": ("a", "b"),
    "--verdict": ("deny", "allow"), "--reason": ("lockdown", "expired"),
}
SINGLE_IN = {("run", "--log"), ("grant", "--reason")}  # and repeatable elsewhere
# Each of these is looked up as it is read, or belongs to the option before it.
TARGETS = {"--unit", "--container", "--netns"}


def options_with_values(postern):
    for command in re.findall(r"^  ([a-z-]+)  ", postern.cli("--help").stdout, re.M):
        text = postern.cli(command, "--help").stdout
        for option in re.findall(r"^  (?:-\w, )?(--[a-z-]+) [A-Z]", text, re.M):
            verb = "finish" if option in ("--policy-out", "--html-out") else "start"
            yield f"job {verb}" if command == "job" else command, option


def test_each_option_repeats_or_refuses_a_second_value(own_postern, tmp_path):
    found = list(options_with_values(own_postern))
    assert {option for _, option in found} | {"--ready-fd"} == {*SINGLE, *REPEATABLE, *TARGETS}
    for command in dict(found):
        accepted = []
        for option in (option for owner, option in found if owner == command):
            if option in TARGETS:
                continue
            first, second = {**SINGLE, **REPEATABLE}[option]
            if (option in REPEATABLE or option == "--log") and (command, option) not in SINGLE_IN:
                accepted += [option, first, option, second]
                continue
            accepted += [option, first, f"{option}={first}"]
            result = own_postern.cli(*command.split(), option, first, option, second, "--help",
                                     cwd=tmp_path)
            assert (result.status, result.stdout) == (2, ""), (command, option)
            assert f"{option} takes one value, but got '{first}' and '{second}'" in result.stderr
        result = own_postern.cli(*command.split(), *accepted, "--help", cwd=tmp_path)
        assert (result.status, result.stderr) == (0, ""), command


def test_an_abbreviation_is_the_same_option(own_postern):
    result = own_postern.cli("grant", "job", "a.test", "--for=1m", "--fo", "2m")
    assert result.status == 2 and "--for takes one value" in result.stderr


def test_targets_rules_and_labels_add_up(postern, workload, guests, tmp_path):
    cgroups, clones = [workload(), workload()], [guests.clone(), guests.clone()]
    words = ["--use=github", "--use=python"]
    for name, work, clone in zip("ab", cgroups, clones):
        (tmp_path / name).write_text(f"allow: [{name}.file.test]")
        words += ["--cgroup", work.path, *clone.target, "-p", tmp_path / name,
                  f"--label={name}=1", f"--allow={name}.allow.test", f"--deny={name}.deny.test"]
    status = postern.json("status", postern.attach(*words)["id"])
    postern.json("detach", status["id"])
    assert (len(status["targets"]), status["labels"]) == (4, {"a": "1", "b": "1"})
    assert {rule["rule"] for rule in status["rules"]} >= {
        "github.com", "pypi.org",
        *(f"{name}.{kind}.test" for name in "ab" for kind in ("file", "allow", "deny"))}


def test_a_label_takes_one_value(own_postern):
    result = own_postern.cli("attach", "--cgroup=a", "--label=team=a", "--label=team=b")
    assert result.status == 2 and "'team' takes one value, but got 'a' and 'b'" in result.stderr


@pytest.fixture
def logs(tmp_path):
    """`logs("denied", "calm")` is a --log for each of those files."""
    for name, events in {"denied": [event("a.test"), lookup("c.test")],
                         "calm": [allowed("b.test", sandbox="other")],
                         "torn": [allowed("b.test"), "{"], "junk": ["hello"]}.items():
        (tmp_path / name).write_text(lines(*events))
    return lambda *names: [f"--log={tmp_path}/{name}" for name in names]


@pytest.mark.parametrize("names, words, status", [
    (["denied", "calm"], [], 3), (["calm", "denied"], [], 3), (["denied", "calm"], ["job"], 3),
    (["denied", "calm"], ["other"], 0), (["denied", "calm"], ["nobody"], 1),
    (["torn", "calm"], [], 3), (["missing", "calm"], [], 1), (["junk", "calm"], ["other"], 1),
])
def test_the_gate_of_a_report_covers_every_log(own_postern, logs, names, words, status):
    assert own_postern.cli("report", *logs(*names), "--fail-on-deny", *words).status == status


def test_each_log_is_read_once(own_postern, logs):
    report = own_postern.json("report", *logs("denied", "torn", "./denied", "calm"))
    assert (report["would_deny"], report["gaps"]) == (2, ["1 line of the log could not be read"])
    learned = own_postern.cli("learn", "--json", *logs("denied", "calm"), "--log=-",
                              input=lines(event("d.test")))
    assert pick(json.loads(learned.stdout)["allow"], "entry") == [
        ("a.test:443",), ("b.test:443",), ("d.test:443",)]
