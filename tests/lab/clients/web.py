"""For a probe to `exec`: HTTP by hand, on connections that a test keeps open."""

import http.client
import socket
import ssl

CONTEXT = ssl.create_default_context(cadata=CA)  # noqa: F821, the test defines it
CONTEXT.load_default_certs()


def dial(name, port=443, address=None, family=socket.AF_INET):
    """Port 80 is plain. `address` is dialled in place of the name's own."""
    address = address or socket.getaddrinfo(name, port, family)[0][4][0]
    sock = socket.create_connection((address, port), 50)
    return sock if port == 80 else CONTEXT.wrap_socket(sock, server_hostname=name)


def answer(sock, method="GET"):
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    return [response.status, response.read().decode()]


def send(sock, method, target, host, *headers):
    sock.sendall("\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, "", ""])
                 .encode("latin-1"))


def ask(sock, method, target, host, *headers):
    """The status and the body, or "closed"."""
    try:
        send(sock, method, target, host, *headers)
        return answer(sock, method)
    except (ConnectionError, ssl.SSLError, http.client.HTTPException):
        return "closed"


def fetch(method, name, target="/", *headers, host=None, **how):
    """The same on a new connection, which may also be "refused"."""
    try:
        sock = dial(name, **how)
    except (ConnectionError, PermissionError, ssl.SSLEOFError):
        return "refused"
    with sock:
        return ask(sock, method, target, host or name, *headers)


def issuer(name):
    with dial(name) as sock:
        return dict(part[0] for part in sock.getpeercert()["issuer"])["commonName"]
