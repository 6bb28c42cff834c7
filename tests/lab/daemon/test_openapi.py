"""Holds docs/openapi.yaml against the daemon: its routes, what they take, and what they give."""

import http.client
import json
import re
import socket
from contextlib import closing
from urllib.parse import urlencode

import pytest
import yaml
from jsonschema import Draft202012Validator

from lab.network import ALLOWED, DENIED
from lab.system import wait_for
from lab.world import CHECKOUT
from service import Daemon

METHODS = ["get", "put", "post", "delete"]
ALL, ONE = "/v1/sandboxes", "/v1/sandboxes/{sandbox}"


def expanded(node):
    """With each reference replaced by what it names. No schema is recursive."""
    if isinstance(node, list):
        return [expanded(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, components, kind, name = node["$ref"].split("/")
        return expanded(SOURCE[components][kind][name])
    return {key: expanded(value) for key, value in node.items()}


def closed(schema):
    """A client must bear with a field that is not described, but this daemon may send none."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {**({"additionalProperties": False} if schema.get("type") == "object" else {}),
            **{key: closed(value) for key, value in schema.items()}}


def validator(schema):
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


SOURCE = yaml.safe_load((CHECKOUT / "docs/openapi.yaml").read_text())
PATHS = expanded(SOURCE["paths"])
OPERATIONS = {(method, path): item[method] for path, item in PATHS.items()
              for method in METHODS if method in item}


def query_of(method, path):
    parameters = PATHS[path].get("parameters", []) + OPERATIONS[method, path].get("parameters", [])
    return {each["name"]: each for each in parameters if each["in"] == "query"}


def body_of(method, path):
    content = OPERATIONS[method, path].get("requestBody", {}).get("content")
    return content["application/json"]["schema"] if content else {"type": "object"}


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


class Client:
    """Validates each request and its reply, and notes which responses it has seen."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.seen = set()

    def send(self, method, path, body=None, name="job", **query):
        described = query_of(method, path)
        assert {key for key in described if described[key].get("required")} <= query.keys()
        for key, value in query.items():
            validator(described[key]["schema"]).validate(value)
        validator(body_of(method, path)).validate(body or {})

        words = {key: json.dumps(value) if value is True else value for key, value in query.items()}
        connection = http.client.HTTPConnection("postern")
        connection.sock = self.daemon.connect()
        connection.request(method.upper(),
                           f"{path.format(sandbox=name)}?{urlencode(words, doseq=True)}",
                           body and json.dumps(body))
        return connection

    def receive(self, connection, status, method, path):
        with closing(connection):
            reply = connection.getresponse()
            text = reply.read().decode()
        assert reply.status == status, text
        listed = "default" if status == 400 else str(status)
        self.seen.add((method, path, listed))
        kind = reply.headers.get_content_type()
        schema = OPERATIONS[method, path]["responses"][listed]["content"][kind]["schema"]
        values = [text] if kind == "text/plain" else list(map(json.loads, text.splitlines()))
        for value in values:
            validator(closed(schema)).validate(value)
        return values if kind == "application/x-ndjson" else values[0]

    def __call__(self, status, method, path, *body, **more):
        return self.receive(self.send(method, path, *body, **more), status, method, path)


def test_the_routes_are_those_of_the_daemon_and_the_manual(daemon):
    table = re.findall(r'\{ EVHTTP_REQ_(\w+), "(.*?)"',
                       (CHECKOUT / "user/daemon/api.c").read_text())
    manual = re.findall(r"^\| `([A-Z]+) (/\S+)`", (CHECKOUT / "docs/api.md").read_text(), re.M)
    for routes in table, manual:
        assert {(method.lower(), re.sub(r"\*|N", "{sandbox}", path))
                for method, path in routes} == OPERATIONS.keys()
    for path in PATHS:
        for method in METHODS:
            status, _ = daemon.request(method.upper(), path.format(sandbox="job") + "?no=such")
            assert status == (400 if (method, path) in OPERATIONS else 405), (method, path)
    assert SOURCE["info"]["version"] == daemon.call("GET", "/status")["version"]


def objects_in(schema, wrap=lambda value: value):
    """Each object with fixed keys, and a function that makes a body around a value of it."""
    if "items" in schema:
        yield from objects_in(schema["items"], lambda value: wrap([value]))
    elif "properties" in schema:
        yield schema, wrap
        sound = {key: SAMPLES[key] for key in schema.get("required", [])}
        for key, inner in schema["properties"].items():
            yield from objects_in(inner, lambda value, key=key: wrap({**sound, key: value}))


SAMPLES = {"domain": "cluster.local", "namespace": "team",
           "entry": "a.test", "for": 1, "text": "", "fd": 0, "uid": 0, "gid": 0,
           "last_read_only": 0, "last_component": 0}


def test_each_route_takes_just_what_is_described(daemon):
    """A refusal lists the parameters or keys that the daemon knows there."""
    def refusal(method, path, body=None):
        status, text = daemon.request(method.upper(), path.format(sandbox="job"), body)
        assert status == 400, (method, path, body, text)
        return json.loads(text)["error"]

    def known(*request):
        return set(re.split(", | and ", refusal(*request).split(" takes ")[1])) - {"none"}

    for method, path in OPERATIONS:
        assert known(method, f"{path}?colour=red") == query_of(method, path).keys()
        assert known(method, path, {"colour": 1}) == body_of(method, path).get(
            "properties", {}).keys()
        for schema, wrap in objects_in(body_of(method, path)):
            assert known(method, path, wrap({"colour": 1})) == schema["properties"].keys()
            sound = {key: SAMPLES[key] for key in schema.get("required", [])}
            for key in sound:
                lacking = {other: sound[other] for other in sound if other != key}
                assert f'{key}" is missing' in refusal(method, path, wrap(lacking))
            for key, inner in schema["properties"].items():
                for value in "1", 1, True, [], {}:
                    if any(error.validator == "type" and not error.path
                           for error in Draft202012Validator(inner).iter_errors(value)):
                        assert f'{key}" must be' in refusal(method, path,
                                                            wrap({**sound, key: value}))


def test_every_described_reply_is_given_and_fits_its_schema(daemon, workload, guests, tmp_path):
    api, work, other, guest = Client(daemon), workload(), workload(), workload(guest=guests.add())
    (file := tmp_path / "policy.yaml").write_text("{allow: ['allowed.test:7'], max_sent: 1GiB}")
    team = ["team=a"]
    request = {"targets": [{"cgroup": str(work.path)}], "labels": {"team": "a"}, "watch": True,
               "timeout": "1h", "fresh": True, "engine": {"hosts": {"db.test": [ALLOWED.v4]}},
               "policy": {"files": [str(file)], "documents": [{"name": "d", "text": "b.test"}],
                          "use": ["python"], "allow": ["db.test"], "deny": ["c.test"]}}
    nowhere = {"targets": [{"cgroup": "/no/such"}]}

    api(201, "put", ONE, request)
    api(200, "put", ONE, request)
    api(409, "put", ONE, {**request, "timeout": 5})
    api(404, "put", ONE, nowhere, name="nobody")
    api(201, "post", ALL, {"targets": [{"pid": other.probe().process.pid}], "like": "job",
                           "labels": {"team": "a"}, "name": "like", "job": {"gaps": ["a gap"]}})
    api(409, "post", ALL, request)
    api(404, "post", ALL, nowhere)
    guest.attach()
    daemon.postern.sandbox(options=["--audit"])

    events = api.send("get", "/v1/events", sandbox="job", all=True, label=team)
    events.sock.recv(1, socket.MSG_PEEK)  # waits until the stream is open
    box = work.probe()
    assert (box.tcp("allowed.test"), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    api(200, "post", f"{ONE}/grant", {"entry": "d.test", "for": 60, "private": True, "reason": "x"})
    api(409, "post", f"{ONE}/grant", {"entry": "c.test", "for": "1m"})
    assert api(200, "get", ONE)["learned"]
    for destination in "allowed.test:7", f"{DENIED.v4}:7":
        api(200, "get", f"{ONE}/explain", destination=destination)
    api(200, "get", f"{ONE}/explain", destination="db.test", resolves_to=ALLOWED.v4)
    api(200, "post", f"{ONE}/revoke", {"entry": "d.test"})
    api(200, "post", f"{ONE}/approve", {"entry": "f.test", "save": True})
    api(200, "post", f"{ONE}/refuse", {"entry": "g.test"})
    asker = daemon.postern.sandbox(options=["--ask", "--name=asker"])
    asker.eval("held = socket.create_connection(('h.test', 7)); held.send(b'x')")
    wait_for(lambda: api(200, "get", "/v1/pending", sandbox="asker")["requests"], "a request")
    asker.finish()
    api(404, "get", "/v1/pending", sandbox="nobody", label=team)
    api(200, "post", f"{ONE}/scan")
    assert api(200, "post", f"{ONE}/reload", {
        "policy": {"allow": ["e.test"], "secrets": ["KEY=e.test"]}, "secrets": {"KEY": "1"},
        "read_as": {"uid": 1, "gid": 1, "groups": [2]}})["warnings"]
    assert api(200, "get", ONE)["secrets"]
    file.unlink()
    assert api(200, "post", "/v1/reload", label=team)["failed"] == 1
    for method in "post", "delete":
        api(200, method, f"{ONE}/lockdown")
        api(200, method, "/v1/lockdown", label=team)
    assert len(api(200, "get", ALL, cursor=api(200, "get", ALL, limit=1)["next"])["sandboxes"]) == 3
    api(200, "get", "/v1/status")
    api(200, "get", "/v1/ca")
    assert api(200, "get", "/v1/history", sandbox="job", since="1h", limit=2)["next"]
    api(200, "get", "/metrics")
    api(200, "delete", ONE)
    assert {event["verdict"] for event in api.receive(events, 200, "get", "/v1/events")} >= {
        "notice", "allow", "deny"}

    orphan = work.attach()["id"]
    next(daemon.postern.state.glob(f"sandbox-{orphan}-*.json")).unlink()
    daemon.kill()
    daemon.start()
    assert api(200, "get", ALL)["sandboxes"][0] == api(200, "get", ONE, name=orphan)

    api(404, "get", "/v1/events", sandbox="job")
    for method, path in OPERATIONS:
        if path.startswith(ONE) and method != "put":
            body = {key: SAMPLES[key] for key in body_of(method, path).get("required", [])}
            query = dict.fromkeys(query_of(method, path), "a.test")
            api(404, method, path, body, **query)
            if path != ONE:
                api(409, method, path, body, name=orphan, **query)
        refused = http.client.HTTPConnection("postern")
        refused.sock = daemon.connect()
        refused.request(method.upper(), path.format(sandbox="like") + "?colour=red")
        api.receive(refused, 400, method, path)
    assert api.seen == {(*route, status) for route, operation in OPERATIONS.items()
                        for status in operation["responses"]}
