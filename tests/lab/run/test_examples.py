"""The examples of the pages that need no container engine, QEMU or gVisor. The other pages are run
beside the tests of those programs."""

import json
import re

import pytest

from examples import NOT_RUN, Example, extract
from harness import distinct, pick
from lab.network import ALLOWED, DENIED
from lab.system import sh
from lab.world import CHECKOUT, UID

JOB = """id -u; echo "$GREETING"; touch /etc/by-the-job 2>/dev/null && echo 'wrote /etc'
curl -s https://allowed.test/"""


def test_each_page_has_a_test():
    pages = {"README.md", *(f"docs/recipes/{path.name}"
                            for path in CHECKOUT.glob("docs/recipes/*.md"))}
    tested = {page for path in CHECKOUT.glob("tests/lab/*/*.py") if path.parent.name != "fixtures"
              for page in re.findall(r'with examples\("([^"]+)"', path.read_text())}
    assert NOT_RUN.keys() <= pages <= tested


def test_every_form_of_example_is_found():
    assert list(extract("Text\n\n    a \\\n        b\n    c\n\n```sh\nd\n\n    e\n```\n\n"
                        "```yaml\nsteps:\n  - run: f\n```\n\n```console\n$ g\n```\n\n"
                        "1. A step:\n   ```sh title=h\n   h\n   ```\n")) == [
        *(Example(True, text) for text in ("a \\\n    b", "c", "d", "    e", "f")),
        Example(False, "$ g\n"), Example(True, "h")]


def test_an_example_that_is_left_out_fails_the_test(examples):
    with pytest.raises(AssertionError, match="not run.*postern doctor"):
        with examples(name="docs/recipes/ci.md"):
            pass


def test_one_step_of_a_ci_job(examples, postern, wire):
    with examples("docs/recipes/ci.md", whole=False) as page:
        page.write("/etc/postern/ci.yaml", "allow: [allowed.test]")
        page.program("job", f"{JOB}; curl -s http://{DENIED.v4}/")
        page.write("Makefile", "test:\n\t@./job\n")
        page.run("sudo postern doctor")
        step = page.run("postern run", status=2, env={
            "RUNNER_TEMP": str(page.home), "GREETING": "hello", "MAKEFLAGS": "", "MAKELEVEL": "0"})
        assert step.stdout == f"{UID}\nhello\nhello from allowed.test\n"
        assert "Error 7" in step.stderr and wire.packets(*DENIED) == []
        log = page.home / "egress.jsonl"
        assert log.stat().st_uid == UID
        assert ("deny", DENIED.v4) in distinct(map(json.loads, log.read_text().splitlines()),
                                               "verdict", "addr")


def test_learning_a_policy(examples, postern):
    with examples("docs/learn.md", whole=False) as page:
        page.program("job", JOB)
        page.run("postern run --audit --log", "postern learn --log job.jsonl >")
        enforced = page.run("postern run -p", env={"GREETING": "hello"})
        assert (enforced.stdout, enforced.stderr) == (
            f"{UID}\nhello\nhello from allowed.test\n", "")

        page.program("job", f"{JOB} https://v4.test/ >/dev/null")
        page.run("postern run --audit -p")
        lacking = page.run("postern learn --log job.jsonl -p").stdout
        assert re.findall(r"^  - (\S+)", lacking, re.M) == ["v4.test:443"]

        summary = page.home / "summary.md"
        page.run("postern report --log", status=3, env={"GITHUB_STEP_SUMMARY": str(summary)})
        assert "`v4.test:443`" in summary.read_text()


def test_firecrackers_taps(examples, postern):
    with examples("docs/recipes/firecracker.md") as page:
        page.write("policy.yaml", f"allow: [{ALLOWED.v4}]")
        page.run("sudo ip netns add vm1", "sudo ip -n vm1")
        sh("ip", "netns", "add", "vm2")
        sh("ip", "-n", "vm2", "tuntap", "add", "tap0", "mode", "tap")
        for name in "vm1", "vm2":
            page.undo.callback(sh, "ip", "netns", "delete", name)
            page.run(f"sudo postern attach --link tap0 --netns /run/netns/{name}")
            page.undo.callback(postern.json, "detach", name)
            assert pick(postern.json("status", name)["targets"], "link", "kind", "netns") == [
                ("tap0", "tap", f"/run/netns/{name}")]
            verdicts = [postern.cli("explain", name, to.v4).status for to in (ALLOWED, DENIED)]
            assert verdicts == [0, 1]
