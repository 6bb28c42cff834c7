"""What Postern must say, and still do, on a kernel that lacks some of its optional features."""

from streams import Stream

from lab.network import ALLOWED, DENIED

WARNING = "postern: warning: "


def warnings_in(text):
    return [line.removeprefix(WARNING) for line in text.splitlines() if line.startswith(WARNING)]


def assert_lacks_are_named(postern, wire, *names):
    """`doctor`, the daemon and `run` each name just these, once. Returns the events of a `run`."""
    report = postern.json("doctor")
    lacks = [check for check in report["checks"] if check["status"] != "ok"]
    assert report["ok"] and [check["name"] for check in lacks] == list(names), lacks
    assert all(check["status"] == "warning" and check["fix"] for check in lacks)
    expected = [f"{check['problem']}, so {check['effect']}; see 'postern doctor'"
                for check in lacks]

    box = postern.sandbox(allow=["allowed.test:7"])
    assert box.resolve("allowed.test") == sorted(ALLOWED)
    assert (box.tcp(ALLOWED.v4), box.tcp(DENIED.v4), box.udp(DENIED.v4)) == ("ok", "EPERM", "EPERM")
    result = box.finish()
    assert wire.packets(*DENIED) == [], wire.packets(*DENIED)
    assert (result.status, warnings_in(result.stderr)) == (0, expected), result.stderr
    assert warnings_in(postern.daemon_log.text()) == expected, postern.daemon_log.text()
    return result.denials


def assert_unaborted_connections_stop(daemon, work, wire):
    """An open connection outlives its grant, but carries nothing, even if the grant comes back."""
    work.attach(allow=[ALLOWED.v4])
    box = work.probe()
    grant = {"entry": DENIED.v4, "for": "1h"}
    daemon.change(work.name, "grant", grant)
    kept, stopped = Stream(box, ALLOWED.v4), Stream(box, DENIED.v4)
    assert daemon.change(work.name, "revoke", {"entry": DENIED.v4})["cut"] == 0
    assert stopped.send(b"after the revoke") == len(b"after the revoke")
    work.wait_for_event(verdict="deny", addr=DENIED.v4)
    daemon.change(work.name, "grant", grant)
    stopped.send(b"after the second grant")
    assert kept.works() and box.tcp(DENIED.v4) == "ok"
    assert not wire.carried(b"after the")
    # Closing must discard the queued bytes, or the detach would let them into a later test.
    box.eval("""
        for sock in [value for value in globals().values() if isinstance(value, socket.socket)]:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    """)
