"""Many reloads, many kills and many denials, with traffic that must notice none of them."""

import random
import socket
import threading
import time
from contextlib import suppress

import pytest

from harness import total
from lab.network import ALLOWED, CDN, DENIED, RESOLVER
from lab.scripted import answer
from lab.system import wait_for
from service import ANY_CDN, GONE, Daemon, PolicyFile, Traffic, hooks_of

FLEETING = "198.51.100.251"


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern, "--min-ttl=1s") as running:
        yield running


def numbered(generation):
    """The address that only this generation of a policy, and none near it, allows."""
    return f"198.51.100.{generation % 200 + 1}"


def test_a_thousand_reloads_give_no_wrong_verdict(daemon, workload, upstream, wire, tmp_path):
    upstream.script = lambda query: (answer(query, FLEETING, ttl=2) if "fleeting" in str(query.q)
                                     else answer(query, *CDN, ttl=3600))
    policy = PolicyFile(tmp_path / "policy.yaml")

    def write(generation):
        # DENIED is in an allowed range every other time, and only a deny rule keeps it shut.
        wide = generation % 2
        return policy.allowing("203.0.113.0/27" if wide else ALLOWED.v4, *ANY_CDN,
                               numbered(generation), deny=[DENIED.v4] if wide else [],
                               dns={"upstream": [upstream.address]})

    work = workload()
    daemon.attach(work, write(0))
    box = work.probe()
    box.resolve("lasting.cdn.test")
    assert box.eval("held = connect('fleeting.cdn.test'); echo(held)") == "ok"
    wait_for(lambda: box.udp(FLEETING) == "EPERM", "the address to expire")
    traffic = Traffic(box, [ALLOWED.v4, CDN.v6], [DENIED.v4, FLEETING])
    footprint = daemon.footprint()

    for generation in range(1, 1001):
        write(generation)
        assert daemon.change(work.name, "reload")["cut"] == 0
        assert box.eval(f"[attempt(udp, {numbered(generation)!r}), "
                        f"attempt(udp, {numbered(generation - 1)!r}), echo(held)]") == [
            "ok", "EPERM", "ok"], generation

    assert traffic.finish() > 100
    assert wire.packets(DENIED.v4) == []
    assert daemon.metrics()['postern_reloads_total{result="ok"}'] == 1000
    wait_for(lambda: all(count <= footprint[kind] for kind, count in daemon.footprint().items()),
             "the earlier policies to go")


class Operator:
    """Reloads one workload, and attaches and detaches another, until the daemon dies."""

    def __init__(self, daemon, steady, restless, directory):
        self.daemon, self.steady, self.restless = daemon, steady, restless
        self.policy = PolicyFile(directory / "policy.yaml")
        self.generation = 0
        daemon.attach(steady, self.write(0))

    def write(self, generation):
        return self.policy.allowing(ALLOWED.v4, *ANY_CDN, numbered(generation))

    def work(self):
        with suppress(*GONE):
            for _ in range(10000):
                self.write(self.generation + 1)
                self.daemon.change(self.steady.name, "reload")
                self.generation += 1
                if self.restless.name in self.daemon.names():
                    self.daemon.detach(self.restless.name)
                else:
                    self.daemon.attach(self.restless, self.policy.path)


def test_a_hundred_kills_at_random_moments_open_nothing(own_postern, workload, wire, tmp_path):
    chance = random.Random(4)
    with Daemon(own_postern) as daemon:
        empty = daemon.footprint()
        steady, restless = workload(), workload()
        operator = Operator(daemon, steady, restless, tmp_path)
        box, hooks = steady.probe(), len(hooks_of(steady.path))
        box.resolve("a.cdn.test")
        traffic = Traffic(box, [ALLOWED.v4, CDN.v6], [DENIED.v4])

        for _ in range(100):
            killer = threading.Timer(chance.uniform(0, 0.04), daemon.kill)
            killer.start()
            operator.work()
            killer.join()
            either = operator.generation, operator.generation + 1
            operator.generation, = [n for n in either if box.udp(numbered(n)) == "ok"]
            daemon.start()
            assert daemon.status(steady.name)["rules"][-1]["rule"] == numbered(operator.generation)
            assert len(hooks_of(restless.path)) == (hooks if restless.name in daemon.names() else 0)
            assert [packet for packet in wire.take() if packet.address == DENIED.v4] == []

        assert traffic.finish() > 100
        assert wire.packets(DENIED.v4) == []
        assert operator.generation > 10
        for name in daemon.names():
            daemon.detach(name)
        wait_for(lambda: daemon.footprint() == empty, "every file and entry to go")


def flood_beside_a_neighbour(daemon, client, fresh_name, *arguments):
    """Returns what the flood printed, once its neighbour has been served in the midst of it."""
    postern = daemon.postern
    neighbour = postern.sandbox(allow=ANY_CDN)
    flood = postern.start(client("flood.c"), *arguments, allow=ANY_CDN,
                          options=["--name=flood"])
    assert flood.readline() == "flooding"
    # With one attempt, a query that is dropped fails the look-up.
    neighbour.eval("os.environ['RES_OPTIONS'] = 'attempts:1 timeout:20'")
    ports = range(100, 120)
    for port in ports:
        assert neighbour.resolve(fresh_name(), int(socket.AF_INET)) == [CDN.v4]
        assert (neighbour.tcp(CDN.v4), neighbour.tcp(DENIED.v6, port)) == ("ok", "EPERM")
        time.sleep(0.03)  # to span several of the daemon's rounds of counting
    assert neighbour.resolve("denied.test") == "EAI_NONAME"
    result = neighbour.finish()
    assert [event["port"] for event in result.denials if "port" in event] == list(ports)
    assert "denied.test" in [event.get("name") for event in result.denials]
    assert not {"lost", "lookups-dropped"} & {event.get("notice") for event in result.events}
    return map(int, flood.finish().stdout.split())


def test_a_million_denials_add_up_exactly(daemon, client, fresh_name, wire):
    sent, refused = flood_beside_a_neighbour(daemon, client, fresh_name, DENIED.v4, 1_000_000)
    assert sent == refused >= 1_000_000
    logged = total(daemon.postern.logged(sandbox="flood", verdict="deny"))
    lost = total(daemon.postern.logged(sandbox="flood", notice="lost"))
    assert logged + lost == refused
    assert logged > 0 and lost > 0
    assert daemon.metrics()["postern_events_lost_total"] == lost
    assert wire.packets(*DENIED) == []


def test_a_flood_of_denied_lookups_adds_up_exactly(daemon, client, fresh_name, resolver):
    sent, _ = flood_beside_a_neighbour(daemon, client, fresh_name, RESOLVER.v4, 50_000, "no.test")
    events = daemon.postern.logged(sandbox="flood")
    assert sent == sum(event.get("count", 0) + event.get("lookups", 0) for event in events)
    assert not [name for name in resolver.names() if name.startswith("flood")]


def test_a_flood_of_allowed_lookups_starves_no_neighbour(daemon, client, fresh_name, resolver):
    sent, _ = flood_beside_a_neighbour(daemon, client, fresh_name, RESOLVER.v4, 50_000, "cdn.test")
    assert sent >= 50_000
    assert [name for name in resolver.names() if name.startswith("flood")]
