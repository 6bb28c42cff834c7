"""ClientHellos for the tests: the one that Chromium sent, and variations of it."""

from pathlib import Path

CHROMIUM = (Path(__file__).parent.parent / "fixtures/chromium-hello.bin").read_bytes()
SERVER_NAME, PADDING, KEY_SHARE, ECH = 0, 21, 51, 0xFE0D


def _vector(width, data):
    return len(data).to_bytes(width, "big") + data


def _extension(kind, data):
    return kind.to_bytes(2, "big") + _vector(2, data)


def _take_apart(record):
    """Returns the fields before the extensions, and the extensions by type."""
    body, at = record[9:], 34
    for width in 1, 2, 1:
        at += width + int.from_bytes(body[at:at + width], "big")
    fields, rest, extensions = body[:at], body[at + 2:], {}
    while rest:
        end = 4 + int.from_bytes(rest[2:4], "big")
        extensions[int.from_bytes(rest[:2], "big")], rest = rest[:end], rest[end:]
    return fields, extensions


FIELDS, EXTENSIONS = _take_apart(CHROMIUM)


def hello(*names, padding=0, record_size=1 << 14, without=()):
    """Chromium's, with a server name extension for each name at the very end."""
    extensions = [data for kind, data in EXTENSIONS.items()
                  if kind not in (SERVER_NAME, PADDING, *without)]
    extensions.append(_extension(PADDING, bytes(padding)))
    extensions += [_extension(SERVER_NAME, _vector(2, b"\0" + _vector(2, name.encode())))
                   for name in names]
    message = b"\1" + _vector(3, FIELDS + _vector(2, b"".join(extensions)))
    return b"".join(b"\x16\3\1" + _vector(2, message[at:at + record_size])
                    for at in range(0, len(message), record_size))
