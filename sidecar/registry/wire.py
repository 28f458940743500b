"""The registry's wire format: the byte 0, a schema's id in four big-endian bytes, and the body."""

import struct

from sidecar.registry.errors import AvroError

_HEAD = struct.Struct(">BI")
HEAD_BYTES = _HEAD.size


def head(schema_id: int) -> bytes:
    return _HEAD.pack(0, schema_id)


def is_framed(value: bytes) -> bool:
    return len(value) >= HEAD_BYTES and value[0] == 0


def schema_id_of(value: bytes) -> int:
    """Raises AvroError, saying what the value is instead."""
    if is_framed(value):
        return int.from_bytes(value[1:HEAD_BYTES])
    if not value:
        raise AvroError("is empty, not Avro")
    if value[:100].lstrip().startswith((b"{", b"[")):
        raise AvroError("looks like JSON, not Avro")
    raise AvroError("is not in the registry's wire format: the byte 0, a schema id, then Avro")


def json_body(value: bytes) -> bytes:
    """No JSON starts with the byte 0, so a value that does has a head."""
    return value[HEAD_BYTES:] if is_framed(value) else value


def protobuf_body(value: bytes) -> tuple[tuple[int, ...] | None, bytes]:
    """Which message of its file a value is, as an index at each level, and the message's bytes.

    No field has the number 0, so a value without the head is a bare message, and has no indexes.
    """
    if not is_framed(value):
        return None, value
    count, at = _zigzag(value, HEAD_BYTES)
    indexes = []
    for _ in range(count):
        index, at = _zigzag(value, at)
        indexes.append(index)
    # The first message is written as no indexes at all.
    return tuple(indexes) or (0,), value[at:]


def _zigzag(value: bytes, start: int) -> tuple[int, int]:
    """A varint that is not negative, and where it ends."""
    number = 0
    for place, byte in enumerate(value[start : start + 3]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80 and not number & 1:
            return number >> 1, start + place + 1
        if byte < 0x80:
            break
    raise ValueError("has no message indexes after its schema id, as Protobuf must")
