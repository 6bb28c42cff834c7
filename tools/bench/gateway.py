"""What the gateway costs: beside other proxies that decrypt, and to hosts that it leaves alone."""

import re
import shutil
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from lab.load import inside
from lab.network import API
from lab.system import LabError, Server, directory, sh
from lab.web import TRUST_STORE, certify

from .datapath import ROUNDS, bulk_client, hello_client
from .method import Report, Samples, race, ratio, scaled, sized
from .rig import DECRYPTED, NAME, Client, Daemon, Lane, new_cgroup, new_file

KEY = "real-key"
RULE = f'{{to: {DECRYPTED}, http: ["GET /v1/**"]}}'
CONNECTIONS = 16
MIB = 1 << 20

# It takes its address from the lab's own nginx, which logs each request.
NGINX = """
daemon off; master_process off; pid {home}/nginx.pid; error_log /dev/null;
events {{}}
http {{
    access_log off; keepalive_requests 1000000;
    {temporary}
    server {{
        listen {address}:443 ssl reuseport;
        ssl_protocols TLSv1.3; ssl_certificate {home}/site.pem; ssl_certificate_key {home}/site.key;
        if ($http_authorization != "Bearer {key}") {{ return 401; }}
        location /v1/small {{ return 200 "hello"; }}
        location /v1/large {{ alias {home}/large; }}
    }}
}}
"""

HAPROXY = """
defaults
    mode http
    timeout connect 10s
    timeout client 1m
    timeout server 1m
listen bare
    bind 127.0.0.1:{port} ssl crt {home}/both.pem
    server origin {address}:443 ssl verify required ca-file {trusted} sni str({name})
"""


class Way(NamedTuple):
    """How a client reaches the server through one contestant."""

    url: str
    key: str = KEY
    place: Sequence[object] = ()

    def run(self, program: str, path: str, *options: object) -> str:
        return sh(*self.place, program, *options, "-H", f"Host: {DECRYPTED}",
                  "-H", f"Authorization: Bearer {self.key}", self.url + path)

    def requests_a_second(self) -> float:
        output = self.run("wrk", "/v1/small", "-t1", f"-c{CONNECTIONS}", "-d1s")
        found = re.search(r"Requests/sec: +([1-9][\d.]*)", output)
        if not found or "Non-2xx" in output or "Socket errors" in output:
            raise LabError(f"requests to {self.url} failed:\n{output}")
        return float(found[1])

    def bytes_a_second(self) -> float:
        """From the first byte of the answer on, so without the handshakes."""
        size, first, last = map(float, self.run(
            "curl", "/v1/large", "-fsSk", "--http1.1", "-o", "/dev/null",
            "-w", "%{size_download} %{time_starttransfer} %{time_total}").split())
        return size / (last - first)


def start_peer(stack: ExitStack, port: int, *argv: object) -> Way:
    server = Server(None, [str(word) for word in argv],
                    lambda: socket.create_connection(("127.0.0.1", port)).close())
    stack.callback(server.stop)
    return Way(f"https://127.0.0.1:{port}")


