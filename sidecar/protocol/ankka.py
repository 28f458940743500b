"""Columns to and from the records of `ankka.flow.v1`, at the sidecar's end."""

from google.protobuf.message import DecodeError

from sidecar.protocol import MalformedMessage
from sidecar.protocol.generated.ankka_pb2 import (
    Ack,
    Emit,
    Fail,
    FromProcess,
    Record,
    Start,
    Stop,
    ToProcess,
)
from sidecar.records import Columns, Row

# This protocol's emits have no source record, and are stamped when they are written.
_NO_OFFSET = -1
_WHEN_WRITTEN = -1


def encode_start(start: Start) -> bytes:
    return ToProcess(start=start).SerializeToString()


def encode_stop(stop: Stop) -> bytes:
    return ToProcess(stop=stop).SerializeToString()


def encode_batch(batch_id: int, inlet: str, partition: int, records: Columns) -> bytes:
    """Null values and null header values become empty ones."""
    message = ToProcess()
    batch = message.batch
    batch.batch_id, batch.inlet, batch.partition = batch_id, inlet, partition
    # Filled in place, because a message given to a constructor is copied.
    add = batch.records.add
    for offset, timestamp, key, value, headers in records.rows():
        record = add(offset=offset, timestamp_ms=timestamp).record
        record.value = value or b""
        if key is not None:
            record.key = key
        for name, header_value in headers:
            record.headers.add(key=name, value=header_value)
    return message.SerializeToString()


def decode_from_process(data: bytes) -> Emit | Ack | Fail:
    try:
        message = FromProcess.FromString(data)
    except DecodeError:
        raise MalformedMessage("a message that cannot be parsed") from None
    match message.WhichOneof("message"):
        case "emit":
            return message.emit
        case "ack":
            return message.ack
        case "fail":
            return message.fail
    raise MalformedMessage("an empty message")


def emitted_row(record: Record) -> Row:
    key = record.key if record.HasField("key") else None
    headers = [(header.key, header.value) for header in record.headers]
    return Row(_NO_OFFSET, _WHEN_WRITTEN, key, record.value, headers)
