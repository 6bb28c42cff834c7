"""What a sandbox is given for the gateway: placeholders and trust, but no value and no key."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from engines import Bundle, make_tree, write
from harness import AS_USER
from lab.api import TOKEN
from lab.system import sh
from lab.world import UID
from service import Daemon

PLACEHOLDER = re.compile(r"postern_[0-9a-f]{40}")
READ_ONLY = {"allow": [{"to": "api.test", "http": ["read"]}]}
SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
BUNDLED = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT",
           "CARGO_HTTP_CAINFO", "npm_config_cafile"]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if re.search("CERT|CAINFO|CAFILE|CA_BUNDLE|SSL|JAVA_TOOL|_proxy$", name, re.IGNORECASE):
            monkeypatch.delenv(name)


def with_secret(**more):
    return {"allow": ["api.test"], "secrets": {"API_KEY": {"to": "api.test", **more}}}


def certificates(text):
    found = re.findall("-----BEGIN CERTIFICATE-----(.*?)-----END", text, re.DOTALL)
    return ["".join(each.split()) for each in found]


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def make_ca(folder, *options, key=("ec", "-pkeyopt", "ec_paramgen_curve:P-256")):
    folder.mkdir()
    sh("openssl", "req", "-x509", "-config", "/dev/null", "-nodes", "-newkey", *key,
       "-subj", f"/CN={folder.name}", "-keyout", folder / "tls.key", "-out", folder / "tls.crt",
       *(options or ["-addext", "basicConstraints=critical,CA:TRUE", "-addext",
                     "keyUsage=critical,keyCertSign", "-addext", "subjectKeyIdentifier=hash"]))
    return folder


@pytest.fixture
def vault(tmp_path):
    """A file with the token, in a folder that the user owns."""
    file = write(tmp_path / "vault/token", TOKEN + "\n")
    for path in file, file.parent:
        os.chown(path, UID, UID)
    return file


def test_a_policy_that_decrypts_nothing_changes_no_variable(postern):
    seen = variables(postern.run("env", allow=["api.test"]).stdout)
    assert not {*BUNDLED, "NODE_EXTRA_CA_CERTS", "JAVA_TOOL_OPTIONS"} & seen.keys()


def test_the_command_trusts_the_hosts_roots_and_the_ca(postern, caller):
    before = SYSTEM_ROOTS.read_text()
    box = postern.sandbox(policy=READ_ONLY, **caller)
    seen = box.eval("import os; dict(os.environ)")
    ca = certificates(postern.cli("ca").stdout)
    [bundle] = {seen[name] for name in BUNDLED}
    assert certificates(box.eval(f"open({bundle!r}).read()")) == certificates(before) + ca
    assert certificates(box.eval(f"open({seen['NODE_EXTRA_CA_CERTS']!r}).read()")) == ca
    assert box.eval(f"bool(os.statvfs({bundle!r}).f_flag & os.ST_RDONLY)")
    assert box.eval(f"os.listdir({str(postern.state)!r})") == ["trust"]
    assert not Path(bundle).exists() and SYSTEM_ROOTS.read_text() == before


def test_roots_of_its_own_stay_and_keys_beside_them_do_not(postern, tmp_path):
    main, other = (make_ca(tmp_path / name) for name in ("main", "other"))
    both = write(tmp_path / "both.pem",
                 (main / "tls.key").read_text() + (main / "tls.crt").read_text())
    env = {"SSL_CERT_FILE": str(both), "NODE_EXTRA_CA_CERTS": str(other / "tls.crt")}
    ca = postern.cli("ca").stdout
    script = 'cat "$GIT_SSL_CAINFO" "$NODE_EXTRA_CA_CERTS" "$npm_config_cafile"'
    result = postern.run("sh", "-c", script, policy=READ_ONLY, env=env)
    own, extra = ((each / "tls.crt").read_text() for each in (main, other))
    assert result.stdout == own + ca + extra + ca + extra + own + ca


def test_java_reads_its_store(postern):
    script = 'keytool -list -rfc -storepass changeit -keystore "${JAVA_TOOL_OPTIONS##*=}"'
    result = postern.run("sh", "-c", script, policy=READ_ONLY, env={"JAVA_TOOL_OPTIONS": "-Da=b"})
    assert "-Da=b -Djavax.net.ssl.trustStore=" in result.stderr
    expected = certificates(SYSTEM_ROOTS.read_text() + postern.cli("ca").stdout)
    assert sorted(certificates(result.stdout)) == sorted(expected)


def test_a_value_is_nowhere_that_the_command_can_read(postern, caller):
    script = ('env; echo "ARGUMENT=$0"; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; '
              'echo; echo end; read line')
    env = {"API_KEY": TOKEN, "COPY": TOKEN, "URL": f"https://me:{TOKEN}@api.test/"}
    running = postern.start("sh", "-c", script, f"Bearer {TOKEN}", policy=with_secret(), env=env,
                            **caller)
    output = "\n".join(iter(running.readline, "end"))
    seen = variables(output.partition("\0")[0])
    key = seen["API_KEY"]
    assert PLACEHOLDER.fullmatch(key) and TOKEN not in output
    assert (seen["COPY"], seen["URL"], seen["ARGUMENT"]) == (
        key, f"https://me:{key}@api.test/", f"Bearer {key}")
    listing = postern.json("ls")["sandboxes"]
    assert "Bearer <secret:API_KEY>" in json.dumps(listing)
    for path in [*postern.state.rglob("*"), *postern.logs.rglob("*")]:
        assert not path.is_file() or TOKEN.encode() not in path.read_bytes(), path
    # The far side's origin has the real value on its command line.
    assert not [line for line in sh("ps", "-eww", "-o", "args").splitlines()
                if TOKEN in line and "apiserver" not in line]


def test_a_daemon_on_demand_inherits_no_value(own_postern):
    own_postern.sandbox(policy=with_secret(), env={"API_KEY": TOKEN})
    assert TOKEN not in Path(f"/proc/{own_postern.daemon_pid()}/environ").read_text()


def test_a_missing_variable_starts_nothing(own_postern):
    result = own_postern.run("true", policy="secrets:\n  API_KEY: {to: api.test}\n")
    assert result.status == 2 and re.search(r"policy.yaml:2:\d+: .*API_KEY", result.stderr)
    assert not own_postern.state.exists()


@pytest.mark.parametrize("options", [[], ["--nested"]])
def test_a_secrets_file_stays_hidden_when_it_is_replaced(options, postern, caller, vault, tmp_path):
    link = tmp_path / "links/token"
    link.parent.mkdir()
    link.symlink_to(vault)
    box = postern.sandbox(policy=with_secret(file=str(link)), options=options,
                          env={"COPY": TOKEN}, **caller)
    write(vault.with_name("next"), "the-next-value").rename(vault)
    box.eval("import os")
    assert box.eval(f"os.listdir({str(vault.parent)!r}) + os.listdir({str(link.parent)!r})") == []
    assert PLACEHOLDER.fullmatch(box.eval("os.environ['API_KEY']"))
    assert box.eval("os.environ['COPY'] == os.environ['API_KEY']")


def test_a_secrets_folder_cannot_be_moved(postern, vault, tmp_path):
    result = postern.run("mv", tmp_path, f"{tmp_path}.moved", policy=with_secret(file=str(vault)))
    assert "busy" in result.stderr and vault.exists()


def test_a_secrets_file_is_read_with_the_callers_rights(postern, sudoers, vault):
    sudoers()
    os.chown(vault, 0, AS_USER["extra_groups"][0])
    vault.chmod(0o640)
    assert postern.run("true", policy=with_secret(file=str(vault)), **AS_USER).status == 0
    vault.chmod(0o600)
    result = postern.run("true", policy=with_secret(file=str(vault)), **AS_USER)
    assert result.status == 2 and f"cannot be read by uid {UID}" in result.stderr


@pytest.mark.parametrize("place", ["cwd", "home", "tmp"])
def test_a_secret_in_a_folder_that_the_command_needs_is_refused(place, postern, vault):
    how = {"cwd": {"cwd": vault.parent}, "home": {"env": {"HOME": str(vault.parent)}}}
    with tempfile.NamedTemporaryFile(dir="/tmp", buffering=0) as loose:
        loose.write(TOKEN.encode())
        file = loose.name if place == "tmp" else str(vault)
        result = postern.run("echo", "ran", policy=with_secret(file=file), **how.get(place, {}))
    assert (result.status, result.stdout) == (2, "") and "a folder of its own" in result.stderr


def test_trust_is_there_if_the_state_folder_is_beside_a_secret(own_postern, tmp_path):
    policy = with_secret(file=str(write(tmp_path / "token", TOKEN)))
    script = f'ls {tmp_path}; cat "$NODE_EXTRA_CA_CERTS"'
    result = own_postern.run("sh", "-c", script, policy=policy)
    assert result.stdout == "postern\n" + own_postern.cli("ca").stdout


def test_uid_0_without_capabilities_cannot_get_the_key(postern):
    assert postern.cli("ca").status == 0
    assert postern.run("ls", "-A", "/etc/postern/ca").stdout == ""
    for words in ["cat", "/etc/postern/ca/tls.key"], ["chmod", "755", "/etc/postern/ca"]:
        attempt = subprocess.run(["setpriv", "--bounding-set=-all", "--inh-caps=-all", *words],
                                 capture_output=True, text=True)
        assert re.search("Permission denied|not permitted", attempt.stderr)


@pytest.mark.parametrize("form", ["folder", "file"])
def test_a_given_ca_is_used_and_hidden(form, own_postern, tmp_path):
    root = make_ca(tmp_path / "root")
    given = make_ca(tmp_path / "given", "-CA", root / "tls.crt", "-CAkey", root / "tls.key",
                    "-addext", "basicConstraints=critical,CA:TRUE", key=["rsa:2048"])
    shutil.copy(root / "tls.crt", given / "ca.crt")
    parts = [(given / name).read_text() for name in ("ca.crt", "tls.key", "tls.crt")]
    path = given if form == "folder" else write(given / "all.pem", "".join(parts))
    with Daemon(own_postern, "--ca", path):
        assert own_postern.cli("ca").stdout == parts[2] + parts[0]
        result = own_postern.run("ls", "-A", given)
        assert (result.status, result.stdout) == (0, "")
    assert "strict clients" in own_postern.daemon_log.text()
    assert not (own_postern.state / "ca").exists()


def test_bad_flags_keep_the_daemon_from_starting(own_postern, tmp_path):
    good, mixed, locked = (make_ca(tmp_path / name) for name in ("good", "mixed", "locked"))
    shutil.copy(good / "tls.key", mixed)
    sh("openssl", "pkey", "-in", good / "tls.key", "-aes128", "-passout", "pass:word",
       "-out", locked / "tls.key")
    leaf = make_ca(tmp_path / "leaf", "-addext", "basicConstraints=CA:FALSE")
    for words, cause in [
            (["--ca", tmp_path / "missing"], "No such file"),
            (["--ca", good / "tls.crt"], "no private key"),
            (["--ca", good / "tls.key"], "no certificate"),
            (["--ca", mixed], "belongs to none"),
            (["--ca", locked], "has a password"),
            (["--ca", leaf], "may not sign"),
            (["--ca", make_ca(tmp_path / "edwards", key=["ed25519"])], "use RSA or EC"),
            (["--proxy", "socks5://proxy.test:1080"], "http://"),
            (["--proxy-auth-file", good / "tls.key"], "needs --proxy"),
            (["--proxy=http://proxy.test:3128", "--proxy-auth-file=missing"], "No such file")]:
        result = own_postern.cli("daemon", "--on-demand", *words)
        assert result.status and cause in result.stderr, words


def test_with_a_proxy_the_commands_own_is_removed(own_postern):
    env = {"https_proxy": "http://10.0.0.1:3128", "NO_PROXY": "a.test", "TRUST_PROXY": "1"}

    def kept(**how):
        result = own_postern.run("env", env=env, **how)
        assert result.status == 0, result.stderr
        return variables(result.stdout).keys() & env.keys(), "is set" in result.stderr

    assert kept() == (env.keys(), True)
    assert kept(policy={"proxy": "http://192.0.2.99:3128"}) == ({"TRUST_PROXY"}, False)
    with Daemon(own_postern, "--proxy", "http://192.0.2.99:3128"):
        assert kept() == ({"TRUST_PROXY"}, False)
        assert kept(policy={"proxy": "none"}) == (env.keys(), True)


def test_env_gives_an_attached_workload_what_it_needs(postern, workload, tmp_path):
    sandbox = postern.attach("--cgroup", workload().path, policy=with_secret(),
                             env={"API_KEY": TOKEN})
    ca = postern.json("ca")["certificate"]
    exports = postern.cli("env", sandbox["id"], "--write", tmp_path / "a folder").stdout
    assert sh("sh", "-c", exports + 'echo "$API_KEY"; cat "$NODE_EXTRA_CA_CERTS"') == (
        f"{sandbox['placeholders']['API_KEY']}\n{ca}")

    plain = postern.cli("env", sandbox["id"])
    assert "SSL_CERT_FILE=/etc/postern/trust/" in plain.stdout and "--write" in plain.stderr
    assert postern.cli("ca", "--write", tmp_path / "image").status == 0
    bundle = Path(postern.json("env", sandbox["id"], "--trust", "/guest")["SSL_CERT_FILE"])
    assert bundle.parent == Path("/guest")
    assert (tmp_path / "image" / bundle.name).read_text().endswith(ca)


class Runtime:
    """A wrapped runtime. Its containers keep its descriptors, so those are files, not pipes."""

    def __init__(self, postern, name, home, policy):
        self.words = [postern.binary, "oci-runtime", "-p", write(home / "policy.yaml", policy),
                      "--", name, "--root", home / name]

    def __call__(self, *words, status=0):
        with tempfile.TemporaryFile("w+") as output:
            ended = subprocess.call([*self.words, *words], timeout=60, stdin=subprocess.DEVNULL,
                                    stdout=output, stderr=output)
            output.seek(0)
            text = output.read()
        assert ended == status, text
        return text


def bundle_with(home, command, *env):
    bundle = Bundle(home, command)
    bundle.file = bundle.path / "config.json"
    bundle.config = json.loads(bundle.file.read_text())
    bundle.config["process"]["env"] += env
    write(bundle.file, bundle.config)
    return bundle


def test_a_container_and_its_execs_get_placeholders(postern, tmp_path):
    runc = Runtime(postern, "runc", tmp_path, with_secret())
    bundle = bundle_with(tmp_path, ["sleep", "60"], f"API_KEY={TOKEN}", f"COPY=a {TOKEN} b")
    process = bundle.config["process"]
    process["rlimits"] = [{"type": "RLIMIT_FSIZE", "hard": 2**64 - 1, "soft": 2**64 - 1}]
    before = write(bundle.file, bundle.config).stat()
    runc("run", "--detach", "--bundle", bundle.path, bundle.id)
    try:
        key = postern.json("status", bundle.id)["placeholders"]["API_KEY"]
        show = ["sh", "-c", "busybox env; busybox cat /proc/1/environ | busybox tr '\\0' '\\n'"]
        stored = write(tmp_path / "process.json", {**process, "args": show})
        for words in [bundle.id, *show], ["--process", stored, bundle.id]:
            output = runc("exec", *words)
            assert TOKEN not in output
            for line in f"API_KEY={key}", f"COPY=a {key} b", "PIP_CERT=/dev/postern/bundle.pem":
                assert output.splitlines().count(line) == 2
        assert "Read-only" in runc("exec", bundle.id, "sh", "-c", "echo >$PIP_CERT", status=1)
        assert list(bundle.path.iterdir()) == [bundle.file]
        assert os.path.samestat(bundle.file.stat(), before)
        assert TOKEN not in (tmp_path / "runc" / bundle.id / "state.json").read_text()
    finally:
        runc("delete", "--force", bundle.id)


def test_a_container_keeps_its_images_roots(postern, tmp_path):
    runc = Runtime(postern, "runc", tmp_path, READ_ONLY)
    own, ca = (make_ca(tmp_path / "own") / "tls.crt").read_text(), postern.cli("ca").stdout
    bundle = bundle_with(tmp_path, ["busybox", "cat", "/dev/postern/bundle.pem"])
    assert certificates(runc("run", "-b", bundle.path, bundle.id)) == certificates(
        SYSTEM_ROOTS.read_text() + ca), "an image with no roots gets the host's"

    image = shutil.copytree(make_tree(), bundle.path / "rootfs", symlinks=True)
    write(image / "roots.pem", own)
    (image / "etc/ssl").mkdir()
    (image / "etc/ssl/cert.pem").symlink_to("/roots.pem")
    write(bundle.file, {**bundle.config, "root": {"path": "rootfs", "readonly": True}})
    assert runc("run", "-b", bundle.path, bundle.id) == own + ca


def test_a_container_without_the_variable_is_not_made(postern, tmp_path):
    runc = Runtime(postern, "runc", tmp_path, with_secret())
    bundle = bundle_with(tmp_path, ["true"])
    assert "-e API_KEY" in runc("create", "-b", bundle.path, bundle.id, status=2)
    assert runc("list", "--quiet") == ""
