"""Raw DNS and bulk look-ups, to be run inside probe.py, whose functions it uses."""

import socket

from dnslib import RCODE, DNSRecord

from __main__ import connect, open_socket, resolve, tcp


def summary(message):
    reply = DNSRecord.parse(message)
    return [RCODE[reply.header.rcode], *(str(record.rdata) for record in reply.rr)]


def question(name, kind="A"):
    return DNSRecord.question(name, kind).pack()


def ask(server, name, kind="A"):
    with connect(server, 53, socket.SOCK_DGRAM) as sock:
        sock.send(question(name, kind))
        return summary(sock.recv(4096))


def ask_each(servers, name):
    """Asks them all from one socket, and returns where each reply came from, by its id."""
    with open_socket(servers[0], socket.SOCK_DGRAM) as sock:
        for number, server in enumerate(servers):
            sock.sendto(bytes([0, number]) + question(name)[2:], (server, 53))
        replies = sorted(sock.recvfrom(4096) for _ in servers)
        return [[*source[:2], *summary(message)] for message, source in replies]


def ask_after(server, noise, name):
    """Sends the hex messages, then a query. Returns the code of each reply, up to the query's."""
    with connect(server, 53, socket.SOCK_DGRAM) as sock:
        for message in noise:
            sock.send(bytes.fromhex(message))
        sock.send(b"\xff\xff" + question(name)[2:])
        codes = []
        while not (reply := sock.recv(4096)).startswith(b"\xff\xff"):
            codes.append(RCODE[reply[3] & 15])
        return codes + summary(reply)


def dial_fresh_names(names):
    return [tcp(resolve(name, socket.AF_INET)[0]) for name in names]


def dial_rotating_name(name, lookups):
    """After each look-up, dials an address of that answer and one of the answer before."""
    outcomes, previous = set(), resolve(name, socket.AF_INET6)
    for _ in range(lookups):
        current = resolve(name, socket.AF_INET6)
        assert len(current) == 8 and not set(current) & set(previous)
        outcomes |= {tcp(current[-1]), tcp(previous[0])}
        previous = current
    return sorted(outcomes)
