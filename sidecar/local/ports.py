"""Loopback ports for the servers that we start."""

import random
import socket
from collections import deque

from sidecar.ops.errors import CommandError

LOOPBACK = "127.0.0.1"

# Below the ranges from which Linux and macOS number outgoing connections. One of those could
# otherwise take a port before its server binds it, or while its server restarts.
_CANDIDATES = range(20000, 32768)
_RESERVATIONS_KEPT = 200

_reservations: deque[socket.socket] = deque()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
        return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(0.1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_port() -> int:
    """A free TCP port that no other caller of this function, in any process, is given.

    Holding the UDP port of the same number is the reservation: it leaves the TCP port free, and
    ends with this process.
    """
    for port in random.SystemRandom().sample(_CANDIDATES, 500):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        if len(_reservations) > _RESERVATIONS_KEPT:
            _reservations.popleft().close()
        if is_free(port):
            return port
    raise CommandError(f"found no free port on {LOOPBACK}")