def start_origin(stack: ExitStack, home: Path) -> None:
    certify(home / "site", [f"DNS:{DECRYPTED}"])
    (home / "large").write_bytes(bytes(sized(32 * MIB)))
    stack.callback((home / "large").unlink)
    config = new_file(NGINX.format(home=home, address=API.v4, key=KEY, temporary=" ".join(
        f"{kind}_temp_path {home}/{kind};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))).encode())
    # The lab's nginx answers on the port meanwhile, so the probe is for this one's pid file.
    stack.callback(Server(None, ["nsenter", "--net=/run/netns/far", "nginx", "-c", str(config)],
                          (home / "nginx.pid").stat).stop)


def through_haproxy(stack: ExitStack, home: Path) -> Way:
    (home / "both.pem").write_text((home / "site.pem").read_text()
                                   + (home / "site.key").read_text())
    config = new_file(HAPROXY.format(home=home, port=3129, address=API.v4, trusted=TRUST_STORE,
                                     name=DECRYPTED).encode())
    return start_peer(stack, 3129, "haproxy", "-db", "-f", config)


def through_mitmproxy(stack: ExitStack, home: Path) -> Way:
    return start_peer(stack, 3130, "mitmdump", "--quiet", "--listen-host=127.0.0.1",
                      "--listen-port=3130", f"--mode=reverse:https://{DECRYPTED}",
                      f"--set=confdir={home}/mitmproxy", "--set=stream_large_bodies=64k",
                      f"--set=ssl_verify_upstream_trusted_ca={TRUST_STORE}")


def through_postern(daemon: Daemon, cgroup: Path) -> Way:
    """Each request is judged and has its secret swapped. The server takes only the real one."""
    sandbox = daemon.call("POST", "/sandboxes", {
        "targets": [{"cgroup": str(cgroup)}], "secrets": {"KEY": KEY},
        "policy": {"allow": [RULE], "secrets": [f"KEY={DECRYPTED}"]}})
    way = Way(f"https://{DECRYPTED}", sandbox["placeholders"]["KEY"], inside(cgroup))
    if way.run("curl", "/v1/small", "-sk", "-XPOST", "-o/dev/null", "-w%{http_code}") != "403":
        raise LabError("the gateway did not refuse a denied request")
    return way


def decrypted(stack: ExitStack, report: Report, postern: Way, home: Path) -> None:
    ways = {"Postern": postern, "bare HAProxy": through_haproxy(stack, home)}
    if shutil.which("mitmdump"):
        ways["mitmproxy"] = through_mitmproxy(stack, home)

    rates = race({name: way.requests_a_second for name, way in ways.items()}, 8)
    report.heading(f"Decrypted requests a second, on {CONNECTIONS} kept-alive connections")
    for name, values in rates.items():
        report.row(name, scaled(values, 1000), "thousand")
    report.row("Postern / bare HAProxy", ratio(rates["Postern"], rates["bare HAProxy"]),
               at_least=0.7)
    if "mitmproxy" in rates:
        report.row("Postern / mitmproxy", ratio(rates["Postern"], rates["mitmproxy"]), at_least=10)
    else:
        report.unmeasured("Postern / mitmproxy", "no mitmdump on the PATH")

    rates = race({name: way.bytes_a_second for name, way in ways.items()}, 16)
    report.heading("Decrypted throughput")
    for name, values in rates.items():
        report.row(name, scaled(values, MIB), "MiB/s")
    report.row("Postern / bare HAProxy", ratio(rates["Postern"], rates["bare HAProxy"]),
               at_least=0.7)


def not_decrypted(stack: ExitStack, report: Report, daemon: Daemon) -> None:
    report.heading("A host that is not decrypted, with request rules for another / with none")
    for routed, hook in (False, "cgroup hooks"), (True, "link hook"):
        def times(client: Callable[[Lane], Client]) -> Samples:
            return race({name: client(Lane(stack, routed).with_postern(daemon, {"allow": rules}))
                         for name, rules in (("with", [NAME, RULE]), ("none", [NAME]))},
                        ROUNDS // 2)

        hellos, bulk = times(hello_client), times(bulk_client)
        report.row(f"time of a new TLS connection, {hook}", ratio(hellos["with"], hellos["none"]),
                   at_most=1.02)
        report.row(f"throughput, {hook}", ratio(bulk["none"], bulk["with"]), at_least=0.98)


def gateway(stack: ExitStack, report: Report) -> None:
    home, cgroup = directory("bench/gateway"), new_cgroup(stack)
    start_origin(stack, home)
    daemon = Daemon(stack)
    with ExitStack() as peers:
        decrypted(peers, report, through_postern(daemon, cgroup), home)
    not_decrypted(stack, report, daemon)
