"""The brokers' end of a connection, over a real socket or one in memory."""

import asyncio
import contextlib
import functools
import struct
from collections import deque
from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace as Fields

from kio.serial import entity_reader, entity_writer

from sidecar.kafka.client.connect import Socket, explain
from tests.fake_kafka import fetching, handlers, transactions
from tests.fake_kafka.cluster import APIS

_NAMES = {key: name for name, (key, _, _) in APIS.items()}
_START = struct.Struct(">hh")
_NO_TIME = timedelta(0)
# Before these versions a broker holds a throttled answer back, instead of muting the connection.
_ANSWERS_AT_ONCE_FROM = {"produce": 6, "fetch": 8}


class _Schema:
    def __init__(self, key, version):
        self.api = _NAMES[key]
        module = import_module(f"kio.schema.{self.api}.v{version}")
        title = self.api.title().replace("_", "")
        request, response = getattr(module, f"{title}Request"), getattr(module, f"{title}Response")
        self.read_header, self.read = (
            entity_reader(request.__header_schema__),
            entity_reader(request),
        )
        self.tags = b"\0" * response.__header_schema__.__flexible__
        owner = next(x for x in (handlers, fetching, transactions) if hasattr(x, self.api))
        self.handle = getattr(owner, self.api)
        self._write = entity_writer(response)
        self.known_answers = {}

    def encode(self, response, throttle=0):
        pieces = []
        response.throttle_time = timedelta(seconds=throttle) if throttle else _NO_TIME
        self._write(Fields(write=pieces.append), response)
        return b"".join(pieces)


_schema = functools.cache(_Schema)


class Call:
    """One request, until it is answered."""

    def __init__(self, connection, frame):
        key, self.version = _START.unpack_from(frame)
        self._connection, self._schema = connection, _schema(key, self.version)
        header, size = self._schema.read_header(frame, 0)
        self._start = header.correlation_id.to_bytes(4) + self._schema.tags
        self.api, self.client_id = self._schema.api, header.client_id
        self.request, self.nbytes = self._schema.read(frame, size)[0], len(frame) + 4
        self.broker, self.later = connection.broker, connection.loop.call_later
        self.cluster, self.client = self.broker.cluster, connection.client
        self.weather = self.cluster.weather
        # Set by a long poll, to be called when its broker's view changes.
        self.on_change = None

    @property
    def is_abandoned(self):
        return self._connection.is_abandoned

    def handle(self):
        if seconds := self.weather.detour(self):
            self._connection.is_abandoned = True
            self._connection.hang_up()
            self.later(seconds, lambda: self.broker.is_down or self.carry_out())
        else:
            self.carry_out()

    def carry_out(self):
        self.cluster.requests[self.api] += 1
        self.cluster.on_request(self)
        self._schema.handle(self)

    def reply(self, response, throttle=0):
        frame = self._start + self._schema.encode(response, throttle)
        self.on_change = None
        if throttle and self.version < _ANSWERS_AT_ONCE_FROM[self.api]:
            self.later(throttle, self._connection.answer, self, frame, 0)
        else:
            self._connection.answer(self, frame, throttle)

    def reply_once(self, key, make):
        """Encoding is most of a simulation's time, and most answers have been given before."""
        known = self._schema.known_answers
        if key not in known:
            if len(known) > 10_000:
                known.clear()
            known[key] = self._schema.encode(make())
        self._connection.answer(self, self._start + known[key], 0)


