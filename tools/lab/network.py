"""The lab's addresses, and the one wire that joins the near side to the far side.

Postern and its sandboxes run on the near side. The far side owns every address in FAR_RANGES.
Nothing else has a route.
"""

from pathlib import Path
from typing import NamedTuple

from .system import Namespace, sh


class Host(NamedTuple):
    v4: str
    v6: str

    @property
    def mapped(self) -> str:
        return f"::ffff:{self.v4}"


NEAR = Host("192.0.2.1", "2001:db8::1")
GATEWAY = Host("192.0.2.2", "2001:db8::2")
RESOLVER = Host("192.0.2.53", "2001:db8::53")
SCRIPTED = Host("192.0.2.54", "2001:db8::54")
NO_RESOLVER = Host("192.0.2.55", "2001:db8::55")

ALLOWED = Host("203.0.113.10", "2001:db8:1::10")
DENIED = Host("203.0.113.20", "2001:db8:1::20")
CDN = Host("203.0.113.30", "2001:db8:1::30")
PRIVATE = Host("10.0.5.7", "fd00:5::7")
API = Host("203.0.113.110", "2001:db8:1::110")
ELSEWHERE = Host("203.0.113.120", "2001:db8:1::120")
UNTRUSTED = Host("203.0.113.130", "2001:db8:1::130")
MISNAMED = Host("203.0.113.140", "2001:db8:1::140")
PROXY = Host("10.0.5.128", "fd00:5::128")

FAR_RANGES = ["203.0.113.0/24", "198.51.100.0/24", "2001:db8:1::/48", "10.0.5.0/24", "fd00:5::/64"]
STAND_INS = "198.18.0.0/15"  # routed only by the fixture `stand_ins`

# A leading "*." stands for any depth.
NAMES: dict[str, tuple[str, ...]] = {
    "allowed.test": ALLOWED,
    "neighbour.test": ALLOWED,
    "denied.test": DENIED,
    "*.cdn.test": CDN,
    "internal.test": PRIVATE,
    "v4.test": ("203.0.113.40",),
    "v6.test": ("2001:db8:1::60",),
}

# The names of lab.api. They resolve only after its `publish`.
LONG_NAME = f"{'long' * 10}.{'name' * 10}.test"  # too long for a certificate's common name
API_NAMES = {
    "api.test": API,
    "other.test": API,
    LONG_NAME: API,
    "elsewhere.test": ELSEWHERE,
    "untrusted.test": UNTRUSTED,
    "misnamed.test": MISNAMED,
}

NEAR_DEVICE, NEAR_MAC = "near0", "02:00:00:00:00:01"
NEAR_LINK_LOCAL = "fe80::ff:fe00:1"
FAR_DEVICE, FAR_MAC = "far0", "02:00:00:00:00:02"
FAR_ON_LINK = [GATEWAY, RESOLVER, SCRIPTED, NO_RESOLVER]

SETTINGS = {
    "ipv4/ping_group_range": "0 2147483647",
    "ipv4/tcp_fastopen": str(0x607),  # both roles, on every listener, with no cookie
    "ipv4/icmp_ratemask": "0",
    "ipv6/conf/default/accept_dad": "0",
    "ipv6/conf/default/router_solicitations": "0",
}


def endpoint(address: str, port: object) -> str:
    """As in a rule or a URL."""
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _apply_settings() -> None:
    for name, value in SETTINGS.items():
        Path("/proc/sys/net", name).write_text(value)


def _configure(device: str, own: list[Host], peers: list[Host], mac: str) -> list[str]:
    """Neighbours are fixed, so that no packet waits in a queue for address resolution."""
    lines = [f"link set {device} up"]
    for host in own:
        lines += [f"address add {host.v4}/24 dev {device}",
                  f"address add {host.v6}/64 dev {device} nodad"]
    return lines + [f"neighbour add {address} lladdr {mac} dev {device}"
                    for host in peers for address in host]


def build() -> Namespace:
    """Returns the far side."""
    far = Namespace("far")
    _apply_settings()
    with far.entered():
        _apply_settings()
    sh("ip", "link", "add", NEAR_DEVICE, "address", NEAR_MAC, "type", "veth",
       "peer", "name", FAR_DEVICE, "address", FAR_MAC, "netns", far.name)

    near_lines = _configure(NEAR_DEVICE, [NEAR], FAR_ON_LINK, FAR_MAC)
    far_lines = _configure(FAR_DEVICE, FAR_ON_LINK, [NEAR], NEAR_MAC)
    for prefix in FAR_RANGES:
        near_lines.append(f"route add {prefix} via {GATEWAY.v6 if ':' in prefix else GATEWAY.v4}")
        far_lines.append(f"route add local {prefix} dev lo")
    sh("ip", "-batch", "-", stdin="\n".join(near_lines))
    far.sh("ip", "-batch", "-", stdin="\n".join(far_lines))
    return far
