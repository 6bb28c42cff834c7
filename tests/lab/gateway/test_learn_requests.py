"""From a job's requests to the rules that allow them: `learn`, and the advice of `run`."""

import shlex

import yaml

from lab.api import TOKEN

DOCS = '{to: api.test, http: ["GET /docs", git-fetch]}'
NO_DELETE = "{to: api.test, http: [DELETE]}"
JOB = f"""
git clone -q https://user:{TOKEN}@api.test/app.git && cat app/note
curl -s -o /dev/null https://api.test/docs
curl -s -o /dev/null -d x 'https://api.test/issues/[1-10]/notes?key=c2VjcmV0' >/dev/null
curl -s -o /dev/null -X PUT https://api.test/one
"""


def test_audit_learn_and_enforce(postern, api):
    api.repository("app", {"note": b"cloned\n"})
    audited = postern.run("sh", "-c", JOB + "curl -s -o /dev/null -X DELETE https://api.test/one",
                          allow=[DOCS], deny=[NO_DELETE], options=["--audit", "--name", "asker"])
    assert audited.stdout == "cloned\n", audited.stderr
    wanted = [(each.method, each.target) for each in api.requests() if each.method != "DELETE"]

    policy = postern.cli("learn", "asker").stdout
    assert yaml.safe_load(policy) == {"allow": [{"to": "api.test:443", "http": [
        "GET /docs", "POST /issues/*/notes", "PUT /one", "git-fetch /app.git"]}]}

    api.reset()
    api.repository("app", {"note": b"cloned\n"})
    enforced = postern.run("sh", "-c", JOB, policy=policy, options=["--fail-on-deny"])
    assert (enforced.status, enforced.stdout, enforced.denials) == (0, "cloned\n", [])
    stray = postern.run("curl", "-s", "-X", "DELETE", "https://api.test/one", policy=policy,
                        options=["--fail-on-deny"])
    assert stray.status == 3
    assert [(each.method, each.target) for each in api.requests()] == wanted


def test_the_advice_of_a_summary_works(postern, api):
    api.repository("app", {"note": b"cloned\n"})
    first = postern.run("sh", "-c", JOB, allow=['{to: api.test, http: ["GET /docs"]}'])
    assert [each.target for each in api.requests()] == ["/docs"]
    assert "c2VjcmV0" not in first.stderr and len(first.stderr.splitlines()) < 20

    [advice] = [line for line in first.stderr.splitlines() if "add: --allow" in line]
    flags = shlex.split(advice.partition("add: ")[2])
    second = postern.run("sh", "-c", JOB, allow=['{to: api.test, http: ["GET /docs"]}'],
                         options=[*flags, "--fail-on-deny"])
    assert (second.status, second.stdout, second.denials) == (0, "cloned\n", [])
