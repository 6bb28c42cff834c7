"""Connections to the far side's echo server that stay open while a policy changes."""

import itertools

serial = itertools.count()


class Stream:
    """A connection in a probe, which has carried data once."""

    def __init__(self, box, address, port=7, kind="SOCK_STREAM"):
        self._box = box
        self._name = f"stream{next(serial)}"
        box.eval(f"{self._name} = connect({address!r}, {port}, socket.{kind})")
        assert self.works()

    def works(self):
        return self._box.eval(f"echo({self._name})") == "ok"

    def send(self, data):
        return self._box.eval(f"{self._name}.send({data!r})")

    def is_cut(self):
        """Waits in a read and sends nothing, so only an abort from outside makes this true."""
        return self._box.eval(f"{self._name}.recv(1)") == self._box.aborted
