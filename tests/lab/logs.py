"""Made-up logs, for the commands that read stored events."""

import json

HOSTILE = "x\033[2J\n- evil.test #`|<b>\u202e\ufffe\u0085"


def event(name=None, port=443, **fields):
    """A field that is None is left out."""
    usual = {"time": "2027-01-05T10:00:00.000Z", "sandbox": "job", "sandbox_id": "0000000a",
             "verdict": "would-deny", "reason": "name-not-allowed", "proto": "tcp", "name": name,
             "addr": "203.0.113.7", "port": port, "comm": "curl", "count": 1}
    return {key: value for key, value in {**usual, **fields}.items() if value is not None}


def lookup(name, **fields):
    return event(name, None, proto="dns", addr=None, **fields)


def allowed(name, port=443, **fields):
    return event(name, port, **{"verdict": "allow", "reason": None, "rule": name, **fields})


def notice(word, **fields):
    return event(None, None, verdict="notice", notice=word, reason=None, proto=None, addr=None,
                 **fields)


def lines(*events):
    """A string stands for itself."""
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in events)
