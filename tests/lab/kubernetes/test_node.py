"""The `node` role without a cluster: a scripted API server, and cgroups and veths for pods."""

import fcntl
import itertools
import json
import os
import signal
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from cni import RESULT, code_of, run_plugin
from harness import CRASH
from kube_server import PATIENCE, KubeServer
from workload import CGROUPS

from lab.network import ALLOWED, DENIED
from lab.system import sh, wait_for

GROUP = "/apis/postern.internal/v1alpha1"
PODS, NAMESPACES, POLICIES = "/api/v1/pods", "/api/v1/namespaces", f"{GROUP}/egresspolicies"
LIST = '{"cniVersion":"1.0.0",   "name":"lab","plugins":[{"type":"ptp"}]}'
LOCKDOWN = "postern.internal/lockdown"
RELEASE_DELAY = 0.5


class Cluster(KubeServer):
    """Answers lists and watches by itself, from what a test has `put`."""

    def __init__(self, account):
        super().__init__(account)
        paths = PODS, NAMESPACES, POLICIES, f"{GROUP}/clusteregresspolicies"
        self.objects, self.watches = {path: {} for path in paths}, {path: [] for path in paths}
        self.versions, self.changing = itertools.count(1), threading.Lock()
        self.put(NAMESPACES, {"metadata": {"name": "team", "uid": "n"}})

    def queue(self, method, path):
        class Answerer:
            put = staticmethod(lambda request: self.answer(request, path))
        return Answerer if method == "GET" and path in self.objects else super().queue(method, path)

    def answer(self, request, path):
        with self.changing:
            if "watch" not in request.query:
                return request.list(str(next(self.versions)), *self.objects[path].values())
            self.watches[path].append(request.start())
            for item in self.objects[path].values():
                request.event("MODIFIED", item)

    def put(self, path, item):
        with self.changing:
            item["metadata"]["resourceVersion"] = str(next(self.versions))
            self.objects[path][item["metadata"]["name"]] = item
            for watch in self.watches[path]:
                with suppress(OSError):
                    watch.event("MODIFIED", item)

    def policy(self, **spec):
        self.put(POLICIES, {
            "metadata": {"namespace": "team", "name": "p", "uid": "p",
                         "generation": next(self.versions)},
            "spec": {"podSelector": {"matchLabels": {"app": "agent"}}, **spec}})


class NodePod:
    """One run of the `node` role. Its standard output is a pipe that only `lines` reads."""

    def __init__(self, node, name, flags):
        self.program = f"{os.environ['POSTERN']}-kubernetes"
        self.env = {**os.environ, **node.cluster.environment, **node.postern.env,
                    "NODE_NAME": "n1", "POD_NAMESPACE": "postern", "POD_NAME": name}
        self.log = node.folder / f"{name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [self.program, "node", f"--cni-bin-dir={node.bin}", f"--cni-conf-dir={node.conf}",
                 *flags], env=self.env, stdout=subprocess.PIPE, stderr=log)
        os.set_blocking(self.process.stdout.fileno(), False)
        self._output = b""

    def is_ready(self):
        return not subprocess.run([self.program, "ready"], env=self.env, check=False,
                                  stderr=subprocess.DEVNULL).returncode

    def wait(self):
        wait_for(self.is_ready, "the pod to be ready", PATIENCE)
        return self

    def child(self, word):
        pid = self.process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(OSError):
                if word in Path(f"/proc/{child}/cmdline").read_text().split("\0"):
                    return int(child)
        return None

    def lines(self, **fields):
        self._output += self.process.stdout.read() or b""
        lines = map(json.loads, self._output.split(b"\n")[:-1])
        return [line for line in lines if fields.items() <= line.items()]

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(PATIENCE) == 0
        assert not CRASH.search(self.log.read_text())


