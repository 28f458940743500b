"""A loopback proxy that holds every byte back, so that a broker seems far away."""

import contextlib
import queue
import socket
import threading
import time

from sidecar.local.ports import LOOPBACK

ROUND_TRIP = 0.020
_READ_BYTES = 1024 * 1024


@contextlib.contextmanager
def delaying_proxy(port, broker_port):
    """It adds `ROUND_TRIP` and limits nothing else, so only a client's own waiting shows."""

    def accept():
        with contextlib.suppress(OSError):
            while True:
                _in_background(_serve, listener.accept()[0], broker_port)

    with socket.create_server((LOOPBACK, port)) as listener:
        _in_background(accept)
        yield f"{LOOPBACK}:{port}"
        listener.shutdown(socket.SHUT_RDWR)


def _serve(client, broker_port):
    with client, socket.create_connection((LOOPBACK, broker_port)) as broker:
        for each in (client, broker):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = _in_background(_carry, broker, client)
        _carry(client, broker)
        answers.join()


def _carry(source, sink):
    on_the_way = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for due, data in iter(on_the_way.get, None):
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    delivering = _in_background(deliver)
    with contextlib.suppress(OSError):
        while data := source.recv(_READ_BYTES):
            on_the_way.put((time.monotonic() + ROUND_TRIP / 2, data))
    on_the_way.put(None)
    delivering.join()


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
