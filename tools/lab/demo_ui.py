"""`make demo-ui`: the console over a busy lab, for the machine's own browser.

The lab has no route out. So this listens on the machine's loopback first, and hands the lab that
one socket. Inside, each connection to it is copied to `postern ui`.
"""

import argparse
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

from .demo_fleet import Fleet
from .system import LabError
from .world import CHECKOUT

LOOPBACK = "127.0.0.1"
MAX_CONNECTIONS = 64


def copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def relay(listener: socket.socket, port: int) -> None:
    """Serves one connection after another."""
    while True:
        with suppress(ConnectionError), listener.accept()[0] as browser, \
                socket.create_connection((LOOPBACK, port)) as console:
            for end in browser, console:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=copy, args=(console, browser), daemon=True)
            replies.start()
            copy(browser, console)
            replies.join()


def inside(listener: socket.socket, minutes: float) -> None:
    deadline = time.monotonic() + 60 * minutes
    fleet = Fleet(deadline)
    console = subprocess.Popen(["postern", "ui"], stdout=subprocess.PIPE, text=True)
    link = urlsplit(console.stdout.readline().strip() if console.stdout else "")
    if not link.port:
        raise LabError("postern ui printed no link; its message is above")
    for _ in range(MAX_CONNECTIONS):
        threading.Thread(target=relay, args=(listener, link.port), daemon=True).start()
    print(f"Open this in a browser on this machine:\n\n"
          f"    {link._replace(netloc=f'{LOOPBACK}:{listener.getsockname()[1]}').geturl()}\n\n"
          f"Everything there is in a sealed lab. It ends in {minutes:g} minutes, or with Ctrl-C.",
          flush=True)
    fleet.run()


def outside(port: int, minutes: float) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        sys.exit(f"cannot listen on {LOOPBACK}:{port}: {error.strerror}; set another DEMO_PORT")
    listener.set_inheritable(True)
    enter = str(CHECKOUT / "tools/lab/enter")
    os.execv(enter, [enter, sys.executable, "-m", "lab.demo_ui", f"--minutes={minutes}",
                     f"--listener={listener.fileno()}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--port", type=int, default=0, help="0 takes any free one")
    parser.add_argument("--listener", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.listener is None:
        outside(options.port, options.minutes)
    else:
        with suppress(KeyboardInterrupt):
            inside(socket.socket(fileno=options.listener), options.minutes)


if __name__ == "__main__":
    main()
