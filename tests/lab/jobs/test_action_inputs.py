"""What the action makes of its inputs and its runner. A script records the calls of `postern`."""

import json
import os
from pathlib import Path

import pytest

from engines import write
from runner import ACTION, read_commands, start_runner, user_folder

FORGED = "::add-mask::a\n  ::error::b\rc ##[warning]d\n::stop-commands::e"
RECORDER = f"""#!/usr/bin/python3 -S
import json, os, sys
with open(os.environ["HOME"] + "/calls", "a") as calls:
    print(json.dumps([*sys.argv[1:], sys.stdin.read()]), file=calls)
for stream in sys.stdout, sys.stderr:
    stream.write({FORGED!r})
sys.exit(int(os.environ.get("STATUS_" + sys.argv[2], 0)))
"""
START = ["job", "start", "--use=github-actions", ""]
FINISH = ["job", "finish", ""]


@pytest.fixture
def runner(binary, sudoers):
    sudoers()
    with start_runner() as running:
        running.recorder = write(user_folder() / "postern", RECORDER)
        running.recorder.chmod(0o755)
        running.env["PATH"] = f"{running.recorder.parent}:/usr/sbin:/usr/bin"
        yield running


def calls(runner):
    """Those since the last look: the arguments, and then the standard input."""
    record = Path(runner.env["HOME"], "calls")
    lines = record.read_text().splitlines() if record.exists() else []
    record.unlink(missing_ok=True)
    return list(map(json.loads, lines))


def use(runner, inputs):
    return runner.job([{"uses": ACTION, "with": inputs}])


def test_inputs_are_only_arguments_and_output_is_only_text(runner):
    assert len(read_commands(f"{FORGED}\n::e::")) == 3, "the control: a runner would obey these"
    policy = f"allow: [a.test]\n{FORGED}\npostern=/bin/false\n"
    job = use(runner, {
        "allow": "a.test *.b.test:22  # why\r\n\n  {to: c.test, private: true} # so\n--audit",
        "deny": "$(touch${IFS}made);`id` ::error::x", "use": "go\n-p", "policy": policy,
        "policy-file": "/etc/a b.yaml", "audit": "True", "fail-on-deny": True})
    assert calls(runner) == [
        ["job", "start", "--use=go", "--use=-p", "--allow=a.test", "--allow=*.b.test:22",
         "--allow={to: c.test, private: true}", "--allow=--audit",
         "--deny=$(touch${IFS}made);`id`", "--deny=::error::x", "--use=github-actions",
         "--policy=/etc/a b.yaml", "--policy=-", "--audit", policy],
        ["job", "finish", "--fail-on-deny", ""]]
    assert job.failed == [] and os.listdir(runner.workspace) == []
    assert job["pre"].stdout.count(FORGED) == job["post"].stdout.count(FORGED) == 2
    assert [step.commands for step in job.values()] == [[], [], []]


def test_the_guard_starts_as_early_as_its_policy_allows(runner):
    def stages(inputs, names=("pre", "main", "post")):
        action = runner.action(inputs)
        return [(action.stage(name).status, *calls(runner)) for name in names]

    assert stages({}) == [(0, START), (0,), (0, FINISH)]
    assert stages({}, ["main", "post"]) == [(0, START), (0, FINISH)], "as a local action"
    policy = write(runner.workspace / "-", "allow: []")
    assert stages({"policy-file": "-", "runner-hosts": False}) == [
        (0,), (0, ["job", "start", f"--policy={policy}", ""]), (0, FINISH)]


@pytest.mark.parametrize("inputs, env, message", [
    ({"audit": "yes\n::add-mask::%0A"}, {}, "audit is 'yes\n::add-mask::%0A'. Write true or false"),
    ({"fail-on-deny": ""}, {}, "fail-on-deny is ''"),
    ({"policy-file": "ci.yaml"}, {}, "after actions/checkout"),
    ({}, {"RUNNER_OS": "macOS"}, "needs Linux, and this runner has macOS"),
    ({}, {"RUNNER_TEMP": "/__w/_temp"}, "inside its `container:`"),
], ids=["flag", "empty flag", "no checkout", "macOS", "container"])
def test_a_job_that_cannot_be_guarded_does_not_run(runner, inputs, env, message):
    runner.env |= env
    job = runner.job([{"uses": ACTION, "with": inputs}, {"run": "true"}])
    [failed] = job.failed
    [(name, data)] = job[failed].commands
    assert name == "error" and message in data
    assert "true" not in job and calls(runner) == []
    assert failed == "main" or not env, "the step's `if` could not have skipped it"


def test_a_failure_of_postern_fails_the_job(runner):
    runner.env["STATUS_finish"] = 1
    job = use(runner, {})
    assert job.failed == ["post"] and "job finish failed with status 1" in job["post"].errors[0]
    assert calls(runner) == [START, FINISH]
    runner.env["STATUS_start"] = 2
    assert use(runner, {}).failed == ["pre"] and calls(runner) == [START]


def test_an_input_that_a_step_sets_is_not_ignored(runner):
    action = runner.action({})
    action.stage("pre")
    action.inputs["deny"] = "a.test"
    assert "inputs have changed" in action.stage("main").errors[0]
    assert action.stage("post").status == 0 and calls(runner) == [START, FINISH]


def test_a_missing_postern_is_built_from_the_actions_checkout(runner):
    """The checkout's set-up and Makefile are stand-ins: test_install.py builds a real clone."""
    write(runner.workspace / "postern", "#!/bin/sh\nexit 1").chmod(0o755)
    runner.env["PATH"] = ".:/usr/sbin:/usr/bin"
    write(runner.checkout / "tools/setup", '#!/bin/sh\necho "setup $* as $(id -u)"').chmod(0o755)
    write(runner.checkout / "Makefile", "build/postern:\n\tfalse\n")
    job = use(runner, {})
    assert job.failed == ["pre"] and "make failed" in job["pre"].errors[0]

    write(runner.checkout / "Makefile", f"build/postern:\n\tinstall -D {runner.recorder} $@\n")
    job = use(runner, {})
    assert job.failed == [] and "setup build as 0" in job["pre"].stdout
    assert calls(runner) == [START, FINISH]
