"""Real Docker and Podman, with their default capabilities: `attach --container`, `oci-runtime` and
`oci-hook`."""

import json
import select
import shlex
import shutil
import socket
from pathlib import Path

import pytest
import yaml

from engines import IMAGE, SHARED, from_outside, write
from harness import PROBE, PYTHON, Sandbox, distinct, pick, total
from lab.api import TOKEN
from lab.network import ALLOWED, CDN, DENIED, PRIVATE
from lab.system import wait_for
from service import Daemon

STREAM = int(socket.SOCK_STREAM)

# Sends one UDP datagram to the gateway, from a packet socket.
FRAME = """
    def frame(address, text):
        route = [line.split() for line in open("/proc/net/route") if "\\t00000000\\t" in line][0]
        gateway = socket.inet_ntoa(struct.pack("<I", int(route[2], 16)))
        mac = [line.split()[3] for line in open("/proc/net/arp") if line.split()[0] == gateway][0]
        own = socket.gethostbyname(socket.gethostname())
        body = struct.pack("!4H", 40000, 7, 8 + len(text), 0) + text.encode()
        head = struct.pack("!BxH4xBB2x4s4s", 0x45, 20 + len(body), 64, 17,
                           socket.inet_aton(own), socket.inet_aton(address))
        check = -sum(struct.unpack("!10H", head)) % 0xFFFF
        with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sock:
            sock.sendto(head[:10] + struct.pack("!H", check) + head[12:] + body,
                        (route[0], 0x0800, 0, 0, bytes.fromhex(mac.replace(":", ""))))
    """

# Asks for a name at a port of Docker's resolver, and gives the number of answers.
ASK = """
    def ask(name, port):
        labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
        with connect("127.0.0.11", port, socket.SOCK_DGRAM) as sock:
            sock.send(struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + b"\\0\\0\\1\\0\\1")
            return sock.recv(512)[7]

    def resolver_ports(proto):
        return [int(line.split()[1][9:], 16) for line in open(f"/proc/net/{proto}")
                if line.split()[1].startswith("0B00007F")]
    """


def veths(postern, box):
    return [target["link"] for target in postern.json("status", box.name)["targets"]
            if target.get("kind") == "veth"]


def names(postern):
    return [sandbox["name"] for sandbox in postern.json("ls")["sandboxes"]]


def denials_at_end(postern, box):
    box.finish()
    wait_for(lambda: postern.logged(sandbox=box.name, notice="detach"), "the sandbox to end")
    return postern.logged(sandbox=box.name, verdict="deny")


def test_a_container_is_guarded_and_each_denial_is_reported_once(engine, postern, wire, web):
    engine.allow("allowed.test", ALLOWED.v4)
    box = engine.probe()
    status = postern.json("status", box.name)
    assert (status["coverage"], status["gaps"]) == ("full", [])
    assert status["labels"]["container"] == engine.inspect(box.name)["Id"]
    assert status["labels"]["image"].startswith(IMAGE)
    [veth] = veths(postern, box)
    assert Path("/sys/class/net", veth, "master").exists()

    assert (box.tcp(ALLOWED.v4), box.udp(ALLOWED.v4)) == ("ok", "ok")
    assert (box.tcp(DENIED.v4), box.udp(DENIED.v4)) == ("EPERM", "EPERM")
    assert ALLOWED.v4 in box.resolve("allowed.test")
    assert box.resolve("denied.test.", int(socket.AF_INET)) == "EAI_NONAME"
    assert wire.packets(DENIED.v4) == []
    denials = denials_at_end(postern, box)
    assert sorted(pick(denials, "proto", "count")) == [("dns", 1), ("tcp", 1), ("udp", 1)]


def test_the_name_is_checked(either, postern, wire):
    either.allow("allowed.test")
    box = either.probe()
    box.eval("""
        def get(host):
            with connect(socket.gethostbyname("allowed.test"), 80) as sock:
                sock.send(f"GET / HTTP/1.0\\r\\nHost: {host}\\r\\n\\r\\n".encode())
                return sock.recv(12).decode()
        """)
    assert box.get("allowed.test") == "HTTP/1.1 200"
    assert box.get("neighbour.test") in ("ECONNABORTED", "ECONNRESET")
    assert not wire.carried(b"neighbour.test")
    assert pick(denials_at_end(postern, box), "reason", "count") == [("name-mismatch", 1)]


