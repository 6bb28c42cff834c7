"""A record of every IP packet that reached the far side."""

import os
import socket
import struct
from dataclasses import dataclass, field, replace

from .network import FAR_DEVICE, NEAR, NEAR_DEVICE, NEAR_LINK_LOCAL
from .system import LabError, Namespace

ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 0x0003, 0x0800, 0x86DD
ETH_P_BARRIER = 0x88B5  # set aside for local experiments
SOL_PACKET, PACKET_STATISTICS, PACKET_IGNORE_OUTGOING = 263, 6, 23
SO_RCVBUFFORCE = 33
IPV6_EXTENSIONS = {0, 43, 60}
PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}
SYN, ACK = 0x02, 0x10


@dataclass(frozen=True)
class Packet:
    source: str
    address: str
    proto: str  # "tcp", "udp", "icmp", or the number
    payload: bytes
    source_port: int = 0
    port: int = 0
    flags: int = 0
    size: int = field(default=0, compare=False)  # with the IP header

    @property
    def is_syn(self) -> bool:
        return self.flags & (SYN | ACK) == SYN


def _parse_transport(source: str, address: str, number: int, body: bytes) -> Packet:
    proto = PROTOCOLS.get(number, str(number))
    if proto == "tcp":
        source_port, port, offset, flags = struct.unpack_from("!HH8xBB", body)
        return Packet(source, address, proto, body[(offset >> 4) * 4:], source_port, port, flags)
    if proto == "udp":
        return Packet(source, address, proto, body[8:], *struct.unpack_from("!HH", body))
    return Packet(source, address, proto, body)


def _parse_ipv4(data: bytes) -> Packet:
    source, address = socket.inet_ntoa(data[12:16]), socket.inet_ntoa(data[16:20])
    body = data[(data[0] & 15) * 4:]
    if int.from_bytes(data[6:8], "big") & 0x1FFF:
        return Packet(source, address, "fragment", body)
    return _parse_transport(source, address, data[9], body)


def _parse_ipv6(data: bytes) -> Packet:
    source, address = (socket.inet_ntop(socket.AF_INET6, data[at:at + 16]) for at in (8, 24))
    number, body = data[6], data[40:]
    while number in IPV6_EXTENSIONS:
        number, body = body[0], body[(body[1] + 1) * 8:]
    return _parse_transport(source, address, number, body)


def _is_listener_report(data: bytes) -> bool:
    """The kernel sends these by itself, at random times after a device has come up."""
    return _parse_ipv6(data).address == "ff02::16" and data[6] == 0 and data[48] == 143


def _is_reachability_probe(data: bytes) -> bool:
    """And these, or its answers to them, seconds after a neighbour was last used."""
    packet = _parse_ipv6(data)
    return (packet.source == NEAR_LINK_LOCAL and not packet.address.startswith("ff")
            and packet.proto == "icmp" and packet.payload[0] in (135, 136))


class Wire:
    """Packets wait in a socket's buffer until someone asks, so recording needs no thread."""

    def __init__(self, far: Namespace) -> None:
        self._packets: list[Packet] = []
        self._lost = 0
        self._current: set[object] = set()  # the near side's connections since `start_afresh`
        self._past: set[object] = set()
        self._sender = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        with far.entered():
            self._tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
            self._tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
            self._tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
            self._tap.bind((FAR_DEVICE, ETH_P_ALL))

    def _record(self, packet: Packet) -> None:
        if packet.proto == "tcp" and packet.source in NEAR:
            connection = packet.source_port, packet.address, packet.port
            if packet.flags & SYN:
                self._past.discard(connection)
            if connection in self._past and not packet.payload:
                return
            self._current.add(connection)
        self._packets.append(packet)

    def _receive(self) -> int:
        data, (_, kind, *_) = self._tap.recvfrom(1 << 17)
        if kind == ETH_P_IP:
            self._record(replace(_parse_ipv4(data), size=len(data)))
        elif kind == ETH_P_IPV6 and not (_is_listener_report(data) or _is_reachability_probe(data)):
            self._record(replace(_parse_ipv6(data), size=len(data)))
        return int(kind)

    def _make_room(self) -> None:
        self._tap.setblocking(False)
        try:
            while True:
                self._receive()
        except BlockingIOError:
            self._tap.settimeout(20)

    def settle(self) -> None:
        """Returns once every packet that the near side has sent so far is in the record.

        A veth queues a packet on the CPU that sent it, and each queue keeps its order. So when a
        marker sent from each CPU has arrived, nothing older is on its way.
        """
        self._make_room()
        cpus = os.sched_getaffinity(0)
        try:
            for cpu in cpus:
                os.sched_setaffinity(0, {cpu})
                self._sender.sendto(b"barrier", (NEAR_DEVICE, ETH_P_BARRIER, 0, 0, b"\xff" * 6))
                while self._receive() != ETH_P_BARRIER:
                    pass
        finally:
            os.sched_setaffinity(0, cpus)
        _, lost = struct.unpack("II", self._tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        self._lost += lost

    def packets(self, *addresses: str, proto: str = "", port: int = 0) -> list[Packet]:
        """What arrived since `clear`, for any of the addresses; with none, for any address."""
        self.settle()
        if self._lost:
            raise LabError(f"the record of the wire overflowed and lost {self._lost} packets")
        wanted = {address.removeprefix("::ffff:") for address in addresses}
        return [packet for packet in self._packets
                if (not wanted or packet.address in wanted)
                and proto in ("", packet.proto) and port in (0, packet.port)]

    def carried(self, text: bytes) -> bool:
        return any(text in packet.payload for packet in self.packets())

    def clear(self) -> None:
        self.settle()
        self._packets.clear()
        self._lost = 0

    def start_afresh(self) -> None:
        """As `clear`. The last resets and acknowledgements of earlier connections, which timers
        can draw out much later, are left out from now on."""
        self.clear()
        self._past |= self._current
        self._current.clear()

    def take(self) -> list[Packet]:
        """As `packets` and then `clear`, but no packet can fall between the two."""
        packets = self.packets()
        self._packets.clear()
        return packets
