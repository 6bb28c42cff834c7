"""Load that Postern sheds shows in the log, in `status` and in `run`'s summary."""

import re
import signal
import socket

import pytest

from lab.load import POLICY, SINK_NAME
from lab.network import CDN, RESOLVER
from lab.scripted import answer
from lab.system import wait_for
from service import Daemon

DROPPED = re.compile(r"look-ups.*(dropped|too fast)|dropped.*look-ups")
FULL = re.compile(r"learned addresses.*full")


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as running:
        yield running


def assert_shown(daemon, box, notice, words):
    """For the sandbox "shed", and not for its neighbour."""
    neighbour = daemon.postern.sandbox(options=["--name=calm"])
    wait_for(lambda: daemon.postern.logged(sandbox="shed", notice=notice), f"the notice {notice}")
    assert any(map(words.search, daemon.status("shed")["problems"]))
    assert words.search(daemon.postern.cli("status", "shed").stdout)
    assert daemon.status("calm")["problems"] == []
    assert neighbour.finish().stderr == ""
    assert words.search(box.finish().stderr)


def send_queries(box, count):
    box.eval(rf"""
        query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + b"\4sink\4load\4test\0\0\1\0\1"
        sock = socket.socket(type=socket.SOCK_DGRAM)
        for _ in range({count}):
            attempt(sock.sendto, query, ({RESOLVER.v4!r}, 53))
        """)


def open_dns_connections(box, count):
    box.eval(f"""
        for _ in range({count}):
            with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as sock:
                sock.connect_ex(({RESOLVER.v4!r}, 53))
        """)


@pytest.mark.parametrize("send, flood, burst", [(send_queries, 10_000, 1000),
                                                (open_dns_connections, 3000, 100)])
def test_a_flood_of_lookups_is_shed_and_a_neighbours_burst_is_not(daemon, load_servers, send, flood,
                                                                  burst):
    box, neighbour = (daemon.postern.sandbox(policy=POLICY, options=[f"--name={name}"])
                      for name in ("shed", "busy"))
    assert box.resolve(SINK_NAME) == sorted(CDN)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        send(box, flood)
        send(neighbour, burst)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert_shown(daemon, box, "lookups-dropped", DROPPED)
    assert neighbour.resolve(SINK_NAME) == sorted(CDN)
    assert neighbour.finish().stderr == ""


def test_a_full_table_of_learned_addresses_is_shown(daemon, upstream):
    upstream.script = lambda query: answer(query, *(
        f"2001:db8:1:{int(query.q.qname.label[0])}::{host}" for host in range(1, 201)))
    box = daemon.postern.sandbox(
        policy={"allow": ["*.many.test"], "dns": {"upstream": [upstream.address]}},
        options=["--name=shed"])
    for number in range(daemon.status("shed")["learned_quota"] // 200 + 2):
        assert len(box.resolve(f"{number}.many.test", int(socket.AF_INET6))) == 200
    assert_shown(daemon, box, "table-full", FULL)
