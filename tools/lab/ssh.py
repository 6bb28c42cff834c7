"""A real sshd on port 22 of the far side, which lets the lab's ordinary user in."""

import socket
from pathlib import Path

from .network import GATEWAY
from .system import Namespace, Server, directory, sh

CONFIG = """
HostKey {home}/host
AuthorizedKeysFile {home}/client.pub
PidFile none
StrictModes no
PasswordAuthentication no
"""


class Ssh:
    """`command` is an ssh command line that has the key and knows the host."""

    def __init__(self, far: Namespace) -> None:
        home = directory("ssh")
        for key in "host", "client":
            if not (home / key).exists():
                sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key)
        (home / "known_hosts").write_text("* " + (home / "host.pub").read_text())
        (home / "sshd_config").write_text(CONFIG.format(home=home))
        Path("/run/sshd").mkdir(exist_ok=True)
        self.command = (f"ssh -F none -i {home}/client -o BatchMode=yes "
                        f"-o UserKnownHostsFile={home}/known_hosts")
        self._server = Server(far, ["/usr/sbin/sshd", "-D", "-e", "-f", f"{home}/sshd_config"],
                              lambda: socket.create_connection((GATEWAY.v4, 22)).close())

    def stop(self) -> None:
        self._server.stop()
