"""Builds Postern's container image from this machine's files, with no engine and no registry.

usage: tools/image.py VERSION ARCHIVE PROGRAM...

The archive is an OCI image layout, which `docker load` reads too. The same files give the same
bytes: entries are sorted, and have no owner and no date.
"""

import gzip
import hashlib
import io
import json
import platform
import re
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
MEDIA = "application/vnd.oci.image"
HAPROXY = Path("/usr/sbin/haproxy")
PUBLIC_CAS = Path("/usr/share/ca-certificates/mozilla")
LICENCES = Path("/usr/share/common-licenses")


def _output(*argv: object) -> str:
    return subprocess.run([str(word) for word in argv], stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL, text=True).stdout


def _json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Tree:
    """The files of an image."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[tarfile.TarInfo, bytes]] = {}
        self.borrowed: set[Path] = set()  # what came from the machine's packages

    def _add(self, path: str, kind: bytes, mode: int, data: bytes = b"", target: str = "") -> None:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(data), target
        parent = entry.name.rpartition("/")[0]
        if parent and parent not in self._entries:
            self.directory(parent)
        self._entries[entry.name] = entry, data

    def directory(self, path: str, mode: int = 0o755) -> None:
        self._add(path, tarfile.DIRTYPE, mode)

    def file(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self._add(path, tarfile.REGTYPE, mode, data)

    def link(self, path: str, target: str) -> None:
        self._add(path, tarfile.SYMTYPE, 0o777, target=target)

    def program(self, path: str, source: Path) -> None:
        """Adds a program, with its loader and its libraries."""
        self.file(path, source.read_bytes(), 0o755)
        needs = _output("ldd", source)
        if "not found" in needs:
            sys.exit(f"image: {source} lacks a library:\n{needs}")
        for library in re.findall(r"(/\S+) \(0x", needs):
            self.file(library, Path(library).read_bytes(), 0o755)
            self.borrowed.add(Path(library).resolve())

    def tar(self) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for _, (entry, data) in sorted(self._entries.items()):
                archive.addfile(entry, io.BytesIO(data))
        return buffer.getvalue()


def archive(name: str, tree: Tree, config: Mapping[str, object], compression: int = 6) -> bytes:
    layout = Tree()

    def blob(kind: str, data: bytes) -> dict[str, object]:
        layout.file(f"blobs/sha256/{_digest(data)}", data)
        return {"mediaType": f"{MEDIA}.{kind}", "digest": f"sha256:{_digest(data)}",
                "size": len(data)}

    def path(descriptor: Mapping[str, object]) -> str:
        return f"blobs/{descriptor['digest']}".replace(":", "/")

    files = tree.tar()
    config = {**config, "Env": ["PATH=/usr/sbin:/usr/bin:/bin"]}
    layer = blob("layer.v1.tar+gzip", gzip.compress(files, compression, mtime=0))
    settings = blob("config.v1+json", _json({
        "architecture": ARCHITECTURES.get(platform.machine(), platform.machine()), "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{_digest(files)}"]}}))
    manifest = blob("manifest.v1+json", _json({
        "schemaVersion": 2, "mediaType": f"{MEDIA}.manifest.v1+json", "config": settings,
        "layers": [layer]}))
    manifest["annotations"] = {"io.containerd.image.name": name,
                               "org.opencontainers.image.ref.name": name.rpartition(":")[2]}
    layout.file("oci-layout", _json({"imageLayoutVersion": "1.0.0"}))
    layout.file("index.json", _json({"schemaVersion": 2, "manifests": [manifest]}))
    layout.file("manifest.json", _json(
        [{"Config": path(settings), "RepoTags": [name], "Layers": [path(layer)]}]))
    return layout.tar()


def _packages(files: set[Path]) -> list[str]:
    """dpkg may know a file by its name from before merged /usr."""
    names = {file: {str(file), str(file).removeprefix("/usr")} for file in files}
    found = _output("dpkg-query", "--search", *set().union(*names.values()))
    owners = {path: owner for owner, path in re.findall(r"^([^\s,]+): (/.*)$", found, re.M)}
    for file, spellings in names.items():
        if not spellings & owners.keys():
            sys.exit(f"image: no package owns {file}, so its licence is unknown. "
                     "Build the image on Debian or Ubuntu, with their libraries.")
    return sorted(set(owners.values()))


def _add_licences(tree: Tree) -> None:
    """Scanners read status.d, where each entry also names the source package and its version."""
    tree.file("/usr/share/doc/postern/copyright", (CHECKOUT / "LICENSE").read_bytes())
    for package in _packages(tree.borrowed):
        name = package.partition(":")[0]
        notice = Path("/usr/share/doc", name, "copyright")
        tree.file(str(notice), notice.read_bytes())
        tree.file(f"/var/lib/dpkg/status.d/{name}",
                  _output("dpkg-query", "--status", package).encode())
    for licence in LICENCES.iterdir():
        tree.file(str(licence), licence.read_bytes())


def _add_public_cas(tree: Tree) -> None:
    """The machine's own bundle may hold private CAs, which the image must not pass on."""
    certificates = sorted(PUBLIC_CAS.glob("*.crt"))
    if not certificates:
        sys.exit("image: install ca-certificates")
    tree.file("/etc/ssl/certs/ca-certificates.crt",
              b"".join(each.read_bytes().rstrip() + b"\n" for each in certificates))
    tree.link("/usr/lib/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt")
    tree.link("/usr/lib/ssl/certs", "/etc/ssl/certs")
    tree.borrowed.add(certificates[0])


def postern_tree(programs: list[Path]) -> Tree:
    if not HAPROXY.exists():
        sys.exit("image: install haproxy")
    tree = Tree()
    for program in programs:
        tree.program(f"/usr/bin/{program.name}", program)
    tree.program(str(HAPROXY), HAPROXY)
    tree.borrowed.add(HAPROXY)
    _add_public_cas(tree)
    tree.file("/etc/passwd", b"root:x:0:0::/:/bin/false\nnobody:x:65534:65534::/:/bin/false\n")
    tree.file("/etc/group", b"root:x:0:\nnogroup:x:65534:\n")
    tree.file("/etc/nsswitch.conf", b"passwd: files\ngroup: files\nhosts: files dns\n")
    tree.file("/etc/os-release", Path("/etc/os-release").read_bytes())
    for path in "/etc/postern", "/run", "/var/log":
        tree.directory(path)
    tree.link("/var/run", "/run")
    tree.directory("/tmp", 0o1777)
    _add_licences(tree)
    return tree


def main(version: str, output: str, *programs: str) -> None:
    labels = {"title": "postern", "version": version}
    Path(output).write_bytes(archive(
        f"localhost/postern:{version}", postern_tree([*map(Path, programs)]),
        {"Entrypoint": ["/usr/bin/postern"],
         "Labels": {f"org.opencontainers.image.{key}": text for key, text in labels.items()}}))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
