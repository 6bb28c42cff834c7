"""A machine that lacks something: `doctor` names it, and `run` never starts the command."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from lab.world import UID

FEATURES = ["tcp_diag", "udp_diag", "abort", "probe_read"]
NO_BPF = ["setpriv", "--bounding-set=-bpf,-sys_admin"]


def after(script):
    """A prefix that runs a command in a mount namespace of its own, changed by the script."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


NO_CGROUP2 = after("umount --lazy /sys/fs/cgroup")


@pytest.fixture
def call(own_postern):
    def call(prefix, *words, env=None, **how):
        return subprocess.run([*prefix, own_postern.binary, *words], capture_output=True, text=True,
                              env={**os.environ, **own_postern.env, **(env or {})}, timeout=60,
                              cwd="/", **how)
    return call


def findings(done, status):
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]
            if check["status"] == status}


def test_the_lab_is_healthy_and_stays_untouched(call, own_postern):
    done = call([], "doctor", "--json")
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (0, True), done.stdout
    assert set(findings(done, "ok")) == {"root", "kernel", "cgroup2", "bpffs", "btf", "bpf",
                                         "confinement", "jail", "haproxy", "resolver",
                                         "directories", "sandboxes", *FEATURES}
    assert not own_postern.state.exists()


@pytest.mark.parametrize("prefix, name, fix", [
    (NO_BPF, "bpf", "CAP_BPF"),
    (NO_CGROUP2, "cgroup2", "mount -t cgroup2"),
    (after("mount -o remount,bind,ro /sys/fs/cgroup"), "cgroup2", "writable"),
    (after("mount -t tmpfs none /sys/kernel/btf"), "btf", "CONFIG_DEBUG_INFO_BTF"),
    (["setpriv", "--bounding-set=-net_admin"], "abort", "CAP_NET_ADMIN"),
    (["setpriv", "--bounding-set=-sys_admin"], "confinement", "CAP_SYS_ADMIN"),
    (["setpriv", "--bounding-set=-sys_chroot"], "jail", "CAP_SYS_CHROOT"),
    (after("mount -o remount,bind,ro /run"), "directories", "POSTERN_DIR"),
])
def test_what_is_missing_is_named_with_its_fix(call, prefix, name, fix):
    done = call(prefix, "doctor", "--json")
    assert done.returncode == 1, done.stderr
    assert fix in findings(done, "missing")[name]["fix"]


def test_the_text_form_has_the_fix_too(call):
    done = call(NO_CGROUP2, "doctor")
    assert done.returncode == 1
    assert "missing  cgroup v2" in done.stdout and "fix: mount it" in done.stdout


def test_a_refusal_by_the_verifier_is_not_blamed_on_rights(call, own_postern, tmp_path):
    """Under another licence the programs may not call GPL-only helpers."""
    original = Path(own_postern.binary).read_bytes()
    assert b"Dual MIT/GPL\0" in original
    own_postern.binary = tmp_path / "refused"
    own_postern.binary.write_bytes(original.replace(b"Dual MIT/GPL\0", b"Proprietary.\0"))
    own_postern.binary.chmod(0o755)

    done = call([], "doctor", "--json")
    assert (done.returncode, set(findings(done, "missing"))) == (1, {"bpf"})
    finding = findings(done, "missing")["bpf"]
    assert all(part in finding["problem"] for part in ("postern_", "clang", "GPL"))
    assert "another clang" in finding["fix"]

    text = call([], "doctor").stdout
    assert "CAP_" not in text and "right" not in text
    lines = finding["problem"].split(" | ")
    assert len(lines) > 1 and f"\n           {lines[-1]}\n         fix: " in text


def test_no_resolver_is_only_a_warning(call, etc):
    etc("resolv.conf", "# nameserver 192.0.2.53\n")
    done = call([], "doctor", "--json")
    assert (done.returncode, set(findings(done, "warning"))) == (0, {"resolver"})


def test_an_ordinary_user_learns_what_only_root_can_try(call):
    done = call([], "doctor", "--json", user=UID)
    assert done.returncode == 0
    assert set(findings(done, "unknown")) == {"bpf", "confinement", "jail", "haproxy",
                                              "directories", "sandboxes", *FEATURES}
    done = call([], "doctor", "--json", user=UID, env={"PATH": "/nowhere"})
    assert (done.returncode, set(findings(done, "missing"))) == (1, {"root"})


@pytest.mark.parametrize("prefix, named", [
    (NO_BPF, "CAP_SYS_ADMIN"),
    (NO_CGROUP2, "cgroup v2"),
    (["setpriv", "--bounding-set=-setpcap"], "cannot drop capabilities"),
])
def test_run_refuses_to_start_and_says_why(call, prefix, named):
    done = call(prefix, "run", "--", "echo", "started")
    assert (done.returncode, done.stdout) == (125, "")
    assert named in done.stderr
