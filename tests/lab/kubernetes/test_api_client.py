"""List and watch against a scripted API server. The `status` role is the client."""

import json
import os
import subprocess
import time

import pytest

from kube_server import PATIENCE, KubeServer, make_certificate

GROUP = "/apis/postern.internal/v1alpha1"
POLICIES = f"{GROUP}/egresspolicies"
CLUSTER_POLICIES = f"{GROUP}/clusteregresspolicies"


def policy(name, version, allow="a.test", generation=1, **status):
    return {"metadata": {"namespace": "team", "name": name, "uid": f"uid-{name}",
                         "resourceVersion": version, "generation": generation},
            "spec": {"podSelector": {}, "allow": [allow]}, "status": status}


def status_path(name):
    return f"{GROUP}/namespaces/team/egresspolicies/{name}/status"


def next_status(server, name):
    request = server.next(status_path(name), "PATCH")
    request.answer({})
    assert request.body["metadata"] == {"uid": f"uid-{name}"}
    return request.body["status"]


def patch_count(server, name):
    return sum(request.path == status_path(name) for request in server.everything)


@pytest.fixture
def server(tmp_path):
    server = KubeServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def start(server):
    processes = []

    def start():
        proxies = dict.fromkeys(("https_proxy", "ALL_PROXY"), "http://[::1]:1")
        processes.append(subprocess.Popen([f"{os.environ['POSTERN']}-kubernetes", "status"],
                                          env={**os.environ, **server.environment, **proxies}))

    yield start
    for process in processes:
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_pages_bookmarks_and_status(server, start):
    start()
    first = server.next(POLICIES)
    assert first.query == {"limit": "500"}
    first.list("10", policy("a", "3"), **{"continue": "x+y/="})
    second = server.next(POLICIES)
    assert second.query == {"limit": "500", "continue": "x+y/="}
    second.list("10", policy("b", "4"))

    watch = server.next(POLICIES).start()
    assert 300 <= int(watch.query.pop("timeoutSeconds")) < 600
    assert watch.query == {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": "10"}
    good = next_status(server, "a")
    assert good["conditions"][0]["status"] == "True"
    assert json.loads(good["lastGoodSpec"]) == policy("a", "3")["spec"]

    watch.event("MODIFIED", policy("a", "11", **good))
    watch.event("MODIFIED", policy("b", "12", "b test", 2, **next_status(server, "b")))
    [condition] = next_status(server, "b")["conditions"]
    assert (condition["status"], condition["observedGeneration"]) == ("False", 2)
    assert condition["message"].startswith("spec.allow[0]: 'b test'")
    assert condition["message"].endswith("Generation 1 stays in force.")

    watch.event("BOOKMARK", {"metadata": {"resourceVersion": "99"}})
    time.sleep(1.2)  # a shorter watch counts as a failure
    watch.end()
    assert server.next(POLICIES).query["resourceVersion"] == "99"
    assert patch_count(server, "a") == 1


@pytest.mark.parametrize("fault", ["gone", "gone-event", "cut-event", "garbage"])
def test_a_broken_watch_is_followed_by_a_list(server, start, fault):
    start()
    server.next(POLICIES).list("10")
    watch = server.next(POLICIES)
    gone = {"kind": "Status", "code": 410, "message": "too old resource version"}
    if fault == "gone":
        watch.answer(gone, 410)
    elif fault == "gone-event":
        watch.start().event("ERROR", gone)
    elif fault == "cut-event":
        watch.start().write(json.dumps({"type": "ADDED", "object": policy("half", "11")})[:-1])
        watch.cut()
    else:
        watch.start().write("<html>")
    server.next(POLICIES).list("20", policy("new", "15"))
    assert server.next(POLICIES).query["resourceVersion"] == "20"
    assert next_status(server, "new")
    assert patch_count(server, "half") == 0


def test_a_list_that_is_cut_short_or_expires_is_not_used(server, start):
    start()
    cut = server.next(POLICIES).start()
    cut.write('{"metadata": {"resourceVersion": "9"}, "items": [' + json.dumps(policy("a", "1")))
    cut.end()
    server.next(POLICIES).list("10", policy("a", "1"), **{"continue": "x"})
    server.next(POLICIES).answer({"code": 410}, 410)
    again = server.next(POLICIES)
    assert "continue" not in again.query
    again.list("20", policy("b", "2"))
    assert next_status(server, "b")
    assert patch_count(server, "a") == 0


def test_back_off_retry_after_and_a_new_token(server, start):
    start()
    request = server.next(POLICIES)
    for least in 0.25, 0.5:
        request.answer({}, 500)
        retry = server.next(POLICIES)
        assert retry.time - request.time >= least * 0.9
        request = retry

    request = server.next(CLUSTER_POLICIES)
    assert request.headers["Authorization"] == "Bearer first"
    (server.account / "token").write_text("second")
    refused = time.monotonic()
    request.answer({}, 429, Retry_After=1)
    retry = server.next(CLUSTER_POLICIES)
    assert retry.time - refused >= 0.9
    assert retry.headers["Authorization"] == "Bearer second"


def test_a_status_is_written_again_after_a_401(server, start):
    start()
    server.next(POLICIES).list("10", policy("a", "1"))
    refused = server.next(status_path("a"), "PATCH")
    (server.account / "token").write_text("second")
    refused.answer({}, 401)
    assert server.next(status_path("a"), "PATCH").headers["Authorization"] == "Bearer second"


def test_only_the_entries_of_a_node_that_is_gone_are_removed(server, start):
    start()
    unguarded = {f"team/on-{node}": {"node": node, "reason": "r"} for node in ("there", "gone")}
    server.next(POLICIES).list("10", policy("a", "1", unguarded=unguarded))
    assert "unguarded" not in next_status(server, "a")
    server.next(CLUSTER_POLICIES).list("10")
    server.next(POLICIES).start()
    server.next(CLUSTER_POLICIES).start()
    server.next("/api/v1/nodes/there").answer({})
    server.next("/api/v1/nodes/gone").answer({}, 404)
    assert next_status(server, "a")["unguarded"] == {"team/on-gone": None}


def test_the_token_goes_only_to_a_server_that_the_ca_vouches_for(server, start):
    ca = server.account / "ca.crt"
    right = ca.read_text()
    make_certificate(server.account, "stranger")
    (server.account / "stranger.crt").replace(ca)
    start()
    assert server.failed_handshakes.acquire(timeout=PATIENCE)
    assert not server.everything
    ca.write_text(right)
    assert server.next(POLICIES)
