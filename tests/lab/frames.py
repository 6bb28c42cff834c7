"""Ethernet frames built by hand, and a tap to write them to as a guest's kernel would."""

import fcntl
import os
import select
import socket
import struct

from guests import GATEWAY_MAC, GUEST_MAC, addressing, ip, serial

from lab.system import sh, wait_for

IPV4, ARP, VLAN, IPV6 = 0x0800, 0x0806, 0x8100, 0x86DD
HOP_BY_HOP, ICMP, TCP, UDP, ROUTING, FRAGMENT, ICMPV6, OPTIONS = 0, 1, 6, 17, 43, 44, 58, 60
SYN, RST, ACK = 0x02, 0x04, 0x10
TUNSETIFF, TUNSETPERSIST, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x400454CB, 0x0002, 0x1000


def packed(address):
    return socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)


def mac(text):
    return bytes.fromhex(text.replace(":", ""))


def checksum(data):
    """Zero for data that holds its own valid checksum."""
    return -int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF


def pseudo_header(source, to, protocol, size):
    return b"" if protocol == ICMP else source + to + struct.pack("!HH", protocol, size)


def summed(source, to, protocol, body):
    at = {TCP: 16, UDP: 6}.get(protocol, 2)
    value = checksum(pseudo_header(packed(source), packed(to), protocol, len(body)) + body)
    return body[:at] + struct.pack("!H", value or 0xFFFF) + body[at + 2:]


def ethernet(kind, body, to=GATEWAY_MAC):
    return mac(to) + mac(GUEST_MAC) + struct.pack("!H", kind) + body


def packet(source, to, protocol, body, hops=64, options=b"", fragment=None):
    """`fragment` is the datagram's id, the offset in bytes, and whether more follows."""
    number, offset, more = fragment or (0, 0, False)
    if ":" in to:
        if fragment:
            protocol, body = FRAGMENT, struct.pack("!BxHI", protocol, offset | more, number) + body
        header = struct.pack("!IHBB", 6 << 28, len(body), protocol, hops)
        return ethernet(IPV6, header + packed(source) + packed(to) + body,
                        "33:33:00:00:00:01" if to.startswith("ff") else GATEWAY_MAC)
    size = 20 + len(options)
    header = struct.pack("!BxHHHBBxx", 0x40 | size // 4, size + len(body), number,
                         more << 13 | offset // 8, hops, protocol)
    header += packed(source) + packed(to) + options
    return ethernet(IPV4, header[:10] + struct.pack("!H", checksum(header)) + header[12:] + body)


def udp_body(source, to, data, port=7, source_port=40000):
    return summed(source, to, UDP, struct.pack("!HHHxx", source_port, port, 8 + len(data)) + data)


def udp(source, to, data, port=7, source_port=40000, **how):
    return packet(source, to, UDP, udp_body(source, to, data, port, source_port), **how)


def tcp(source, to, flags, data=b"", port=7, source_port=40000, sequence=1000, **how):
    body = struct.pack("!HHIIBBH4x", source_port, port, sequence, 0, 5 << 4, flags, 65535) + data
    return packet(source, to, TCP, summed(source, to, TCP, body), **how)


def icmp(source, to, kind, data, **how):
    protocol = ICMPV6 if ":" in to else ICMP
    body = summed(source, to, protocol, struct.pack("!B7x", kind) + data)
    return packet(source, to, protocol, body, **how)


class Tap:
    """A routed tap. A write returns once the near side has dealt with the frame."""

    def __init__(self, guests):
        subnet = guests.subnet()
        self.device = f"tap{next(serial)}"
        self.address, self.gateway = subnet.next_host(), subnet.gateway
        self.target = ["--link", self.device]
        self.file = guests.undo.enter_context(open("/dev/net/tun", "r+b", buffering=0))
        self._request = struct.pack("16sH22x", self.device.encode(), IFF_TAP | IFF_NO_PI)
        fcntl.ioctl(self.file, TUNSETIFF, self._request)
        guests.undo.callback(guests.remove_device, self.device)
        ip(f"link set {self.device} address {GATEWAY_MAC}", *addressing(self.device, self.gateway),
           *(f"neighbour add {address} lladdr {GUEST_MAC} dev {self.device}"
             for address in self.address))
        wait_for(lambda: "fe80" in sh("ip", "address", "show", self.device), "the tap to come up")
        self._undo, self._listeners = guests.undo, {}

    def _listener(self, kind):
        """Bound to one EtherType, a socket gets only what the hooks have let pass."""
        if kind not in self._listeners:
            self._listeners[kind] = self._undo.enter_context(
                socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
            self._listeners[kind].bind((self.device, kind))
        return self._listeners[kind]

    def hand_over(self, box):
        """The probe opens the device in its place, as `tap`."""
        fcntl.ioctl(self.file, TUNSETPERSIST, 1)
        self.file.close()
        assert box.eval(f"""
            import fcntl
            tap = os.open("/dev/net/tun", os.O_RDWR)
            fcntl.ioctl(tap, {TUNSETIFF}, {self._request!r})
            True""") is True

    def send(self, *frames):
        for frame in frames:
            self.file.write(frame)

    def passes(self, frame):
        """Whether the near side's stack gets the frame."""
        untagged = frame[:12] + frame[16:] if frame[12:14] == b"\x81\x00" else frame
        sock = self._listener(int.from_bytes(untagged[12:14], "big"))
        self.send(frame)
        while select.select([sock], [], [], 0)[0]:
            if sock.recv(1 << 16) == untagged:
                return True
        return False

    def receive(self, wanted):
        """The next frame for the guest that `wanted` accepts."""
        for _ in range(100):
            assert select.select([self.file], [], [], 20)[0], "no such frame came"
            if wanted(frame := os.read(self.file.fileno(), 1 << 16)):
                return frame
        raise AssertionError("only other frames came")
