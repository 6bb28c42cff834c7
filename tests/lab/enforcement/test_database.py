"""docs/recipes/database.md, with a real PostgreSQL on a private address."""

import json
from pathlib import Path

import pytest

from harness import pick
from lab.network import PRIVATE
from lab.system import directory, sh

AS_TESTER = ["setpriv", "--reuid=tester", "--regid=tester", "--clear-groups", "env", "-C", "/"]
DATABASE = "internal.test:5432"
SECONDS = 4


class Postgres:
    def __init__(self, far, home):
        self._far, self._data = far, home / "data"
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self.psql = [str(self._programs / "psql"), "-XAtq", "-U", "admin", "-d", "postgres"]
        sh("chown", "tester", home)
        self._run("initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=admin")
        (self._data / "pg_hba.conf").write_text("host all all all trust\n")
        (self._data / "postgresql.conf").write_text(
            f"listen_addresses = '{','.join(PRIVATE)}'\nunix_socket_directories = ''\n"
            "dynamic_shared_memory_type = mmap\nshared_buffers = 8MB\nfsync = off\n")
        self._run("pg_ctl", "start", "--wait", "--log", home / "log")

    def _run(self, program, *words):
        self._far.sh(*AS_TESTER, self._programs / program, "-D", self._data, *words)

    def query(self, statement):
        """Asks from the far side, past Postern."""
        return self._far.sh(*self.psql, "-h", PRIVATE.v4, "-c", statement).strip()

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")


@pytest.fixture(scope="module")
def postgres(world):
    server = Postgres(world.far, directory("postgres"))
    yield server
    server.stop()


def test_a_grant_opens_the_database_for_a_while(postgres, postern, wire):
    postgres.query("create table orders as select 'stuck' as state")
    box = postern.sandbox(allow=["allowed.test:7"], options=["--name=agent"])
    box.eval(f"""
        from subprocess import PIPE, Popen

        def psql(host):
            return Popen([*{postgres.psql}, "-h", host], stdin=PIPE, stdout=PIPE, stderr=PIPE,
                         text=True, bufsize=1)

        def complaint(host):
            return psql(host).communicate("select 1;")[1]
    """)

    def assert_no_access():
        wire.clear()
        assert "could not translate host name" in box.complaint("internal.test")
        assert "Operation not permitted" in box.complaint(PRIVATE.v4)
        assert box.tcp("allowed.test") == "ok"
        assert not [packet for packet in wire.packets(*PRIVATE) if packet.is_syn]

    assert_no_access()

    postern.json("grant", "agent", DATABASE, "--private", "--for", SECONDS)
    assert box.eval("""
        session = psql("internal.test")
        print("update orders set state = 'fixed' returning state;", file=session.stdin)
        session.stdout.readline()
    """) == "fixed\n"
    assert box.tcp(PRIVATE.v4, 7) == "EPERM"

    # The session is waiting for the server, in an open transaction, when the time is up.
    status, stderr = box.eval("""
        _, stderr = session.communicate(
            "begin; update orders set state = 'late'; select pg_sleep(50); commit;")
        session.returncode, stderr
    """)
    assert status == 2 and "connection to server was lost" in stderr
    assert_no_access()
    assert postgres.query("select state from orders") == "fixed"
    notices = [event for event in box.finish().events if "grant" in event.get("notice", "")]
    assert pick(notices, "notice") == [("grant",), ("grant-expired",)]
    assert all(DATABASE in notice["rule"] for notice in notices)


def test_the_recipes_commands(examples, postgres, postern, resolver):
    """Vault is not in Debian, so a script gives its answer."""
    def query():
        return box.eval(f"""
            import subprocess
            subprocess.run([*{postgres.psql}, "-h", "db.internal", "-c", "select 1"],
                           capture_output=True, text=True).stdout""")

    def seconds_left():
        [grant] = postern.json("status", "agent")["rules"]
        return grant["time_left"]

    resolver.add("db.internal", *PRIVATE)
    box = postern.sandbox(options=["--name=agent"])
    with examples("docs/recipes/database.md") as page:
        assert query() == ""
        page.run("sudo postern grant")
        assert query() == "1\n" and 500 < seconds_left() <= 600
        assert "db.internal:5432" in page.run_inline("postern status agent").stdout
        page.run_inline("postern revoke agent db.internal:5432")
        assert query() == ""

        lease = {"lease_duration": 300, "data": {"username": "v-repair", "password": "secret"}}
        page.program("/usr/local/bin/vault", f"echo '{json.dumps(lease)}'")
        said = page.run("lease=", "sudo postern grant", "echo").stdout
        assert said.endswith("\nPGUSER=v-repair PGPASSWORD=secret\n")
        assert query() == "1\n" and 200 < seconds_left() <= 300
