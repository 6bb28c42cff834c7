"""A kernel without CONFIG_INET_DIAG_DESTROY, as clients/no_abort.c makes this one seem."""

import os
from pathlib import Path

import pytest
from lacks import assert_lacks_are_named, assert_unaborted_connections_stop, warnings_in
from service import Daemon, strace

from lab.system import sh


@pytest.fixture
def daemon(own_postern, tmp_path):
    library = tmp_path / "no_abort.so"
    sh("cc", "-shared", "-fPIC", "-o", library, Path(__file__).parents[1] / "clients/no_abort.c")
    own_postern.env |= {
        "LD_PRELOAD": str(library),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
    with Daemon(own_postern) as running:
        yield running


def test_it_is_named_once_with_its_effect(daemon, wire):
    assert_lacks_are_named(daemon.postern, wire, "abort")
    assert "\n         effect: a connection that is cut" in daemon.postern.cli("doctor").stdout


def test_run_repeats_what_the_daemon_found_and_tries_nothing_itself(daemon):
    [warning] = daemon.call("GET", "/status")["warnings"]
    result = daemon.postern.run("true", env={"LD_PRELOAD": ""})
    assert (result.status, result.stderr) == (0, f"postern: warning: {warning}\n")


def test_attach_repeats_it_too(daemon, workload):
    [warning] = daemon.call("GET", "/status")["warnings"]
    result = daemon.postern.cli("attach", "--cgroup", workload().path)
    assert (result.status, warnings_in(result.stderr)) == (0, [warning])


def test_a_connection_that_loses_its_rule_sends_nothing_more(daemon, workload, wire):
    assert_unaborted_connections_stop(daemon, workload(), wire)


def present_two_names(box):
    """The request for the wrong one stays in its socket's queue, and TCP keeps trying."""
    box.eval("""
        def get(host):
            sock = connect("allowed.test", 80)
            sock.send(b"GET / HTTP/1.1\\r\\nHost: %s\\r\\n\\r\\n" % host)
            return sock
        stopped = get(b"neighbour.test")
    """)
    assert box.eval("get(b'allowed.test').recv(12).decode()") == "HTTP/1.1 200"


def test_a_wrong_name_never_arrives_and_does_not_hold_up_the_end(daemon, wire):
    box = daemon.postern.sandbox(allow=["allowed.test"])
    present_two_names(box)
    result = box.finish(timeout=20)
    assert {event["reason"] for event in result.denials} == {"name-mismatch"}
    assert wire.carried(b"allowed.test") and not wire.carried(b"neighbour.test")


def test_a_wrong_name_does_not_slip_out_as_its_sandbox_ends(daemon, workload, wire, tmp_path):
    work = workload()
    work.attach(allow=["allowed.test"])
    present_two_names(work.probe())
    work.wait_for_event(reason="name-mismatch")
    log = daemon.postern.logs / "events.jsonl"
    # The daemon logs the end halfway through it. TCP tries again twice a second.
    with strace(tmp_path / "trace", "-p", daemon.process.pid, "-P", log,
                "-e", "inject=write,writev:delay_enter=2s"):
        work.remove()
        work.wait_for_event(notice="detach")
    assert wire.carried(b"allowed.test") and not wire.carried(b"neighbour.test")
