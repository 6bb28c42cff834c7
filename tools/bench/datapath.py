"""What traffic costs: packets, connections, the name check and look-ups."""

import socket
import ssl
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from dnslib import DNSRecord

from lab.network import ALLOWED, RESOLVER
from lab.system import Server, directory

from .method import Report, race, ratio, scaled
from .rig import NAME, Client, Daemon, Lane, many_rules, new_cgroup, new_file

ROUNDS = 1000
BURSTS = {"udp": ("UDP send", 200, 1.05), "tcp": ("New TCP connection", 40, 1.07)}
BY_NAME = {"allow": [NAME]}

NGINX = """
load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off; master_process off; pid {home}/nginx.pid; error_log /dev/null;
events {{}}
stream {{
    map $ssl_preread_server_name $allowed {{ {name} {address}:443; }}
    server {{ listen 127.0.0.1:3128; ssl_preread on; proxy_pass $allowed; }}
}}
"""

SQUID = """
http_port 127.0.0.1:3128
acl allowed dstdomain {name}
http_access allow allowed
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
shutdown_lifetime 0 seconds
"""


def policy_of(rules: int) -> dict[str, list[str]]:
    return {"files": [str(many_rules(rules))]}


def cgroup_hooks(stack: ExitStack, report: Report) -> None:
    daemon = Daemon(stack)
    lanes = {"none": Lane(stack), "nftables": Lane(stack).with_nftables(),
             "postern": Lane(stack).with_postern(daemon, policy_of(2)),
             "large": Lane(stack).with_postern(daemon, policy_of(100_000))}
    for operation, (title, count, target) in BURSTS.items():
        times = race({name: lane.burst(operation, count) for name, lane in lanes.items()}, ROUNDS)
        report.heading(f"{title}, cgroup hooks")
        report.row("no filter", scaled(times["none"], 1000), "us")
        report.row("stateful nftables / no filter", ratio(times["nftables"], times["none"]))
        report.row("Postern / no filter", ratio(times["postern"], times["none"]), at_most=target)
        report.row("100,000 rules / 2 rules", ratio(times["large"], times["postern"]), at_most=1.05)


def link_hook(stack: ExitStack, report: Report) -> None:
    lanes = {"none": Lane(stack, routed=True), "nftables": Lane(stack, routed=True).with_nftables(),
             "postern": Lane(stack, routed=True).with_postern(Daemon(stack), policy_of(2))}
    for operation, (title, count, _target) in BURSTS.items():
        times = race({name: lane.burst(operation, count) for name, lane in lanes.items()}, ROUNDS)
        report.heading(f"{title}, link hook")
        report.row("no filter", scaled(times["none"], 1000), "us")
        report.row("forwarding nftables / no filter", ratio(times["nftables"], times["none"]))
        report.row("Postern / no filter", ratio(times["postern"], times["none"]))
        report.row("Postern / nftables", ratio(times["postern"], times["nftables"]), at_most=1)


def bulk_client(lane: Lane) -> Client:
    server, site = lane.listen(socket.SOCK_STREAM, 443), directory("nginx") / "site"
    return lane.client(server, sys.executable, Path(__file__).with_name("bulk.py"),
                       server.fileno(), ALLOWED.v4, NAME, f"{site}.pem", f"{site}.key")


def bulk_tls(stack: ExitStack, report: Report) -> None:
    daemon = Daemon(stack)
    report.heading("Bulk TLS throughput")
    for routed, hook in (False, "cgroup hooks"), (True, "link hook"):
        lanes = {"none": Lane(stack, routed),
                 "postern": Lane(stack, routed).with_postern(daemon, BY_NAME)}
        times = race({name: bulk_client(lane) for name, lane in lanes.items()}, ROUNDS)
        report.row(f"{hook} / no filter", ratio(times["none"], times["postern"]), at_least=0.97)


