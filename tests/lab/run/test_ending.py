"""What a workload wrote just before it ended is still delivered."""

import socket
import time

import pytest

from lab.network import GATEWAY

# Longer than the daemon takes to notice that a workload has gone.
DAWDLE = 1.5


def slow_server(address):
    server = socket.socket()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    server.bind((address, 0))
    server.listen()
    return server


def write_and_end(box, server):
    """Returns the size of what it wrote, which is more than the server has room for."""
    size = box.eval(f"connect(*{server.getsockname()}).send(bytes(1 << 16), socket.MSG_DONTWAIT)")
    assert size > 16384
    box.process.stdin.close()
    box.process.stdin = None
    return size


def read_late(server):
    time.sleep(DAWDLE)
    with server.accept()[0] as connection:
        connection.settimeout(10)
        return len(connection.makefile("rb").read())


@pytest.mark.parametrize("address", [GATEWAY.v4, "127.0.0.1"])
def test_a_slow_server_gets_all_that_a_command_wrote(postern, far, address):
    if address == GATEWAY.v4:
        with far.entered():
            server = slow_server(address)
    else:
        server = slow_server(address)
    with server:
        box = postern.sandbox(allow=[address])
        assert write_and_end(box, server) == read_late(server)
    assert box.finish().denials == []


def test_a_slow_server_gets_all_that_a_removed_cgroup_wrote(workload, far):
    work = workload()
    work.attach(allow=[GATEWAY.v4])
    with far.entered():
        server = slow_server(GATEWAY.v4)
    with server:
        size = write_and_end(work.probe(), server)
        work.remove()
        assert read_late(server) == size
    work.wait_for_event(notice="detach")
