"""A build from a git URL, what `make install` and `make deb` make of it, and completion."""

import os
import pty
import re
import select
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import PATIENCE, Postern, pick
from lab.network import ALLOWED, DENIED
from lab.system import sh
from lab.world import CHECKOUT

PREFIX = "opt/postern"
PACKAGING = CHECKOUT / "tools/packaging"

# Without the variables of the make that runs these tests.
MAKE = ["env", "-u", "MAKEFLAGS", "-u", "MAKELEVEL", "make"]


def files_in(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def built(world):
    """Holds postern.deb and the DESTDIR `staged`. The clone that made them is gone."""
    top = Path(tempfile.mkdtemp())
    top.chmod(0o755)
    git = ["git", f"--git-dir={top}/origin", f"--work-tree={CHECKOUT}"]
    sh("git", "init", "--bare", top / "origin")
    sh(*git, "add", "--all")
    sh(*git, "-c", "user.name=tester", "-c", "user.email=tester@lab.test", "commit", "-m", "All")
    sh("git", "clone", f"file://{top}/origin", top / "clone")
    make = [*MAKE, "-C", top / "clone", "-j2", "CFLAGS=-O0"]
    sh(*make, "install", f"PREFIX=/{PREFIX}", f"DESTDIR={top}/staged")
    sh(*make, "deb")
    [package] = top.glob("clone/build/postern_*.deb")
    package.rename(top / "postern.deb")
    shutil.rmtree(top / "clone")
    yield top
    shutil.rmtree(top)


@pytest.fixture
def instance(tmp_path, binary):
    """The fixture `binary` also installs the probe, which a sandbox runs."""
    made = []

    def make(program):
        made.append(Postern(program, tmp_path / "postern"))
        return made[-1]

    yield make
    for each in made:
        each.stop_commands()
        each.wait_for_daemon_exit()


def dpkg(root, *words):
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    sh("dpkg", f"--root={root}", "--force-depends", "--force-script-chrootless", *words)


def assert_guards_curl(postern, web, wire):
    result = postern.run("sh", "-c", f"""
        curl -fsS -o /dev/null https://allowed.test/ && echo reached
        curl -fsS https://denied.test/ || curl -fsS http://{DENIED.v4}/ || echo denied
    """, allow=["allowed.test"], options=["--use", "python"])
    assert result.stdout == "reached\ndenied\n", result.stderr
    assert len(web.requests()) == 1 and wire.packets(DENIED.v4, DENIED.v6) == []
    assert set(pick(result.denials, "reason")) == {("name-not-allowed",), ("address-not-allowed",)}


def test_a_build_from_git_guards_a_command(built, instance, web, wire):
    assert_guards_curl(instance(built / "staged" / PREFIX / "bin/postern"), web, wire)


def test_the_package_guards_a_command_through_an_upgrade(built, instance, tmp_path, web, wire):
    root = tmp_path / "root"
    dpkg(root, "--install", built / "postern.deb")
    postern = instance(root / "usr/bin/postern")
    box = postern.sandbox(allow=["allowed.test:7"])
    daemon, inode = postern.daemon_pid(), postern.binary.stat().st_ino

    dpkg(root, "--install", built / "postern.deb")
    assert postern.binary.stat().st_ino != inode
    assert (box.tcp("allowed.test", 7), box.tcp(DENIED.v4, 7)) == ("ok", "EPERM")
    assert wire.packets(ALLOWED.v4)
    assert_guards_curl(postern, web, wire)
    assert postern.daemon_pid() == daemon

    box.finish()
    (root / "etc/postern/policies/mine.yaml").write_text("allow: []")
    dpkg(root, "--purge", "postern")
    assert files_in(root / "usr") == set()
    assert files_in(root / "etc") == {"postern/policies/mine.yaml"}


def test_the_package_depends_on_each_library(built):
    depends = re.findall(r"(?:^|, )([^ ,\n]+)", sh("dpkg-deb", "-f", built / "postern.deb",
                                                   "Depends"))
    shipped = {Path(path).name for path in sh("dpkg-query", "--listfiles", *depends).split()}
    needed = re.findall(r"NEEDED +(\S+)",
                        sh("objdump", "-p", built / "staged" / PREFIX / "bin/postern"))
    assert needed and set(needed) <= shipped


@pytest.mark.parametrize("script, calls", [
    ("postinst configure", ["daemon-reload"]),
    ("prerm upgrade 9", []),
    ("postrm upgrade 9", []),
    ("postinst configure 0", ["daemon-reload", "is-active --quiet postern.service"]),
    ("prerm remove", ["disable --now postern.service postern-export.service"]),
    ("postrm remove", ["daemon-reload"]),
])
def test_the_package_starts_no_service(tmp_path, script, calls):
    (tmp_path / "calls").touch()
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$*" >>{tmp_path}/calls\n')
    (tmp_path / "systemctl").chmod(0o755)
    name, *words = script.split()
    os.makedirs("/run/systemd/system")
    try:
        sh("env", f"PATH={tmp_path}", PACKAGING / "deb" / name, *words)
    finally:
        os.removedirs("/run/systemd/system")
    assert (tmp_path / "calls").read_text().splitlines() == calls


def test_install_and_uninstall(built, tmp_path):
    root = shutil.copytree(built / "staged", tmp_path / "root")
    documented = re.findall(r"`((?:bin|lib|share)/[\w./-]+\w)`",
                            (CHECKOUT / "docs/install.md").read_text())
    examples = [f"share/postern/examples/{name}"
                for name in files_in(CHECKOUT / "policies/examples")]
    assert files_in(root / PREFIX) == {*documented, *examples}
    for name in "postern", "postern-export":
        unit = (root / PREFIX / f"lib/systemd/system/{name}.service").read_text()
        assert set(re.findall(r"^Exec\w+=(\S+)", unit, re.M)) == {f"/{PREFIX}/bin/postern"}

    (root / "etc/postern/policies/mine.yaml").write_text("allow: []")
    sh(*MAKE, "-C", CHECKOUT, "uninstall", f"PREFIX=/{PREFIX}", f"DESTDIR={root}")
    assert files_in(root) == {"etc/postern/policies/mine.yaml"}


@pytest.mark.parametrize("setting", ["CLANG=nonesuch", "BPFTOOL=nonesuch", "LIBRARIES=nonesuch"])
def test_a_missing_dependency_points_to_setup(tmp_path, setting):
    done = subprocess.run([*MAKE, "-C", CHECKOUT, f"BUILD={tmp_path}", setting],
                          capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2 and "sudo tools/setup build" in done.stderr


def helps(binary):
    listing = sh(binary, "--help").split("Commands:\n")[1].split("\n\n")[0]
    return {name: sh(binary, "help", name) for name in re.findall(r"^  (\S+)", listing, re.M)}


def test_the_man_pages_lose_no_word(built):
    prefix = built / "staged" / PREFIX
    policy = re.sub(r"\]\(.*?\)|```\w+|^#.*|^\|.*\n\|-.*", "",
                    (CHECKOUT / "docs/policy.md").read_text(), flags=re.M)
    for page, source in (("man1/postern.1", "".join(helps(prefix / "bin/postern").values())),
                         ("man5/postern-policy.5", policy)):
        done = subprocess.run(["groff", "-man", "-t", "-ww", "-Tascii", "-P-cbou", "-rLL=999n",
                               prefix / "share/man" / page], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        word = r"[\w*-]*\w"
        assert set(re.findall(word, source)) - set(re.findall(word, done.stdout)) <= {"Usage"}


def bash_offers(line):
    return set(sh("bash", "-c", """
        source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _postern "$1" "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[@]}"
    """, PACKAGING / "completion.bash", *line.split(" ")).split())


def test_bash_completes_commands_and_options(binary):
    assert bash_offers("postern ") == set(helps(binary))
    for name, text in helps(binary).items():
        options = {*re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M),
                   *re.findall(r"--\w[\w-]*", text.splitlines()[0]), "--help"}
        assert bash_offers(f"postern {name} --") == options
    assert bash_offers("postern run --use g") == {"ghcr", "github", "github-actions", "go"}
    assert bash_offers("postern presets py") == {"python"}
    assert bash_offers("postern job ") == {"start", "finish"}
    assert bash_offers("postern run -p ") == bash_offers("postern run -- ls --") == set()


def test_zsh_completes(binary, tmp_path):
    lines = {"postern lockd": "postern lockdown", "postern run --fail": "--fail-on-deny",
             "postern run --use pyt": "--use python", "postern presets rub": "presets ruby",
             "postern doctor --j": "--json", "postern check mi": "mine.yaml",
             "postern run -p mi": "-p mine.yaml", "postern run -- poster": "-- postern"}
    shutil.copy(PACKAGING / "completion.zsh", tmp_path / "_postern")
    (tmp_path / "mine.yaml").touch()
    (tmp_path / ".zshrc").write_text("""
        fpath=($PWD ${^fpath}(N/)); autoload compinit; compinit -u -D
        show() { print -r -- "<<$BUFFER>>"; BUFFER= }; zle -N show; bindkey -e '^T' show
        PS1='<<ready>>'
    """)
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(["zsh", "-d", "-i"], stdin=theirs, stdout=theirs, stderr=theirs,
                             cwd=tmp_path, start_new_session=True,
                             env={**os.environ, "ZDOTDIR": str(tmp_path), "TERM": "dumb"})

    def read(pattern):
        text = ""
        while not (found := re.search(pattern, text)):
            assert select.select([ours], [], [], PATIENCE)[0], text
            text += os.read(ours, 4096).decode()
        return found[1].strip()

    try:
        read("<<(ready)>>")
        for typed, completed in lines.items():
            os.write(ours, f"{typed}\t\x14".encode())
            assert read("<<(postern.*?)>>").endswith(completed)
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)
