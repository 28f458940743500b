"""A loopback proxy in front of real brokers, to make them misbehave on cue.

It puts its own ports in the brokers' answers, so a client that starts at `bootstrap_servers`
stays behind it while others go direct. Plaintext only, and every request must have an answer.
"""

import contextlib
import socket
import struct
import threading
from collections import Counter
from enum import IntEnum

from sidecar.local.ports import LOOPBACK, free_port


class Api(IntEnum):
    PRODUCE = 0
    FETCH = 1
    LIST_OFFSETS = 2
    METADATA = 3
    OFFSET_COMMIT = 8
    OFFSET_FETCH = 9
    FIND_COORDINATOR = 10
    JOIN_GROUP = 11
    HEARTBEAT = 12
    SYNC_GROUP = 14
    API_VERSIONS = 18
    INIT_PRODUCER_ID = 22
    ADD_PARTITIONS_TO_TXN = 24
    ADD_OFFSETS_TO_TXN = 25
    END_TXN = 26
    TXN_OFFSET_COMMIT = 28
    DESCRIBE_CONFIGS = 32


class Exchange:
    """One request. It and its answer are whole frames, less the length in front."""

    def __init__(self, request, client, broker):
        self.request = request
        # The proxy's port that it came to.
        self.port = _port(client)
        self._client, self._broker = client, broker

    def hang_up(self):
        """On the client alone. The request can still be forwarded."""
        self._client.shutdown(socket.SHUT_RDWR)

    def forward(self):
        """Send the request on, even if the client has gone, and give the broker's answer."""
        _write_frame(self._broker, self.request)
        return _read(self._broker, _read_length(self._broker))


def lose_the_request(exchange):
    return None


def lose_the_answer(exchange):
    exchange.forward()


def offset_fetch_error(code):
    """In version 7: no tags, no throttle, no topics, the code, and no tags."""
    return lambda exchange: exchange.request[4:8] + struct.pack(">bibhb", 0, 0, 1, code, 0)


def repeat_first_answers():
    """A handler for a broker that never learns of a change."""
    answers = {}

    def handler(exchange):
        correlation_id, asked = exchange.request[4:8], exchange.request[8:]
        return correlation_id + answers.setdefault(asked, exchange.forward()[4:])

    return handler


class Proxy:
    """`with Proxy(kafka.bootstrap_servers) as proxy`. Name every broker of the cluster."""

    def __init__(self, brokers):
        ports = [int(address.removeprefix(f"{LOOPBACK}:")) for address in brokers.split(",")]
        # By `Api`, how many requests have come.
        self.requests = Counter()
        self._handlers = {}
        self._thawed = threading.Event()
        self._thawed.set()
        self._is_away = False
        self._sockets = set()
        self._old_ports = set()
        self._doors = {port: self._listen(port) for port in ports}
        self._advertised = {port: self._listen(port) for port in ports}
        doors = (f"{LOOPBACK}:{_port(door)}" for door in self._doors.values())
        self.bootstrap_servers = ",".join(doors)

    def intercept(self, api, handler):
        """`handler(exchange)` gives the answer, or None to hang up. It may block."""
        self._handlers[api] = handler

    def cut(self):
        """Break every connection. New ones work."""
        for each in list(self._sockets):
            _close(each)

    def freeze(self):
        """Take connections, and pass nothing either way until `restore`."""
        self._thawed.clear()

    def go_away(self):
        """Break every connection, and each new one until `restore`."""
        self._is_away = True
        self.cut()

    def restore(self):
        self._is_away = False
        self._thawed.set()

    def move(self, *, silently=False):
        """Give every broker a new address. Only `bootstrap_servers` stay where they were.

        Connections to the old ones are cut or, `silently`, never answered again.
        """
        old, self._advertised = self._advertised, {p: self._listen(p) for p in self._advertised}
        self._old_ports |= {_port(listener) for listener in old.values()}
        for listener in old.values():
            _close(listener)
        if not silently:
            self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for listener in (*self._doors.values(), *self._advertised.values()):
            _close(listener)
        self.go_away()
        self._thawed.set()

    def _listen(self, broker_port):
        listener = socket.create_server((LOOPBACK, free_port()))

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    _in_background(self._serve, listener.accept()[0], broker_port)

        _in_background(accept)
        return listener

    def _serve(self, client, broker_port):
        with contextlib.suppress(OSError), client, socket.socket() as broker:
            self._sockets |= {client, broker}
            try:
                for each in (client, broker):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                broker.connect((LOOPBACK, broker_port))
                while not self._is_away and self._relay(client, broker):
                    pass
            finally:
                self._sockets -= {client, broker}

    def _relay(self, client, broker):
        length = _read_length(client)
        self._thawed.wait()
        exchange = Exchange(_read(client, length), client, broker)
        api = int.from_bytes(exchange.request[:2])
        self.requests[api] += 1
        answer = (self._handlers.get(api) or Exchange.forward)(exchange)
        if answer is None:
            return False
        if api in (Api.METADATA, Api.FIND_COORDINATOR):
            # In every version of both, a broker's port comes straight after its host.
            for port, listener in self._advertised.items():
                answer = answer.replace(_address(port), _address(_port(listener)))
        self._thawed.wait()
        if exchange.port not in self._old_ports:
            _write_frame(client, answer)
        return True


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _address(port):
    return LOOPBACK.encode() + struct.pack(">i", port)


def _port(bound):
    return bound.getsockname()[1]


def _close(each):
    # Closing alone would not wake the thread that waits on it.
    with contextlib.suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
    each.close()


def _read_length(source):
    return int.from_bytes(_read(source, 4))


def _read(source, length):
    data = bytearray()
    while len(data) < length:
        if not (chunk := source.recv(min(length - len(data), 1 << 20))):
            raise ConnectionResetError
        data += chunk
    return bytes(data)


def _write_frame(target, frame):
    target.sendall(len(frame).to_bytes(4) + frame)