class ServerConnection(asyncio.Protocol):
    """As Kafka does, it reads a request only when the last has been answered."""

    def __init__(self, broker, client=None):
        self.broker = broker
        # Who is at the other end, for the weather.
        self.client = client
        self.loop = asyncio.get_running_loop()
        self.is_abandoned = False
        self._unread = b""
        self._frames = deque()
        self._call = self._held = None
        self._is_muted = False

    def connection_made(self, transport):
        self._transport = transport
        self.broker.connections[self] = None
        if self.broker.is_down:
            self.hang_up()

    def connection_lost(self, exc):
        # What it has read is carried out all the same.
        self.is_abandoned = True
        if self._call is None and not self._frames:
            self.broker.connections.pop(self, None)

    def data_received(self, data):
        data = self._unread + data
        while len(data) >= 4 and len(data) >= (end := 4 + int.from_bytes(data[:4])):
            if end > self.broker.cluster.max_request_bytes:
                return self.hang_up()
            self._frames.append(data[4:end])
            data = data[end:]
        self._unread = data
        return self._next()

    def hang_up(self):
        self.broker.connections.pop(self, None)
        self._frames.clear()
        self._transport.close()

    def look_again(self):
        if self._held:
            held, self._held = self._held, None
            self.answer(*held)
        elif self._call and self._call.on_change:
            self._call.on_change()
        self._next()

    def answer(self, call, frame, throttle):
        if self.broker.is_frozen:
            self._held = call, frame, throttle
            return
        self._call = None
        if call.weather.loses_answer(call):
            self.hang_up()
            return
        self._transport.write(len(frame).to_bytes(4) + frame)
        if throttle or self._frames:
            self._is_muted = True
            self.loop.call_later(throttle, self._unmute)

    def _unmute(self):
        self._is_muted = False
        self._next()

    def _next(self):
        if not self._frames or self._call or self._is_muted or self.broker.is_frozen:
            return
        frame = self._frames.popleft()
        key, version = _START.unpack_from(frame)
        oldest, newest = self.broker.cluster.versions.get(key, (0, -1))
        if oldest <= version <= newest:
            self._call = Call(self, frame)
            self._call.handle()
        else:
            self.hang_up()


class _Wire(asyncio.Transport):
    """One end of a connection in memory. What is written arrives late, but in order."""

    def __init__(self, server, is_lost):
        self._server = server
        self._is_lost = is_lost
        self._is_closed = False
        self._arrives_at = 0.0
        self.peer = self.protocol = None

    def set_protocol(self, protocol):
        self.protocol = protocol

    def is_closing(self):
        return self._is_closed

    def write(self, data):
        if not self._is_closed:
            self._later(self.peer._receive, data)

    def close(self):
        if not self._is_closed:
            self._later(self.peer._end, None)
            self._is_closed = True

    def _later(self, arrive, data):
        server = self._server
        if not self._is_lost():
            latency = server.broker.cluster.weather.latency(server)
            self._arrives_at = max(self._arrives_at + 1e-6, server.loop.time() + latency)
            server.loop.call_at(self._arrives_at, arrive, data)

    def _receive(self, data):
        if isinstance(self.protocol, ServerConnection):
            if not self._is_closed:
                self.protocol.data_received(data)
            return
        while data and not self._is_closed:
            buffer = self.protocol.get_buffer(len(data))
            count = min(len(buffer), len(data))
            buffer[:count], data = data[:count], data[count:]
            self.protocol.buffer_updated(count)

    def _end(self, _):
        if not self._is_closed:
            self._is_closed = True
            self.protocol.connection_lost(None)


class Network:
    """A client's way to a cluster in memory: give `connector` to its `Environment`."""

    def __init__(self, cluster, client=None):
        self.cluster = cluster
        self.client = client
        self.connects = 0
        # A killed process sends nothing more, though what is on the wire still arrives.
        self.is_dead = False

    def connector(self, security):
        return self._connect

    async def _connect(self, address, client_id, timeout):
        self.connects += 1
        broker = next(each for each in self.cluster.brokers.values() if each.address == address)
        server, deadline = ServerConnection(broker, self.client), asyncio.get_running_loop().time()
        # Opening it and asking for its versions.
        await asyncio.sleep(min(timeout, 2 * broker.cluster.weather.latency(server)))
        while broker.is_frozen and server.loop.time() < deadline + timeout:
            await asyncio.sleep(1)
        if server.loop.time() >= deadline + timeout:
            raise explain(address, TimeoutError())
        if broker.is_down:
            raise explain(address, ConnectionRefusedError(111, "Connection refused"))
        ours, theirs = _Wire(server, lambda: self.is_dead), _Wire(server, bool)
        ours.peer, theirs.peer, theirs.protocol = theirs, ours, server
        server.connection_made(theirs)

        def close():
            server.is_abandoned = True
            ours.close()

        return Socket(ours, broker.cluster.versions, close)


@contextlib.asynccontextmanager
async def listening(cluster):
    """Serve each broker on a loopback port of its own."""
    async with contextlib.AsyncExitStack() as servers:
        for broker in cluster.brokers.values():
            accept = functools.partial(ServerConnection, broker)
            server = await asyncio.get_running_loop().create_server(accept, "127.0.0.1")
            servers.callback(server.close)
            servers.callback(broker.crash)
            broker.address = server.sockets[0].getsockname()
        yield cluster
