"""Sandboxes of each kind, with steady traffic, and what can be done to them."""

import itertools
import socket
from pathlib import Path

from guests import Subnet
from lab.network import ALLOWED, CDN, DENIED
from lab.system import wait_for
from service import ANY_CDN, PolicyFile, Traffic
from workload import Workload

KINDS = "run", "cgroup", "link", "found veth"
GRANTED = "198.51.100.250"
# Only traffic that must be denied has this port or this word, so the far side may see neither.
SHUT_PORT, SHUT_WORD = 7007, "forbidden"
serial = itertools.count()

CLIENT = f"""
import time

def fetch(address, host):
    with connect(address, 80) as sock:
        sock.sendall(f"GET / HTTP/1.1\\r\\nHost: {{host}}\\r\\n\\r\\n".encode())
        return sock.recv(12).decode()

def knock(address, port):
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        with open_socket(address, kind) as sock:
            sock.setblocking(False)
            attempt(sock.connect, (address, port))
            attempt(sock.send, MESSAGE)

def keep_knocking():
    for _ in range(12000):
        for address in {list(DENIED)}:
            knock(address, 7)
        time.sleep(0.05)

threading.Thread(target=keep_knocking, daemon=True).start()
"""


def numbered(generation):
    return f"198.51.100.{generation % 200 + 1}"


class Tenant:
    """One sandbox. No two that live at once may have the same `seat`, which picks a subnet."""

    def __init__(self, kind, seat, daemon, guests, directory):
        self.kind, self.daemon, self.name = kind, daemon, f"soak{next(serial)}"
        self.policy, self.generation = PolicyFile(directory / f"{seat}.yaml"), 0
        self.work = self.guest = None
        if kind in ("link", "found veth"):
            self.guest = guests.add(Subnet(seat))
        self.box = self._start()
        self.box.eval(CLIENT)
        self.look_up()
        self._start_traffic()

    def _start(self):
        postern, named = self.daemon.postern, ["--name", self.name]
        if self.kind == "run":
            return postern.sandbox(policy=self._write_policy(), options=named)
        self.work = Workload(postern)
        box = self.work.probe(netns=self.guest)
        target = self.guest.target if self.kind == "link" else ["--cgroup", self.work.path]
        summary = postern.attach(*target, *named, policy=self._write_policy())
        assert len(summary["targets"]) == (2 if self.kind == "found veth" else 1), summary
        if self.kind == "link":
            box.refused = "ECONNREFUSED"
        return box

    def _write_policy(self):
        wide = self.generation % 2  # then only a deny rule keeps DENIED shut
        return self.policy.allowing(
            ALLOWED.v4, *(["203.0.113.16/29"] if wide else []), *ANY_CDN, "*.cdn.test:80",
            numbered(self.generation), deny=[DENIED.v4] if wide else [])

    def _start_traffic(self):
        self.traffic = Traffic(self.box, [ALLOWED.v4, CDN.v6], [])
        self.box.eval("PAUSE = 0.05")

    def _expect_open(self, address):
        outcomes = self.box.tcp(address), self.box.udp(address)
        assert outcomes == ("ok", "ok"), f"{address}: {outcomes}"

    def _expect_shut(self, address):
        self.box.knock(address, SHUT_PORT)
        outcome = self.box.tcp(address, SHUT_PORT)
        assert outcome == self.box.refused, f"{address}: {outcome}"

    def check_addresses(self):
        """This needs no daemon."""
        self._expect_open(numbered(self.generation))
        for address in *DENIED, GRANTED, numbered(self.generation - 1):
            self._expect_shut(address)

    def look_up(self):
        name = f"n{next(serial) % 64}.cdn.test"
        assert self.box.resolve(name) == sorted(CDN)
        assert self.box.resolve(f"{SHUT_WORD}.test", int(socket.AF_INET)) == "EAI_NONAME"
        return name

    def check_names(self):
        name = self.look_up()
        for address in CDN:
            outcome = self.box.fetch(address, name)
            assert outcome == "HTTP/1.1 200", outcome
            outcome = self.box.fetch(address, f"{SHUT_WORD}.test")
            assert outcome in ("ECONNABORTED", "ECONNRESET", "EPERM"), outcome

    def reload(self):
        self.generation += 1
        self._write_policy()
        assert self.daemon.change(self.name, "reload")["cut"] == 0
        self.check_addresses()

    def grant(self):
        self.daemon.change(self.name, "grant", {"entry": GRANTED, "for": "10m"})
        self._expect_open(GRANTED)
        self.daemon.change(self.name, "revoke", {"entry": GRANTED})
        self._expect_shut(GRANTED)

    def lock_down(self):
        self.traffic.finish()
        self.daemon.change(self.name, "lockdown")
        self._expect_shut(ALLOWED.v4)
        self.daemon.call("DELETE", f"/sandboxes/{self.name}/lockdown")
        self.look_up()
        self._start_traffic()

    def leave(self, detach):
        """Ends it, and returns its rounds of traffic. Unless told, the daemon must notice."""
        rounds = self.traffic.finish()
        assert self.box.finish().status == 0
        if self.work:
            if detach:
                self.daemon.detach(self.name)
            self.work.remove()
        if self.guest:
            self.guest.remove()
            # The veth goes with the namespace, so it stays if anything still holds that.
            wait_for(lambda: not Path("/sys/class/net", self.guest.device).exists(),
                     "the guest's network namespace to go", seconds=30)
        wait_for(lambda: self.name not in self.daemon.names(), "the sandbox to end", seconds=30)
        return rounds
