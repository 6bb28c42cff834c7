"""A company's proxy: a real Squid that wants a password, and that alone knows the outside names."""

import re
import secrets
import socket

from .network import API_NAMES, PROXY
from .system import Namespace, Server, directory, sh
from .wire import Wire

PORT = 3128
USER, PASSWORD = "builder", "proxy:pass-91c4"

CONFIG = """
http_port {port}
tcp_outgoing_address {source}
hosts_file {home}/hosts
dns_nameservers 127.0.0.1
auth_param basic program /usr/lib/squid/basic_ncsa_auth {home}/passwords
auth_param basic children 1 startup=1
acl staff proxy_auth REQUIRED
http_access allow staff
http_access deny all
visible_hostname proxy.corp.test
cache deny all
cache_mem 0
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
shutdown_lifetime 0 seconds
"""


class Squid:
    """It listens on every address of the far side, and its own connections come from PROXY.v4."""

    def __init__(self, far: Namespace) -> None:
        home = directory("squid")
        (home / "hosts").write_text("".join(f"{at.v4} {name}\n" for name, at in API_NAMES.items()))
        (home / "passwords").write_text(f"{USER}:{sh('openssl', 'passwd', '-apr1', PASSWORD)}")
        (home / "squid.conf").write_text(CONFIG.format(home=home, port=PORT, source=PROXY.v4))
        # The service's name is in those of its shared memory segments.
        self._server = Server(
            far, ["squid", "-N", "-n", f"lab{secrets.token_hex(4)}", "-f", f"{home}/squid.conf"],
            lambda: socket.create_connection((PROXY.v4, PORT)).close())

    @staticmethod
    def asked(wire: Wire) -> set[str]:
        """The NAME:PORT of each CONNECT. Squid's own log has a tunnel only after its end."""
        return {found[1].decode() for packet in wire.packets(port=PORT)
                if (found := re.match(rb"CONNECT (\S+) HTTP/1", packet.payload))}

    def stop(self) -> None:
        self._server.stop()
