"""The name check, byte for byte. allowed.test and neighbour.test share one nginx address."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import distinct
from hellos import CHROMIUM, ECH, EXTENSIONS, KEY_SHARE, hello
from origin import Greeter, Site, serving

from lab.network import ALLOWED, GATEWAY, NEAR_DEVICE, endpoint
from lab.system import sh

GOOD, BAD = "allowed.test", "neighbour.test"
TALK = (Path(__file__).parents[1] / "clients/talk.py").read_text()
ABORTED, HELLO = "aborted", "server-hello"
UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")
CHUNKED = "Transfer-Encoding: chunked"


def head(line, *fields):
    return "\r\n".join([line, *fields, "", ""]).encode()


def get(host, *fields, target="/"):
    return head(f"GET {target} HTTP/1.1", f"Host: {host}", *fields)


def put(body, *fields):
    return head("PUT / HTTP/1.1", f"Host: {GOOD}", *fields) + body


def sized(body):
    return put(body, f"Content-Length: {len(body)}")


def chunked(body):
    return put(b"%x;a=b\r\n%s\r\n0\r\nSum: 1\r\n\r\n" % (len(body), body), CHUNKED)


def bytewise(data):
    return [bytes([byte]) for byte in data]


class Case(NamedTuple):
    port: int
    messages: list
    replies: list
    name: str = ""  # in the event, where the denial has one clear name
    fast_open: bool = False


PASSING = {
    "kept alive": Case(80, [get(GOOD)] * 3, [200] * 3),
    "pipelined": Case(80, [get(GOOD) * 3, b"", b""], [200] * 3),
    "a byte at a time": Case(80, [bytewise(get(GOOD))], [200]),
    "case, dot and port": Case(80, [get("ALLOWED.Test.:80")], [200]),
    "absolute URI": Case(80, [get(GOOD, target=f"http://{GOOD}/")], [200]),
    "late Host": Case(80, [head("GET / HTTP/1.1", *(f"X-{n}: {'x' * 4000}" for n in range(5)),
                                f"Host: {GOOD}")], [200]),
    "a request as a body": Case(80, [sized(get(BAD)), get(GOOD)], [200, 200]),
    "a request as a chunk": Case(80, [chunked(get(BAD)), get(GOOD)], [200, 200]),
    "declined upgrade": Case(80, [get(GOOD, *UPGRADE), get(GOOD)], [200, 200]),
    "request in the SYN": Case(80, [get(GOOD)], [200], fast_open=True),
    "Chromium": Case(443, [CHROMIUM], [HELLO]),
    "small records": Case(443, [hello(GOOD, record_size=100)], [HELLO]),
    "hello a byte at a time": Case(443, [bytewise(hello(GOOD))], [HELLO]),
}

REFUSED = {
    "Host": Case(80, [get(BAD)], [ABORTED], BAD),
    "second request": Case(80, [get(GOOD), get(BAD)], [200, ABORTED], BAD),
    "pipelined": Case(80, [get(GOOD), get(GOOD) + get(BAD)], [200, ABORTED], BAD),
    "after a body": Case(80, [sized(bytes(100_000)), get(BAD)], [200, ABORTED], BAD),
    "after chunks": Case(80, [chunked(b"body"), get(BAD)], [200, ABORTED], BAD),
    "declined upgrade": Case(80, [get(GOOD, *UPGRADE), get(BAD)], [200, ABORTED], BAD),
    "unanswered upgrade": Case(80, [get(GOOD, *UPGRADE) + get(BAD)], [ABORTED], BAD),
    "request in the SYN": Case(80, [get(BAD)], [ABORTED], BAD, fast_open=True),
    "after the SYN": Case(80, [get(GOOD), get(BAD)], [200, ABORTED], BAD, fast_open=True),
    "longer name": Case(80, [get(f"{GOOD}.{BAD}")], [ABORTED], f"{GOOD}.{BAD}"),
    "address as Host": Case(80, [get(ALLOWED.v4)], [ABORTED]),
    "urgent data": Case(80, [[("urgent", get(GOOD))]], [ABORTED]),
    "second Host": Case(80, [get(GOOD, f"Host: {BAD}")], [ABORTED]),
    "URI disagrees": Case(80, [get(GOOD, target=f"http://{BAD}/")], [ABORTED]),
    "Host disagrees": Case(80, [get(BAD, target=f"http://{GOOD}/")], [ABORTED]),
    "length and chunks": Case(80, [put(b"0\r\n\r\n", "Content-Length: 5", CHUNKED)], [ABORTED]),
    "no Host": Case(80, [head("GET / HTTP/1.0")], [ABORTED]),
    "CONNECT": Case(80, [head(f"CONNECT {GOOD}:443 HTTP/1.1", f"Host: {GOOD}")], [ABORTED]),
    "HTTP/2 preface": Case(80, [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"], [ABORTED]),
    "TLS on 80": Case(80, [hello(GOOD, without=[KEY_SHARE])], [ABORTED]),  # in one segment
    "HTTP on 443": Case(443, [get(GOOD)], [ABORTED]),
    "server name": Case(443, [hello(BAD)], [ABORTED], BAD),
    "small records": Case(443, [hello(BAD, record_size=100)], [ABORTED], BAD),
    "hello in the SYN": Case(443, [hello(BAD)], [ABORTED], BAD, fast_open=True),
    "no server name": Case(443, [hello()], [ABORTED]),
    "two server names": Case(443, [hello(GOOD, BAD)], [ABORTED]),
}

families = pytest.mark.parametrize("hook, family", [
    ("cgroup", "v4"), ("cgroup", "v6"), ("link", "v6"), ("plain-link", "v4")])


@pytest.fixture
def guard(postern, hook, hooked):
    """Makes a sandbox that has the functions of clients/talk.py."""

    def start(*allow, **how):
        box = (postern if hook == "cgroup" else hooked()).sandbox(allow=allow or [GOOD], **how)
        box.eval(TALK)
        return box

    return start


def play(box, case, family="v4"):
    return box.talk(GOOD, family, case.port, case.messages, case.fast_open)


def mismatches(box):
    denials = box.finish().denials
    assert distinct(denials, "reason") == {("name-mismatch",)}
    return {event.get("name") for event in denials}


def hosts(web):
    return [request.host for request in web.requests()]


@families
@pytest.mark.parametrize("case", PASSING.values(), ids=PASSING)
def test_passes(guard, web, wire, case, family):
    box = guard()
    assert play(box, case, family) == case.replies
    assert hosts(web).count(GOOD) == case.replies.count(200)
    assert any(packet.is_syn and packet.payload for packet in wire.packets()) == case.fast_open
    assert box.finish().denials == []


@families
@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_is_refused(guard, web, wire, case, family):
    box = guard()
    assert play(box, case, family) == case.replies
    assert hosts(web) == [GOOD] * case.replies.count(200)
    assert not wire.carried(BAD.encode())
    assert box.talk(GOOD, family, 80, [get(GOOD)]) == [200]
    names = mismatches(box)
    assert not case.name or names == {case.name}


def test_a_head_sent_bytewise_is_never_completed(guard, wire):
    box = guard()
    assert box.talk(GOOD, "v4", 80, [bytewise(get(BAD))]) == [ABORTED]
    assert b"\r\n\r\n" not in b"".join(packet.payload for packet in wire.packets(port=80))
    assert box.talk(GOOD, "v4", 80, [bytewise(get(GOOD))]) == [200]
    assert mismatches(box) == {BAD}


@families
@pytest.mark.parametrize("port, message", [(80, get(BAD)), (443, hello(BAD))], ids=["http", "tls"])
def test_a_denial_is_prompt_and_names_the_process(guard, hook, family, port, message):
    box = guard()
    process = (box.pid(), "python3") if hook == "cgroup" else (None, None)
    replies, seconds = box.timed_talk(GOOD, family, port, [message])
    assert replies == [ABORTED] and seconds < 3
    assert distinct(box.finish().denials, "verdict", "name", "addr", "port", "pid", "comm") == {
        ("deny", BAD, getattr(ALLOWED, family), port, *process)}


def test_a_name_must_have_resolved_to_that_address(guard, web):
    box = guard(GOOD, "denied.test")
    assert box.talk("denied.test", "v4", 80, [get("denied.test")]) == [200]
    assert box.talk(GOOD, "v4", 80, [get("denied.test")]) == [ABORTED]
    assert ALLOWED.v4 not in [request.address for request in web.requests()]
    assert mismatches(box) == {"denied.test"}


def test_two_allowed_names_share_a_connection_on_their_own_ports(guard, web):
    box = guard(GOOD, f"{BAD}:80")
    box.resolve(BAD)
    assert box.talk(GOOD, "v4", 80, [get(GOOD), get(BAD), get(GOOD)]) == [200] * 3
    assert box.talk(GOOD, "v4", 443, [hello(BAD)]) == [ABORTED]
    assert hosts(web) == [GOOD, BAD, GOOD]
    assert mismatches(box) == {BAD}


def test_ech_grease_is_judged_by_the_outer_name(guard, wire):
    assert ECH in EXTENSIONS
    box = guard(BAD)
    assert box.talk(BAD, "v4", 443, [CHROMIUM]) == [ABORTED]
    assert not wire.carried(GOOD.encode())
    assert box.talk(BAD, "v4", 443, [hello(BAD)]) == [HELLO]
    assert mismatches(box) == {GOOD}


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_a_resumed_session_is_checked_too(guard, web, version):
    box = guard()
    assert box.visit(GOOD, GOOD, version, 2) == ["new", "resumed"]
    assert box.visit(GOOD, BAD, version) == [ABORTED]
    assert hosts(web) == [GOOD, GOOD]
    assert mismatches(box) == {BAD}


def test_an_address_rule_needs_no_name(guard, web):
    box = guard(ALLOWED.v4)
    assert box.visit(ALLOWED.v4, None) == ["new"]
    assert box.talk(ALLOWED.v4, "v4", 80, [get(endpoint(ALLOWED.v4, 80)), get(BAD)]) == [200, 200]
    assert [(request.host, request.server_name) for request in web.requests()] == [
        (ALLOWED.v4, ""), (ALLOWED.v4, ""), (BAD, "")]
    assert box.finish().denials == []


@pytest.mark.parametrize("entry, port, checked", [
    (f"https://{GOOD}:8443", 8443, True),
    (f'{{to: "{GOOD}:8443", check: tls}}', 8443, True),
    (f"{GOOD}:8443", 8443, False),
    (f'{{to: "{GOOD}:443", check: none}}', 443, False),
])
def test_the_rule_chooses_the_check(guard, wire, entry, port, checked):
    box = guard(entry)
    assert box.talk(GOOD, "v4", port, [hello(GOOD)]) == [HELLO]
    assert box.talk(GOOD, "v4", port, [hello(BAD)]) == [ABORTED if checked else HELLO]
    assert wire.carried(BAD.encode()) != checked
    assert distinct(box.finish().denials, "name") == ({(BAD,)} if checked else set())


@pytest.mark.parametrize("entry", [f"http://{GOOD}:8080", f'{{to: "{GOOD}:8080", check: http}}'])
def test_http_is_checked_on_another_port(guard, far, entry):
    box = guard(entry)
    with serving(far, 8080, Site) as received:
        assert box.talk(GOOD, "v4", 8080, [sized(b"body"), get(BAD)]) == [204, ABORTED]
        assert box.talk(GOOD, "v4", 8080, [hello(GOOD)]) == [ABORTED]
    assert received == [(GOOD, 4)]
    assert BAD in mismatches(box)


def test_an_agreed_upgrade_frees_the_connection(guard, far):
    box = guard(f"http://{GOOD}:8080")
    with serving(far, 8080, Site):
        assert box.talk(GOOD, "v4", 8080, [get(GOOD, *UPGRADE), b"(any)\n"]) == [101, "(any)"]
        assert box.talk(GOOD, "v4", 8080, [get(BAD, *UPGRADE)]) == [ABORTED]
    assert mismatches(box) == {BAD}


@pytest.mark.parametrize("check, reply", [("none", "250 ok"), ("tls", ABORTED)])
def test_a_server_may_speak_first(guard, far, check, reply):
    box = guard(f'{{to: "{GOOD}:25", check: {check}}}')
    with serving(far, 25, Greeter) as received:
        assert box.talk(GOOD, "v4", 25, [b"", b"STARTTLS\r\n"]) == ["220 ready", reply]
    assert received == ([b"STARTTLS\r\n"] if check == "none" else [])


def test_the_request_after_a_gibibyte_is_still_checked(guard, far):
    box = guard(f"http://{GOOD}:8080")
    upload = [put(b"", f"Content-Length: {1 << 30}"), ("zeros", 1024)]
    with serving(far, 8080, Site) as received:
        assert box.talk(GOOD, "v4", 8080, [upload, sized(b"x"), get(BAD)]) == [204, 204, ABORTED]
    assert received == [(GOOD, 1 << 30), (GOOD, 1)]
    assert mismatches(box) == {BAD}


def test_audit_mode_passes_and_logs(guard, web):
    box = guard(options=["--audit"])
    assert box.talk(GOOD, "v4", 80, [get(GOOD), get(BAD), get(GOOD)]) == [200] * 3
    assert box.visit(GOOD, BAD) == ["new"]
    assert hosts(web) == [GOOD, BAD, GOOD, BAD]
    assert distinct(box.finish().denials, "verdict", "reason", "name", "port") == {
        ("would-deny", "name-mismatch", BAD, port) for port in (80, 443)}


class Link:
    """Makes the way to allowed.test worse. Without offload, a hook sees each segment by itself."""

    def __init__(self, far, undo):
        self._far, self._undo = far, undo
        sh("ip", "link", "set", NEAR_DEVICE, "gso_max_segs", 1)
        undo.callback(sh, "ip", "link", "set", NEAR_DEVICE, "gso_max_segs", 65535)

    def narrow(self, mtu):
        sh("ip", "route", "add", ALLOWED.v4, "via", GATEWAY.v4, "mtu", mtu)
        self._undo.callback(sh, "ip", "route", "delete", ALLOWED.v4)

    def lose(self, inward, outward=None):
        """Drops the packets that these nftables expressions match, at the far side."""
        outward = f"{outward} drop;" if outward else ""
        self._far.sh("nft", "-f", "-", stdin=f"""table inet loss {{
            counter lost {{ }}
            chain inward {{ type filter hook input priority 0; {inward} counter name lost drop; }}
            chain outward {{ type filter hook output priority 0; {outward} }}
        }}""")
        self._undo.callback(self._far.sh, "nft", "delete", "table", "inet", "loss")

    def lost(self):
        listing = json.loads(self._far.sh("nft", "-j", "list", "counter", "inet", "loss", "lost"))
        return listing["nftables"][-1]["counter"]["packets"]


@pytest.fixture
def link(far):
    with ExitStack() as undo:
        yield Link(far, undo)


@pytest.mark.parametrize("hook, mtu", [("cgroup", 1500), ("cgroup", 1280), ("cgroup", 576),
                                       ("plain-link", 1500)])
@pytest.mark.parametrize("padding", [0, 2100])
def test_a_long_hello_with_its_name_last_survives_a_loss(guard, wire, link, mtu, padding):
    link.narrow(mtu)
    link.lose("tcp dport 443 meta length > 500 numgen inc mod 1000000 == 0")
    box = guard()
    assert box.talk(GOOD, "v4", 443, [hello(GOOD, padding=padding)]) == [HELLO]
    assert link.lost() == 1
    assert max(len(packet.payload) for packet in wire.packets(port=443)) < mtu

    wire.clear()
    assert box.talk(GOOD, "v4", 443, [hello(BAD, padding=padding)]) == [ABORTED]
    assert BAD.encode() not in b"".join(packet.payload for packet in wire.packets(port=443))
    assert mismatches(box) == {BAD}


def test_one_packet_in_twenty_is_lost(guard, web, link):
    box = guard()
    link.lose(*(f"ip {address} {ALLOWED.v4} tcp flags & syn == 0 numgen inc mod 20 == 7"
                for address in ("daddr", "saddr")))
    requests = [sized(get(BAD) * 1000), chunked(get(BAD) * 1000)] * 5 + [get(GOOD)]
    assert box.talk(GOOD, "v4", 80, [*requests, get(BAD)]) == [200] * 11 + [ABORTED]
    assert box.visit(GOOD, GOOD, "TLSv1_3", 5) == ["new"] + ["resumed"] * 4
    assert box.visit(GOOD, BAD) == [ABORTED]
    assert link.lost() >= 10
    assert hosts(web) == [GOOD] * 16
    assert mismatches(box) == {BAD}