def hello_for(name: str) -> Path:
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(
            ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return new_file(outgoing.read())


def hello_client(lane: Lane, proxied: bool = False, tunnelled: bool = False) -> Client:
    """Also confirms that a guard or a proxy stops the hello for another name."""
    server = lane.listen(socket.SOCK_STREAM, 443)

    def argv(name: str) -> list[object]:
        return ["burst", "hello", 10, server.fileno(),
                *(("127.0.0.1", 3128) if proxied else (ALLOWED.v4, 443)), hello_for(name),
                *[f"CONNECT {name}:443 HTTP/1.1\r\n\r\n"] * tunnelled]

    if proxied or lane.guarded:
        lane.client(server, "timeout", "1", *argv("neighbour.test")).must_fail(
            "a hello for an unlisted name got through")
    return lane.client(server, *argv(NAME))


def behind_proxy(stack: ExitStack, *argv: str) -> Lane:
    lane = Lane(stack)
    stack.callback(Server(lane.near, list(argv),
                          lambda: socket.create_connection(("127.0.0.1", 3128)).close()).stop)
    return lane


def name_check(stack: ExitStack, report: Report) -> None:
    daemon, words = Daemon(stack), {"home": directory("bench"), "name": NAME, "address": ALLOWED.v4}
    nginx, squid = (str(new_file(text.format(**words).encode())) for text in (NGINX, SQUID))
    unchecked = Lane(stack).with_postern(daemon, {"allow": [f"{{to: {NAME}, check: none}}"]})
    unchecked.guarded = False
    times = race({
        "none": hello_client(Lane(stack)),
        "Postern, without the name check": hello_client(unchecked),
        "Postern": hello_client(Lane(stack).with_postern(daemon, BY_NAME)),
        "nginx with ssl_preread": hello_client(behind_proxy(stack, "nginx", "-c", nginx), True),
        "Squid": hello_client(behind_proxy(stack, "squid", "-N", "-f", squid), True, True),
    }, ROUNDS // 2)
    base = times.pop("none")
    added = {name: [time - plain for time, plain in zip(values, base)]
             for name, values in times.items()}
    report.heading("Time added to a new TLS connection")
    for name, values in added.items():
        report.row(name, scaled(values, 1000), "us")
    better = min(added["nginx with ssl_preread"], added["Squid"], key=lambda v: scaled(v, 1))
    check = [one - other for one, other in
             zip(added["Postern"], added["Postern, without the name check"])]
    report.row("all of Postern / the better proxy", ratio(added["Postern"], better))
    report.row("its name check / the better proxy", ratio(check, better), at_most=0.1)


def lookup_client(stack: ExitStack, cgroup: Path, count: int, name: str = "a.cdn.test") -> Client:
    query = new_file(DNSRecord.question(name).pack())
    return Client(stack, cgroup, ["burst", "dns", count, 0, "127.0.0.1", 53, query])


def lookups(stack: ExitStack, report: Report) -> None:
    def probe() -> None:
        socket.create_connection(("127.0.0.1", 53)).close()

    guarded = new_cgroup(stack)
    Daemon(stack).attach({"cgroup": str(guarded)}, {"allow": ["*.cdn.test"]})
    stack.callback(Server(None, [
        "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--no-resolv",
        "--listen-address=127.0.0.1", "--bind-interfaces", f"--server=/cdn.test/{RESOLVER.v4}",
        "--address=/#/"], probe).stop)
    cgroups = {"dnsmasq": new_cgroup(stack), "Postern": guarded}
    for cgroup in cgroups.values():
        lookup_client(stack, cgroup, 1, "denied.test").must_fail("an unlisted name was resolved")

    times = race({name: lookup_client(stack, path, 128) for name, path in cgroups.items()}, ROUNDS)
    report.heading("Cached look-ups a second")
    for name, values in times.items():
        report.row(name, scaled([1e9 / time for time in values], 1000), "thousand")
    report.row("Postern / dnsmasq", ratio(times["dnsmasq"], times["Postern"]), at_least=1)