class Pod:
    def __init__(self, node, name, labels, annotations):
        self.node, self.name, self.uid = node, name, str(uuid.uuid4())
        self.work = node.workload(f"kubepods/pod{self.uid}")
        self.guest = node.guests.add()
        self.object = {"metadata": {"namespace": "team", "name": name, "uid": self.uid,
                                    "labels": labels, "annotations": annotations}, "spec": {}}

    def publish(self, **metadata):
        self.object["metadata"].update(metadata)
        self.node.cluster.put(PODS, self.object)
        return self

    def cni(self, command, container="c1", netns=None, **keys):
        env = {"CNI_NETNS": netns or str(self.guest.path), "CNI_CONTAINERID": container}
        return code_of(run_plugin(self.node.postern.state / "cni.sock", command, pod=self.name,
                                  uid=self.uid, env=env, **keys))

    def start(self):
        assert self.cni("ADD") == 0
        return self.run()

    def run(self):
        self.box = self.work.probe(netns=self.guest)
        return self

    def sandbox(self):
        found = self.node.postern.json("ls", "--label", f"io.kubernetes.pod.uid={self.uid}")
        return (found["sandboxes"] or [None])[0]

    def links(self):
        return [target["link"] for target in self.sandbox()["targets"] if "link" in target]

    def reach(self):
        return [host for host in (ALLOWED, DENIED) if self.box.tcp(host.v4) == "ok"]

    def wait_to_reach(self, *hosts):
        wait_for(lambda: self.reach() == [*hosts], f"the pod to reach only {hosts}", PATIENCE)


class Node:
    def __init__(self, folder, postern, workload, guests):
        self.folder, self.postern, self.workload, self.guests = folder, postern, workload, guests
        self.bin, self.conf = folder / "bin", folder / "net.d"
        self.bin.mkdir()
        self.conf.mkdir()
        self.list = self.conf / "10-lab.conflist"
        self.list.write_text(LIST)
        self.cluster = Cluster(folder)
        self.cluster.policy(allow=[ALLOWED.v4])
        self.started = []

    def start(self, *flags):
        self.started.append(NodePod(self, f"postern-{len(self.started)}", flags))
        return self.started[-1]

    def pod(self, name="a", app="agent", annotations=None):
        return Pod(self, name, {"app": app}, annotations or {})


@pytest.fixture
def kubepods():
    (CGROUPS / "kubepods").mkdir()
    yield
    (CGROUPS / "kubepods").rmdir()


@pytest.fixture
def node(tmp_path, kubepods, own_postern, workload, guests):
    node = Node(tmp_path, own_postern, workload, guests)
    yield node
    for pod in node.started:
        print(pod.log.read_text())
    for pod in node.started:
        pod.stop()
        pod.process.stdout.close()
    node.cluster.stop()


def test_add_guards_only_selected_pods_and_changes_follow(node):
    serving = node.start().wait()
    chosen, other = node.pod().publish().start(), node.pod("b", "warm").publish().start()
    assert chosen.reach() == [ALLOWED] and chosen.links() == [chosen.guest.device]
    assert other.reach() == [ALLOWED, DENIED] and not other.sandbox()

    os.kill(serving.child("agent"), signal.SIGKILL)
    other.publish(labels={"app": "agent", "tenant": "x"}).wait_to_reach(ALLOWED)
    assert other.links() == [other.guest.device]
    other.publish(labels={"app": "agent", "tenant": "y"}, annotations={LOCKDOWN: "true"})
    other.wait_to_reach()
    line = wait_for(lambda: serving.lines(pod="b", reason="lockdown"), "the denial")[0]
    assert (line["namespace"], line["labels"]["tenant"]) == ("team", "y")
    other.publish(labels={}).wait_to_reach(ALLOWED, DENIED)
    assert not serving.lines(pod="a", notice="reload") and not serving.lines(notice="pod-slipped")

    node.postern.cli("detach", chosen.sandbox()["id"])
    chosen.wait_to_reach(ALLOWED)
    os.kill(serving.child("daemon"), signal.SIGKILL)
    node.cluster.policy(allow=[DENIED.v4])
    chosen.wait_to_reach(DENIED)

    node.list.write_text(LIST)
    wait_for(lambda: "postern-cni" in node.list.read_text(), "the entry to be back", PATIENCE)


def test_a_running_pod_s_author_cannot_keep_it_from_being_guarded(node):
    node.start().wait()
    pod = node.pod(app="warm")
    pod.object["spec"] = {"dnsPolicy": "None", "dnsConfig": {
        "nameservers": ["192.0.2.053"], "searches": ["a." * 127]}}
    pod.publish().start()
    pod.publish(labels={**{f"l{i}": "x" * 63 for i in range(100)}, "app": "agent"})
    pod.wait_to_reach(ALLOWED)
    assert "l0" in pod.sandbox()["labels"]


def test_a_terminating_pod_keeps_its_last_policy(node):
    node.start().wait()
    ending, other = node.pod().publish().start(), node.pod("b").publish().start()
    ending.publish(labels={}, deletionTimestamp="2027-01-01T00:00:00Z")
    other.publish(labels={}).wait_to_reach(ALLOWED, DENIED)
    assert ending.reach() == [ALLOWED]


