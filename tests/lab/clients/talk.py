"""Holds conversations, byte for byte as a test wrote them. The probe evaluates this file."""

import http.client
import socket
import ssl
import struct
import time

PATIENCE = 10


def dial(name, family, port):
    """Returns a socket that is not connected yet, and where it should go."""
    family = socket.AF_INET6 if family == "v6" else socket.AF_INET
    sock = socket.socket(family)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for option in socket.SO_SNDTIMEO, socket.SO_RCVTIMEO:
        sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", PATIENCE, 0))
    return sock, socket.getaddrinfo(name, port, family)[0][4]


def read_reply(stream):
    """An HTTP status, "server-hello", "alert", "closed", or any other line as it is."""
    first = stream.read(1)
    if first is None:
        raise TimeoutError
    if first == b"\x16":
        return "server-hello" if stream.read(5)[-1] == 2 else "other-handshake"
    if first in (b"", b"\x15"):
        return "alert" if first else "closed"
    line = first + stream.readline()
    if not line.startswith(b"HTTP/1.1 "):
        return line.decode().strip()
    stream.read(int(http.client.parse_headers(stream).get("Content-Length", 0)))
    return int(line.split()[1])


def send(sock, message):
    """Bytes, or a list of pieces: bytes, ("urgent", bytes) or ("zeros", mebibytes)."""
    for piece in message if isinstance(message, list) else [message]:
        if isinstance(piece, bytes):
            sock.sendall(piece)
        elif piece[0] == "urgent":
            sock.sendall(piece[1], socket.MSG_OOB)
        else:
            block = bytes(1 << 20)
            for _ in range(piece[1]):
                sock.sendall(block)


def talk(name, family, port, messages, fast_open=False):
    """Sends each message and reads one reply to it. An abort is the last reply."""
    replies = []
    sock, destination = dial(name, family, port)
    with sock, sock.makefile("rb") as stream:
        try:
            if fast_open:
                sock.sendto(messages[0], socket.MSG_FASTOPEN, destination)
                messages = [b"", *messages[1:]]
            else:
                sock.connect(destination)
            for message in messages:
                send(sock, message)
                replies.append(read_reply(stream))
        except (ConnectionAbortedError, ConnectionResetError, BrokenPipeError):
            replies.append("aborted")
        except ConnectionRefusedError:  # on a link, the reset for a SYN with data
            if not fast_open:
                raise
            replies.append("aborted")
    return replies


def timed_talk(*arguments):
    start = time.monotonic()
    return talk(*arguments), time.monotonic() - start


def visit(name, server_name, version="TLSv1_3", times=1):
    """Fetches a page over TLS, offering the session of the visit before. Says how each went."""
    visits = []
    for _ in range(times):
        sock, destination = dial(name, "v4", 443)
        sock.connect(destination)
        sock.settimeout(PATIENCE)
        context, session = sessions.get(version) or (make_context(version), None)
        try:
            with context.wrap_socket(sock, server_hostname=server_name, session=session) as tls:
                tls.sendall(f"GET / HTTP/1.1\r\nHost: {server_name or name}\r\n\r\n".encode())
                with tls.makefile("rb") as stream:
                    assert read_reply(stream) == 200
                sessions[version] = context, tls.session
                visits.append("resumed" if tls.session_reused else "new")
        except (ConnectionError, ssl.SSLEOFError, ssl.SSLSyscallError):
            visits.append("aborted")
    return visits


def make_context(version):
    context = ssl.create_default_context()
    context.check_hostname = False
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
    return context


sessions = {}
