"""The gateway's recipes, as they are written."""

import os
import shutil
from pathlib import Path

from lab.api import TOKEN
from lab.system import sh, wait_for
from lab.world import UID

MODEL_KEY = "real-model-key-73d0"
AGENT = """status() { curl -sS -o /dev/null -w '%{http_code} ' "$@"; }
status -H "x-api-key: $ANTHROPIC_API_KEY" -d prompt https://api.anthropic.com/v1/messages
status -H "x-api-key: a-strangers" -d loot https://api.anthropic.com/v1/messages
status -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/repos/acme/app/issues
status -H "Authorization: Bearer $GH_TOKEN" -X PUT https://api.github.com/repos/acme/app/contents/a
"""
WORKER = """while read -r _; do
    curl -fsS -o /dev/null -H "Authorization: Bearer $EXAMPLE_API_KEY" https://api.example.com/
    echo "$EXAMPLE_API_KEY" "$(cat /run/vault/example/key 2>/dev/null)"
done"""


def test_a_coding_agent(examples, postern, api):
    bare = api.repository("acme/app", {"README.md": b"cloned\n"})
    api.repository("acme/other", {"README.md": b"closed\n"})
    with examples("docs/recipes/agent.md") as page:
        env = {"ANTHROPIC_API_KEY": MODEL_KEY, "GH_TOKEN": TOKEN, "HOME": str(page.home)}
        page.write("agent.yaml", page.block("use:"))
        page.program("/usr/local/bin/claude", AGENT)
        page.run("git config", env=env)
        assert page.run("postern run -p agent.yaml -- claude", env=env).stdout == "200 403 200 403 "
        assert [(request.host, request.header("X-Api-Key") or request.header("Authorization"))
                for request in api.requests()] == [
            ("api.anthropic.com", MODEL_KEY), ("api.github.com", f"Bearer {TOKEN}")]

        placeholder = page.run("postern run -p agent.yaml -- printenv", env=env).stdout.strip()
        assert placeholder and MODEL_KEY not in placeholder
        page.run("postern run -p agent.yaml -- git clone", env=env)
        assert (page.home / "app/README.md").read_text() == "cloned\n"
        assert "403" in page.run("postern run -p agent.yaml -- git -C", status=128, env=env).stderr
        assert sh("git", "-C", bare, "branch") == "* main\n" and not api.received("receive-pack")
        assert "request-not-allowed" in page.run("postern explain", status=1).stdout

        def narrowly(*command):
            return postern.run(*command, policy=narrow, env=env)

        narrow = page.block("allow:")
        assert narrowly("/usr/local/bin/claude").stdout == "200 403 200 403 "
        assert narrowly("git", "clone", "https://github.com/acme/app.git").status == 0
        assert narrowly("git", "clone", "https://github.com/acme/other.git").status == 128
        assert not api.received("acme/other")


def test_an_api_key_that_vault_agent_rotates(examples, postern, api):
    """Vault is not in Debian. Like its agent, the script renames a new file over the old one."""
    def call():
        worker.send("")
        return worker.readline(), api.requests()[-1].header("Authorization")

    key = Path("/run/vault/example/key")
    with examples("docs/recipes/api-key.md") as page:
        assert f'"{key}"' in page.block("template_config")
        key.parent.mkdir(parents=True)
        page.undo.callback(shutil.rmtree, "/run/vault")
        key.write_text("old-real-key")
        key.chmod(0o600)
        for path in key, key.parent:
            os.chown(path, UID, UID)
        page.program("/usr/local/bin/vault", f"umask 77; cat new-key >{key}~ && mv {key}~ {key}")
        page.write("new-key", "new-real-key\n")
        page.write("worker.yaml", page.block("allow:"))
        page.program("worker", WORKER)

        worker = page.start("postern run")
        seen, sent = call()
        assert sent == "Bearer old-real-key" and "real-key" not in seen
        page.run("vault kv put")
        wait_for(lambda: call() == (seen, "Bearer new-real-key"), "the new key", 30)
        assert worker.finish().status == 0