def test_a_packet_socket_gets_nothing_out(engine, postern, wire):
    engine.allow(f"{ALLOWED.v4}:7")
    # Docker grants this by default, and Podman no longer does.
    options = ["--cap-add=NET_RAW"] if engine.command == "podman" else []
    free, box = engine.probe(*options, guarded=False), engine.probe(*options)
    for each, text in (free, "unguarded"), (box, "guarded"):
        each.eval(FRAME)
        assert each.tcp(ALLOWED.v4) == "ok"
        assert each.frame(DENIED.v4, text) is None
        assert each.tcp(ALLOWED.v4) == "ok"
    wait_for(lambda: wire.packets(DENIED.v4), "the unguarded frame")
    denials = denials_at_end(postern, box)
    assert pick(denials, "addr", "count") == [(DENIED.v4, 1)]
    assert [packet.payload for packet in wire.packets(DENIED.v4, proto="udp")] == [b"unguarded"]


def test_published_ports_answer_with_an_empty_policy(either, postern, far):
    box = either.probe("--publish=8007:7", "--publish=8007:7/udp")
    assert (box.listen("0.0.0.0", STREAM, 7), box.listen_udp("0.0.0.0", 7)) == (7, 7)
    assert from_outside(far, 8007, socket.SOCK_STREAM) == b"hello"
    assert from_outside(far, 8007, socket.SOCK_DGRAM) == b"hello"
    assert box.tcp(ALLOWED.v4, 80) == "EPERM"
    assert distinct(denials_at_end(postern, box), "addr") == {(ALLOWED.v4,)}


SERVICES = {"allow": ["db:5432", "extra.test:7", "allowed.test:7"]}


@pytest.mark.parametrize("how", ["at-start", "attach"])
def test_names_that_the_engine_serves(either, how, postern, wire, resolver):
    server = either.probe("--network=backend", "--network-alias=db", "--network-alias=cache",
                          guarded=False)
    for port in 5432, 6379:
        server.listen("0.0.0.0", STREAM, port)
    write(either.policy, SERVICES)
    box = either.probe("--network=backend", "--add-host=extra.test:203.0.113.77",
                       f"--add-host=other.test:{DENIED.v4}", guarded=how == "at-start")
    if how == "attach":
        postern.attach("--container", box.name, policy=either.policy)

    assert box.tcp("db", 5432) == "ok"
    assert box.tcp("db", 6379) == "EPERM"
    assert box.resolve("cache") == "EAI_NONAME"
    assert (box.tcp("extra.test"), box.tcp("allowed.test")) == ("ok", "ok")
    assert box.tcp("other.test") == "EPERM"
    assert box.resolve("denied.test") == "EAI_NONAME"
    assert wire.packets(DENIED.v4) == []
    assert not [name for name in resolver.names() if "denied" in name or "cache" in name]


def test_local_and_short_names_go_by_the_engines_search_list(either, postern, resolver, fresh_name):
    zone = fresh_name("corp.test")
    resolver.add(f"wiki.{zone}", ALLOWED.v4)
    either.allow("wiki", "www")
    box = either.probe(f"--dns-search={zone}")
    box.eval("import http.client; page = http.client.HTTPConnection('wiki')")
    assert box.eval("page.request('GET', '/'); page.getresponse().status") == 200
    port = box.listen("0.0.0.0")  # Podman copies the host's name from its hosts file
    assert [box.tcp(name, port) for name in ("app.localhost", socket.gethostname())] == ["ok"] * 2

    box.eval("print('search cdn.test', file=open('/etc/resolv.conf', 'a'), flush=True)")
    assert box.resolve("www.cdn.test.") == "EAI_NONAME"
    assert {event["name"] for event in denials_at_end(postern, box)} == {"www.cdn.test"}
    again = either.follow("start", "--attach", "--interactive", box.name)
    assert again.resolve("www.cdn.test.") == "EAI_NONAME"
    assert resolver.names() <= {"wiki", f"wiki.{zone}"}


