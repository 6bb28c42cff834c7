"""Guests behind a link: network namespaces on a veth, which the near side routes or bridges."""

import itertools
from contextlib import ExitStack
from pathlib import Path

from harness import Result
from workload import Workload

from lab.network import NEAR, SETTINGS, Host
from lab.system import Namespace, sh, wait_for

RANGES = Host("192.0.2.128/25", "2001:db8:2::/48")
GUEST_MAC, GATEWAY_MAC = "02:00:00:00:01:02", "02:00:00:00:01:01"
OFFLOADS = ("tx", "rx", "sg", "tso", "gso", "gro")
serial = itertools.count()


def ip(*lines):
    sh("ip", "-batch", "-", stdin="\n".join(lines))


def addressing(device, host):
    return [f"address add {host.v4}/29 dev {device}",
            f"address add {host.v6}/64 dev {device} nodad", f"link set {device} up"]


def hang_up_on_guests(far):
    """Else the far side goes on retransmitting, and the next guest at that address answers."""
    for prefix in RANGES:
        far.sh("ss", "--tcp", "--kill", "state", "connected", "dst", prefix)


class Subnet:
    def __init__(self, number):
        self._number = number
        self._hosts = itertools.count(1)
        self.gateway = self.next_host()
        self.bridge = None

    def next_host(self):
        host = next(self._hosts)
        return Host(f"192.0.2.{128 + 8 * self._number + host}",
                    f"2001:db8:2:{self._number + 1}::{host}")


class Guest(Namespace):
    """A namespace whose eth0 has `address`. The other end is `device`, in the namespace `host`."""

    def __init__(self, subnet, host=None):
        super().__init__(f"guest{next(serial)}")
        self.subnet, self.host, self.device = subnet, host, self.name
        self.address, self.gateway = subnet.next_host(), subnet.gateway
        self.mac = GUEST_MAC[:-1] + self.address.v6[-1]
        with self.entered():
            for name, value in SETTINGS.items():
                Path("/proc/sys/net", name).write_text(value)

    def plug(self, offloads=True):
        """Makes the veth. Call it inside `host`, if there is one."""
        ip(f"link add {self.device} type veth peer name eth0 address {self.mac} netns {self.name}",
           *([f"link set {self.device} master {self.subnet.bridge} up"] if self.subnet.bridge else
             [f"link set {self.device} address {GATEWAY_MAC}",
              *addressing(self.device, self.gateway)]))
        off = [word for offload in OFFLOADS for word in (offload, "off")]
        with self.entered():
            ip(*addressing("eth0", self.address),
               *(f"route add default via {gateway}" for gateway in self.gateway))
            if not offloads:
                sh("ethtool", "--offload", "eth0", *off)
        if not offloads:
            sh("ethtool", "--offload", self.device, *off)
        # Until both ends have a link-local address, neighbour discovery fails and waits a second.
        wait_for(lambda: "fe80" in sh("ip", "address", "show", self.subnet.bridge or self.device)
                 and "fe80" in self.sh("ip", "address", "show", "eth0"), "the link to come up")

    @property
    def target(self):
        return ["--link", self.device, *(["--netns", self.host.path] if self.host else [])]


class Guests:
    """Makes guests, and forwards between them and the far side until it is closed."""

    def __init__(self, far):
        self.undo = ExitStack()
        self.undo.callback(hang_up_on_guests, far)
        self._subnets = itertools.count()
        # Else a packet for a guest that has gone waits for ARP, and the error reaches a later test.
        ip(*(f"route add blackhole {prefix}" for prefix in RANGES))
        self.undo.callback(ip, *(f"route delete blackhole {prefix}" for prefix in RANGES))
        for family in "ipv4", "ipv6":
            setting = Path(f"/proc/sys/net/{family}/conf/all/forwarding")
            self.undo.callback(setting.write_text, setting.read_text())
            setting.write_text("1")
        routes = [f"{prefix} via {gateway}" for prefix, gateway in zip(RANGES, NEAR)]
        far.sh("ip", "-batch", "-", stdin="\n".join(f"route add {route}" for route in routes))
        self.undo.callback(far.sh, "ip", "-batch", "-",
                           stdin="\n".join(f"route delete {route}" for route in routes))

    def subnet(self):
        return Subnet(next(self._subnets))

    def bridge(self):
        subnet = self.subnet()
        subnet.bridge = f"bridge{next(serial)}"
        ip(f"link add {subnet.bridge} address {GATEWAY_MAC} type bridge mcast_snooping 0",
           *addressing(subnet.bridge, subnet.gateway))
        self.undo.callback(self.remove_device, subnet.bridge)
        return subnet

    def unplugged(self, subnet=None, host=None):
        guest = Guest(subnet or self.subnet(), host)
        self.undo.callback(lambda: guest.path.exists() and guest.remove())
        self.undo.callback(self.remove_device, guest.device)
        return guest

    def add(self, subnet=None, offloads=True):
        """A guest on that bridge, or else on a routed link of its own."""
        guest = self.unplugged(subnet)
        guest.plug(offloads)
        return guest

    def clone(self):
        """Like every other clone in address and device name: behind NAT, in a jail of its own."""
        jail = self.add()
        guest = self.unplugged(Subnet(15), jail)
        guest.device = "vm0"
        with jail.entered():
            for family in "ipv4", "ipv6":
                Path(f"/proc/sys/net/{family}/conf/all/forwarding").write_text("1")
            sh("nft", "add table inet jail; add chain inet jail out { type nat hook postrouting "
               "priority 100; }; add rule inet jail out oifname eth0 masquerade")
            guest.plug()
        return guest

    @staticmethod
    def remove_device(name):
        if Path("/sys/class/net", name).exists():
            ip(f"link delete {name}")


class GuestSandbox:
    """A probe, whose `finish` ends its sandbox."""

    def __init__(self, probe, finish):
        self._probe, self.finish = probe, finish

    def __getattr__(self, name):
        return getattr(self._probe, name)


class GuestWorkload(Workload):
    """A workload in a guest, guarded by its link alone. Postern does not know of its cgroup."""

    def __init__(self, postern, guest):
        super().__init__(postern)
        self.guest = guest

    def probe(self, **how):
        box = super().probe(netns=self.guest, **how)
        box.refused, box.aborted = "ECONNREFUSED", "ECONNRESET"
        return box

    def attach(self, **how):
        return self._postern.attach(*self.guest.target, "--name", self.name, **how)

    def sandbox(self, **how):
        """As Postern.sandbox."""
        self.attach(**how)
        return GuestSandbox(self.probe(), self.finish)

    def finish(self):
        """Detaches, so that no event is still being counted."""
        self._postern.json("detach", self.name)
        self.wait_for_event(notice="detach")
        return Result(0, "", "", self.events(), 0)

    def remove(self):
        if self.path.exists():
            self._postern.cli("detach", self.name)
        super().remove()
