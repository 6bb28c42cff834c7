"""tools/setup with real apt and dpkg, on a private root with a package database of its own.

The packages are dummies. Their relations follow Debian's archive, and the control files of
docker/docker-ce-packaging and docker/containerd-packaging.
"""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from engines import write
from lab.system import sh
from lab.world import CHECKOUT

POLICY = "usr/sbin/policy-rc.d"
ENGINE_PROGRAMS = ["docker", "dockerd", "docker-compose", "containerd", "runc", "crun", "podman",
                   "netavark", "aardvark-dns", "node", "npm", "busybox"]
PROGRAM = "#!/bin/sh\n"
DOCKER = '#!/bin/sh\n[ "$1" != compose ] || [ -e /usr/libexec/docker/cli-plugins/docker-compose ]\n'
INIT_SCRIPT = """#!/bin/sh
### BEGIN INIT INFO
# Provides: {0}
# Default-Start: 2 3 4 5
# Default-Stop: 0 1 6
### END INIT INFO
"""
# invoke-rc.d starts nothing in a chroot, so this asks the policy as invoke-rc.d does.
POSTINST = f"""#!/bin/sh
update-rc.d {{0}} defaults
/{POLICY} {{0}} start
[ $? = 101 ] || echo {{0}} >>/started
"""

# The machine's /usr under an overlay, mounted only in this command's own namespace.
ENTER = """
cd "$0"
mount -t overlay -o lowerdir=/usr,upperdir=upper,workdir=work overlay root/usr
mount --bind /dev/null root/dev/null
mount -t proc proc root/proc
exec env -i PATH=/usr/sbin:/usr/bin chroot root "$@"
"""


class Package:
    def __init__(self, name, version, programs="", service=None, **relations):
        self.name, self.version, self.programs, self.service = name, version, programs, service
        fields = {"package": name, "version": version, "architecture": "all",
                  "maintainer": "tester <tester@lab.test>", "description": "dummy", **relations}
        self.control = "".join(f"{key.title()}: {value}\n" for key, value in fields.items())

    @functools.cached_property
    def deb(self):
        tree = Path(tempfile.mkdtemp())
        tree.chmod(0o755)
        write(tree / "DEBIAN/control", self.control)
        scripts = {f"usr/{path}": DOCKER if path == "bin/docker" else PROGRAM
                   for path in self.programs.split()}
        if self.service:
            scripts[f"etc/init.d/{self.service}"] = INIT_SCRIPT.format(self.service)
            scripts["DEBIAN/postinst"] = POSTINST.format(self.service)
        for path, text in scripts.items():
            write(tree / path, text).chmod(0o755)
        sh("dpkg-deb", "-Znone", "--build", tree, f"{tree}.deb")
        return Path(f"{tree}.deb").read_bytes()


CONTAINERD_IO = Package("containerd.io", "1.7.27-1", "bin/containerd bin/runc", "containerd",
                        **dict.fromkeys(["provides", "conflicts", "replaces"], "containerd, runc"))
DOCKER_CE = [
    CONTAINERD_IO,
    Package("docker-ce", "5:28.2.2-1", "bin/dockerd", "docker", replaces="docker-engine",
            depends="containerd.io (>= 1.7.27), docker-ce-cli",
            conflicts="docker-engine, docker.io"),
    Package("docker-ce-cli", "5:28.2.2-1", "bin/docker", conflicts="docker-engine, docker.io"),
    Package("docker-compose-plugin", "2.36.2-1", "libexec/docker/cli-plugins/docker-compose",
            **dict.fromkeys(["conflicts", "replaces", "breaks"], "docker-compose")),
]
CONTAINERD = Package("containerd", "1.6.20", "bin/containerd", "containerd",
                     depends="runc (>= 0.1.0~)")