def test_compose_and_every_port_of_dockers_resolver(docker, postern, resolver, tmp_path):
    write(docker.policy, SERVICES)
    service = {"image": IMAGE, "command": ["sleep", "300"], "stop_signal": "SIGKILL",
               "volumes": ["/usr:/usr:ro", f"{PROBE[-1]}:{PROBE[-1]}:ro"]}
    file = write(tmp_path / "compose.json", {"services": {
        "db": {**service, "container_name": "store"},
        "agent": {**service, "container_name": "agent", "runtime": "postern"}}})
    docker.compose("--file", file, "--project-name", "shop", "up", "--detach")
    server, box = (docker.follow("exec", "-i", name, *PROBE) for name in ("store", "agent"))
    server.listen("0.0.0.0", STREAM, 5432)
    assert box.tcp("db", 5432) == "ok"

    server.eval(ASK)
    box.eval(ASK)
    assert server.ask("v4.test", *server.resolver_ports("udp")) == 1
    assert (box.ask("db", 53), box.ask("store", 53), box.ask("denied.test", 53)) == (1, 0, 0)
    assert [box.ask("denied.test", port) for port in box.resolver_ports("udp")] in (["EPERM"], [0])
    assert [box.tcp("127.0.0.11", port) for port in box.resolver_ports("tcp")] == ["ECONNABORTED"]
    assert "denied.test" not in resolver.names()
    assert postern.json("status", "agent")["coverage"] == "full"


def test_host_gateway_is_the_bridge(docker):
    docker.allow("gate:7070")
    box = docker.probe("--add-host=gate:host-gateway")
    with socket.create_server((docker.gateway, 7070)):
        assert box.eval("connect('gate', 7070).getpeername()[0]") == docker.gateway
        assert box.tcp("gate", 7071) == "EPERM"


def test_what_an_earlier_life_wrote_chooses_nothing(either, postern, wire, resolver):
    either.allow("allowed.test:7")
    box = either.probe()
    box.eval(f"""
        print("{DENIED.v4} allowed.test", file=open("/etc/hosts", "a"), flush=True)
        print("nameserver {DENIED.v4}", file=open("/etc/resolv.conf", "w"), flush=True)
        """)
    assert box.tcp("allowed.test") == "EPERM"
    box.finish()
    either.settle()
    again = either.follow("start", "--attach", "--interactive", box.name)
    assert again.tcp(DENIED.v4) == "EPERM"
    assert again.tcp("allowed.test") == "ok"
    assert wire.packets(DENIED.v4) == []


def test_a_network_that_is_connected_later_is_guarded(either, postern):
    server = either.probe("--network=backend", guarded=False)
    for port in 5432, 6379:
        server.listen("0.0.0.0", STREAM, port)
    address = either.address(server.name, "backend")
    either.allow(f"{address}:5432")
    box = either.probe()
    either("network", "connect", "backend", box.name)
    wait_for(lambda: postern.logged(sandbox=box.name, notice="link"), "the new veth's notice")
    assert len(veths(postern, box)) == 2
    assert postern.json("status", box.name)["coverage"] == "full"
    assert (box.tcp(address, 5432), box.tcp(address, 6379)) == ("ok", "EPERM")


@pytest.mark.parametrize("wrapped", [False, True], ids=["hook", "runtime"])
def test_podman_makes_the_veth_after_create_for_a_user_namespace(wrapped, podman, postern):
    podman.wrapped = wrapped
    podman.allow(ALLOWED.v4)
    # Podman 4.3 sometimes fails to unmount such a container's /dev/shm, so it gets none.
    box = podman.probe("--uidmap=0:100000:65536", "--ipc=none", "--cap-add=NET_RAW")
    wait_for(lambda: postern.logged(sandbox=box.name, notice="link"), "the new veth's notice")
    assert len(veths(postern, box)) == 1
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")