def test_a_pod_in_a_terminating_namespace_keeps_its_last_policy(node):
    node.start().wait()
    pod = node.pod().publish().start()
    team = {"name": "team", "uid": "n"}
    ending = {**team, "deletionTimestamp": "2027-01-01T00:00:00Z"}
    node.cluster.put(NAMESPACES, {"metadata": ending})
    node.cluster.policy(podSelector={"matchLabels": {"app": "other"}})
    time.sleep(2 * RELEASE_DELAY)
    assert pod.reach() == [ALLOWED]

    began = time.monotonic()
    node.cluster.put(NAMESPACES, {"metadata": team})
    pod.wait_to_reach(ALLOWED, DENIED)
    assert time.monotonic() - began >= RELEASE_DELAY


def test_no_pod_is_opened_while_a_watch_is_behind(node):
    serving = node.start().wait()
    pod, other = node.pod().publish().start(), node.pod("b").publish().start()
    answer = node.cluster.answer
    node.cluster.answer = lambda request, path: request.answer({}, 503)
    node.cluster.watches[POLICIES].pop().event("ERROR", {"code": 500, "message": "broken"})
    wait_for(lambda: "broken" in serving.log.read_text(), "the watch to fail", PATIENCE)
    pod.publish(labels={})
    other.publish(annotations={LOCKDOWN: "true"}).wait_to_reach()
    assert pod.reach() == [ALLOWED]
    node.cluster.answer = answer
    pod.wait_to_reach(ALLOWED, DENIED)


def test_a_pod_s_network_is_made_anew_in_the_same_sandbox(node):
    node.start().wait()
    pod = node.pod(annotations={LOCKDOWN: "true"}).publish()
    assert pod.cni("ADD") == 0
    first = pod.sandbox()
    assert first["state"] == "lockdown"
    assert (pod.cni("ADD"), pod.cni("CHECK"), pod.cni("DEL"), pod.cni("DEL")) == (0, 0, 0, 0)
    node.guests.remove_device(pod.guest.device)
    pod.guest = node.guests.add()
    result = {**RESULT, "interfaces": [{"name": "lo"}, {"name": pod.guest.device}]}
    assert pod.cni("ADD", "c2", netns="/nowhere", prevResult=result) == 0
    assert pod.links() == [pod.guest.device]
    assert pod.cni("GC", valid=[]) == 0
    assert pod.sandbox()["id"] == first["id"] and pod.run().reach() == []


@pytest.mark.parametrize("news", ["an address", "a new agent", "none"])
def test_a_network_that_is_made_anew_without_the_plugin_is_caught(node, news):
    serving = node.start().wait()
    pod = node.pod().publish().start()
    node.guests.remove_device(pod.guest.device)
    pod.guest = node.guests.add()
    pod.run()
    if news == "an address":
        pod.object["status"] = {"podIP": "192.0.2.9"}
        pod.publish()
    elif news == "a new agent":
        os.kill(serving.child("agent"), signal.SIGKILL)
    line = wait_for(lambda: serving.lines(notice="pod-slipped"), "the report", PATIENCE)[0]
    assert "made anew" in line["message"]
    assert pod.links() == [pod.guest.device] and pod.reach() == [ALLOWED]


def test_add_asks_once_about_a_pod_that_the_watch_has_not_brought(node):
    node.start().wait()
    node.pod(app="earlier").publish()
    pod, path = node.pod(), "/api/v1/namespaces/team/pods"
    with ThreadPoolExecutor() as pool:
        added = pool.submit(pod.start)
        request = node.cluster.next(path)
        assert request.query == {"fieldSelector": "metadata.name=a,spec.nodeName=n1"}
        request.list("1", pod.object)
        assert added.result().reach() == [ALLOWED]
    unknown = node.pod("c")
    assert unknown.cni("ADD", "c3", wait=0.2) == 11
    node.cluster.next(path).list("1")
    assert sum(request.path.startswith(path) for request in node.cluster.everything) == 2


def test_a_pod_from_before_the_install_is_caught_and_removal_leaves_nothing(node):
    pod = node.pod().publish().run()
    assert pod.reach() == [ALLOWED, DENIED]
    serving = node.start().wait()
    wait_for(lambda: serving.lines(notice="pod-slipped", pod="a"), "the report", PATIENCE)
    assert pod.reach() == [ALLOWED] and pod.links() == [pod.guest.device]

    remover = node.start("--remove").wait()
    assert pod.reach() == [ALLOWED, DENIED]
    for each in serving, remover:
        each.process.terminate()
        assert each.process.wait(PATIENCE) == 0
    assert node.list.read_text() == LIST
    assert [*node.conf.iterdir(), *node.bin.iterdir()] == [node.list]
    assert not node.postern.state.exists()


