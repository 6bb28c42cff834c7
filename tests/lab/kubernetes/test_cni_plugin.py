"""The CNI plugin, run as a runtime runs it, against a scripted agent."""

import json
import os
import socketserver
import threading

import pytest

from cni import RESULT, code_of, run_plugin

from lab.system import sh

VERSIONS = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]


class Agent(socketserver.UnixStreamServer):
    """Gives the `replies` in turn, and then {}. None stands for hanging up."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.requests.append(json.loads(self.rfile.readline()))
            reply = self.server.replies.pop(0) if self.server.replies else {}
            if reply is not None:
                self.wfile.write(json.dumps(reply).encode() + b"\n")

    def __init__(self, path):
        super().__init__(str(path), self.Handler)
        self.requests, self.replies = [], []
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()


@pytest.fixture
def agent(tmp_path):
    with Agent(tmp_path / "cni.sock") as server:
        yield server
        server.shutdown()


@pytest.fixture
def plugin(tmp_path):
    return lambda command, **how: run_plugin(tmp_path / "cni.sock", command, **how)


@pytest.mark.parametrize("text", ['{"cniVersion": "0.4.0"}', ""])
def test_version(plugin, text):
    assert json.loads(plugin("VERSION", text=text).stdout) == {
        "cniVersion": "0.4.0" if text else "1.1.0", "supportedVersions": VERSIONS}


@pytest.mark.parametrize("version", VERSIONS)
def test_add_passes_the_result_on(plugin, agent, version):
    result = {**RESULT, "cniVersion": version, "unknown": [1, None, "é"]}
    given = {"dns": {"searches": ["a.test"]}, "cgroupPath": "/kubepods/pod1"}
    done = plugin("ADD", cniVersion=version, prevResult=result, runtimeConfig=given)
    assert done.returncode == 0 and json.loads(done.stdout) == result
    assert agent.requests == [{
        "command": "ADD", "network": "lab", "container": "c1", "ifname": "eth0",
        "namespace": "team", "pod": "a", "uid": "1", "netns_fd": 3, "dns": given["dns"],
        "cgroup": "/kubepods/pod1", "interfaces": RESULT["interfaces"]}]


def test_add_waits_until_the_agent_can_tell(plugin, agent):
    agent.replies += [{"code": 11, "error": "not yet"}, None]
    assert plugin("ADD").returncode == 0
    assert len(agent.requests) == 3


@pytest.mark.parametrize("namespace", ["team", "kube-system"])
def test_a_refusal_holds_in_every_namespace(plugin, agent, namespace):
    agent.replies.append({"code": 100, "error": "no room"})
    done = plugin("ADD", namespace=namespace)
    assert done.returncode and json.loads(done.stdout) == {
        "cniVersion": "1.1.0", "code": 100, "msg": "no room"}


@pytest.mark.parametrize("command, namespace, code", [
    ("ADD", "team", 11), ("ADD", "kube-system", 0), ("CHECK", "team", 11), ("DEL", "team", 0),
    ("GC", "team", 0), ("STATUS", "team", 50)])
def test_with_no_agent(plugin, command, namespace, code):
    assert code_of(plugin(command, namespace=namespace, wait=0.05, valid=[])) == code


def test_a_container_that_is_no_pod_passes(plugin):
    assert json.loads(plugin("ADD", env={"CNI_ARGS": "A=1;;B"}).stdout) == RESULT


@pytest.mark.parametrize("command", ["DEL", "CHECK", "GC", "STATUS"])
def test_only_add_prints_a_result(plugin, agent, command):
    done = plugin(command, valid=None)
    assert (done.returncode, done.stdout, agent.requests[0]["command"]) == (0, "", command)


def test_del_needs_little_and_never_fails(plugin, agent):
    agent.replies.append({"code": 100, "error": "no"})
    assert code_of(plugin("DEL", prevResult=None, env={"CNI_NETNS": "", "CNI_ARGS": ""})) == 0


@pytest.mark.parametrize("command, how, code, words", [
    ("ADD", {"cniVersion": "0.2.0"}, 1, "0.2.0"),
    ("ADD", {"cniVersion": "2.0.0"}, 1, "2.0.0"),
    ("CHECK", {"cniVersion": "0.3.1"}, 1, "0.4.0"),
    ("STATUS", {"cniVersion": "1.0.0"}, 1, "1.1.0"),
    ("MOVE", {}, 4, "CNI_COMMAND"),
    ("ADD", {"env": {"CNI_IFNAME": "", "CNI_NETNS": ""}}, 4, "CNI_IFNAME, CNI_NETNS"),
    ("ADD", {"env": {"CNI_CONTAINERID": "../a"}}, 4, "CNI_CONTAINERID"),
    ("ADD", {"env": {"CNI_ARGS": "K8S_POD_NAME=a"}}, 4, "CNI_ARGS"),
    ("ADD", {"text": "{"}, 6, "JSON"),
    ("ADD", {"text": "[]"}, 6, "JSON"),
    ("ADD", {"prevResult": None}, 7, "prevResult"),
    ("ADD", {"name": None}, 7, "name"),
    ("GC", {}, 7, "valid-attachments")])
def test_bad_input(plugin, agent, command, how, code, words):
    done = plugin(command, **how)
    assert code_of(done) == code and words in json.loads(done.stdout)["msg"]
    assert not agent.requests


def test_the_release_build_needs_no_library():
    folder = os.path.dirname(os.environ["POSTERN"]).removesuffix("/asan")
    assert "NEEDED" not in sh("objdump", "-p", f"{folder}/postern-cni")