RUNC = Package("runc", "1.1.5", "sbin/runc bin/runc")
BUSYBOX = Package("busybox", "1:1.35.0", "bin/busybox")
BOTH_RELEASES = [
    CONTAINERD, RUNC, BUSYBOX,
    Package("crun", "1.8.1", "bin/crun"),
    Package("podman", "4.3.1", "bin/podman", depends="crun | runc (>= 1.0.0~rc92~)"),
    Package("netavark", "1.4.0", "lib/podman/netavark"),
    Package("aardvark-dns", "1.4.0", "lib/podman/aardvark-dns"),
    Package("docker-compose", "1.29.2", "bin/docker-compose"),
    Package("nodejs", "18.19.0", "bin/node"),
    Package("npm", "9.2.0", "bin/npm", depends="nodejs"),
    Package("busybox-static", "1:1.35.0", "bin/busybox",
            **dict.fromkeys(["provides", "conflicts", "replaces"], "busybox")),
]
ENGINE_NEEDS = "containerd (>= 1.4~), runc (>= 1.0.0~rc8~)"
RELEASES = {
    12: [*BOTH_RELEASES,
         Package("docker.io", "20.10.24", "sbin/dockerd bin/docker", "docker", depends=ENGINE_NEEDS,
                 conflicts="docker-ce, docker-ce-cli, docker-ce-rootless-extras")],
    13: [*BOTH_RELEASES,
         Package("docker.io", "26.1.5", "sbin/dockerd", "docker", depends=ENGINE_NEEDS,
                 conflicts="docker-ce, docker-ce-rootless-extras"),
         Package("docker-cli", "26.1.5", "bin/docker", conflicts="docker-ce-cli, podman-docker")],
}
PODMAN = {"podman", "crun", "netavark", "aardvark-dns"}
OTHERS = {"nodejs", "npm", "busybox-static"}


class Host:
    """A host with no container engine. Whatever else `tools/setup test` wants, it has."""

    def __init__(self, home, offered):
        self.home, self.root = home, home / "root"
        for path in ("upper work root/usr root/proc root/run root/tmp root/var/log/apt "
                     "root/var/lib/dpkg root/var/lib/apt/lists root/var/cache/apt/archives "
                     "root/etc/apt/apt.conf.d root/etc/apt/preferences.d").split():
            (home / path).mkdir(parents=True)
        for name in "bin", "sbin", "lib", "lib64":
            (self.root / name).symlink_to(f"usr/{name}")
        write(self.root / "dev/null", "")
        (self.root / "dev/fd").symlink_to("/proc/self/fd")
        for name in "passwd", "group":
            shutil.copy(f"/etc/{name}", self.root / "etc")
        shutil.copy(CHECKOUT / "tools/setup", self.root)
        write(self.root / "etc/apt/sources.list", "deb [trusted=yes] copy:/archive ./\n")
        write(self.root / "etc/apt/apt.conf", 'DPkg::Use-Pty "false"; APT::Sandbox::User "root";')
        write(self.root / "archive/Packages", "\n".join(map(self._publish, offered)))
        self.must("bash", "-c", f"rm -f /{POLICY}* /usr/libexec/docker/cli-plugins/* "
                  "/usr/{,local/}{bin,sbin,lib/podman,libexec/podman}/"
                  f"{{{','.join(ENGINE_PROGRAMS)}}}")
        dummies = {package.name for package in RELEASES[13]}
        write(self.root / "var/lib/dpkg/status", "\n".join(
            Package(name, "1", status="install ok installed").control
            for name in set(self.must("/setup", "--list", "test").split()) - dummies))

    def _publish(self, package):
        name = f"{package.name}_{hashlib.sha256(package.deb).hexdigest()}"
        (self.root / "archive").mkdir(exist_ok=True)
        (self.root / "archive" / name).write_bytes(package.deb)
        return (f"{package.control}Filename: {name}\nSize: {len(package.deb)}\n"
                f"SHA256: {name.split('_')[1]}\n")

    def run(self, *command):
        return subprocess.run(["unshare", "--mount", "sh", "-ec", ENTER, self.home, *command],
                              stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)

    def must(self, *command):
        done = self.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *packages):
        """As its owner did, earlier."""
        for package in packages:
            (self.root / f"tmp/{package.name}.deb").write_bytes(package.deb)
        self.must("dpkg", "--install", *(f"/tmp/{package.name}.deb" for package in packages))
        (self.root / "started").unlink(missing_ok=True)

    def unpack(self, *paths):
        """Puts programs under /usr, as a tarball does."""
        self.must("sh", "-ec", 'for path; do mkdir -p "${path%/*}"; printf %s "$0" >"$path"; '
                  'chmod 755 "$path"; done', DOCKER, *(f"/usr/{path}" for path in paths))

    def packages(self):
        listing = self.must("dpkg-query", "-Wf", "${Package} ${Version} ${db:Status-Status}\n")
        return {tuple(line.split()) for line in listing.splitlines()}

    def enabled(self):
        return {link.name[3:] for link in self.root.glob("etc/rc2.d/S*")}

    def set_up(self, *words):
        """Gives the packages that set-up added. All else must be as it was."""
        before, enabled = self.packages(), self.enabled()
        self.must("/setup", *words)
        after = self.packages()
        assert before <= after and self.enabled() == enabled
        assert not (self.root / "started").exists()
        assert self.must("/setup", "--list", *words) == ""
        return {name for name, _, _ in after - before}

    def refusal(self, *words):
        before = self.packages()
        done = self.run("/setup", *words)
        assert done.returncode == 1 and self.packages() == before, done.stdout + done.stderr
        return done.stderr