def test_a_pod_that_starts_late_and_unannounced_is_still_caught(node):
    serving = node.start().wait()
    pod = node.pod().publish()
    time.sleep(1.5)  # until the search has begun to slow down
    pod.run().wait_to_reach(ALLOWED)
    wait_for(lambda: serving.lines(notice="pod-slipped"), "the report", PATIENCE)


def test_pods_take_turns_and_tell_each_denial_once(node):
    old = node.start().wait()
    pod = node.pod().publish().start()
    ports = itertools.count(1000)

    def deny(serving):
        port = next(ports)
        assert pod.box.tcp(DENIED.v4, port) == "EPERM"
        wait_for(lambda: serving.lines(port=port), "the denial", PATIENCE)

    deny(old)
    broken = node.start("--metrics=nonsense")
    wait_for(lambda: "stops serving" in broken.log.read_text(), "it to give way", PATIENCE)
    deny(old)
    assert not broken.is_ready()
    broken.process.terminate()

    rolled_back = node.start().wait()
    deny(rolled_back)
    assert old.is_ready() and not old.child("daemon")
    rolled_back.process.terminate()
    assert rolled_back.process.wait(PATIENCE) == 0
    deny(old)

    old.process.terminate()
    deny(old)
    new = node.start().wait()
    assert old.process.wait(PATIENCE) == 0
    deny(new)
    told = [line["port"] for each in node.started for line in each.lines(verdict="deny")]
    assert sorted(told) == [*range(1000, next(ports))]


def test_a_failed_change_is_reported_and_retried(node):
    serving = node.start().wait()
    pod = node.pod().publish().start()
    sh("mount", "--bind", "--read-only", node.postern.state, node.postern.state)
    try:
        node.cluster.policy(allow=[DENIED.v4])
        wait_for(lambda: serving.lines(notice="pod-change-failed", pod="a"), "the report", PATIENCE)
        assert pod.reach() == [ALLOWED]
    finally:
        sh("umount", "--lazy", node.postern.state)
    pod.wait_to_reach(DENIED)


def test_a_rule_that_the_daemon_refuses_holds_off_no_cluster_policy(node):
    serving = node.start().wait()
    pod, warm = node.pod().publish().start(), node.pod("b", "warm").publish().start()
    (node.postern.state / "ca").write_text("in the way of the CA's folder")
    node.cluster.policy(allow=[ALLOWED.v4, {"to": "api.example.test", "http": ["GET /"]}])
    node.cluster.put(f"{GROUP}/clusteregresspolicies", {
        "metadata": {"name": "c", "uid": "c", "generation": 1},
        "spec": {"namespaceSelector": {}, "allow": [DENIED.v4], "deny": [ALLOWED.v4]}})
    warm.publish(labels={"app": "agent"})
    for each in pod, warm:
        each.wait_to_reach(DENIED)
    line = wait_for(lambda: serving.lines(notice="pod-change-failed"), "the report", PATIENCE)[0]
    assert "only the cluster's allow anything" in line["message"]


def test_a_blocked_output_stalls_no_pod_and_loses_no_line(node):
    serving = node.start().wait()
    fcntl.fcntl(serving.process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    pod = node.pod().publish().start()
    for port in range(1000, 1030):
        assert pod.box.tcp(DENIED.v4, port) == "EPERM"
    pod.work.name = pod.sandbox()["name"]
    pod.work.wait_for_event(port=1029)
    assert node.pod("b").publish().start().reach() == [ALLOWED]
    wait_for(lambda: len(serving.lines(pod="a", verdict="deny")) == 30, "every line", PATIENCE)


@pytest.mark.parametrize("words", ["nod", "node --wait=1s", "node --linger", "uninstall", "ready x",
                                   "node --cluster-dns=a.test"])
def test_bad_usage(words):
    done = subprocess.run([f"{os.environ['POSTERN']}-kubernetes", *words.split()], check=False,
                          capture_output=True, text=True)
    assert done.returncode == 2 and "--help" in done.stderr


def test_the_help_fits_a_terminal():
    assert max(map(len, sh(f"{os.environ['POSTERN']}-kubernetes", "--help").split("\n"))) <= 80
