"""TCP and UDP echo servers on every address of the far side."""

import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from .network import GATEWAY
from .system import Namespace, Server

ECHO_PORT = 7
OTHER_ECHO_PORT = 7007
TCP_PORTS = [ECHO_PORT, OTHER_ECHO_PORT]
UDP_PORTS = [ECHO_PORT, OTHER_ECHO_PORT, 443]  # the last stands in for QUIC
IPV6_FREEBIND = 78


def _in_background(serve: Callable[[socket.socket], None], sock: socket.socket) -> None:
    threading.Thread(target=serve, args=(sock,)).start()


def _echo_stream(connection: socket.socket) -> None:
    with connection, suppress(OSError):
        while data := connection.recv(1 << 16):
            connection.sendall(data)


def _accept(listener: socket.socket) -> None:
    while True:
        _in_background(_echo_stream, listener.accept()[0])


def _echo_datagrams(server: socket.socket) -> None:
    while True:
        # Handing the packet's information back makes the reply come from the address asked.
        data, information, _, client = server.recvmsg(1 << 16, 256)
        with suppress(OSError):
            server.sendmsg([data], information, 0, client)


def _serve() -> None:
    for port in UDP_PORTS:
        server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        server.setsockopt(socket.IPPROTO_IPV6, IPV6_FREEBIND, 1)
        server.bind(("::", port))
        _in_background(_echo_datagrams, server)
    for port in TCP_PORTS:
        _in_background(_accept, socket.create_server(
            ("::", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096))
    threading.Event().wait()


def start(far: Namespace) -> Server:
    return Server(far, [sys.executable, "-m", "lab.echo"],
                  lambda: socket.create_connection((GATEWAY.v4, TCP_PORTS[-1])).close())


if __name__ == "__main__":
    _serve()
