"""The lab's real web server: nginx, with a virtual host for each name and a log of requests."""

import http.client
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from .network import ALLOWED, DENIED, GATEWAY, NAMES, PRIVATE
from .system import Log, Namespace, Server, directory, sh

TRUST_STORE = Path("/etc/ssl/certs/ca-certificates.crt")
BARRIER = "/barrier"

CONFIG = """
daemon off;
master_process off;
pid {home}/pid;
events {{ worker_connections 4096; }}
http {{
    types {{ text/html html; }}
    default_type text/plain;
    log_format json escape=json
        '["$host", "$ssl_server_name", "$request_uri", "$server_protocol", "$server_addr"]';
    access_log {home}/access.log json;
    {temporary}
    client_max_body_size 0;
    ssl_protocols TLSv1.2 TLSv1.3;
    ssl_certificate {home}/site.pem;
    ssl_certificate_key {home}/site.key;
    {sites}
}}
"""

SITE = """
    server {{
        server_name {name};
        listen 80 {share}; listen [::]:80 {share};
        listen 443 ssl http2 {share}; listen [::]:443 ssl http2 {share};
        listen 8443 ssl http2 {share}; listen [::]:8443 ssl http2 {share};
        location /files/ {{ root {home}; autoindex on; }}
        location / {{ return 200 "hello from $host\\n"; }}
    }}
"""


class Request(NamedTuple):
    host: str
    server_name: str  # from the TLS hello
    path: str
    protocol: str
    address: str


def _issue(stem: Path, subject: str, *options: object) -> None:
    sh("openssl", "req", "-x509", "-config", "/dev/null", "-days", "2", "-nodes",
       "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={subject}",
       "-keyout", stem.with_suffix(".key"), "-out", stem.with_suffix(".pem"), *options)


def certify(stem: Path, subjects: list[str], trusted: bool = True) -> None:
    """Writes STEM.pem and STEM.key. The lab's CA signs it, or else it signs itself."""
    home = directory("nginx")
    signer = ["-CA", home / "ca.pem", "-CAkey", home / "ca.key",
              "-addext", "authorityKeyIdentifier=keyid"]
    _issue(stem, "Lab sites", "-addext", "subjectAltName=" + ",".join(subjects),
           *(signer if trusted else []))


def _make_certificates(home: Path) -> None:
    subjects = [f"DNS:{name}" for name in NAMES]
    subjects += [f"IP:{address}" for address in (*ALLOWED, *DENIED, *PRIVATE)]
    _issue(home / "ca", "Lab CA", "-addext", "basicConstraints=critical,CA:true",
           "-addext", "keyUsage=critical,keyCertSign", "-addext", "subjectKeyIdentifier=hash")
    certify(home / "site", subjects)


def _trust(authority: Path) -> None:
    TRUST_STORE.parent.mkdir(parents=True, exist_ok=True)
    TRUST_STORE.unlink(missing_ok=True)
    shutil.copy(authority, TRUST_STORE)
    for variable in "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT":
        os.environ[variable] = str(TRUST_STORE)


def _send_barrier() -> None:
    connection = http.client.HTTPConnection(GATEWAY.v4, timeout=20)
    try:
        connection.request("GET", BARRIER)
        connection.getresponse().read()
    finally:
        connection.close()


class Web:
    """Serves HTTP on port 80 and TLS on 443 and 8443, on every address of the far side.

    Any path says "hello from HOST", except that /files/ is the directory `files`. Clients in the
    lab trust its certificate.
    """

    def __init__(self, far: Namespace) -> None:
        home = directory("nginx")
        self.files = directory("nginx/files")
        self._far = far
        self._log = Log(home / "access.log")
        _make_certificates(home)
        _trust(home / "ca.pem")
        (home / "nginx.conf").write_text(CONFIG.format(
            home=home,
            temporary=" ".join(f"{kind}_temp_path {home}/{kind};"
                               for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")),
            # SO_REUSEPORT lets lab.api take these ports on its own addresses.
            sites=SITE.format(name="_", home=home, share="reuseport")
            + "".join(SITE.format(name=name, home=home, share="") for name in NAMES)))
        self._server = Server(far, ["nginx", "-c", f"{home}/nginx.conf"], _send_barrier)

    def requests(self) -> list[Request]:
        """What it served since `reset`. It has one thread, so a last request is a barrier."""
        with self._far.entered():
            _send_barrier()
        lines = self._log.text().split("\n")[:-1]
        return [Request(*json.loads(line)) for line in lines if f'"{BARRIER}"' not in line]

    def reset(self) -> None:
        self._log.clear()