@pytest.fixture(params=RELEASES, ids="debian{}".format)
def release(request):
    return request.param


@pytest.fixture
def host(tmp_path, release):
    return Host(tmp_path, RELEASES[release])


def on_one_release(test):
    return pytest.mark.parametrize("release", [12], ids=["debian12"])(test)


def test_a_bare_host_gets_its_own_docker_and_no_running_service(host, release):
    docker = {"docker.io", "docker-compose", "containerd", "runc"}
    assert host.set_up() == docker | PODMAN - {"crun"} | OTHERS | (
        {"docker-cli"} if release == 13 else set())
    assert {link.name[3:] for link in host.root.glob("etc/rc2.d/K*")} == {"docker", "containerd"}
    assert host.run("test", "-e", f"/{POLICY}").returncode == 1


def test_docker_ce_stays_and_is_used(host):
    host.install(*DOCKER_CE)
    assert host.set_up() == PODMAN | OTHERS
    assert host.enabled() == {"docker", "containerd"}
    # The control: apt alone would have taken Docker CE away.
    assert "Remv docker-ce " in host.must("apt-get", "install", "--simulate", "docker.io")


def test_a_conflict_is_named_and_nothing_changes(host):
    host.install(CONTAINERD_IO)
    message = host.refusal()
    assert "installing docker.io would remove containerd.io" in message
    assert "docker-ce beside containerd.io" in message and "installing podman" not in message


@on_one_release
def test_programs_from_tarballs_and_other_packages_are_used(host):
    host.install(BUSYBOX, Package("nodejs", "20.20.2-1nodesource1", "bin/node bin/npm",
                                  provides="npm", conflicts="npm", replaces="npm"))
    host.unpack("bin/docker", "bin/dockerd", "bin/containerd", "bin/runc", "local/bin/podman",
                "local/bin/docker-compose", "local/libexec/podman/netavark")
    assert host.set_up() == {"aardvark-dns"}
    assert "busybox-static would remove busybox" in host.refusal("packages", "busybox-static")


@on_one_release
def test_a_program_from_a_tarball_is_not_overwritten(host):
    host.unpack("bin/containerd", "bin/docker")
    message = host.refusal()
    assert "overwrite /usr/bin/containerd" in message and "overwrite /usr/bin/docker" in message
    assert host.must("cat", "/usr/bin/containerd") == DOCKER