def test_restarts_are_never_unguarded_nor_wrongly_denied(engine, postern, client, wire):
    """The engine's own restart policy. test_oci.py has many more, with the runtime alone."""
    lives = 12 if engine.command == "docker" else 3
    engine.allow(f"{ALLOWED.v4}:7")
    first = f"{client('first.c')} {ALLOWED.v4} {DENIED.v4}"
    engine(*engine.run_words("--detach", "--name=phoenix", "--restart=on-failure:2"),
           "sh", "-c", f"{first}; echo >>/lives; [ $(busybox wc -l </lives) -ge 3 ]")
    wait_for(lambda: postern.logged(sandbox="phoenix", notice="detach")[2:], "three lives", 60)
    engine("wait", "phoenix")
    for _ in range(lives - 3):
        engine.settle()
        engine("start", "--attach", "phoenix")
    assert engine("logs", "phoenix").splitlines() == ["ok EPERM"] * lives
    assert wire.packets(DENIED.v4) == []
    assert total(postern.logged(sandbox="phoenix", verdict="deny")) == lives
    wait_for(lambda: "phoenix" not in names(postern), "the last sandbox to end")


def test_a_bad_policy_refuses_the_start(engine, postern, client, wire):
    write(engine.policy, "alow: [allowed.test]\n")
    done = engine.attempt(*engine.run_words("--name=doomed"), client("first.c"), *[ALLOWED.v4] * 2)
    assert done.returncode >= 125 and done.stdout == ""
    assert "policy.yaml:1" in done.stderr and "alow" in done.stderr
    assert wire.packets(ALLOWED.v4) == []
    assert not engine.inspect("doomed")["State"]["Running"]
    assert "doomed" not in names(postern)


def test_the_annotation_picks_the_policy(podman, postern):
    podman.allow(f"{DENIED.v4}:7")
    write("/etc/postern/policies/build.yaml", {"allow": [f"{ALLOWED.v4}:7"]})
    box = podman.probe("--annotation=postern.policy=build")
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert postern.json("status", box.name)["labels"]["policy"] == "build"


def test_attach_to_a_running_container(either, postern, wire):
    box = either.probe(guarded=False)
    assert box.tcp(DENIED.v4) == "ok"
    sandbox = postern.attach("--label", "team=a", "--container", box.name,
                             allow=[f"{ALLOWED.v4}:7"])
    assert (sandbox["name"], sandbox["coverage"]) == (box.name, "full")
    assert sandbox["labels"].keys() == {"team", "container", "image"}
    assert len(veths(postern, box)) == 1
    wire.clear()
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert [packet for packet in wire.packets(DENIED.v4) if packet.is_syn] == []


def test_the_api_takes_a_container_as_a_target(either, postern):
    box, api = either.probe(f"--add-host=extra.test:{ALLOWED.v4}", guarded=False), Daemon(postern)
    request = {"targets": [{"container": box.name}], "labels": {"team": "a"},
               "policy": {"allow": ["extra.test:7"]}}
    assert box.tcp(DENIED.v4) == "ok"
    made = api.call("PUT", "/sandboxes/job", request)
    assert made["labels"].keys() == {"team", "container", "image"}
    assert (box.tcp("extra.test"), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert api.call("PUT", "/sandboxes/job", request)["id"] == made["id"]
    api.detach("job")
    assert api.call("POST", "/sandboxes", request)["name"] == box.name

    # The same words now mean another container, which that sandbox does not guard.
    path = f"/v1/sandboxes/{box.name}"
    api.detach(box.name)
    assert api.request("PUT", path, request)[0] == 201
    either("rename", box.name, "earlier")
    either("rename", either.probe(guarded=False).name, box.name)
    assert api.request("PUT", path, request)[0] == 409
    for name, status in ("nobody", 404), ("lxc:a", 400):
        assert api.request("POST", "/v1/sandboxes", {"targets": [{"container": name}]})[0] == status


def test_attach_needs_one_running_container(docker, podman, postern):
    def refusal(name, status=1):
        result = postern.cli("attach", f"--container={name}")
        assert result.status == status
        return result.stderr

    for each in docker, podman:
        each("create", "--name=twin", IMAGE, "true")
    assert "write docker:twin or podman:twin" in refusal("twin")
    assert "twin is not running" in refusal("docker:twin")
    assert "cannot find the container '--help'" in refusal("--help")
    assert "is not NAME" in refusal("lxc:twin", status=2)


# The examples of the README and the recipes

AGENT = {"IMAGE": shlex.join(["-i", *(f"--volume={path}:{path}:ro" for path in SHARED), IMAGE,
                              *PROBE])}


def assert_guarded(box, wire):
    wire.clear()
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4)) == ("ok", "EPERM")
    assert wire.packets(DENIED.v4) == []


