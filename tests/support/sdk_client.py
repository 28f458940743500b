"""The sidecar's end of a conversation, for talking to an SDK's server directly."""

import json
import queue
from collections import deque
from dataclasses import dataclass, field, replace

import grpc

from sidecar.protocol import ANKKA, ANKKA_RUN, DISCOVER, PACKED, PACKED_RUN, packed
from sidecar.protocol.generated import ankka_pb2
from sidecar.records import Columns, Row, resolve_emits, split_column
from sidecar.records.layout import read_int32s, read_int64s

PROTOCOLS = [ANKKA, PACKED]
TIMEOUT = 60
OFFER = packed.Offer([packed.PARTIAL_ACK, packed.RETRY_AFTER, packed.DRAIN, packed.STATE], TIMEOUT)


@dataclass
class Reply:
    batch_id: int
    # Each is (outlet, Row).
    emits: list = field(default_factory=list)
    failure: packed.Fail | None = None
    message_sizes: list = field(default_factory=list)
    # Set if only so many of its records were acknowledged.
    first: int = 0
    # Each is (name, the source's index, a state's bytes or None or a timer's time).
    changes: list = field(default_factory=list)

    @property
    def values(self):
        return [row.value for _, row in self.emits]

    @property
    def written(self):
        return [(outlet, row.key, row.value, list(row.headers)) for outlet, row in self.emits]


def open_channel(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(address, [*options, ("grpc.initial_reconnect_backoff_ms", 100)])


def discover(address):
    with open_channel(address) as channel:
        call = channel.unary_unary(DISCOVER, response_deserializer=ankka_pb2.Spec.FromString)
        return call(b"", timeout=TIMEOUT, wait_for_ready=True)


def _entries(values):
    columns = Columns.from_rows([Row(0, 0, key, value) for key, value in values.items()])
    return replace(columns, offsets=b"", timestamps=b"", header_counts=b"")


class Client:
    def __init__(
        self, address, protocol=PACKED, config=None, max_bytes=4 * 1024 * 1024, offer=OFFER, **call
    ):
        self._packed = protocol == PACKED
        self._channel = open_channel(address)
        self._outgoing = queue.SimpleQueue()
        self._batches = {}
        self._replies = {}
        self._ended = deque()
        self.messages_read = 0
        # Those of `Ready`, once a reply has been read.
        self.features = None
        run = self._channel.stream_stream(PACKED_RUN if self._packed else ANKKA_RUN)
        self.call = run(
            iter(self._outgoing.get, None), timeout=TIMEOUT, wait_for_ready=True, **call
        )
        config_json = config if isinstance(config, str) else json.dumps(config or {})
        start = ankka_pb2.Start(pipeline="p", config_json=config_json, max_message_bytes=max_bytes)
        # Start and Stop have the same encoding in both protocols.
        self.send_bytes(packed.encode_start(start, offer if self._packed else None))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._outgoing.put(None)
        self._channel.close()

    def send_bytes(self, data):
        self._outgoing.put(data)

    def stop(self):
        self.send_bytes(ankka_pb2.ToProcess(stop=ankka_pb2.Stop()).SerializeToString())

    def drain(self, seconds, inlet="in", partition=0):
        self.send_bytes(packed.encode_drain(inlet, partition, seconds))

    def _register(self, rows):
        batch_id = len(self._batches) + 1
        columns = self._batches[batch_id] = Columns.from_rows(rows)
        self._replies[batch_id] = Reply(batch_id)
        return batch_id, columns

    def send_together(self, rows, partitions):
        """A batch for each partition, in one message."""
        batches = [(*self._register(rows), partition) for partition in partitions]
        messages = [packed.encode_batch(id, "in", number, each) for id, each, number in batches]
        self.send_bytes(packed.gather(messages))
        return [batch_id for batch_id, _, _ in batches]

    def send(self, rows, inlet="in", partition=0, entries=None, timer=""):
        """`entries` has a dict of keys and values for each name."""
        batch_id, columns = self._register(rows)
        if self._packed:
            place = "" if timer else inlet, partition
            held = [(name, _entries(values)) for name, values in (entries or {}).items() if values]
            self.send_bytes(packed.encode_batch(batch_id, *place, columns, held, timer))
        else:
            batch = ankka_pb2.Batch(batch_id=batch_id, inlet=inlet, partition=partition)
            for row in rows:
                headers = [ankka_pb2.Header(key=key, value=value) for key, value in row.headers]
                record = ankka_pb2.Record(key=row.key, value=row.value, headers=headers)
                batch.records.add(offset=row.offset, timestamp_ms=row.timestamp, record=record)
            self.send_bytes(ankka_pb2.ToProcess(batch=batch).SerializeToString())
        return batch_id

    def receive(self):
        """The next batch to end, or None if the call ends with status OK."""
        while not self._ended:
            if (data := next(self.call, None)) is None:
                return None
            self.messages_read += 1
            if self._packed:
                decoded = packed.decode_from_process(data)
                messages = decoded if isinstance(decoded, list) else [decoded]
                self._ended += filter(None, [self._read_packed(x, data) for x in messages])
            elif reply := self._read_ankka(data):
                self._ended.append(reply)
        return self._replies.pop(self._ended.popleft().batch_id)

    def ask(self, rows, **place):
        batch_id = self.send(rows, **place)
        reply = self.receive()
        assert reply.batch_id == batch_id
        return reply

    def _read_packed(self, message, data):
        if isinstance(message, packed.Ready):
            self.features = message.features
            return None
        reply = self._replies[message.batch_id]
        reply.message_sizes.append(len(data))
        if isinstance(message, packed.Fail):
            reply.failure = message
            return reply
        for outlet, sources, parts in message.emits:
            records = resolve_emits(self._batches[reply.batch_id], sources, parts, 1 << 30)
            reply.emits += [(outlet, row) for row in records.rows()]
        for name, sources, parts in message.changes:
            values = read_int64s(parts.timestamps) or split_column(
                parts.value_lengths, parts.values
            )
            reply.changes += [(name, *x) for x in zip(read_int32s(sources), values, strict=True)]
        reply.first = message.ack_first
        return reply if message.ack or message.ack_first else None

    def _read_ankka(self, data):
        message = ankka_pb2.FromProcess.FromString(data)
        kind = message.WhichOneof("message")
        reply = self._replies[getattr(message, kind).batch_id]
        reply.message_sizes.append(len(data))
        if kind == "emit":
            record = message.emit.record
            key = record.key if record.HasField("key") else None
            headers = tuple((header.key, header.value) for header in record.headers)
            reply.emits.append((message.emit.outlet, Row(-1, -1, key, record.value, headers)))
            return None
        if kind == "fail":
            reply.failure = packed.Fail(reply.batch_id, message.fail.error.message)
        return reply