@on_one_release
def test_an_engine_is_not_upgraded(host):
    host.install(Package("runc", "1.0.0~rc6", "sbin/runc"))
    assert "installing docker.io would upgrade runc" in host.refusal()


@on_one_release
def test_an_old_service_stays_enabled_beside_a_new_one(host):
    host.install(RUNC, CONTAINERD)
    assert host.set_up("packages", "docker.io") == {"docker.io"}
    assert host.enabled() == {"containerd"}


@on_one_release
def test_the_hosts_own_service_policy_comes_back(host):
    host.unpack("sbin/policy-rc.d")
    assert host.set_up("packages", "containerd") == {"containerd", "runc"}
    assert host.must("cat", f"/{POLICY}") == DOCKER
    # The control: under that policy, a package does start its service.
    host.must("apt-get", "install", "-y", "docker.io")
    assert (host.root / "started").read_text() == "docker\n"


@on_one_release
def test_bad_names_change_nothing(host):
    host.install(RUNC)
    assert "'runc-' is not a package name" in host.refusal("packages", "crun", "runc-")
    assert "apt cannot install crun nonesuch" in host.refusal("packages", "crun", "nonesuch")


def build_check(tmp_path, *settings):
    environment = {"PATH": os.environ["PATH"], "PKG_CONFIG_PATH": str(tmp_path)}
    return subprocess.run(["make", "-sC", CHECKOUT, f"BUILD={tmp_path}", f"{tmp_path}/gen/equipped",
                           *settings], env=environment, capture_output=True, text=True, timeout=60)


def test_the_build_names_everything_that_is_too_old(tmp_path):
    for name, version in ("libbpf", "0.5.0"), ("jansson", "2.9"), ("libcares", "1.15.0"):
        write(tmp_path / f"{name}.pc", f"Name: {name}\nDescription: dummy\nVersion: {version}\n")
    write(tmp_path / "features.h", "#define __GLIBC__ 2\n#define __GLIBC_MINOR__ 35\n")
    write(tmp_path / "bpftool7", '#!/bin/sh\necho "$0 v5.10.9"').chmod(0o755)
    clang = "clang -U__clang_major__ -D__clang_major__=13"
    done = build_check(tmp_path, f"CC=cc -I{tmp_path}", f"CLANG={clang}",
                       f"BPFTOOL={tmp_path}/bpftool7")
    assert done.returncode == 2
    assert [line for line in done.stderr.splitlines() if "too old" in line] == [
        f"{what} is too old: the build needs {minimum} or later." for what, minimum in [
            (f"{clang} 13", "14"), ("glibc 2.35", "2.36"), ("bpftool 5.10.9", "5.13"),
            ("libbpf 0.5.0", "1.0"), ("jansson 2.9", "2.13")]]

    for name in "libbpf", "jansson":
        (tmp_path / f"{name}.pc").unlink()
    assert build_check(tmp_path).returncode == 0


@on_one_release
@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_an_interrupted_set_up_enables_no_service(host, signal):
    """apt sends the signal as it starts dpkg, and carries on."""
    write(host.root / "etc/apt/apt.conf.d/interrupt",
          f'DPkg::Pre-Invoke {{ "kill -{signal} $(cat /setup.pid)"; }};')
    assert host.run("sh", "-c", "echo $$ >/setup.pid; exec /setup").returncode != 0
    (host.root / "etc/apt/apt.conf.d/interrupt").unlink()
    if signal == "KILL":
        assert host.enabled()
        host.must("/setup")
    assert "docker.io" in {name for name, _, _ in host.packages()}
    assert host.enabled() == set() and not (host.root / "started").exists()
    assert host.run("test", "-e", f"/{POLICY}").returncode == 1
