"""actionlint on the docs' workflows, and so on action.yml. Only `make test-workflows` runs this."""

import os
import re
import shutil
import subprocess
import textwrap

from engines import write
from lab.system import sh
from lab.world import CHECKOUT
from runner import ACTION

JOB = "on: push\njobs:\n  test:\n    runs-on: ubuntu-24.04\n"


def workflows():
    """Whole ones, and lists of steps in a job of their own."""
    for page in CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md"):
        for text in re.findall(r"^```yaml\n((?:on|steps):.*?)^```$", page.read_text(), re.M | re.S):
            yield text if text.startswith("on:") else JOB + textwrap.indent(text, "    ")


def lint(repository, workflow):
    """As a local action, so that actionlint holds the inputs against action.yml."""
    write(repository / ".github/workflows/ci.yml", workflow.replace(ACTION, "./tools/action"))
    done = subprocess.run([os.environ["ACTIONLINT"]], cwd=repository, capture_output=True,
                          text=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


def test_the_example_workflows_are_valid(tmp_path):
    sh("git", "init", tmp_path)
    shutil.copytree(CHECKOUT / "tools/action", tmp_path / "tools/action")
    found = list(workflows())
    assert len(found) >= 3
    for workflow in found:
        assert lint(tmp_path, workflow) == (0, ""), workflow
    audit = next(workflow for workflow in found if "audit: true" in workflow)
    assert 'input "audti" is not defined' in lint(tmp_path, audit.replace("audit:", "audti:"))[1]