def start_agent(page, beginning, **how):
    box = page.start(beginning, fill=AGENT, kind=Sandbox, **how)
    assert box.readline() == "ready"
    return box


def remove_agent(engine, postern, box):
    box.finish()
    engine.clear()
    wait_for(lambda: "agent" not in names(postern), "the sandbox to end")


def attach_to_running_agent(page, engine, wire):
    box = engine.follow(*engine.run_words("-i", "--name=agent", guarded=False), *PROBE)
    page.write("agent.yaml", f"allow: [{ALLOWED.v4}]")
    page.run("sudo postern attach --container agent")
    assert_guarded(box, wire)


def test_the_readme(examples, docker, podman, postern, resolver):
    resolver.add("git.example.com", *ALLOWED)
    resolver.add("*.cdn.example.com", *CDN)
    resolver.add("other.example.com", *DENIED)
    with examples("README.md") as page:
        page.program("agent", "for name in git other a.cdn; do curl -s $name.example.com; done")
        first = page.run("postern run --allow")
        assert first.stdout == "hello from git.example.com\nhello from a.cdn.example.com\n"
        assert first.stderr.endswith("add: --allow other.example.com\n")
        assert "other.example.com" not in resolver.names()

        page.program("job", "curl -s git.example.com")
        assert "would have denied" in page.run("postern run --audit").stderr
        page.run("postern learn")
        enforced = page.run("postern run -p")
        assert (enforced.stdout, enforced.stderr) == ("hello from git.example.com\n", "")

        box = docker.follow(*docker.run_words("-i", "--name=web", guarded=False), *PROBE)
        page.run("sudo postern attach")
        assert ALLOWED.v4 in box.resolve("git.example.com")
        assert box.tcp(PRIVATE.v4, 5432) == "EPERM"
        tail = page.start("sudo postern tail")
        wait_for(lambda: box.tcp(DENIED.v4) == "EPERM"
                 and select.select([tail.process.stdout], [], [], 0.1)[0], "tail to show a denial")
        assert " web deny tcp " in tail.readline()
        page.run("sudo postern grant")
        assert box.tcp(PRIVATE.v4, 5432) == "ECONNREFUSED", "the far side's own answer"
        (page.home / "policy.yaml").write_text(f"allow: [{DENIED.v4}]")
        page.run("sudo postern reload")
        assert box.tcp(DENIED.v4) == "ok"
        assert "doctor" in page.run_inline("postern --help").stdout


