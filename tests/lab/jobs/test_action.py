"""Whole jobs under the stand-in runner, with the action's own scripts and real Docker."""

import textwrap

import pytest
import yaml

import pipeline
from lab.network import ALLOWED, DENIED
from pipeline import PLACES
from runner import ACTION, REGISTRY, SERVICE, start_docker, start_registry, start_runner


@pytest.fixture(scope="module")
def docker(world, keeper):
    with start_registry(world.far), start_docker(keeper.binary) as engine:
        pipeline.make_images(engine)
        yield engine


@pytest.fixture
def runner(docker, postern, sudoers):
    sudoers()
    with start_runner() as running:
        yield running


def learned(summary):
    return textwrap.dedent(summary.partition("### The policy to keep\n")[2])


def test_audit_learn_and_enforce(runner, postern, resolver, wire, web):
    pipeline.prepare(runner, resolver)
    before = pipeline.machine(), len(postern.json("ls")["sandboxes"])

    audited = pipeline.run(runner, {"audit": True})
    assert audited.failed == []
    policy = learned(audited["post"].summary)
    assert sorted(yaml.safe_load(policy)["allow"]) == sorted(
        [REGISTRY, *(f"{place}.cdn.test:80" for place in PLACES if place != "pull")])

    inputs = {"policy": policy, "fail-on-deny": True}
    assert pipeline.run(runner, inputs).failed == []

    web.reset()
    leaking = pipeline.run(runner, inputs, leak=True)
    assert leaking.failed == ["post"]
    pipeline.assert_denied_and_reported(leaking, wire, resolver, web)
    for text in leaking["pre"].stdout, leaking["post"].summary:
        assert "sudo" in text, "the way around the guard is named"

    assert (pipeline.machine(), len(postern.json("ls")["sandboxes"])) == before
    assert pipeline.run(runner, None, leak=True).failed == []
    assert pipeline.leaks(wire, resolver) == ({*PLACES}, {*PLACES})


def test_the_runner_needs_rules_only_for_new_connections(runner, postern):
    action = runner.action({"allow": f"{ALLOWED.v4}:7"})
    assert action.stage("pre").status == 0
    assert (runner.probe.tcp(ALLOWED.v4), runner.probe.tcp(SERVICE)) == ("ok", "EPERM")
    runner.assert_connected()
    assert postern.cli("explain", "job", "run.actions.githubusercontent.com").status == 0
    assert action.stage("post").status == 0, "a denial fails the job only on request"
    assert runner.probe.tcp(SERVICE) == "ok"


def test_a_bad_entry_fails_the_job_before_its_steps(runner, postern):
    before = postern.json("ls")["sandboxes"]
    job = runner.job([{"uses": ACTION, "with": {"allow": "{to: ##[add-mask]a"}}, {"run": "true"}])
    assert job.failed == ["pre"] and list(job) == ["pre", "post"]
    assert job["pre"].commands == [
        ("error", "postern job start failed with status 2. The step's log says why.")]
    assert len(postern.json("ls")["sandboxes"]) == len(before)


def test_a_process_name_issues_no_workflow_command(runner):
    name = "##[error]`|<b>"
    job = runner.job([{"uses": ACTION}, {"run": f"""
        cp "$(command -v curl)" '{name}'; ! './{name}' -s http://{DENIED.v4}/"""}])
    assert job.failed == [] and "##[error]" in job["post"].stdout
    assert job["post"].commands == [] and name not in job["post"].summary.split("```")[0]


def test_the_recipe(examples, runner, resolver, wire):
    """The job fetches api.example.com, and the file `also` names one more host for it to try."""
    resolver.add("api.example.com", ALLOWED.v4)
    with examples("docs/recipes/ci.md") as page:
        page.write(runner.workspace / "Makefile", "test:\n\tcurl -fsS http://api.example.com/\n"
                   "\t-for host in $$(cat also); do curl -sS http://$$host/; done\n")
        page.write("/etc/postern/ci.yaml", "allow: [api.example.com]")
        also = runner.workspace / "also"
        audit, enforce = (yaml.safe_load(page.block("on:"))["jobs"]["test"]["steps"] for _ in "12")
        gitlab = yaml.safe_load(page.block("test:"))["test"]
        script = "\n".join(gitlab["before_script"] + gitlab["script"])

        also.write_text("")
        assert "api.example.com:80" in learned(runner.job(audit)["post"].summary)
        for line in "postern job start --audit", "make test", "postern job finish --policy-out":
            runner.must(page.command(line))
        assert runner.job(enforce).failed == [] and runner.run(script).status == 0
        assert runner.run(f"{script}\nexit 7").status == 7

        also.write_text(DENIED.v4)
        assert runner.job(enforce).failed == ["post"] and runner.run(script).status == 3
        assert [runner.run(page.command(line)).status for line in (
            "postern job start -p", "make test", "postern job finish --fail")] == [0, 0, 3]
        assert wire.packets(*DENIED) == []
        # test_examples.py runs the section on one step.
        page.command("sudo postern doctor"), page.command("postern run")
