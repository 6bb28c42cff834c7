"""Far-side servers for what nginx does not do: counting bodies, upgrading and speaking first."""

import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler


class Greeter(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                self.server.received.append(line)
                self.wfile.write(b"250 ok\r\n")


class Site(BaseHTTPRequestHandler):
    """Records the Host and body size of each request. A GET upgrades to an echo of lines."""

    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_PUT(self):
        size, length = 0, int(self.headers["Content-Length"])
        while block := self.rfile.read(min(length - size, 1 << 20)):
            size += len(block)
        self.server.received.append((self.headers["Host"], size))
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
        for line in self.rfile:
            self.wfile.write(line)
        self.close_connection = True


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


@contextmanager
def serving(far, port, handler):
    """Serves every IPv4 address of the far side, and yields the list of what it has received."""
    with far.entered():
        server = Server(("", port), handler)
    server.received = []
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    with server:
        try:
            yield server.received
        finally:
            server.shutdown()