def test_the_docker_recipe(examples, docker, podman, postern, wire):
    with examples("docs/recipes/docker.md") as page:
        settings = Path("/etc/docker/daemon.json")
        page.undo.callback(docker.reload, docker.binary)
        page.write(settings, json.dumps(json.loads(settings.read_text())
                                        | json.loads(page.block('{\n  "runtimes"'))))
        page.write("/etc/postern/agent.yaml", f"allow: [{ALLOWED.v4}]")
        page.undo.callback(docker.clear)
        docker.reload("/usr/local/bin/postern")
        box = start_agent(page, "docker run", extra_groups=[Path("/run/docker.sock").stat().st_gid])
        assert page.run("sudo postern status").stdout.startswith("agent: active")
        assert_guarded(box, wire)
        remove_agent(docker, postern, box)

        attach_to_running_agent(page, docker, wire)
        docker("kill", "agent")
        docker.clear()

        compose = yaml.safe_load(page.block("services:"))
        for name, service in compose["services"].items():
            service.update(image=IMAGE, command=["sleep", "300"], stop_signal="SIGKILL",
                           volumes=[f"{path}:{path}:ro" for path in SHARED],
                           container_name=f"recipe-{name}")
        page.write("compose.json", json.dumps(compose))
        page.write("/etc/postern/policies/worker.yaml", page.block("allow:"))
        docker.compose("--file", page.home / "compose.json", "-p", "shop", "up", "--detach")
        server, box = (docker.follow("exec", "-i", f"recipe-{name}", *PROBE)
                       for name in ("db", "agent"))
        for port in 5432, 5433:
            server.listen("0.0.0.0", STREAM, port)
        assert (box.tcp("db", 5432), box.tcp("db", 5433)) == ("ok", "EPERM")
        page.run("sudo postern lockdown")
        assert box.tcp(docker.address("recipe-db", "shop_default"), 5432) == "EPERM"
        assert "recipe-agent" in page.run("sudo postern kept").stdout
        page.run("sudo postern kept --lift")
        assert box.tcp("db", 5432) == "ok"


def test_the_podman_recipe(examples, docker, podman, postern, wire):
    with examples("docs/recipes/podman.md") as page:
        for policy in "agent.yaml", "policies/agent.yaml":
            page.write(f"/etc/postern/{policy}", f"allow: [{ALLOWED.v4}]")
        page.write("/etc/containers/oci/hooks.d/postern.json", page.block('{\n  "version"'))
        page.write("/etc/containers/containers.conf.d/hook.conf", page.block("[engine]\nhooks_dir"))
        box = start_agent(page, "sudo podman run")
        assert page.run("sudo postern status").stdout.startswith("agent: active")
        assert_guarded(box, wire)
        remove_agent(podman, postern, box)

        page.write("/usr/local/bin/postern-runc",
                   page.block("#!/bin/sh", {"/usr/sbin/runc": shutil.which("runc")}), 0o755)
        page.write("/etc/containers/containers.conf.d/runc.conf", page.block("[engine]\nruntime"))
        box = start_agent(page, "sudo podman --runtime postern")
        assert_guarded(box, wire)
        remove_agent(podman, postern, box)

        attach_to_running_agent(page, podman, wire)


def test_a_container_and_an_exec_hold_only_the_placeholder(wrapped, postern):
    wrapped.allow("api.test", secrets={"API_KEY": {"to": "api.test"}})
    box = wrapped.probe("--read-only", f"--env=API_KEY={TOKEN}", f"--env=COPY={TOKEN}")
    key = postern.json("status", box.name)["placeholders"]["API_KEY"]
    first = box.eval("import os; dict(os.environ)")
    later = dict(line.split("=", 1) for line in
                 wrapped("exec", box.name, "busybox", "env").splitlines())
    for seen in first, later:
        assert (seen["API_KEY"], seen["COPY"]) == (key, key) and TOKEN not in str(seen)
        assert box.eval(f"open({seen['SSL_CERT_FILE']!r}).read()").endswith(
            postern.cli("ca").stdout)


CALL = """
import http.client, os
for method in "GET", "POST":
    connection = http.client.HTTPSConnection("api.test", timeout=20)
    connection.request(method, "/v1", headers={"X-Api-Key": os.environ["API_KEY"]})
    print(connection.getresponse().status)
"""


def test_a_container_reads_with_a_key_that_it_never_had(wrapped, api):
    wrapped.allow({"to": "api.test", "http": ["read"]}, secrets={"API_KEY": {"to": "api.test"}})
    box = wrapped.probe(f"--env=API_KEY={TOKEN}")
    assert wrapped("exec", box.name, PYTHON, "-c", CALL).split() == ["200", "403"]
    assert [(each.method, each.header("X-Api-Key")) for each in api.requests()] == [("GET", TOKEN)]
