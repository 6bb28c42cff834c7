"""The origin behind the gateway: it records each request as it arrived. apiserver/ is its source.

It serves network.API_NAMES: HTTP on port 80, and TLS with HTTP/1.1 and HTTP/2 on 443 and 8443.

    /echo               the body, `Echo-Target`, and each header but credentials as `Echo-NAME`
    /redirect?to=URL    302
    /events             server-sent events, one for each `release`
    /websocket          echoes each frame
    /lab.Echo/Chat      gRPC: echoes each message, then sends trailers
    /download?size=N    N zeros
    /files/             the directory `files`
    /upload             the body's size and SHA-256; it honours `Expect: 100-continue`
    /NAME.git/          git's smart HTTP for `repository(NAME)`, with TOKEN as the Basic password
    anything else       200, "hello from HOST", for any method
"""

import base64
import json
import shutil
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import programs
from .network import API, API_NAMES, ELSEWHERE, MISNAMED, UNTRUSTED
from .resolver import Resolver
from .system import Namespace, Server, directory, sh
from .web import certify

TOKEN = "real-token-5f1c9e7a42d8b360"
# The docs' examples use these. They are in API's certificate too.
EXAMPLE_NAMES = ["github.com", "api.github.com", "api.anthropic.com", "api.example.com"]


class Request(NamedTuple):
    method: str
    target: str  # as sent, with the query
    protocol: str  # "HTTP/1.1" or "HTTP/2.0"
    host: str
    server_name: str  # from the TLS hello
    headers: dict[str, list[str]]  # by names such as "X-Api-Key"
    body_size: int
    client: str
    address: str
    port: int

    def header(self, name: str) -> str | None:
        values = self.headers.get(name.title())
        return ", ".join(values) if values else None

    @property
    def basic(self) -> str | None:
        """USER:PASSWORD, from Basic authentication."""
        scheme, _, encoded = (self.header("Authorization") or "").partition(" ")
        return base64.b64decode(encoded).decode() if scheme == "Basic" else None


class Connection(NamedTuple):
    client: str
    address: str
    port: int


class Api:
    def __init__(self, far: Namespace) -> None:
        self._home = directory("api")
        self.files = directory("api/files")
        shared = [name for name, host in API_NAMES.items() if host == API]
        certified = {API: shared + EXAMPLE_NAMES, ELSEWHERE: ["elsewhere.test"],
                     UNTRUSTED: ["untrusted.test"], MISNAMED: ["somebody-else.test"]}
        sites = []
        for number, (host, names) in enumerate(certified.items()):
            stem = self._home / f"site{number}"
            certify(stem, [f"DNS:{name}" for name in names], trusted=host != UNTRUSTED)
            sites += [f"{address}={stem}" for address in host]
        program = programs.build(Path(__file__).with_name("apiserver"))
        self._server = Server(far, [str(program), str(self._home), TOKEN, *sites], self.reset)

    def _control(self, path: str, text: str = "") -> bytes:
        body = text.encode()
        with socket.socket(socket.AF_UNIX) as control:
            control.settimeout(20)
            control.connect(str(self._home / "control"))
            control.sendall(f"POST {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode()
                            + body)
            return control.makefile("rb").read().partition(b"\r\n\r\n")[2]

    def _record(self) -> Any:
        return json.loads(self._control("/record"))

    def publish(self, resolver: Resolver) -> None:
        """Makes its names resolve, until the resolver's `reset`."""
        resolver.add_all({**API_NAMES, **dict.fromkeys(EXAMPLE_NAMES, API)})

    def requests(self) -> list[Request]:
        """Those since `reset`, in order. Each is here before any of its answer is sent."""
        return [Request(**fields) for fields in self._record()["requests"]]

    def connections(self) -> list[Connection]:
        return [Connection(**fields) for fields in self._record()["connections"]]

    def received(self, text: str) -> bool:
        """Whether the text came in a request, even a malformed one, or inside Basic."""
        record = self._record()
        requests = [Request(**fields) for fields in record["requests"]]
        return text.encode() in base64.b64decode(record["raw"]) or any(
            text in f"{request} {request.basic}" for request in requests)

    def release(self, text: str) -> None:
        """Sends one event on an /events stream, now or when one opens. "" ends the stream."""
        self._control("/release", text)

    def repository(self, name: str, files: Mapping[str, bytes]) -> Path:
        """Makes NAME.git, with one commit on `main`, and returns its directory."""
        bare = self._home / "git" / f"{name}.git"
        sh("git", "init", "--bare", "--initial-branch=main", bare)
        for setting in "core.compression", "pack.window":  # large files of noise would take seconds
            sh("git", "-C", bare, "config", setting, 0)
        with tempfile.TemporaryDirectory() as tree:
            for path, content in files.items():
                Path(tree, path).write_bytes(content)
            git = ["git", f"--git-dir={bare}", f"--work-tree={tree}",
                   "-c", "user.name=Lab", "-c", "user.email=lab@api.test"]
            sh(*git, "add", "--all")
            sh(*git, "commit", "--message=Start")
        return bare

    def reset(self) -> None:
        """Forgets its records and repositories, and ends each /events stream."""
        self._control("/reset")
        shutil.rmtree(directory("api/git"))
