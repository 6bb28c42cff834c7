"""Like burst.c, for bulk TLS: prints the nanoseconds that each KiB of a burst took.

    bulk.py SERVER-FD ADDRESS NAME CERTIFICATE KEY
"""

import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor

CHUNK = bytes(64 << 10)
CHUNKS = 16


def main(listener: str, address: str, name: str, certificate: str, key: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    plain = socket.create_connection((address, 443))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    accepted, _ = socket.socket(fileno=int(listener)).accept()
    with ThreadPoolExecutor() as pool:
        handshake = pool.submit(context.wrap_socket, accepted, server_side=True)
        client = ssl.create_default_context().wrap_socket(plain, server_hostname=name)
        server = handshake.result()

    buffer = bytearray(CHUNK)
    for _line in sys.stdin:
        start = time.perf_counter_ns()
        for _chunk in range(CHUNKS):
            client.sendall(CHUNK)
            left = len(CHUNK)
            while left:
                left -= server.recv_into(buffer, left)
        print((time.perf_counter_ns() - start) / (CHUNKS * len(CHUNK) >> 10), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
