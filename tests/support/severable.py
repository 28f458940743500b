"""A real cluster in which a broker can be cut off from the controller, and from nothing else.

The controller gives such a broker's partitions to others. The broker never hears of it, and goes on
telling clients that it leads them.
"""

import contextlib
import socket
import struct
import threading

from sidecar.local.kafka import Cluster
from sidecar.local.ports import LOOPBACK, free_port


class SeverableCluster(Cluster):
    """`nodes` are `size` brokers. Each reaches one more node, the controller, by its own relay."""

    def __init__(self, size, *, properties=None):
        internal = ("offsets.topic", "transaction.state.log", "share.coordinator.state.topic")
        replicas = {f"{topic}.replication.factor": min(size, 3) for topic in internal}
        super().__init__(size + 1, properties=replicas | (properties or {}))
        self._relays = {}

    def __enter__(self):
        try:
            super().__enter__()
        except BaseException:
            self._close_relays()
            raise
        self.controller = self.nodes.pop()
        return self

    def __exit__(self, *error):
        super().__exit__(*error)
        self._close_relays()

    @contextlib.contextmanager
    def cut_off(self, node):
        relay = self._relays[node.id]
        relay.cut()
        try:
            yield
        finally:
            relay.mend()

    def _close_relays(self):
        for relay in self._relays.values():
            relay.close()

    def _configure(self, node):
        super()._configure(node)
        controller = self.nodes[-1]
        port = controller.ports["CONTROLLER"]
        role, listener = "controller", "CONTROLLER"
        if node is not controller:
            relay = self._relays[node.id] = _Relay(port)
            role, listener, port = "broker", "PLAINTEXT", relay.port
        # In a properties file, the last value of a name wins.
        with node.config.open("a") as config:
            config.write(
                f"process.roles={role}\n"
                f"listeners={listener}://{node.address(listener)}\n"
                f"advertised.listeners={listener}://{node.address(listener)}\n"
                f"controller.quorum.voters={controller.id}@{LOOPBACK}:{port}\n"
            )


class _Relay:
    """Passes frames between one broker and the controller."""

    def __init__(self, target):
        self.port, self._target = free_port(), target
        self._listener = socket.create_server((LOOPBACK, self.port))
        self._is_cut = False
        self._sockets = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True
        _hang_up(*self._sockets.copy())

    def mend(self):
        self._is_cut = False

    def close(self):
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                broker, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(broker,), daemon=True).start()

    def _serve(self, broker):
        with contextlib.suppress(OSError), broker, socket.socket() as controller:
            controller.connect((LOOPBACK, self._target))
            for each in (broker, controller):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {broker, controller}
            answers = threading.Thread(target=self._pass, args=(controller, broker), daemon=True)
            answers.start()
            self._pass(broker, controller)
            answers.join()
            self._sockets -= {broker, controller}

    def _pass(self, source, target):
        # The controller's answers name its own address, by which the broker would get round us.
        real, ours = (LOOPBACK.encode() + struct.pack(">i", p) for p in (self._target, self.port))
        with contextlib.suppress(OSError), source.makefile("rb") as frames:
            while (length := frames.read(4)) and not self._is_cut:
                target.sendall(length + frames.read(int.from_bytes(length)).replace(real, ours))
        _hang_up(source, target)


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
