"""A subnet behind the near side, for a guest with a network stack of its own."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

from guests import hang_up_on_guests

from lab.network import NEAR, Host
from lab.system import Namespace, sh

ROUTER = Host("192.0.2.129", "2001:db8:2::1")
GUEST = Host("192.0.2.130", "2001:db8:2::2")
SUBNET = Host("192.0.2.128/25", "2001:db8:2::/64")
VETH = "routed0"
FORWARDING = [Path("/proc/sys/net", family, "conf/all/forwarding") for family in ("ipv4", "ipv6")]


def addressing(device, host):
    """Lines for `ip -batch`."""
    return (f"link set {device} up\n"
            f"address add {host.v4}/25 dev {device}\n"
            f"address add {host.v6}/64 dev {device} nodad\n")


def guest_setup(device):
    return addressing(device, GUEST) + "".join(f"route add default via {at}\n" for at in ROUTER)


@contextmanager
def routed(far, device):
    """Makes the near side the router on a new device, and deletes the device afterwards."""
    with ExitStack() as undo:
        undo.callback(hang_up_on_guests, far)
        undo.callback(sh, "ip", "link", "delete", device)
        sh("ip", "-batch", "-", stdin=addressing(device, ROUTER))
        for switch in FORWARDING:
            undo.callback(switch.write_text, switch.read_text())
            switch.write_text("1")
        for prefix, router in zip(SUBNET, NEAR):
            far.sh("ip", "route", "add", prefix, "via", router)
            undo.callback(far.sh, "ip", "route", "delete", prefix)
        yield


@contextmanager
def behind_veth(far):
    """A namespace with the guest's addresses. The near side's end of its veth is VETH."""
    inside = Namespace("routed")
    try:
        sh("ip", "link", "add", VETH, "type", "veth", "peer", "name", "eth0", "netns", inside.name)
        with routed(far, VETH):
            inside.sh("ip", "-batch", "-", stdin=guest_setup("eth0"))
            yield inside
    finally:
        inside.remove()
