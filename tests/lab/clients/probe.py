"""Runs in a sandbox and evaluates what the test sends it, one JSON string of Python a line."""

import ast
import errno
import json
import os
import signal
import socket
import struct
import sys
import threading
import traceback

PATIENCE = 10
IPV6_RECVERR = 25
MESSAGE = b"probe"


def open_socket(address, kind=socket.SOCK_STREAM, protocol=0):
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind, protocol)
    # The socket stays blocking, as in most programs, so the kernel keeps the time.
    for option in socket.SO_SNDTIMEO, socket.SO_RCVTIMEO:
        sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", PATIENCE, 0))
    return sock


def connect(address, port=7, kind=socket.SOCK_STREAM):
    sock = open_socket(address, kind)
    sock.connect((address, port))
    return sock


def echoed(sock):
    reply = sock.recv(100)
    return "ok" if reply.endswith(MESSAGE) else repr(reply)


def echo(sock):
    sock.send(MESSAGE)
    return echoed(sock)


def tcp(address, port=7):
    with connect(address, port) as sock:
        return echo(sock)


def fast_open(address, port=7):
    with open_socket(address) as sock:
        sock.sendto(MESSAGE, socket.MSG_FASTOPEN, (address, port))
        return echoed(sock)


def udp(address, port=7):
    with open_socket(address, socket.SOCK_DGRAM) as sock:
        sock.sendto(MESSAGE, (address, port))
        return echoed(sock)


def connected_udp(address, port=7):
    with connect(address, port, socket.SOCK_DGRAM) as sock:
        return echo(sock)


def ping(address, wait=True):
    protocol, request = (socket.IPPROTO_ICMPV6, 128) if ":" in address else (socket.IPPROTO_ICMP, 8)
    with open_socket(address, socket.SOCK_DGRAM, protocol) as sock:
        if ":" in address:  # as ping(8) does: Linux has no other way to report an ICMPv6 error
            sock.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)
        sock.sendto(struct.pack("B7x", request) + MESSAGE, (address, 0))
        return echoed(sock) if wait else "sent"


def listen(address, kind=socket.SOCK_STREAM, port=0):
    """Starts an echo server that lasts as long as the process, and returns its port."""
    sock = listener(address, kind, port)
    serve = echo_streams if kind == socket.SOCK_STREAM else echo_datagrams
    threading.Thread(target=serve, args=(sock,), daemon=True).start()
    return sock.getsockname()[1]


def listen_udp(address, port=0):
    return listen(address, socket.SOCK_DGRAM, port)


def listener(address, kind, port=0):
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    sock.bind((address, port))
    if kind == socket.SOCK_STREAM:
        sock.listen()
    return sock


def echo_streams(server):
    while True:
        with server.accept()[0] as connection:
            while data := connection.recv(1 << 16):
                connection.sendall(data)


def echo_datagrams(server):
    while True:
        server.sendto(*server.recvfrom(1 << 16))


def resolve(name, family=socket.AF_UNSPEC):
    return sorted({found[4][0] for found in socket.getaddrinfo(name, None, family)})


def attempt(function, *arguments):
    """The function's value, or the name of its error."""
    try:
        return function(*arguments)
    except socket.gaierror as error:
        return next(name for name in dir(socket)
                    if name.startswith("EAI_") and getattr(socket, name) == error.errno)
    except (BlockingIOError, TimeoutError):
        return "timeout"
    except OSError as error:
        return errno.errorcode[error.errno]


def evaluate(source):
    """Runs statements, and returns the value of the last if it is an expression."""
    tree = ast.parse(source)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(tree, "<test>", "exec"), globals())
    return eval(ast.unparse(last), globals())


def main():
    # Python's own handler would put off a signal that comes just before a read, until it returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print("ready", flush=True)
    for line in sys.stdin:
        try:
            reply = json.dumps({"value": attempt(evaluate, json.loads(line))}, default=repr)
        except Exception:
            reply = json.dumps({"error": traceback.format_exc()})
        print(reply, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
